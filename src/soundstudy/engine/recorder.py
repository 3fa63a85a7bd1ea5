"""Logs rows to MLflow on a thread of its own, so that jobs never wait for the store."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from typing import TYPE_CHECKING, TypeVar

from soundstudy.errors import StudyError
from soundstudy.records.outcome import Outcome
from soundstudy.spec.study import Study

if TYPE_CHECKING:
    from soundstudy.results.rows import Row
    from soundstudy.results.tracking import Tracker

Result = TypeVar("Result")


class Recorder:
    """Once the store fails, rows are still computed, and `problem` says why they are not logged."""

    def __init__(self, study: Study, say: Callable[[str], None]) -> None:
        self.problem: StudyError | None = None
        self._say = say
        self._thread = ThreadPoolExecutor(1)
        self._open = ExitStack()
        self._tracker = self._thread.submit(self._open_tracker, study)

    def record(self, outcome: Callable[[], Outcome]) -> "Future[Row]":
        return self._thread.submit(lambda: self._row(outcome()))

    def wait(self) -> None:
        self._thread.submit(lambda: None).result()

    def conclude(self, rows: "Sequence[Row]") -> "list[Row]":
        from soundstudy.results.comparison import compare

        concluded = self._thread.submit(self._try, lambda tracker: tracker.conclude(list(rows)))
        return concluded.result() or compare(list(rows))

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)
        self._open.close()

    def _open_tracker(self, study: Study) -> "Tracker | None":
        from soundstudy.results.tracking import Tracker

        try:
            return self._open.enter_context(
                Tracker(study.options.name, study.resolved(), study.file)
            )
        except StudyError as error:
            self._give_up(error)
            return None

    def _row(self, outcome: Outcome) -> "Row":
        from soundstudy.results.rows import make_row

        logged = self._try(lambda tracker: tracker.finished(outcome.key) or tracker.log(outcome))
        return logged or make_row(outcome)

    def _try(self, action: "Callable[[Tracker], Result]") -> Result | None:
        tracker = self._tracker.result()
        if tracker is None or self.problem:
            return None
        try:
            return action(tracker)
        except StudyError as error:
            self._give_up(error)
            return None

    def _give_up(self, error: StudyError) -> None:
        self.problem = error
        self._say(f"{error} The study goes on; run it again to log its results.")
