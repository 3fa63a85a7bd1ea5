"""How figures are written for people, and the columns and tables that hold them."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from soundstudy.records.outcome import CLEAN, TEST_ON
from soundstudy.results.ranking import RANGES, ends_of
from soundstudy.results.rows import MAY_KNOW_TEST_CLIPS, other_places
from soundstudy.text import aligned, one_line

# A line of a table: a row, perhaps with keys added, or one of its parts, such as a class.
Line = Mapping[str, Any]

TERMINAL_WIDTH = 100
_SIGNS = {"emulated": "†", "estimated": "~"}
TRAINED_ON_TEST_SIGN = "‡"
TRAINED_ON_TEST_NOTE = f"{TRAINED_ON_TEST_SIGN} It {MAY_KNOW_TEST_CLIPS}."
_SIGNED = {
    "emulated": "Emulated, not timed on a board.",
    "estimated": "Estimated, and scored on this computer.",
}
_COST = re.compile(r"(_(ms|mw|mj|bytes|cycles|load|std|per_hour)|delay_s|params|macs)(_ci_\w+)?$")


def percent(share: float) -> str:
    # Rounded first, so that equal counts read alike however their sums were taken.
    return f"{100 * round(share, 9):.1f}%"


def points(difference: float) -> str:
    """Writes a difference of shares in percentage points."""
    return f"{100 * difference:+z.1f}"


def significant(value: float) -> str:
    """Writes three significant digits, or all that stand before the point."""
    rounded = float(f"{value:.3g}")  # so that 9.996 counts as 10.0
    decimals = 2 - math.floor(math.log10(abs(rounded))) if rounded else 0
    return f"{value:,.{max(decimals, 0)}f}"


def milliseconds(value: float) -> str:
    return f"{significant(value)} ms"


def milliwatts(value: float) -> str:
    return f"{significant(value)} mW" if value < 999.5 else f"{significant(value / 1000)} W"


def days(count: float) -> str:
    return f"{significant(count)} days"


def load(share: float) -> str:
    return percent(share) if share >= 0.001 else f"{100 * share:.1g}%"


def size(byte_count: float) -> str:
    kibibytes = byte_count / 1024
    if kibibytes < 999.5:
        return f"{significant(kibibytes)} KiB"
    return f"{significant(kibibytes / 1024)} MiB"


def whole(count: float) -> str:
    return f"{count:,.0f}"


def batteries_text(rows: Sequence[Line]) -> str:
    """Returns the sizes of the rows' batteries, such as "6 Wh or 7.2 Wh"."""
    sizes_mwh = {row["battery_mwh"] for row in rows if row.get("battery_mwh")}
    return " or ".join(f"{size_mwh / 1000:g} Wh" for size_mwh in sorted(sizes_mwh))


# The title of each figure, and how it is written.
_FIGURES: dict[str, tuple[str, Callable[[float], str]]] = {
    # Classification
    "accuracy": ("accuracy", percent),
    "accuracy_std": ("std", lambda spread: f"{100 * spread:.1f}"),
    "accuracy_foreground": ("foreground", percent),
    "accuracy_background": ("background", percent),
    "window_accuracy": ("window accuracy", percent),
    "validation_accuracy": ("validation accuracy", percent),
    "precision": ("precision", percent),
    "recall": ("recall", percent),
    "f1": ("F1", percent),
    "f1_micro": ("micro F1", percent),
    "f1_macro": ("macro F1", percent),
    "f1_weighted": ("weighted F1", percent),
    "majority_baseline": ("majority class", percent),
    "coverage": ("coverage", percent),
    "covered_accuracy": ("accuracy when sure", percent),
    "named_rate": ("windows named", percent),
    "unknown_rate": ("unknown rate", percent),
    "clips": ("clips", whole),
    # Detection
    "events": ("events", whole),
    "event_recall": ("event recall", percent),
    "recall_foreground": ("foreground", percent),
    "false_alarms_per_hour": ("false alarms per hour", significant),
    "worst_false_alarms_per_hour": ("false alarms an hour", significant),
    "delay_s": ("delay", lambda seconds: f"{seconds:.1f} s"),
    "average_precision": ("average precision", percent),
    "psds": ("PSDS", lambda score: f"{score:.3f}"),
    # Differences between rows
    "quantisation_change": ("against float32", points),
    "difference": ("against the pick", points),
    # Time
    "latency_ms": ("latency", milliseconds),
    "latency_p95_ms": ("p95", milliseconds),
    "frontend_ms": ("front end", milliseconds),
    "model_ms": ("model only", milliseconds),
    "backbone_ms": ("backbone", milliseconds),
    "head_ms": ("head only", milliseconds),
    "window_ms": ("window", milliseconds),
    "hop_ms": ("hop", milliseconds),
    "estimated_ms": ("its estimate", milliseconds),
    "estimate_error": ("estimate's error", lambda error: f"{error:+.0%}"),
    "cpu_load": ("CPU load", load),
    "cycles": ("cycles", whole),
    "model_cycles": ("model cycles", whole),
    # Size
    "bytes": ("bytes", whole),
    "ram_bytes": ("RAM", size),
    "flash_bytes": ("flash", size),
    "params": ("parameters", whole),
    "macs": ("MACs", whole),
    # Power
    "power_mw": ("power (estimated)", milliwatts),
    "energy_mj": ("mJ per window (estimated)", significant),
    "battery_days": ("battery life (estimated)", days),
    "quiet_share": ("time at rest", percent),
    "lowest_clock_hz": ("lowest clock", lambda clock_hz: f"{clock_hz / 1e6:g} MHz"),
    "lowest_clock_power_mw": ("power at that clock", milliwatts),
}


