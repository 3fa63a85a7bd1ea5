"""`study profile`: what a model costs on a platform, layer by layer, without training."""

import io
import json
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from soundstudy.cli.model_options import say
from soundstudy.cli.outputs import check_outputs, write_file
from soundstudy.errors import InputError, UnsupportedError


def profile(
    model: Annotated[
        str,
        typer.Argument(help="A catalogue model, a .tflite file, a bundle's folder or a run_id."),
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
    from soundstudy.api.profiling import is_model_file, profile_file, profile_model
    from soundstudy.cli.profile_text import print_profile
    from soundstudy.platforms.mcu.settings import CortexM4Platform
    from soundstudy.spec.catalogue import Catalogue

    catalogue = Catalogue()
    target = catalogue.platform(platform)
    if (inputs is None) != (outputs is None):
        raise InputError("Give --inputs and --outputs together.")
    if inputs and not is_model_file(model):
        raise InputError("--inputs holds a graph's input tensors, so it needs a .tflite file.")
    if (inputs or elf) and not isinstance(target, CortexM4Platform):
        raise InputError(f"--inputs and --elf need a microcontroller, and '{platform}' is none.")
    check_outputs([outputs, elf], [Path(model), inputs], force=True)
    try:
        if is_model_file(model):
            result = profile_file(Path(model), target, inputs)
        else:
            result = profile_model(model, target, catalogue, classes, precision)
    except UnsupportedError as error:
        raise InputError(f"{model} cannot run on {platform}: {error}") from error
    if outputs and result.outputs is not None:
        saved = io.BytesIO()
        np.save(saved, result.outputs)
        write_file(outputs, saved.getvalue())
    if elf and result.elf:
        write_file(elf, result.elf.read_bytes())
    if as_json:
        print(json.dumps(result.as_json(), indent=2))
    else:
        print_profile(result)
        for note in result.notes:
            say(note)
