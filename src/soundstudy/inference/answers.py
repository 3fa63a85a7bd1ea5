"""A model's answers for a stream of sound, as `study classify` and a Pi's script give them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from soundstudy.errors import InputError
from soundstudy.inference.decisions import (
    QUIET,
    UNKNOWN,
    is_quiet,
    mean_scores,
    rule_of,
    vote_weights,
)
from soundstudy.inference.events import EventFinder, FoundEvent
from soundstudy.inference.gate import Gate
from soundstudy.inference.windows import Pcm, level_dbfs, timed_windows
from soundstudy.records.bundle import Bundle

Scorer = Callable[[Pcm], NDArray[np.float32]]
AnswerKind = Literal["class", "unknown", "quiet"]


@dataclass(frozen=True, eq=False)
class TimedAnswer:
    """Says what was heard from `start_s` to `end_s`."""

    start_s: float
    end_s: float
    answer: int  # a position in the class names, or UNKNOWN, or QUIET
    label: str | None  # None unless the answer is a class, which may itself be called "unknown"

    @property
    def status(self) -> AnswerKind:
        if self.answer == QUIET:
            return "quiet"
        return "unknown" if self.answer == UNKNOWN else "class"


@dataclass(frozen=True, eq=False)
class Window(TimedAnswer):
    """Holds the answer for one window, which is the sound that a model hears at once."""

    level_dbfs: float
    scores: NDArray[np.float32]  # for each class; NaN if the window was quiet, and so skipped
    labels: tuple[str, ...] = ()  # the classes whose events hold it; a detector may give several

    @property
    def score(self) -> float:
        """The answer's score or, if the answer is no class, the highest."""
        return float(self.scores[self.answer] if self.answer >= 0 else self.scores.max())


@dataclass(frozen=True, eq=False)
class HeardEvent(TimedAnswer):
    """An event that a model has found: a run of windows that hold one class."""

    score: float  # the highest of its windows
    level_dbfs: float  # likewise
    peak_s: float = 0.0  # the start of the window with that score


@dataclass(frozen=True)
class WindowBatch:
    """Consecutive windows, with their sound and a place for their scores."""

    starts_s: list[float]
    ends_s: list[float]
    levels_dbfs: list[float]
    heard: NDArray[np.bool_]  # False where the level gate skips the window
    sound: Pcm
    scores: NDArray[np.float32]  # NaN until they are scored


def label_of(answer: int, class_names: Sequence[str]) -> str | None:
    return class_names[answer] if answer >= 0 else None


def classify_stream(
    blocks: Iterable[Pcm], bundle: Bundle, score: Scorer, place: str
) -> Iterator[Window]:
    """Answers each window of mono PCM at the bundle's sample rate, in constant memory."""
    batches = (scored(batch, score) for batch in batches_of(blocks, bundle))
    return answer_batches(batches, bundle, place)


def batches_of(blocks: Iterable[Pcm], bundle: Bundle) -> Iterator[WindowBatch]:
    settings = bundle.frontend.settings
    gate = Gate(bundle)
    for starts, ends, sound in timed_windows(blocks, settings.window_samples, bundle.hop_samples):
        levels_dbfs = level_dbfs(sound)
        yield WindowBatch(
            starts_s=(starts / settings.sample_rate_hz).tolist(),
            ends_s=(ends / settings.sample_rate_hz).tolist(),
            levels_dbfs=levels_dbfs.tolist(),
            heard=~is_quiet(gate.levels(levels_dbfs), bundle.thresholds),
            sound=sound,
            scores=np.full((len(sound), len(bundle.class_names)), np.nan, np.float32),
        )


def scored(batch: WindowBatch, score: Scorer) -> WindowBatch:
    """Fills in the scores of the batch's windows that are not quiet, and returns the batch."""
    if batch.heard.any():
        batch.scores[batch.heard] = score(batch.sound[batch.heard])
    return batch