@dataclass(frozen=True)
class Column:
    """A column's title, and the function that writes its cell for a line."""

    title: str
    text: Callable[[Line], str]
    key: str | None = None  # of the number that a column of figures is sorted by
    names_line: bool = False  # such a column stays in sight when a page is scrolled sideways

    @property
    def best_is_highest(self) -> bool:
        return bool(self.key) and not _COST.search(self.key or "")


@dataclass(frozen=True)
class Table:
    """A titled table whose cells are plain text."""

    title: str
    columns: Sequence[Column]
    rows: Sequence[Line]
    notes: list[str] = field(default_factory=list)

    def lines(self) -> list[list[str]]:
        return [[one_line(column.text(row)) for column in self.columns] for row in self.rows]

    def as_text(self, width: int | None = None) -> str:
        """Aligns the table for a terminal. To keep to a width, it folds the columns of words."""
        titles = [column.title for column in self.columns]
        numeric = [bool(column.key) for column in self.columns]
        return aligned(titles, self.lines(), numeric, width, rule=True)


def make_table(
    title: str, wanted: Sequence[Column], rows: Sequence[Line], notes: Sequence[str] = ()
) -> Table:
    """Returns a table of the wanted columns, without those that would be empty."""
    filled = [column for column in wanted if any(column.text(row) for row in rows)]
    return Table(title, filled, rows, [one_line(note) for note in notes])


def label(key: str, title: str | None = None, names_line: bool = False) -> Column:
    return Column(title or key, lambda row: str(row.get(key) or ""), names_line=names_line)


def title_of(key: str) -> str:
    """Returns what tables and sentences call a figure."""
    return _FIGURES[key][0] if key in _FIGURES else key


def written(key: str, value: float) -> str:
    """Writes a figure with its unit. A runner or a paper may give keys that are not listed."""
    return _FIGURES.get(key, (key, significant))[1](value)


def written_for(row: Line, key: str, value: float) -> str:
    """Like `written`, but the figure that ranks is always a percentage, even a plug-in's."""
    return percent(value) if key == row.get("ranked_by") else written(key, value)


def figure(key: str, title: str | None = None, kind: str | None = None) -> Column:
    """Returns the column of a number. `kind` is the key that it is written like, if not its own."""
    kind = kind or key

    def text(row: Line) -> str:
        return "" if row.get(key) is None else written_for(row, kind, row[key])

    return Column(title or title_of(kind), text, key)


def figures(keys: str) -> list[Column]:
    """Returns the columns of several keys, which are separated by spaces."""
    return [figure(key) for key in keys.split()]


def range_text(row: Line, key: str, between: str = " to ") -> str:
    """Writes the range of a figure that `RANGES` lists, such as "8.10 to 17.0 mW"."""
    if row.get(key) is None:
        return ""
    low, high = (written(key, end) for end in ends_of(row, key))
    if low == high:
        return high
    unit = high.lstrip("0123456789.,")
    return f"{low.removesuffix(unit)}{between}{high}"


def ranged(key: str, title: str | None = None) -> Column:
    """Returns the column of a figure's range. It is sorted by the figure itself."""
    return Column(title or title_of(key), lambda row: range_text(row, key, "–"), key)


def timed(key: str) -> Column:
    """Returns the column of a time. An estimate may be several times off, so it shows a range."""
    plain = figure(key)

    def text(row: Line) -> str:
        is_vague = row.get("latency_source") == "estimated" and key in RANGES
        return ranged(key).text(row) if is_vague else plain.text(row)

    return Column(plain.title, text, key)


def marked(column: Column) -> Column:
    """Puts a sign before the times that were not measured, for a table that has no `source`."""

    def text(row: Line) -> str:
        plain = column.text(row)
        return _SIGNS.get(row["latency_source"], "") + plain if plain else ""

    return replace(column, text=text)


def trained_on_test_sign(row: Line) -> str:
    return TRAINED_ON_TEST_SIGN if row["may_know_test_clips"] else ""


def source_notes(rows: Sequence[Line]) -> list[str]:
    """Explains the signs of `marked`."""
    sources = {row["latency_source"] for row in rows}
    return [f"{_SIGNS[source]} {text}" for source, text in _SIGNED.items() if source in sources]


