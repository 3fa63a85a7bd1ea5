"""Writes the export formats for firmware: the library, its front end, the bench and updates.

A folder of C serves all processors, and has a manifest for each build system.
"""

import math
import re
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from soundstudy.compiler.cores.core import CORES, DSP, THUMB1, Processor
from soundstudy.compiler.frontend.microphone import USUAL_RATES_HZ, compile_microphone
from soundstudy.compiler.templates import render
from soundstudy.errors import InputError
from soundstudy.hashing import digest
from soundstudy.inference.decisions import rule_of
from soundstudy.platforms.mcu.export_notices import (
    CODE_LICENCE,
    WEIGHTS_LICENCE,
    notice,
    with_notices,
)
from soundstudy.platforms.mcu.firmware import COMMANDS, HostBuild
from soundstudy.platforms.mcu.program import (
    PREFIX,
    BuildTarget,
    Program,
    frontend_files,
    host_program,
)
from soundstudy.platforms.mcu.runner import McuRunner
from soundstudy.platforms.mcu.serial_link import IDENTITY_BYTES, LINK_COMMANDS, MOST_PAYLOAD_BYTES
from soundstudy.platforms.mcu.update import gate_thresholds, has_gate, make_update
from soundstudy.platforms.profile import noise_windows
from soundstudy.records.bundle import Bundle
from soundstudy.records.measurement import Timing
from soundstudy.spec.platform import MicrophoneSettings
from soundstudy.tflite.graph import read_graph

Files = dict[str, str]
_NAME = r"[A-Za-z][A-Za-z0-9_]{0,63}"
_SPARE_TIME = 1.25  # the factor by which half of the DMA buffer outlasts the work on it
_UNTIMED_HALF_MS = 100  # where no chip is named to time that work on
_LEAST_STACK_BYTES = 1024
_BENCH_LIBRARY = ("study-bench.c", "study-bench.h")
_BENCH_OTHERS = (
    *("README.md", "examples/arduino/arduino.ino", "examples/pc/main.c"),
    *(f"examples/zephyr/{name}" for name in ("CMakeLists.txt", "prj.conf", "main.c")),
)
_MANIFESTS = ("CMakeLists.txt", "library.json", "library.properties", "zephyr/module.yml")


class Variant(NamedTuple):
    """One of the builds that an export serves."""

    processor: Processor
    title: str


def variants(own: Processor) -> dict[str, Variant]:
    """Returns the builds of an export that is tuned for this processor.

    build.h.j2 has a condition for each name, and takes the first that holds.
    """

    def variant(processor: Processor, fpu: bool, kernels: str) -> Variant:
        frontend = "a float32 front end" if fpu else "a fixed-point front end"
        return Variant(replace(processor, fpu=fpu), f"{kernels} and {frontend}")

    dsp = thumb1 = own
    if own.core.instruction_set is not DSP:
        dsp = replace(own, core=CORES["cortex-m4"])
    if own.core.instruction_set is not THUMB1:
        thumb1 = replace(own, core=CORES["cortex-m0plus"])
    return {
        "DSP_WITH_FPU": variant(dsp, True, "DSP assembly"),
        "DSP": variant(dsp, False, "DSP assembly"),
        "THUMB1": variant(thumb1, False, "Thumb-1 assembly"),
        "PLAIN_C_WITHOUT_FPU": variant(Processor(), False, "portable C"),
        # A PC gets the chip's own front end, and so the study's scores.
        "PLAIN_C": variant(Processor(), own.fpu, "portable C"),
    }


def own_variant(own: Processor) -> str:
    return next(name for name, variant in variants(own).items() if variant.processor == own)


def export_prefix(bundle: Bundle, name: str | None) -> str:
    """Returns the start of every exported file and symbol: `name`, or one made from the model's."""
    if name is None:
        words = re.findall(r"[a-z0-9]+", f"{bundle.model[:40]} {bundle.precision[:12]}".lower())
        return "_".join(words if words and words[0][0].isalpha() else ["sound", *words])
    if not re.fullmatch(_NAME, name):
        raise InputError(
            f"{name!r} cannot start a C name. Use up to 64 letters, digits and underscores, "
            "starting with a letter."
        )
    return name


