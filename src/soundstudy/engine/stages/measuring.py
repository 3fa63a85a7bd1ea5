"""Scores and times a bundle on a platform.

An UnsupportedError is cached as the job's result, so the platform is not asked again.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from soundstudy.engine.cache.entries import Advance
from soundstudy.engine.stages.sound import ClipWindows
from soundstudy.errors import Cause, StudyError, UnsupportedError, cause_of
from soundstudy.inference.pipeline import restart_of
from soundstudy.inference.windows import Pcm
from soundstudy.platforms.abilities import ShowsProgress
from soundstudy.platforms.profile import noise_windows
from soundstudy.records.bundle import load_bundle
from soundstudy.records.manifest import Clip
from soundstudy.records.measurement import Timing
from soundstudy.records.outcome import ScoredClips
from soundstudy.spec.platform import Runner

TIMED_WINDOWS = 16
OpenRunner = Callable[[], AbstractContextManager[Runner]]


def score(
    folder: Path, advance: Advance, open_runner: OpenRunner, converted: Path, clips: ClipWindows
) -> None:
    """Saves what the platform's own code gives for every window of the clips."""
    bundle = load_bundle(converted)
    checked: list[int] = []
    class_count = len(bundle.class_names)

    def checked_scores(windows: Pcm) -> NDArray[np.float32]:
        scoring = runner.score(bundle, windows)
        if scoring.scores.shape != (len(windows), class_count):
            raise StudyError(
                f"The model gave scores of shape {scoring.scores.shape} for {len(windows)} windows "
                f"and {class_count} classes."
            )
        if not np.isfinite(scoring.scores).all():
            raise StudyError("The model gave scores that are not finite.")
        checked.append(scoring.checked_windows or 0)
        return scoring.scores

    with _keeping_refusal(folder), open_runner() as runner:
        scored = clips.scored(checked_scores, class_count, restart_of(runner, bundle))
        np.savez(folder / "scores.npz", *scored, sum(checked))


def measure(
    folder: Path, advance: Advance, open_runner: OpenRunner, saved: Path, clips: ClipWindows | None
) -> None:
    """Times a bundle on windows from across a test fold or, for an untrained model, on noise."""
    bundle = load_bundle(saved)
    if clips is None:
        sample = noise_windows(bundle)
    else:
        spread = clips.clip_digests[:: max(1, len(clips.clip_digests) // TIMED_WINDOWS)]
        firsts = replace(clips, clip_digests=spread[:TIMED_WINDOWS], limit=1)
        sample = np.concatenate([windows for _, windows in firsts])
    with _keeping_refusal(folder), open_runner() as runner:
        if isinstance(runner, ShowsProgress):
            runner.report_to(advance)
        timing = runner.time(bundle, sample)
        (folder / "timing.json").write_bytes(json.dumps(asdict(timing)).encode())


def read_scores(folder: Path, clips: Sequence[Clip], heard_in: str) -> ScoredClips:
    _raise_refusal(folder)
    with np.load(folder / "scores.npz") as saved:
        counts, scores, levels, checked = saved.values()
    return ScoredClips(tuple(clips), counts, scores, levels, int(checked), heard_in)


def read_timing(folder: Path) -> Timing:
    _raise_refusal(folder)
    described = json.loads((folder / "timing.json").read_bytes())
    return Timing(**described | {"notes": tuple(described["notes"])})


@contextmanager
def _keeping_refusal(folder: Path) -> Iterator[None]:
    try:
        yield
    except UnsupportedError as error:
        (folder / "refusal.json").write_bytes(json.dumps(asdict(cause_of(error))).encode())


def _raise_refusal(folder: Path) -> None:
    if (folder / "refusal.json").exists():
        raise UnsupportedError(Cause.from_json(json.loads((folder / "refusal.json").read_bytes())))