def change(key: str) -> Column:
    """Returns the column of a difference, with its interval."""

    def text(row: Line) -> str:
        value, low, high = (row[key + end] for end in ("", "_ci_low", "_ci_high"))
        ends = "" if low is None else f" ({points(low)} to {points(high)})"
        return "" if value is None else points(value) + ends

    return Column(title_of(key), text, key)


def interval_text(row: Line, key: str) -> str:
    low, high = row.get(f"{key}_ci_low"), row.get(f"{key}_ci_high")
    return "" if low is None or high is None else f"{100 * low:.1f} to {100 * high:.1f}"


def names_of(row: Line) -> dict[str, Any]:
    """Returns the keys that `IDENTITY` shows, for the line of a row's part, such as a class."""
    keys = ("compared_study", "dataset", "marks", "model", "own_model", "precision", "platform")
    return {key: row.get(key) for key in keys}


def dataset_text(row: Line) -> str:
    return row["dataset"] + (f" ({', '.join(row['marks'])})" if row["marks"] else "")


def with_spread(metric: str) -> Column:
    """Returns the column of a score with its standard deviation over folds, where it has one."""
    plain = figure(metric)

    def text(row: Line) -> str:
        spread = row.get(f"{metric}_std")
        return plain.text(row) + ("" if spread is None else f" ±{100 * spread:4.1f}")

    return Column(plain.title, text, metric)


def _rank_text(row: Line) -> str:
    # A row that has no rival within budget has beaten nothing.
    is_best = row["best"] and row.get("rival_count") != 0
    is_named = is_best or row["recommended"]
    words = {
        "recommended": row["recommended"],
        "best": is_best and not row["recommended"],
        f"but {MAY_KNOW_TEST_CLIPS}": is_named and row["may_know_test_clips"],
        "tied": row["tied_with_best"],
        "sweep winner": row["sweep_winner"],
    }
    return ", ".join(word for word, applies in words.items() if applies)


def dotted(place: str, key: str) -> str:
    """Returns the key under which a line holds a score on some sound."""
    return key if place == CLEAN else f"{place}.{key}"


def ranking_interval(metric: str, place: str = CLEAN) -> Column:
    """Returns the column of a score's interval. Only the score that ranks fills it."""
    key = dotted(place, metric)

    def text(row: Line) -> str:
        ranks = (row["ranked_by"], row["ranked_in"]) == (metric, place)
        return interval_text(row, key) if ranks else ""

    return Column("95% interval", text, f"{key}_ci_low")


def place_text(place: str, scores: Line) -> str:
    """Returns a place's name, with the word that says whether its sound is real."""
    if place == CLEAN:
        return _clean_text(scores)
    return f"{scores['name'] if place == TEST_ON else place} ({scores['source']})"


def sound_text(place: str, scores: Line) -> str:
    """Returns the words that follow a score, such as "in street (simulated)"."""
    if place != CLEAN:
        return f"in {place_text(place, scores)}"
    return f"on {_clean_text(scores)} sound"


def _clean_text(scores: Line) -> str:
    """Says `composed` in place of `clean` where events were pasted into other sound."""
    if not scores.get("composed"):
        return CLEAN
    count = scores.get("composed_events")
    return "partly composed" if count and count < scores["clips"] else "composed"


def place_titles(rows: Sequence[Line]) -> dict[str, str]:
    """Returns a title for each kind of sound that was scored beside the clean test clips."""
    titles: dict[str, set[str]] = {}
    for row in rows:
        for place, scores in other_places(row).items():
            titles.setdefault(place, set()).add(place_text(place, scores))
    return {place: place if others else title for place, (title, *others) in titles.items()}


def place_columns(
    rows: Sequence[Line], metrics: Sequence[str], intervals: bool = True
) -> list[Column]:
    """Returns the columns of scores on other sound. The first is titled by the sound alone."""
    wanted = []
    for place, title in place_titles(rows).items():
        for metric in metrics:
            own_title = title if metric == metrics[0] else f"{place} {title_of(metric)}"
            wanted.append(figure(dotted(place, metric), own_title, metric))
            if intervals:
                wanted.append(ranking_interval(metric, place))
    return wanted


STUDY = label("compared_study", "study", names_line=True)
DATASET = Column("dataset", dataset_text, names_line=True)
MODEL = Column("model", lambda row: row.get("own_model") or row["model"], names_line=True)
PRECISION = label("precision", names_line=True)
PLATFORM = label("platform", names_line=True)
SOUND = label("place", "sound", names_line=True)
CLASS = label("name", "class", names_line=True)
RAM_KIND = label("ram_kind", "RAM of")
SOURCE = label("latency_source", "source")
BUDGET = label("budget_verdict", "budget")
RANK = Column("rank", _rank_text)
NOTES = label("references", "notes")

CANDIDATE = (STUDY, DATASET, MODEL, PRECISION)
IDENTITY = (*CANDIDATE, PLATFORM)
_MEMORY = figures("ram_bytes flash_bytes")
COSTS = (timed("latency_ms"), SOURCE, timed("cpu_load"), *_MEMORY, ranged("power_mw"), BUDGET)
