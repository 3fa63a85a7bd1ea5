"""A trained model in a notebook or a script. `study classify` and `study export` use it too."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from soundstudy.api.export import export_bundle
from soundstudy.audio.decode import stream_pcm
from soundstudy.audio.mono import OnNote, ignore_note
from soundstudy.errors import InputError
from soundstudy.inference.answers import (
    HeardEvent,
    Window,
    answer_for_all,
    classify_stream,
    events_of,
    label_of,
)
from soundstudy.inference.decisions import rule_of
from soundstudy.inference.pipeline import restart_of
from soundstudy.inference.windows import SILENCE_DBFS, Pcm
from soundstudy.locations import expanded
from soundstudy.monitoring.inputs import array_pcm
from soundstudy.monitoring.intervals import DEFAULT_INTERVAL_S, Interval, IntervalCounter
from soundstudy.monitoring.scoring import LocalScorer
from soundstudy.monitoring.writers import Describer, spl_offset_db
from soundstudy.processes import usable_cores
from soundstudy.records.bundle import MOST_WAKE_DB, Bundle, Thresholds

if TYPE_CHECKING:
    import pandas as pd

    from soundstudy.spec.platform import Runner

Audio = str | PathLike[str] | NDArray[Any]


@dataclass(repr=False, eq=False)
class Model:
    """A model from `load_model`. One with a platform holds its device until it is closed."""

    bundle: Bundle
    origin: str  # says whether this is a final model, or which fold's
    runner: Runner | None = None
    _studied_on: Mapping[str, Any] | None = None  # the settings of its row's platform
    sensitivity_dbfs: float | None = None  # of the microphone; see `with_sensitivity`
    threads: int | None = None  # that score a stored recording; by default one for each core

    @property
    def class_names(self) -> tuple[str, ...]:
        return self.bundle.class_names

    @property
    def sample_rate_hz(self) -> int:
        return self.bundle.frontend.settings.sample_rate_hz

    @property
    def thresholds(self) -> Thresholds:
        return self.bundle.thresholds

    def with_sensitivity(self, sensitivity_dbfs: float) -> Model:
        """Returns a copy that also gives levels in dB SPL.

        A microphone's sensitivity is its output for 94 dB SPL, such as -26 dBFS, as data sheets
        count it: a sine at full scale is 0 dBFS.
        """
        if not -100 <= sensitivity_dbfs <= 40:
            raise InputError(
                "a microphone's sensitivity is its output for 94 dB SPL, such as -26 dBFS. "
                f"It is from -100 to 40, not {sensitivity_dbfs:g}."
            )
        return replace(self, sensitivity_dbfs=float(sensitivity_dbfs))

    def with_thresholds(
        self,
        confidence: float | None = None,
        level_dbfs: float | None = None,
        level_db_spl: float | None = None,
        wake_db: float | None = None,
    ) -> Model:
        """Returns a copy in which the given thresholds are changed."""
        changed = self.thresholds
        if level_db_spl is not None:
            if self.sensitivity_dbfs is None or level_dbfs is not None:
                raise InputError("level_db_spl follows `with_sensitivity`, in place of level_dbfs.")
            full_db_spl = spl_offset_db(self.sensitivity_dbfs)
            least = max(0, full_db_spl + SILENCE_DBFS)
            if not least <= level_db_spl <= full_db_spl:
                raise InputError(
                    f"with this sensitivity, the level threshold is from {least:.0f} to "
                    f"{full_db_spl:.0f} dB SPL, not {level_db_spl:g}."
                )
            level_dbfs = level_db_spl - full_db_spl
        if confidence is not None:
            if not 0 <= confidence <= 1:
                raise InputError(f"the confidence threshold is from 0 to 1, not {confidence:g}.")
            changed = changed.with_confidence(float(confidence))
        if level_dbfs is not None:
            if not SILENCE_DBFS <= level_dbfs <= 0:
                raise InputError(
                    f"the level threshold is from {SILENCE_DBFS:g} to 0 dBFS, not {level_dbfs:g}."
                )
            changed = replace(changed, level_dbfs=float(level_dbfs))
        if wake_db is not None:
            if not 0 < wake_db <= MOST_WAKE_DB:
                raise InputError(
                    f"the waking threshold is above 0 and up to {MOST_WAKE_DB} dB, not {wake_db:g}."
                )
            changed = replace(changed, wake_db=float(wake_db))
        return self._with(changed)

    def without_thresholds(self) -> Model:
        """Returns a copy that scores every window and, unless it is a detector, gives it a class.

        A detector keeps the scores that its classes need, as it has no answer without them.
        """
        return self._with(rule_of(self.bundle).without_thresholds())

    def _with(self, thresholds: Thresholds) -> Model:
        return replace(self, bundle=replace(self.bundle, thresholds=thresholds))

    def classify(
        self, audio: Audio, sample_rate_hz: int | None = None, channel: int | None = None
    ) -> Classification:
        """Classifies a file, or an array with its rate.

        An array is (samples,) or (samples, channels), of int16 or of floats from -1 to 1. Channels
        are mixed, unless `channel` picks one, counted from 1.
        """
        notes: list[str] = []
        windows = tuple(self.windows(audio, sample_rate_hz, channel, notes.append))
        return Classification(self.bundle, windows, tuple(notes), self.sensitivity_dbfs)

    def windows(
        self,
        audio: Audio,
        sample_rate_hz: int | None = None,
        channel: int | None = None,
        on_note: OnNote = ignore_note,
    ) -> Iterator[Window]:
        """Yields the windows of `classify` in constant memory, and hands `on_note` its notes."""
        if not isinstance(audio, str | PathLike):
            if sample_rate_hz is None:
                raise InputError("an array does not know its sample rate. Give sample_rate_hz.")
            pcm = array_pcm([audio], sample_rate_hz, self.sample_rate_hz, channel, on_note)
            return self.classify_pcm(pcm, "the audio array")
        if sample_rate_hz is not None:
            raise InputError(f"{audio} states its own sample rate. Leave sample_rate_hz out.")
        pcm = stream_pcm(expanded(audio), self.sample_rate_hz, channel=channel, on_note=on_note)
        return self.classify_pcm(pcm, str(audio))

    def classify_pcm(self, pcm: Iterable[Pcm], place: str, live: bool = False) -> Iterator[Window]:
        """Classifies one recording of mono PCM at the model's rate. `place` names it in errors."""
        if not self.runner:
            return self._local.classify(pcm, place, live)
        if restart := restart_of(self.runner, self.bundle):
            restart()
        return classify_stream(pcm, self.bundle, self.scores, place)

    def stream(
        self,
        blocks: Iterable[NDArray[Any]],
        sample_rate_hz: int,
        channel: int | None = None,
        on_note: OnNote = ignore_note,
    ) -> Iterator[Window]:
        """Takes arrays of any lengths that follow one another, and answers as they arrive."""
        pcm = array_pcm(blocks, sample_rate_hz, self.sample_rate_hz, channel, on_note, live=True)
        return self.classify_pcm(pcm, "the audio array", live=True)

    def export(
        self,
        folder: str | PathLike[str],
        formats: Sequence[str] = ("c", "tflite"),
        overwrite: bool = False,
        c_name: str | None = None,
        c_platform: str | None = None,
    ) -> list[Path]:
        """Writes what `study export` does, and returns the subfolder of each format.

        `c_name` starts every C file and symbol.
        """
        if isinstance(formats, str):
            formats = formats.lower().split(",")
        names = [name.strip() for name in formats]
        target = expanded(folder)
        return export_bundle(
            self.bundle, self.origin, names, target, overwrite, c_name, c_platform, self._studied_on
        )

    def close(self) -> None:
        """Releases the platform's device, if there is one."""
        if self.runner:
            self.runner.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Model {self.bundle.model} ({self.bundle.precision}): {self.origin}>"

    @cached_property
    def _local(self) -> LocalScorer:
        return LocalScorer(self.bundle, self.threads or usable_cores())

    def scores(self, windows: Pcm) -> NDArray[np.float32]:
        """Takes windows of PCM, as (count, window_samples), and returns (count, classes)."""
        if self.runner:
            return self.runner.score(self.bundle, windows).scores
        return self._local.scores(windows)


