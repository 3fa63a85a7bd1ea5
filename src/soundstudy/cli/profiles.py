"""How `study profile` prints a model's costs, on one platform or on all."""

from collections.abc import Iterator, Mapping, Sequence

from soundstudy.cli.outputs import say
from soundstudy.results.report import columns
from soundstudy.results.report.columns import (
    TERMINAL_WIDTH,
    Column,
    Line,
    figure,
    label,
    make_table,
    range_text,
    written,
)
from soundstudy.text import escaped, one_line, shortened, wrapped

_NAME_WIDTH = 32
_SIGNS_NOTE = "A time with † is emulated, one with ~ is estimated, and any other is measured."
_ASSUMED = "No currents were found for this chip, so its power is assumed from other chips'."


def print_platforms(figures_on: Mapping[str, Line]) -> None:
    """Prints a line for each platform, and then each note with the platforms that it concerns."""
    lines = [{"platform": name, **figures} for name, figures in figures_on.items()]
    wanted = [
        columns.PLATFORM,
        columns.marked(columns.ranged("latency_ms")),
        figure("ram_bytes"),
        figure("flash_bytes"),
        columns.ranged("power_mw", "power"),
        Column("days", _days_text, "battery_days"),
        label("verdict"),
    ]
    print(make_table("", wanted, lines).as_text(TERMINAL_WIDTH), end="\n\n")
    notes = [_SIGNS_NOTE, *_battery_note(lines), *_platform_notes(lines)]
    print(wrapped(notes, TERMINAL_WIDTH))


def _days_text(line: Line) -> str:
    return range_text(line, "battery_days", "–").removesuffix(" days")


def _battery_note(lines: Sequence[Line]) -> Iterator[str]:
    if batteries := columns.batteries_text(lines):
        yield (
            f"Power is estimated, for listening all day, and days are on a battery of {batteries}. "
            "--platform NAME gives the CPU load, the lowest clock and the source of each current."
        )


def _platform_notes(lines: Sequence[Line]) -> Iterator[str]:
    platforms_of: dict[str, list[str]] = {}
    for line in lines:
        for note in _notes_of(line):
            platforms_of.setdefault(note, []).append(line["platform"])
    for note, platforms in platforms_of.items():
        scope = "all" if len(platforms) == len(lines) else ", ".join(platforms)
        yield one_line(f"{scope}: {note}")


def _notes_of(line: Line) -> list[str]:
    if "reason" in line:
        return [line["reason"]]
    return [*line["notes"], _ASSUMED] if line["power_assumed"] else line["notes"]


def print_profile(figures: Line) -> None:
    """Prints each layer's costs on one platform, and then the totals and the verdict."""
    wanted = [
        Column("layer", lambda layer: _short(layer["name"])),
        Column("operator", lambda layer: _short(layer["operator"])),
        figure("macs"),
        figure("cycles"),
        figure("cycles_per_mac", "cycles/MAC"),
        figure("ram_bytes", "RAM bytes", kind="bytes"),
        figure("flash_bytes", "flash bytes", kind="bytes"),
    ]
    print(make_table("", wanted, figures["layers"]).as_text())
    print(f"\nsize       {figures['params']:,} parameters, {figures['macs']:,} MACs")
    if figures["verdict"] is None:
        print("This platform does not time a bare .tflite file. Name a model or a bundle.")
        return
    for name, text in (*_times(figures), *_memory(figures), *_power(figures)):
        print(f"{name:<9}  {escaped(text)}")
    scope = "" if figures["hop_ms"] else " (memory only: a bare graph has no hop)"
    print(f"verdict    {figures['verdict']}{scope}", flush=True)
    for note in figures["notes"]:
        say(note)


def _times(figures: Line) -> Iterator[tuple[str, str]]:
    for name, part in (("front end", "frontend"), ("network", "model")):
        if (time_ms := figures[f"{part}_ms"]) is not None:
            cycles = figures[f"{part}_cycles"]
            counted = "" if cycles is None else f", {cycles:,} cycles"
            yield name, f"{columns.milliseconds(time_ms)}{counted} ({figures['latency_source']})"
    yield "in all", _with_range(figures, "latency_ms")
    if figures["cpu_load"] is not None:
        load, hop = columns.load(figures["cpu_load"]), columns.milliseconds(figures["hop_ms"])
        yield "CPU load", f"{load} of a {hop} hop; budget {figures['budget']['cpu_load']:.0%}"


def _memory(figures: Line) -> Iterator[tuple[str, str]]:
    names = ("RAM", "flash") if figures["ram_kind"] == "firmware" else ("process", "files")
    for name, key in zip(names, ("ram_bytes", "flash_bytes"), strict=True):
        used, limit = figures[key], figures["budget"][key]
        text = "not known without the device" if used is None else f"{used:,} bytes"
        yield name, text if limit is None else f"{text}; budget {limit:,}"


def _power(figures: Line) -> Iterator[tuple[str, str]]:
    if figures["power_mw"] is None:
        if figures["hop_ms"]:
            lacking = "currents" if figures["cpu_load_high"] else "time on real hardware"
            yield "power", f"not known, as this platform has no {lacking}"
        return
    yield "power", f"{_with_range(figures, 'power_mw')}, listening all day (estimated)"
    for name, part in figures["power_parts"].items():
        yield "", f"{name} {columns.milliwatts(part['mw'])}, from {part['source']}"
    battery = columns.batteries_text([figures])
    yield "battery", f"{_with_range(figures, 'battery_days')} on {battery}"
    if figures["lowest_clock_hz"]:
        clock = written("lowest_clock_hz", figures["lowest_clock_hz"])
        power = columns.milliwatts(figures["lowest_clock_power_mw"])
        days = columns.days(figures["lowest_clock_battery_days"])
        yield "slower", f"at {clock} its load is within budget; it draws {power} and lasts {days}"


def _with_range(figures: Line, key: str) -> str:
    typical, ends = written(key, figures[key]), range_text(figures, key)
    return typical if ends == typical else f"{typical} ({ends})"


def _short(name: str) -> str:
    """The converter joins the names of merged layers, each as model/layer/operation."""
    parts = name.split(";")[0].split("/")
    return shortened("/".join(parts[1:] if len(parts) > 2 else parts), _NAME_WIDTH)