def answer_batches(batches: Iterable[WindowBatch], bundle: Bundle, place: str) -> Iterator[Window]:
    names = bundle.class_names
    finder = EventFinder(bundle)
    for batch in batches:
        for at, scores in enumerate(batch.scores):
            start_s, end_s, level = batch.starts_s[at], batch.ends_s[at], batch.levels_dbfs[at]
            finder.add(scores, level if batch.heard[at] else -math.inf)
            label = label_of(finder.answer, names)
            labels = tuple(names[position] for position in finder.present)
            yield Window(start_s, end_s, finder.answer, label, level, scores, labels)
    if finder.window < 0:
        raise InputError(f"{place}: holds no sound.")


def answer_for_all(windows: Sequence[Window], bundle: Bundle) -> int:
    """Returns the answer that stands for a whole recording. It is a class only if a window's is."""
    answers = np.array([window.answer for window in windows])
    if (answers == QUIET).all():
        return QUIET
    return rule_of(bundle).overall(scores_for_all(windows), answers)


def scores_for_all(windows: Sequence[Window]) -> NDArray[np.float32]:
    """Returns the weighted mean scores of the windows that are not quiet, or NaN if all are."""
    heard = [window for window in windows if window.answer != QUIET] or windows
    scores = np.stack([window.scores for window in heard])
    levels_dbfs = np.array([window.level_dbfs for window in heard], np.float32)
    means = mean_scores(scores, np.array([len(heard)]), vote_weights(levels_dbfs))
    return means[0].astype(np.float32)


def events_of(
    windows: Iterable[Window], bundle: Bundle, gap_s: float | None = None
) -> Iterator[HeardEvent]:
    """Yields each event as soon as it has ended."""
    merger = EventMerger(bundle, gap_s)
    for window in windows:
        yield from merger.add(window)
    yield from merger.finish()


class _Peak(NamedTuple):
    """The highest score and level of an event so far, and the start of its best window."""

    score: float = -math.inf
    level_dbfs: float = -math.inf
    start_s: float = 0


class EventMerger:
    """Gives each of a stream's events with the highest score and level of its windows."""

    def __init__(self, bundle: Bundle, gap_s: float | None = None) -> None:
        self._finder = EventFinder(bundle, gap_s)
        self._bundle = bundle
        self._peaks: dict[int, _Peak] = {}  # by the class's position
        self._latest = TimedAnswer(0, 0, UNKNOWN, None)
        # The start of each event whose alarm the latest window raised, by its class's position.
        self.raised: dict[int, float] = {}

    @property
    def undecided_from_s(self) -> float:
        """The start of the earliest run that may still become an event."""
        firsts = [run.first for run in self._finder.runs.values() if run.raised is None]
        return min(firsts, default=math.inf) * self._bundle.hop_ms / 1000

    def add(self, window: Window) -> list[HeardEvent]:
        finder = self._finder
        self._latest = window
        gated_dbfs = -math.inf if window.answer == QUIET else window.level_dbfs
        ended = list(map(self._heard, finder.add(window.scores, gated_dbfs)))
        self.raised = {}
        for position, run in finder.runs.items():
            if run.last != finder.window:
                continue
            if run.first == run.last:
                self._peaks[position] = _Peak()
            self._update_peak(position, window)
            if run.raised == finder.window:
                self.raised[position] = self._in_sound(run.first * self._bundle.hop_ms / 1000)
        return ended

    def finish(self) -> list[HeardEvent]:
        return list(map(self._heard, self._finder.finish()))

    def _update_peak(self, position: int, window: Window) -> None:
        peak = self._peaks[position]
        score = float(window.scores[position])
        if score > peak.score:
            peak = peak._replace(score=score, start_s=window.start_s)
        self._peaks[position] = peak._replace(level_dbfs=max(window.level_dbfs, peak.level_dbfs))

    def _heard(self, event: FoundEvent) -> HeardEvent:
        start_s = self._in_sound(event.start_s)
        end_s = min(event.end_s, self._latest.end_s)
        label = self._bundle.class_names[event.position]
        return HeardEvent(start_s, end_s, event.position, label, *self._peaks[event.position])

    def _in_sound(self, start_s: float) -> float:
        """Keeps a start within the sound, which a hop longer than a window can overshoot."""
        return start_s if start_s < self._latest.end_s else self._latest.start_s
