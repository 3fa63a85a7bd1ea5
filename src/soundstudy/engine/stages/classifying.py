"""Caches a model's answers for one recording, so that `study classify` can resume."""

import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from soundstudy.audio.decode import mono_by_rate, resample_stream
from soundstudy.audio.mono import Samples
from soundstudy.engine.cache.entries import Advance
from soundstudy.inference.answers import Window, label_of
from soundstudy.inference.windows import Pcm
from soundstudy.monitoring.scoring import LocalScorer
from soundstudy.records.bundle import Bundle

_WINDOWS, _FACTS = "windows.bin", "facts.json"
_WINDOWS_A_READ = 1024
_scorer_of = lru_cache(maxsize=1)(LocalScorer)


@dataclass(frozen=True)
class Heard:
    """Holds a recording's windows, and notes on what was wrong with it."""

    path: Path
    windows: Iterator[Window]
    notes: list[str]
    duration_s: float  # at its own sample rate, so that thousands add up without drift


def classify_recording(
    folder: Path,
    advance: Advance,
    path: Path,
    threads: int,
    bundle: Bundle,
    channel: int | None,
    on_device: Callable[[Iterable[Pcm], str], Iterator[Window]] | None,
) -> None:
    """Saves the answer for each window. Without `on_device`, the model runs in this process."""
    notes: list[str] = []
    duration_s = 0.0

    def measured(blocks: Iterable[Samples], rate_hz: int) -> Iterator[Samples]:
        nonlocal duration_s
        for block in blocks:
            duration_s += len(block) / rate_hz
            yield block

    def pcm() -> Iterator[Pcm]:
        wanted_hz = bundle.frontend.settings.sample_rate_hz
        for rate_hz, blocks in mono_by_rate(path, 0, None, channel, notes.append):
            yield from resample_stream(measured(blocks, rate_hz), rate_hz, wanted_hz)

    classify = on_device or _scorer_of(bundle, threads).classify
    layout = _layout(bundle)
    with (folder / _WINDOWS).open("wb") as file:
        for window in classify(pcm(), str(path)):
            present = [name in window.labels for name in bundle.class_names]
            values = window.start_s, window.end_s, window.answer, window.level_dbfs
            file.write(np.array((*values, window.scores, present), layout).tobytes())
    facts = {"notes": notes, "duration_s": duration_s}
    (folder / _FACTS).write_text(json.dumps(facts), encoding="ascii")


def read_recording(path: Path, folder: Path, bundle: Bundle) -> Heard:
    facts = json.loads((folder / _FACTS).read_bytes())
    return Heard(path, _read_windows(folder, bundle), **facts)


def _read_windows(folder: Path, bundle: Bundle) -> Iterator[Window]:
    """Yields the windows as they were answered, in constant memory."""
    names = bundle.class_names
    layout = _layout(bundle)
    with (folder / _WINDOWS).open("rb") as file:
        while len(block := np.fromfile(file, layout, _WINDOWS_A_READ)):
            for start_s, end_s, answer, level_dbfs, scores, present in block.tolist():
                labels = tuple(names[at] for at in present.nonzero()[0])
                label = label_of(answer, names)
                yield Window(start_s, end_s, answer, label, level_dbfs, scores, labels=labels)


def _layout(bundle: Bundle) -> np.dtype[np.void]:
    classes = (len(bundle.class_names),)
    return np.dtype(
        [
            ("start_s", "f8"),
            ("end_s", "f8"),
            ("answer", "i4"),
            ("level_dbfs", "f4"),
            ("scores", "f4", classes),
            ("present", "?", classes),
        ]
    )
