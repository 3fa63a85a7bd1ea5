"""`study profile` and `study device check`, which ask about a platform without training."""

import io
import json
from contextlib import closing
from functools import partial, reduce
from pathlib import Path
from typing import Annotated

import typer

from soundstudy.cli.outputs import check_outputs, write_file
from soundstudy.errors import InputError, UnsupportedError


def profile(
    model: Annotated[
        str,
        typer.Argument(help="A catalogue model, a .tflite file, a bundle's folder or a run_id."),
    ],
    platform: Annotated[
        str, typer.Option(help="A platform of the catalogue, or `all` that need no hardware.")
    ] = "stm32l476",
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
    import numpy as np

    from soundstudy.api import profiling
    from soundstudy.cli.profiles import print_platforms, print_profile
    from soundstudy.spec.catalogue import Catalogue

    catalogue = Catalogue()
    target = None if platform == "all" else catalogue.platform(platform)
    if (inputs is None) != (outputs is None):
        raise InputError("Give --inputs and --outputs together.")
    if inputs and not profiling.is_model_file(model):
        raise InputError("--inputs holds a graph's input tensors, so it needs a .tflite file.")
    if (inputs or elf) and not (target and profiling.runs_firmware(target)):
        raise InputError(
            f"--inputs and --elf need a microcontroller that runs firmware, which '{platform}' "
            "is not."
        )
    check_outputs([outputs, elf], [Path(model), inputs], force=True)
    try:
        if profiling.is_model_file(model):
            profile_on = partial(profiling.profile_file, Path(model), inputs=inputs)
        else:
            bundle = profiling.bundle_of(model, catalogue, classes, precision)
            profile_on = partial(profiling.profile_bundle, bundle)
        if target is None:
            found = profiling.profile_everywhere(catalogue, profile_on)
            if as_json:
                whole = {"format_version": profiling.FORMAT_VERSION, "platforms": found}
                print(json.dumps(whole, indent=2))
            else:
                print_platforms(found)
            return
        result = profile_on(target)
    except UnsupportedError as error:
        raise InputError(f"{model} cannot run on {platform}: {error}") from error
    if outputs and result.outputs is not None:
        saved = io.BytesIO()
        np.save(saved, result.outputs)
        write_file(outputs, saved.getvalue())
    if elf and result.elf:
        write_file(elf, result.elf.read_bytes())
    figures = profiling.figures_of(result, target)
    if as_json:
        print(json.dumps(figures, indent=2))
    else:
        print_profile(figures)


def check(
    name: Annotated[str, typer.Argument(help="A platform, as `study list` names it.")],
    host: Annotated[
        str | None, typer.Option(metavar="USER@HOST", help="Any SSH destination.")
    ] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Such as python=/usr/bin/python3."),
    ] = None,
) -> None:
    """Reach a device step by step, and say how to mend the step that fails."""
    from soundstudy.spec.catalogue import Catalogue
    from soundstudy.spec.variations import apply_override

    entry = reduce(apply_override, settings or [], {"use": name})
    if host is not None:
        entry["host"] = host
    all_passed = True
    with closing(Catalogue().platform(entry).open()) as runner:
        for step in runner.check():
            typer.echo(f"{'ok' if step.passed else 'FAILED':<8}{step.name}: {step.finding}")
            if step.remedy:
                typer.echo(f"{'':<8}{step.remedy}")
            all_passed = all_passed and step.passed
    if not all_passed:
        raise typer.Exit(1)
