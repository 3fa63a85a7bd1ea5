"""What a model made of one recording."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from soundstudy.errors import InputError
from soundstudy.monitoring.answers import Window, summarise
from soundstudy.monitoring.events import DEFAULT_GAP_S, Detection, EventMerger
from soundstudy.monitoring.intervals import DEFAULT_INTERVAL_S, Interval, IntervalCounter
from soundstudy.monitoring.writers import Describer

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, repr=False)
class Classification:
    class_names: tuple[str, ...]
    windows: tuple[Window, ...]

    @property
    def scores(self) -> NDArray[np.float32]:
        """(windows, classes). A quiet window was skipped, and its row is NaN."""
        return np.stack([window.scores for window in self.windows])

    @property
    def label(self) -> str | None:
        """The class with the best mean score; None if every window was unknown or quiet."""
        if all(window.label is None for window in self.windows):
            return None
        return self.class_names[int(np.nanmean(self.scores, 0).argmax())]

    def events(self, gap_s: float = DEFAULT_GAP_S) -> list[Detection]:
        return summarise(self.windows, EventMerger(gap_s))

    def intervals(self, interval_s: float = DEFAULT_INTERVAL_S) -> list[Interval]:
        if not interval_s > 0:
            raise InputError(f"interval_s must be above 0, not {interval_s}.")
        return summarise(self.windows, IntervalCounter(self.class_names, interval_s))

    def to_frame(self) -> pd.DataFrame:
        """A row for each window, with the columns of `study classify --format csv`."""
        import pandas as pd

        return pd.DataFrame(map(Describer(self.class_names).columns, self.windows))

    def __repr__(self) -> str:
        return f"<Classification {self.label!r}, {len(self.windows)} windows>"
