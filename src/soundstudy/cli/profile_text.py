"""A profile as a table of layers and a few lines of totals."""

from collections.abc import Iterator

from soundstudy.cli.columns import print_columns
from soundstudy.plain_text import shortened
from soundstudy.platforms.profile import Profile

_NAME_WIDTH = 32


def print_profile(result: Profile) -> None:
    _print_layers(result)
    print("", *_summary(result), sep="\n")


def _print_layers(result: Profile) -> None:
    rows = [
        (
            _short(layer.name),
            _short(layer.operator),
            *map(_whole, (layer.macs, layer.cycles)),
            "" if layer.cycles_per_mac is None else f"{layer.cycles_per_mac:.2f}",
            *map(_whole, (layer.ram_bytes, layer.flash_bytes)),
        )
        for layer in result.layers
    ]
    header = ("layer", "operator", "MACs", "cycles", "cycles/MAC", "RAM bytes", "flash bytes")
    shown = [column for column in range(len(header)) if any(row[column] for row in rows)]
    print_columns([header[c] for c in shown], ([row[c] for c in shown] for row in rows))


def _summary(result: Profile) -> Iterator[str]:
    budget = result.budget
    yield f"size       {result.params:,} parameters, {result.macs:,} MACs"
    for part, milliseconds, cycles in (
        ("front end", result.frontend_ms, result.frontend_cycles),
        ("network", result.model_ms, result.model_cycles),
    ):
        if milliseconds is not None:
            counted = "" if cycles is None else f", {cycles:,} cycles"
            yield f"{part:<9}  {milliseconds:.2f} ms{counted} ({result.latency_source})"
    if result.cpu_load is not None:
        hop = f"of a {result.hop_ms:.0f} ms hop"
        yield f"CPU load   {result.cpu_load:.1%} {hop}; budget {budget.cpu_load:.0%}"
    is_firmware = result.ram_kind == "firmware"
    for memory, used, limit in (
        ("RAM" if is_firmware else "process", result.ram_bytes, budget.ram_bytes),
        ("flash" if is_firmware else "files", result.flash_bytes, budget.flash_bytes),
    ):
        if used is not None:
            yield f"{memory:<9}  {used:,} bytes" + ("" if limit is None else f"; budget {limit:,}")
    if result.verdict is None:
        yield "A bare .tflite file is timed on microcontrollers only. Name a model or a bundle."
    else:
        scope = " (memory only: a bare graph has no hop)" if result.cpu_load is None else ""
        yield f"verdict    {result.verdict}{scope}"


def _short(name: str) -> str:
    """The converter joins the names of merged layers, each as model/layer/operation."""
    parts = name.split(";")[0].split("/")
    return shortened("/".join(parts[1:] if len(parts) > 2 else parts), _NAME_WIDTH)


def _whole(number: int | None) -> str:
    return "" if number is None else f"{number:,}"
