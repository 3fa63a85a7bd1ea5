"""`study profile`: what a model costs on a platform, layer by layer, without training."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
import typer
from numpy.typing import NDArray

from soundstudy.cli.columns import print_columns
from soundstudy.errors import InputError, UnsupportedError
from soundstudy.records.bundle import Bundle, load_bundle, read_model_file

if TYPE_CHECKING:
    from soundstudy.platforms.profile import Profile
    from soundstudy.spec.catalogue import Catalogue
    from soundstudy.spec.platform import PlatformSettings

_NAME_WIDTH = 32


def profile(
    model: Annotated[
        str, typer.Argument(help="A model of the catalogue, a .tflite file or a bundle's folder.")
    ],
    platform: Annotated[str, typer.Option(help="A platform of the catalogue.")] = "stm32l476",
    precision: Annotated[str, typer.Option(help="Of a catalogue model.")] = "int8",
    classes: Annotated[int, typer.Option(min=2, help="Of a catalogue model.")] = 10,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    inputs: Annotated[
        Path | None, typer.Option(help="An .npy file of input tensors for a .tflite file.")
    ] = None,
    outputs: Annotated[
        Path | None, typer.Option(help="Where their outputs go, computed on the chip.")
    ] = None,
    elf: Annotated[Path | None, typer.Option(help="Where a copy of the firmware goes.")] = None,
) -> None:
    """Show a model's cost on a platform, layer by layer, without training it."""
    from soundstudy.platforms.mcu.settings import CortexM4Platform
    from soundstudy.spec.catalogue import Catalogue

    catalogue = Catalogue()
    target = catalogue.platform(platform)
    is_file = model.lower().endswith(".tflite") or Path(model).is_file()
    if (inputs is None) != (outputs is None):
        raise InputError("Give --inputs and --outputs together.")
    if inputs and not is_file:
        raise InputError("--inputs holds a graph's input tensors, so it needs a .tflite file.")
    if (inputs or elf) and not isinstance(target, CortexM4Platform):
        raise InputError(f"--inputs and --elf need a microcontroller, and '{platform}' is none.")
    for written in filter(None, (outputs, elf)):
        _check_destination(written, [Path(model), *filter(None, [inputs])])

    try:
        if is_file:
            result = _profile_file(Path(model), target, inputs)
        else:
            result = _profile_bundle(_bundle(model, catalogue, classes, precision), target)
    except UnsupportedError as error:
        raise InputError(f"{model} cannot run on {platform}: {error}") from error

    if outputs and result.outputs is not None:
        with outputs.open("wb") as stream:
            np.save(stream, result.outputs)
    if elf and result.elf:
        elf.write_bytes(result.elf.read_bytes())
    if as_json:
        print(json.dumps(result.as_json(), indent=2))
    else:
        _print_layers(result)
        print("", *_summary(result), sep="\n")
        for note in result.notes:
            print(note, file=sys.stderr)


def _check_destination(path: Path, sources: list[Path]) -> None:
    if not path.parent.is_dir() or path.is_dir():
        raise InputError(f"{path}: name a file in a folder that exists.")
    if path.resolve() in [source.resolve() for source in sources]:
        raise InputError(f"{path} is also read by this command. Name another file to write.")


def _bundle(model: str, catalogue: "Catalogue", classes: int, precision: str) -> Bundle:
    if Path(model).is_dir() and model not in catalogue.files("model"):
        return load_bundle(Path(model))
    from soundstudy.engine.untrained import as_family, untrained_bundle

    family = as_family(catalogue.model(model))
    if precision not in family.precisions():
        choices = ", ".join(family.precisions())
        raise InputError(f"{model} has no precision '{precision}'. Choose from: {choices}.")
    return untrained_bundle(family, classes, precision)


def _profile_bundle(bundle: Bundle, platform: "PlatformSettings") -> "Profile":
    from soundstudy.platforms.mcu.settings import CortexM4Platform

    if isinstance(platform, CortexM4Platform):
        from soundstudy.platforms.mcu.profile import profile_bundle

        return profile_bundle(bundle, platform)
    from soundstudy.platforms.profile import profile_with_runner

    return profile_with_runner(bundle, platform)


def _profile_file(path: Path, platform: "PlatformSettings", inputs: Path | None) -> "Profile":
    from soundstudy.compiler.graph import read_graph
    from soundstudy.platforms.mcu.profile import profile_graph
    from soundstudy.platforms.mcu.settings import CortexM4Platform
    from soundstudy.platforms.profile import profile_untimed_graph

    tflite = read_model_file(path)
    try:
        graph = read_graph(tflite)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    if not isinstance(platform, CortexM4Platform):
        return profile_untimed_graph(tflite, platform)
    tensors = None
    if inputs and graph.inputs:
        tensors = _read_tensors(inputs, graph.inputs[0].shape, graph.inputs[0].dtype)
    return profile_graph(tflite, platform, tensors)


def _read_tensors(path: Path, shape: tuple[int, ...], dtype: str) -> NDArray[Any]:
    try:
        tensors = np.lib.format.open_memmap(path, mode="r")
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"{path} is not a readable .npy file: {error}") from error
    # Axes of size 1, such as the batch, may be left out.
    given, wanted = ([size for size in sizes if size != 1] for sizes in (tensors.shape[1:], shape))
    if tensors.dtype.name != dtype or given != wanted or not tensors.ndim or not len(tensors):
        raise InputError(
            f"{path} holds {tensors.dtype.name} of shape {tensors.shape}, but the model takes "
            f"{dtype} of shape {shape}. Save one or more such tensors along a new first axis."
        )
    return np.asarray(tensors, dtype)


def _print_layers(result: "Profile") -> None:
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


def _summary(result: "Profile") -> Iterator[str]:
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
    shown = "".join(filter(str.isprintable, "/".join(parts[1:] if len(parts) > 2 else parts)))
    return shown if len(shown) <= _NAME_WIDTH else f"{shown[: _NAME_WIDTH - 3]}..."


def _whole(number: int | None) -> str:
    return "" if number is None else f"{number:,}"
