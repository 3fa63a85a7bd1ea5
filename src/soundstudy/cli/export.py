"""`study export`"""

from pathlib import Path
from typing import Annotated

import typer

from soundstudy.cli.model_options import (
    Confidence,
    Level,
    NoThresholds,
    RunOrBundle,
    introduce,
    with_thresholds,
)


def export(
    run_or_bundle: RunOrBundle,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIR", help="Gets a subfolder per format.")
    ] = Path("export"),
    formats: Annotated[
        str, typer.Option("--format", help="c, tflite, or both with a comma between.")
    ] = "c,tflite",
    name: Annotated[
        str | None, typer.Option(help="Starts every C file and symbol.", show_default="the model's")
    ] = None,
    platform: Annotated[
        str | None, typer.Option(help="The chip that the C must fit.", show_default="stm32l476")
    ] = None,
    confidence: Confidence = None,
    level: Level = None,
    no_thresholds: NoThresholds = False,
    force: Annotated[bool, typer.Option("--force", help="Replace files that differ.")] = False,
) -> None:
    """Write what a firmware or Raspberry Pi project needs."""
    from soundstudy.api.model import load_model

    model = with_thresholds(load_model(run_or_bundle), confidence, level, no_thresholds)
    introduce(model)
    for folder in model.export(output, formats, force, name, platform):
        print(folder)
