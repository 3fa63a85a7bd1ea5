"""How a report's figures were made, and whom its data is owed to."""

from collections.abc import Iterable

from soundstudy.plain_text import one_line
from soundstudy.results import units
from soundstudy.results.columns import dataset_text
from soundstudy.results.rows import Row, grouped
from soundstudy.results.statistics import RESAMPLES

_SOURCES = {
    "measured": "timed on the device that is named.",
    "emulated": "counted by a cycle model of the chip, not on hardware.",
    "estimated": "arithmetic on the stated assumptions.",
    "published": "taken from a paper.",
}


def method(rows: list[Row]) -> dict[str, list[str]]:
    """Paragraphs under their headings."""
    ran = [row for row in rows if row["status"] == "ok"]
    sections = {
        "Method": [
            *(_evaluation(group) for group in grouped(ran, "dataset", "protocol")),
            "Accuracy comes from the outputs of each platform's own code. Intervals hold 95% of "
            f"{RESAMPLES:,} bootstrap draws of the source recordings; they leave out the luck of "
            "training. Ties come from the same draws, in pairs, with no correction for the "
            "number of comparisons.",
            " ".join(f"{source}: {meaning}" for source, meaning in _SOURCES.items()),
        ],
        "Devices": [_device(group) for group in grouped(ran, "platform")],
        "Data": [_credit(group[0]) for group in grouped(rows, "dataset")],
        "Versions": _distinct(map(_versions, rows)),
    }
    return {title: [one_line(line) for line in lines] for title, lines in sections.items() if lines}


def _evaluation(rows: list[Row]) -> str:
    row = rows[0]
    kind = "given fold" if row["official_folds"] and not row["leaking"] else "generated fold"
    return (
        f"{dataset_text(row)}: {units.counted(row['clips'], 'test clip')} from "
        f"{units.counted(row['sources'], 'recording')}, in {units.counted(row['fold_count'], kind)}"
        f", with {units.counted(max(row['seed_count'] for row in rows), 'seed')} and "
        f"{row['voting']} voting. Validated on: {row['validated_on']}. Always answering the "
        f"commonest training class scores {units.percent(row['majority_baseline'])}."
    )


def _device(rows: list[Row]) -> str:
    row = rows[0]
    limits = [f"{units.load(row['budget_cpu_load'])} CPU load"] + [
        f"{units.size(row[key])} of {name}"
        for key, name in (("budget_ram_bytes", "RAM"), ("budget_flash_bytes", "flash"))
        if row[key]
    ]
    conditions = [row["conditions"] or {} for row in rows]
    facts = [
        f"{key.replace('_', ' ').capitalize()}: "
        + " / ".join(_distinct(of_row[key].rstrip(".") for of_row in conditions if key in of_row))
        for key in _distinct(key for of_row in conditions for key in of_row)
    ]
    if checked := [row["checked_windows"] for row in rows if row["checked_windows"]]:
        facts.append(f"At least {min(checked):,} windows of each row matched on the target")
    devices = " / ".join(_distinct(str(row["device"]) for row in rows))
    return (
        ". ".join([f"{row['platform']}: {devices}", f"Budget: {', '.join(limits)}", *facts]) + "."
    )


def _credit(row: Row) -> str:
    facts = (f"{key.capitalize()}: {text.rstrip('.')}." for key, text in row["credit"].items())
    return f"{row['dataset']}. {' '.join(facts)}".replace(". Description:", ":", 1)


def _versions(row: Row) -> str:
    commit = f"; git commit {row['git_commit']}" if row["git_commit"] else ""
    return ", ".join(f"{name} {version}" for name, version in row["versions"].items()) + commit


def _distinct(texts: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(texts))
