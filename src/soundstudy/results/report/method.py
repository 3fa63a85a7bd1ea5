"""The end of a report: a paragraph on the method that a paper could print, and the credits."""

from collections.abc import Iterable, Iterator, Sequence

from soundstudy.records.outcome import TEST_ON
from soundstudy.results.ranking import scores_of
from soundstudy.results.report import columns
from soundstudy.results.report.tasks import task_of
from soundstudy.results.rows import Row, ScoredRow, grouped, other_places, scored
from soundstudy.text import counted, first_few, listed, one_line

_NAMED_MODELS = 6
_TIMED = {
    "measured": "measured on {}",
    "emulated": "emulated for {}, with no board",
    "estimated": "estimated for {}, with no device",
}
_STATISTICS = (
    "The 95% intervals count a recording, or a group of recordings, as one piece of evidence, and "
    "leave out the luck of training. Ties come from paired differences, with no correction for "
    "the number of comparisons."
)
# These describe the moment of a timing. A row's notes say so if they spoiled it.
_PASSING_CONDITIONS = ("governor", "throttling", "clock_mhz", "temperature_c", "load_average")


def method(rows: list[Row]) -> dict[str, list[str]]:
    """Returns the paragraphs that end a report, under their headings."""
    ran = scored(rows)
    credited = [same[0] for same in grouped(rows, "dataset")]
    sections = {
        "Method": [_paragraph(same) for same in grouped(ran, "study", "dataset", "protocol")],
        "Devices": [_device(same) for same in grouped(ran, "platform")],
        "Data": _distinct(filter(None, map(_credit, credited))),
        "Versions": _distinct(map(_versions, rows)),
    }
    return {title: [one_line(line) for line in lines] for title, lines in sections.items() if lines}


def _paragraph(rows: list[ScoredRow]) -> str:
    row = rows[0]
    sentences = [_data(rows), *_models(rows), task_of(row).evaluation(row)]
    sentences += [*_level_gate(row), *_other_sound(row)]
    if not row["leaking"]:
        sound = columns.sound_text(row["ranked_in"], scores_of(row))
        sentences.append(f"Models were ranked by {columns.title_of(row['ranked_by'])} {sound}.")
    if not all(each["on_this_computer"] for each in rows):
        sentences += _costs(rows)
    return " ".join([*sentences, _STATISTICS])


def _data(rows: list[ScoredRow]) -> str:
    row = rows[0]
    dataset = columns.dataset_text(row)
    if "compared_study" in row:
        dataset += f", in the study {row['study']},"
    clips = counted(row["clips"], "test clip")
    if class_count := row["class_count"]:
        clips += " of one class" if class_count == 1 else f" of {class_count} classes"
    is_given = row["official_folds"] and not row["leaking"]
    folds = counted(row["fold_count"], "given fold" if is_given else "generated fold")
    seeds = counted(max(each["seed_count"] for each in rows), "seed")
    return (
        f"The dataset {dataset} gave {clips} from {counted(row['sources'], 'recording')}, in "
        f"{folds}, and each model was tested with {seeds}. Validation: {row['validated_on']}."
    )


def _models(rows: list[ScoredRow]) -> Iterator[str]:
    """Describes together the models that share their training and their windows."""
    for alike in grouped(rows, "method", "sample_rate_hz", "window_ms", "hop_ms"):
        row = alike[0]
        name, *others = _distinct(map(columns.MODEL.text, alike))
        subject = f"The model {name}"
        if len(others) >= _NAMED_MODELS:
            subject = f"Each of the models {first_few([name, *others], _NAMED_MODELS)}"
        elif others:
            subject = f"Each of the models {listed([name, *others])}"
        if row["method"]:
            yield f"{subject} {row['method'].rstrip('.')}."
            subject = "Each" if others else "It"
        rate = f" at {row['sample_rate_hz'] / 1000:g} kHz" if row["sample_rate_hz"] else ""
        window, hop = (columns.milliseconds(row[key]) for key in ("window_ms", "hop_ms"))
        precisions = listed(_distinct(each["precision"] for each in alike))
        yield f"{subject} heard windows of {window}{rate}, every {hop}, in {precisions}."


def _level_gate(row: ScoredRow) -> Iterator[str]:
    settings = row["monitoring"] or {}
    level_dbfs = settings.get("level_dbfs", "none")
    rules = []
    if level_dbfs == "auto":
        rules.append("below a level that was chosen without the test sound")
    elif level_dbfs != "none":
        rules.append(f"below {level_dbfs:g} dBFS")
    if wake_db := settings.get("wake_db"):
        rules.append(f"less than {wake_db:g} dB above the background")
    if rules:
        yield f"A window counted as quiet if it was {', or '.join(rules)}."


def _other_sound(row: ScoredRow) -> Iterator[str]:
    for place, scores in other_places(row).items():
        name = columns.place_text(place, scores)
        if place == TEST_ON:
            yield f"The models were also scored on {name}, {scores['steps']}."
        else:
            yield f"In {name}, the test sound was heard with {scores['steps']}."


def _costs(rows: list[ScoredRow]) -> Iterator[str]:
    times = [
        _TIMED[same[0]["latency_source"]].format(_platforms(same))
        for same in grouped(rows, "latency_source")
    ]
    yield f"Times run from PCM to scores, and were {'; '.join(times)}."
    scores = "Scores came from the outputs of each platform's own code"
    if elsewhere := [row for row in rows if row["scored_on"]]:
        scores += f", but for those of {_platforms(elsewhere)}, which came from the host computer"
    yield f"{scores}."
    if any(row["power_mw"] is not None for row in rows):
        yield (
            "Power was estimated for continuous listening, from the processor's load and the "
            "currents of running, idling and a microphone."
        )


def _platforms(rows: Sequence[Row]) -> str:
    return listed(_distinct(row["platform"] for row in rows))


def _device(rows: list[ScoredRow]) -> str:
    row = rows[0]
    limits = [f"{columns.load(row['budget_cpu_load'])} CPU load"]
    for key, name in (("budget_ram_bytes", "RAM"), ("budget_flash_bytes", "flash")):
        if row[key]:
            limits.append(f"{columns.size(row[key])} of {name}")
    devices = " / ".join(_distinct(str(each["device"]) for each in rows))
    facts = [f"{row['platform']}: {devices}", f"Budget: {', '.join(limits)}"]
    conditions = [each["conditions"] or {} for each in rows]
    for key in _distinct(key for of_row in conditions for key in of_row):
        if not key.startswith(_PASSING_CONDITIONS):
            values = _distinct(of_row[key].rstrip(".") for of_row in conditions if key in of_row)
            facts.append(f"{key.replace('_', ' ').capitalize()}: {' / '.join(values)}")
    if checked := [each["checked_windows"] for each in rows if each["checked_windows"]]:
        facts.append(f"At least {min(checked):,} windows of each row matched on the target")
    return ". ".join(facts) + "."


def _credit(row: Row) -> str:
    facts = [f"{key.capitalize()}: {text.rstrip('.')}." for key, text in row["credit"].items()]
    return f"{row['dataset']}. {' '.join(facts)}" if facts else ""


def _versions(row: Row) -> str:
    commit = f"; git commit {row['git_commit']}" if row["git_commit"] else ""
    return ", ".join(f"{name} {version}" for name, version in row["versions"].items()) + commit


def _distinct(texts: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(texts))
