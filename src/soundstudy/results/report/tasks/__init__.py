"""What a report says differently for each task. Each task names its `TaskReport`."""

from collections.abc import Iterator, Sequence
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Protocol

from soundstudy.results.report.columns import Column, Line, Table, figure, ranking_interval
from soundstudy.results.rows import AnyRow, ScoredRow
from soundstudy.tasks.task import task_named

if TYPE_CHECKING:
    from soundstudy.results.report.drawing import Chart


class TaskReport(Protocol):
    """A task's part of a report. Names, costs, ranks and layout are the same for all tasks.

    A subclass need give only `SCORE` and `LEGEND`. Its reports then show the figure that ranks.
    """

    SCORE: str  # starts the titles of plots, as in "Accuracy against latency"
    LEGEND: str  # explains the scores under the main table

    def metrics(self, rows: Sequence[Line]) -> list[str]:
        """Returns the keys of the scores that are given for every kind of sound, the chief first.

        Each row's `ranked_by` is among them.
        """
        return list(dict.fromkeys(row["ranked_by"] for row in rows))

    def score_columns(self, rows: Sequence[Line]) -> list[Column]:
        """Returns the main table's columns of scores for one kind of sound."""
        key = rows[0]["ranked_by"]
        return [figure(key, self.SCORE.lower(), kind="accuracy"), ranking_interval(key)]

    def further_columns(self) -> list[Column]:
        """Returns the main table's columns that follow the scores of all kinds of sound."""
        return []

    def findings(self, row: ScoredRow) -> dict[str, str]:
        """Returns what an answer says of its pick beside the scores, as sentences by topic."""
        return {}

    def notes(self, row: Line) -> list[str]:
        """Returns the caveats on a row's scores."""
        return []

    def evaluation(self, row: ScoredRow) -> str:
        """Returns the sentences of the method that say how a row was scored."""
        return self.LEGEND

    def details(self, rows: list[ScoredRow]) -> Iterator[Table]:
        """Yields the tables of further scores."""
        return iter(())

    def class_tables(self, row: ScoredRow) -> list[Table]:
        """Returns the tables of one row's classes."""
        return []

    def charts(self, rows: list[ScoredRow]) -> "Iterator[tuple[str, Chart, list[ScoredRow]]]":
        """Yields the name, the function and the rows of each plot that only this task has."""
        return iter(())


def task_of(row: Line) -> TaskReport:
    return resolve_name(task_named(row["task"]).report)


def by_task(rows: Sequence[AnyRow]) -> list[tuple[TaskReport, list[AnyRow]]]:
    """Returns each task with its rows. Only a report of several studies has more than one."""
    tasks = dict.fromkeys(map(task_of, rows))
    return [(task, [row for row in rows if task_of(row) is task]) for task in tasks]
