"""The tables that compare devices: the best model on each, the smallest chip, and power."""

from collections.abc import Iterator, Sequence

from soundstudy.results.ranking import best_of, is_contender
from soundstudy.results.report import columns
from soundstudy.results.report.columns import (
    CANDIDATE,
    IDENTITY,
    Column,
    Line,
    Table,
    figure,
    figures,
    label,
    make_table,
)
from soundstudy.results.report.tasks import by_task
from soundstudy.results.rows import (
    FIGURE_KEYS,
    Row,
    ScoredRow,
    candidate_name,
    grouped,
    scored,
    warned_name,
)

_SIZE_KEYS = ("chip_ram_bytes", "chip_flash_bytes", "chip_clock_hz")
_BY_DEVICE_NOTE = "A model fits if all the range of its load, RAM and flash is within the budget."
_POWER_NOTE = (
    "For listening all day. The parts add up to the typical power, which lies in its range."
)
_POWER_PARTS = ("running", "idle", "microphone", "other")
_BY_MODEL_NOTE = "The smallest chip has the least RAM, then the least flash and the slowest clock."


def device_tables(rows: list[Row]) -> list[Table]:
    honest = [row for row in rows if not row["leaking"]]
    tables = [*_best_by_device(honest), *_smallest_chips(honest), _power(scored(honest))]
    return [table for table in tables if table.rows]


def chief_scores(rows: Sequence[Line]) -> list[Column]:
    """Returns the few scores that a summary has room for, clean and on other sound."""
    wanted = []
    for task, own in by_task(rows):
        metrics = task.metrics(own)
        wanted += [*map(columns.with_spread, metrics), *columns.place_columns(own, metrics, False)]
    return wanted


def _power(rows: list[ScoredRow]) -> Table:
    """Rows of earlier releases have only their energy and battery life, and no parts."""
    lines = []
    sources: dict[str, None] = {}
    for row in rows:
        if not row["energy_source"]:
            continue
        parts = row["power_parts"] or {}
        lines.append({**row, **{f"{name}_mw": part["mw"] for name, part in parts.items()}})
        for name, part in parts.items():
            sources[f"{row['platform']}, {name}: {part['source'].rstrip('.')}."] = None
    wanted = [*IDENTITY, figure("power_mw", "typical"), columns.ranged("power_mw", "range")]
    wanted += [figure(f"{name}_mw", name, "power_mw") for name in _POWER_PARTS]
    wanted += [figure("quiet_share"), columns.ranged("battery_days", "battery life")]
    wanted += figures("lowest_clock_hz lowest_clock_power_mw")
    notes = [_POWER_NOTE]
    if batteries := columns.batteries_text(rows):
        notes.append(f"The battery holds {batteries}.")
    unknown = {
        r["platform"]: None for r in rows if not (r["energy_source"] or r["on_this_computer"])
    }
    if unknown:
        notes.append(f"Nothing is known of the power of {', '.join(unknown)}.")
    return make_table("Power, estimated", wanted, lines, [*notes, *sources])


def _best_by_device(rows: list[Row]) -> Iterator[Table]:
    """Yields a table if there are devices to choose among, from the one with the least power."""
    if len(grouped(scored(rows), "platform")) < 2:
        return
    lines = [
        line
        for same in grouped(rows, "dataset")
        for line in sorted(map(_best, grouped(same, "platform")), key=_power_mw)
    ]
    has_choice = any(row.get("rival_count") for row in scored(rows) if is_contender(row))
    pick = "best model" if has_choice else "model"
    names = [columns.DATASET, columns.PLATFORM, label("pick", pick)]
    costs = [columns.timed("latency_ms"), columns.SOURCE, columns.ranged("power_mw")]
    wanted = [*names, *chief_scores(lines), label("ties", "tied with"), *costs]
    yield make_table(f"For each device, the {pick} that fits", wanted, lines, [_BY_DEVICE_NOTE])


def _power_mw(line: Line) -> float:
    return line["power_mw"] or float("inf")


def _smallest_chips(rows: list[Row]) -> Iterator[Table]:
    """Yields a table if there are chips to choose among."""
    chips = [group for group in grouped(rows, "platform") if group[0]["on_a_chip"]]
    if len(chips) < 2:
        return
    on_chips = [row for group in sorted(chips, key=_size) for row in group]
    lines = [_smallest(of_model) for of_model in grouped(on_chips, "dataset", "model", "precision")]
    wanted = [*CANDIDATE, label("pick", "smallest chip"), columns.timed("latency_ms")]
    wanted += [columns.SOURCE, columns.timed("cpu_load"), *figures("ram_bytes flash_bytes")]
    wanted.append(label("others", "also fits"))
    title = "For each model, the smallest chip that runs it"
    yield make_table(title, wanted, lines, [_BY_MODEL_NOTE])


def _size(rows: Sequence[Line]) -> list[float]:
    """Orders chips by size. One of unknown size comes last."""
    return [rows[0].get(key) or float("inf") for key in _SIZE_KEYS]


def _line(rows: Sequence[Row], chosen: ScoredRow | None, **cells: str) -> Line:
    """Without a chosen row, the line keeps its names and has no figures."""
    if chosen:
        return {**chosen, **cells}
    names = {key: value for key, value in rows[0].items() if "." not in key}
    return {
        **names,
        **dict.fromkeys(FIGURE_KEYS),
        "environments": {},
        "recommended": False,
        **cells,
    }


def _best(rivals: list[Row]) -> Line:
    if (pick := best_of(scored(rivals))) is None:
        return _line(rivals, None, pick="none shown" if rivals[0]["best_model"] else "none")
    name = warned_name(pick) if pick["best"] else f"{warned_name(pick)} (of those shown)"
    others = map(candidate_name, filter(is_contender, scored(rivals)))
    ties = [other for other in others if other in (pick["tied_with"] or ())]
    return _line(rivals, pick, pick=name, ties=", ".join(ties))


def _smallest(of_model: list[Row]) -> Line:
    """Takes one model's rows, in order of their chips' size."""
    fitting = [row for row in scored(of_model) if row["within_budget"]]
    first, *others = [row["platform"] for row in fitting] or ["none"]
    return _line(of_model, next(iter(fitting), None), pick=first, others=", ".join(others))
