"""The columns, sentences, tables and plot of a report on detection, which counts events."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from soundstudy.records.outcome import CLEAN
from soundstudy.results.ranking import scores_of
from soundstudy.results.report import columns
from soundstudy.results.report.columns import (
    IDENTITY,
    Column,
    Line,
    Table,
    figure,
    figures,
    make_table,
    percent,
    significant,
)
from soundstudy.results.rows import ScoredRow, places
from soundstudy.text import counted, listed

if TYPE_CHECKING:
    from soundstudy.results.report.drawing import Canvas, Chart, Legend

SCORE = "Event recall"
LEGEND = (
    "Event recall is at thresholds that were chosen on validation sound. False alarms are those of "
    "the class that raises most."
)
_WORST = "worst_false_alarms_per_hour"
_RATE = "false_alarms_per_hour"
_RATE_VERDICTS = {
    True: "which keeps the rate",
    False: "which is clearly too many",
    None: "which does not show whether it keeps the rate",
}
_DETAILS_NOTE = (
    "Hours are those in which a class is absent, and the intervals of rates are Poisson's. The "
    "delay is the median from an event's onset to its alarm. All classes add up their false alarms."
)


def metrics(rows: Sequence[Line]) -> list[str]:
    return ["event_recall", _WORST]


def score_columns(rows: Sequence[Line]) -> list[Column]:
    return [figure("event_recall"), columns.ranking_interval("event_recall"), figure(_WORST)]


def further_columns() -> list[Column]:
    return []


def findings(row: ScoredRow) -> dict[str, str]:
    scores = scores_of(row)
    where = columns.sound_text(row["ranked_in"], scores)
    found = {"False alarms": _false_alarms(row)}
    tested = [each for each in scores["events"] if each["recall"] is not None]
    if len(tested) > 1 and any(each["recall"] < 1 for each in tested):
        weakest = min(tested, key=lambda each: each["recall"])
        found["Weakest class"] = (
            f"{weakest['name']}, with {percent(weakest['recall'])} of its "
            f"{counted(weakest['events'], 'event')} found {where}."
        )
    if scores["delay_s"] is not None:
        found["Delay"] = f"Half of its alarms come within {scores['delay_s']:.1f} s of the onset."
    return found


def _false_alarms(row: ScoredRow) -> str:
    sentences = [f"The study asks for at most {row['false_alarm_limit']:g} an hour of each class."]
    for place, scores in places(row).items():
        if rated := [each for each in scores["events"] if each["hours"]]:
            worst = max(rated, key=lambda each: each[_RATE])
            count = f"{worst['name']} raises {significant(worst[_RATE])}"
            sentences.append(
                f"{_capitalised(columns.sound_text(place, scores))} "
                f"{count if worst[_RATE] else 'it raises none'} (95% interval "
                f"{_rate_interval(worst)}, from {significant(worst['hours'])} hours), "
                f"{_RATE_VERDICTS[scores['keeps_rate']]}."
            )
    return " ".join(sentences)


def _capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def _rate_interval(line: Line) -> str:
    ends = [line.get(f"{_RATE}_ci_{end}") for end in ("low", "high")]
    return " to ".join(significant(end) for end in ends if end is not None)


def notes(row: Line) -> list[str]:
    if not row["events"]:
        return []
    sounds = places(row)
    found = []
    if composed := [place for place in sounds if sounds[place]["composed"]]:
        found.append(f"composed: in {listed(composed)}, bare clips were pasted into other sound.")
    if broken := [place for place in sounds if sounds[place]["keeps_rate"] is False]:
        found.append(
            f"Clearly more false alarms than were asked for in {listed(broken)}, so it cannot be "
            "the best there."
        )
    if not_shown := [place for place in sounds if sounds[place]["keeps_rate"] is None]:
        found.append(f"The rate of false alarms is not shown to be kept in {listed(not_shown)}.")
    return found


def evaluation(row: ScoredRow) -> str:
    confidence = (row["monitoring"] or {}).get("confidence", "auto")
    thresholds = f"Every class had the threshold {confidence}."
    if confidence == "auto":
        thresholds = (
            "Each class's threshold and smoothing were chosen without the test sound, for a rate "
            f"of false alarms of {row['false_alarm_limit']:g} an hour."
        )
    events = "Events were scored in their own recordings."
    if row["composed"]:
        count = row["composed_events"]
        which = f"{count:,} of the test events" if count and count < row["clips"] else "The events"
        events = f"{which} were bare clips, which were pasted into held-out negatives."
    return (
        f"{thresholds} {events} An alarm was right if half of it lay on events of its class, and "
        "an event was found if right alarms covered a tenth of it. PSDS used those criteria, up "
        "to 100 false alarms an hour."
    )


def _figure_columns() -> list[Column]:
    return [
        *figures("events recall"),
        Column("95% interval", lambda line: columns.interval_text(line, "recall")),
        *figures(f"recall_foreground {_RATE}"),
        Column("95% interval of the rate", _rate_interval),
        *figures("hours delay_s average_precision psds"),
    ]


def _class_lines(row: ScoredRow) -> Iterator[Line]:
    for place, scores in places(row).items():
        overall = {key.removeprefix("event_"): value for key, value in scores.items()}
        overall |= {"name": "(all)", "events": scores["clips"]}
        classes = scores["events"]
        # Only its names come from the row, or a class would show the row's figure for its own.
        names = columns.names_of(row)
        for each in [*classes, overall] if len(classes) > 1 else classes:
            yield {**each, **names, "place": columns.place_text(place, scores)}


def details(rows: list[ScoredRow]) -> Iterator[Table]:
    wanted = [*IDENTITY, columns.SOUND, columns.CLASS]
    lines = [line for row in rows for line in _class_lines(row)]
    yield make_table("Events and false alarms", wanted + _figure_columns(), lines, [_DETAILS_NOTE])


def class_tables(row: ScoredRow) -> list[Table]:
    def values(key: str, title: str) -> Column:
        return Column(title, lambda line: ", ".join(f"{value:.3g}" for value in line[key]))

    wanted = [values("thresholds", "threshold"), values("smoothing_windows", "windows averaged")]
    return [make_table("Each fold's triggers", [columns.CLASS, *wanted], row["events"] or [])]


def charts(rows: list[ScoredRow]) -> "Iterator[tuple[str, Chart, list[ScoredRow]]]":
    from soundstudy.results.report.drawing import distinct_models  # Matplotlib is slow to load

    yield "Recall against false alarms", _recall_against_false_alarms, distinct_models(rows)


def _recall_against_false_alarms(canvas: "Canvas", rows: list[ScoredRow]) -> "Legend":
    """A curve gives each class the threshold that would do best on the test sound itself."""
    import seaborn

    from soundstudy.results.report.drawing import GREY, LINE_STYLES, MAX_CURVES, marker, short

    sounds = places(rows[0])
    keys: Legend = {}
    grid = (len(sounds), 1) if canvas.layout.is_narrow else (1, len(sounds))
    canvas.height_in = 2.0 * len(sounds) if canvas.layout.is_narrow else 3.4
    panels = canvas.figure.subplots(*grid, sharex=True, sharey=True, squeeze=False).ravel()
    limit = rows[0]["false_alarm_limit"] or 1
    for axes, (place, facts) in zip(panels, sounds.items(), strict=True):
        for row in rows[:MAX_CURVES]:
            scores = places(row).get(place, {})
            if not scores.get("psds"):
                continue
            colour = canvas.colour(row)
            rates, recalls = zip(*scores["recall_curve"], strict=True)
            curve = {"x": [*rates, 1e6], "y": [100 * each for each in (*recalls, recalls[-1])]}
            style = {"color": colour, "linestyle": LINE_STYLES[row["precision"]]}
            seaborn.lineplot(**curve, **style, drawstyle="steps-post", estimator=None, ax=axes)
            line = axes.lines[-1]
            tested = [each for each in scores["events"] if each["hours"] and each["events"]]
            rate, recall = (sum(c[key] for c in tested) / len(tested) for key in (_RATE, "recall"))
            axes.plot(rate, 100 * recall, "o", color=colour, clip_on=rate > 0)
            keys[canvas.curve_name(row, rows)] = line
        axes.axvline(limit, color=GREY, linewidth=0.8)
        axes.set_xscale("symlog", linthresh=limit)
        axes.xaxis.set_major_formatter("{x:g}")
        title = short(columns.place_text(place, facts))
        if facts["composed"] and place != CLEAN:
            title += ", composed"
        axes.set(xlim=(0, 100 * limit), ylim=(0, 102), title=title)
        axes.set(xlabel="false alarms an hour, for each class", ylabel="mean recall (%)")
        axes.label_outer()
    return keys | {"the model's own thresholds": marker("o", color=GREY)}
