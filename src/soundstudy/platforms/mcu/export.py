"""Writes a bundle as a C library for a firmware project, from the sources that were timed."""

import math
import re
from contextlib import closing
from pathlib import Path

from soundstudy.compiler.templates import render
from soundstudy.errors import InputError
from soundstudy.platforms.mcu.host import HostBuild
from soundstudy.platforms.mcu.program import bundle_program
from soundstudy.platforms.mcu.runner import McuRunner
from soundstudy.platforms.mcu.settings import CortexM4Platform
from soundstudy.platforms.profile import noise_windows
from soundstudy.records.bundle import Bundle
from soundstudy.records.measurement import Timing
from soundstudy.spec.catalogue import Catalogue

_NAME = r"[A-Za-z][A-Za-z0-9_]{0,63}"
_SPARE_TIME = 1.25


def export_c(
    bundle: Bundle, folder: Path, name: str | None = None, platform: CortexM4Platform | None = None
) -> None:
    """`name` starts every file and symbol. The code is planned for `platform`'s budget."""
    name = _default_name(bundle) if name is None else name
    if not re.fullmatch(_NAME, name):
        raise InputError(
            f"{name!r} cannot start a C name. Use up to 64 letters, digits and underscores, "
            "starting with a letter."
        )
    chip = platform or Catalogue().platform("stm32l476")
    if not isinstance(chip, CortexM4Platform):
        raise InputError(f"C is generated for a Cortex-M4F, and '{chip.name}' is not one.")
    chip = chip.model_copy(update={"probe": None})
    program = bundle_program(bundle, chip, name)
    with closing(McuRunner(chip)) as runner:
        timing = runner.time_booted(runner.boot(program), noise_windows(bundle))
    network_ms = timing.latency_ms - timing.samples_ms["frontend"][0]
    values = {
        "p": name,
        "program": program,
        "chip": chip,
        "timing": timing,
        "network_ms": network_ms,
        "half_samples": _dma_half_samples(bundle, timing, network_ms),
        "expected": HostBuild(program).test_sound_scores(),
    }
    files = program.files | {
        f"{name}_self_test.c": render("library/self_test.c.j2", **values),
        f"{name}_example.c": render("library/example.c.j2", **values),
        "README.md": render("library/README.md.j2", **values),
    }
    folder.mkdir(parents=True, exist_ok=True)
    for file_name, text in files.items():
        (folder / file_name).write_text(text, encoding="utf-8")


def _default_name(bundle: Bundle) -> str:
    words = re.findall(r"[a-z0-9]+", f"{bundle.model[:40]} {bundle.precision[:12]}".lower())
    return "_".join(words if words and words[0][0].isalpha() else ["sound", *words])


def _dma_half_samples(bundle: Bundle, timing: Timing, network_ms: float) -> int:
    """Whole frame hops that outlast the network and the work on their own frames."""
    settings = bundle.frontend.settings
    frame_hop_ms = 1000 * settings.frame_hop_samples / settings.sample_rate_hz
    hop_frames = bundle.hop_samples // settings.frame_hop_samples
    frame_ms = timing.samples_ms["frontend"][0] / min(hop_frames, settings.frames)
    spare_ms = frame_hop_ms / _SPARE_TIME - frame_ms
    frames = math.ceil(network_ms / spare_ms) if spare_ms > 0 else hop_frames
    return min(frames, hop_frames) * settings.frame_hop_samples