def write_files(files: Mapping[str, str], folder: Path) -> None:
    """Leaves a file alone if it has its text already, so that a build need not repeat its work."""
    for name, text in files.items():
        path, content = folder / name, text.encode()
        if not path.is_file() or path.read_bytes() != content:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)


def export_library(bundle: Bundle, folder: Path, name: str | None, target: BuildTarget) -> None:
    """Writes the `c` format. Its README's figures are emulated, so that no board is flashed."""
    prefix, chip = export_prefix(bundle, name), target.chip
    programs, files = _library(bundle, prefix, target)
    program = programs[own_variant(target.processor)]
    values: dict[str, Any] = {
        "p": prefix,
        "program": program,
        "chip": chip,
        "rule": rule_of(bundle),
        "has_gate": has_gate(bundle),
        "half_ms": _UNTIMED_HALF_MS,
        "stack_bytes": _LEAST_STACK_BYTES,
    }
    if chip:
        runner = McuRunner(chip, target.budget)
        mailbox = runner.boot(program)
        timing = runner.time_booted(mailbox, noise_windows(bundle))
        used_bytes = mailbox.stack_bytes()
        network_ms = timing.latency_ms - timing.samples_ms["frontend"][0]
        values |= {
            "timing": timing,
            "network_ms": network_ms,
            "half_ms": _dma_half_ms(bundle, timing, network_ms, program.sleeps),
            "used_stack_bytes": used_bytes,
            # Other compilers and flags take more.
            "stack_bytes": max(_LEAST_STACK_BYTES, 256 * math.ceil(2 * used_bytes / 256)),
        }
    files[f"{prefix}_example.c"] = render("library/example.c.j2", **values)
    files["README.md"] = render("library/README.md.j2", **values)
    files |= _manifests(bundle, files, prefix, f"{prefix}.h")
    write_files(with_notices(files, bundle), folder)


@dataclass(frozen=True)
class Bench:
    """The library with a program that obeys the mailbox's commands on a serial port."""

    files: Files
    programs: dict[str, Program]  # by variant
    identity: bytes  # which the program reports


def make_bench(bundle: Bundle, target: BuildTarget, salt: str = "") -> Bench:
    """Returns the bench, whose names are the same for every model, so one flash script serves all.

    `salt` goes into the identity, to tell apart builds of the same sources.
    """
    prefix = PREFIX
    programs, files = _library(bundle, prefix, target)
    identity = bytes.fromhex(digest(files, target.baud, salt))[:IDENTITY_BYTES]
    values = {
        "p": prefix,
        "program": programs["PLAIN_C"],
        "commands": COMMANDS | LINK_COMMANDS,
        "identity": list(identity),
        "most_payload_bytes": MOST_PAYLOAD_BYTES,
        "baud": target.baud,
    }
    files |= {name: render(f"bench/{name}.j2", **values) for name in _BENCH_LIBRARY}
    files |= _manifests(bundle, files, prefix, "study-bench.h")
    files |= {name: render(f"bench/{name}.j2", **values) for name in _BENCH_OTHERS}
    return Bench(with_notices(files, bundle), programs, identity)


def export_bench(bundle: Bundle, folder: Path, target: BuildTarget) -> None:
    write_files(make_bench(bundle, target).files, folder)


def _library(bundle: Bundle, prefix: str, target: BuildTarget) -> tuple[dict[str, Program], Files]:
    """Returns each variant's program, and the files that hold them all, with their self-tests."""
    served, own = variants(target.processor), own_variant(target.processor)
    # The target's own goes first, since it is the one that may not fit.
    programs = {
        name: target.program(bundle, prefix, served[name].processor)
        for name in dict.fromkeys([own, *served])
    }
    expected = cache(lambda fixed: HostBuild(host_program(bundle, fixed)).test_sound_scores())
    builds = {}
    for name, variant in served.items():
        self_test = _self_test(programs[name], expected(not variant.processor.fpu))
        builds[name] = programs[name].files | {f"{prefix}_self_test.c": self_test}
    return programs, _sources(bundle, prefix, builds, target)