def load_model(
    run_or_bundle: str | PathLike[str], platform: str | Mapping[str, Any] | None = None
) -> Model:
    """Loads the model of a row's `run_id` or a bundle's folder, or a finished one such as `yamnet`.

    It runs in this process, or on `platform`, which is a name or an entry such as `{"use": "rpi4",
    "host": "pi@my-pi"}`.
    """
    runner = None if platform is None else _open(platform)
    if model := stored_model(run_or_bundle):
        return replace(model, runner=runner)
    from soundstudy.api.finished import catalogue_bundle

    if finished := catalogue_bundle(str(run_or_bundle)):
        return Model(finished, "from the catalogue, with all its own classes", runner)
    raise InputError(
        f"{run_or_bundle} is neither a run's id, which has 32 digits, nor a folder with a "
        "bundle.json, nor a finished model such as yamnet. `study report NAME` gives each row's "
        "run_id."
    )


def _open(platform: str | Mapping[str, Any]) -> Runner:
    from soundstudy.spec.catalogue import Catalogue

    settings = Catalogue().platform(platform if isinstance(platform, str) else dict(platform))
    return settings.open_device()


@dataclass(frozen=True, repr=False)
class Classification:
    """A model's answers for one recording."""

    _bundle: Bundle
    windows: tuple[Window, ...]
    notes: tuple[str, ...] = ()  # what was wrong with the sound, such as its header
    _sensitivity_dbfs: float | None = None

    @property
    def class_names(self) -> tuple[str, ...]:
        return self._bundle.class_names

    @property
    def scores(self) -> NDArray[np.float32]:
        """The scores, as (windows, classes). A quiet window's row is NaN."""
        return np.stack([window.scores for window in self.windows])

    @property
    def label(self) -> str | None:
        """The class of the whole recording, or None if no window got a class."""
        return label_of(answer_for_all(self.windows, self._bundle), self.class_names)

    def events(self, gap_s: float | None = None) -> list[HeardEvent]:
        """Merges the windows of one class into events, across pauses of up to `gap_s`."""
        events = events_of(self.windows, self._bundle, gap_s)
        return sorted(events, key=lambda event: event.start_s)

    def intervals(self, interval_s: float = DEFAULT_INTERVAL_S) -> list[Interval]:
        """Returns each interval's commonest class, shares of windows and counts of events."""
        if not interval_s >= 0.001:
            raise InputError(f"interval_s must be at least 0.001, not {interval_s}.")
        counter = IntervalCounter(self._bundle, min(interval_s, self.windows[-1].end_s + 1))
        ended = [interval for window in self.windows for interval in counter.add(window)]
        return ended + counter.finish()

    def to_frame(self) -> pd.DataFrame:
        """Returns a line for each window, with the columns of `study classify --format csv`."""
        import pandas as pd

        describer = Describer(self.class_names, sensitivity_dbfs=self._sensitivity_dbfs)
        return pd.DataFrame(map(describer.columns, self.windows))

    def __repr__(self) -> str:
        return f"<Classification {self.label!r}, {len(self.windows)} windows>"


def stored_model(run_or_bundle: str | PathLike[str]) -> Model | None:
    """Returns the model of a bundle's folder or of a run's id, or None if this is neither."""
    from soundstudy.models.pretrained.model_files import bundle_in, checked_bundle

    path = expanded(run_or_bundle)
    if found := bundle_in(path):
        bundle, folder = found
        return Model(bundle, f"the bundle in {folder}")
    if re.fullmatch(r"[0-9a-f]{32}", str(run_or_bundle)):
        from soundstudy.results.tracking.store import fetch_bundle

        bundle, origin, platform = fetch_bundle(str(run_or_bundle))
        return Model(checked_bundle(bundle, path), origin, _studied_on=platform)
    return None