def _self_test(program: Program, expected: NDArray[np.float32]) -> str:
    weights: dict[str, NDArray[Any]] = {}
    for code in program.networks.values():
        weights |= code.weights
    check = 0
    for array in weights.values():
        check = zlib.crc32(array.astype(array.dtype.newbyteorder("<")).tobytes(), check)
    values = {"program": program, "expected": expected, "weights": weights, "weights_check": check}
    return render("library/self_test.c.j2", p=program.prefix, **values)


def export_update(bundle: Bundle, folder: Path, name: str | None) -> None:
    """Writes the `update` format, which is the same for every processor."""
    prefix, update = export_prefix(bundle, name), make_update(bundle)
    values = {"bundle": bundle, "update": update, "licence": WEIGHTS_LICENCE}
    readme = render("library/update_README.md.j2", p=prefix, **values)
    write_files(with_notices({"README.md": readme}, bundle), folder)
    (folder / f"{prefix}.bin").write_bytes(update.content)


def export_frontend(bundle: Bundle, folder: Path, name: str | None, target: BuildTarget) -> None:
    """Writes the front end beside the bundle. The model need not fit a chip or the compiler."""
    prefix = export_prefix(bundle, name)
    code = cache(lambda fixed: frontend_files(bundle, prefix, fixed))
    served = variants(target.processor)
    builds = {kind: code(not variant.processor.fpu) for kind, variant in served.items()}
    readme = render(
        "library/frontend_README.md.j2",
        p=prefix,
        bundle=bundle,
        input=read_graph(bundle.stages[0].tflite).inputs[0],
        gate=gate_thresholds(bundle),
    )
    files = _sources(bundle, prefix, builds, target)
    files |= _manifests(bundle, files, prefix, f"{prefix}_frontend.h") | {"README.md": readme}
    bundle.save(folder)
    write_files(with_notices(files, bundle), folder)


def _manifests(bundle: Bundle, files: Files, prefix: str, header: str) -> Files:
    """Returns what each build system reads. `header` is the one that users include."""
    sources = sorted(name for name in files if name.endswith(".c"))
    values: dict[str, Any] = {"p": prefix, "sources": sources, "header": header}
    values |= {"notice": notice(bundle), "licence": f"{CODE_LICENCE} AND {WEIGHTS_LICENCE}"}
    return {name: render(f"manifests/{name}.j2", **values) for name in _MANIFESTS}


def _sources(
    bundle: Bundle, prefix: str, builds: Mapping[str, Files], target: BuildTarget
) -> Files:
    """Joins the builds' files. Where their texts differ, the preprocessor chooses among them."""
    rate_hz, served = bundle.frontend.settings.sample_rate_hz, variants(target.processor)
    microphone = target.microphone or MicrophoneSettings()
    heard = compile_microphone(microphone, rate_hz, prefix, USUAL_RATES_HZ)
    builds = {name: files | heard.files for name, files in builds.items()}
    own_name = own_variant(target.processor)
    joined = {
        f"{prefix}_build.h": render("library/build.h.j2", p=prefix, variants=served, own=own_name)
    }
    networks = [f"{prefix}_{stage.name}.c" for stage in bundle.stages]
    for file in builds[own_name]:
        texts: dict[str, list[str]] = {}
        for name, files in builds.items():
            texts.setdefault(files[file], []).append(f"defined({prefix.upper()}_FOR_{name})")
        values = {"file": file, "texts": texts, "networks": networks}
        joined[file] = render("library/alternatives.c.j2", p=prefix, **values)
    return joined


def _dma_half_ms(bundle: Bundle, timing: Timing, network_ms: float, sleeps: bool) -> int:
    """Returns how long half of the DMA buffer must last, for the work on it to finish in time."""
    settings = bundle.frontend.settings
    frontend_ms = timing.samples_ms["frontend"][0]
    busy_share = frontend_ms / min(bundle.hop_ms, bundle.window_ms)
    frame_ms = busy_share * 1000 * settings.frame_hop_samples / settings.sample_rate_hz
    waking_ms = busy_share * bundle.window_ms if sleeps else 0
    spare = 1 / _SPARE_TIME - busy_share
    needed_ms = (waking_ms + network_ms + frame_ms) / spare if spare > 0 else math.inf
    return math.ceil(min(needed_ms, bundle.hop_ms))
