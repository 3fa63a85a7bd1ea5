"""`study export`, and the options of every command that uses a model."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from soundstudy.cli.option_groups import with_option_groups
from soundstudy.cli.outputs import say
from soundstudy.inference.decisions import rule_of
from soundstudy.monitoring.writers import Describer

if TYPE_CHECKING:
    from soundstudy.api.model import Model

RunOrBundle = Annotated[
    str,
    typer.Argument(metavar="RUN_OR_BUNDLE", help="A run_id, a bundle's folder, or yamnet."),
]
Channel = Annotated[
    int | None,
    typer.Option(min=1, help="Hear only this channel, counted from 1.", show_default="the mix"),
]


@dataclass(frozen=True)
class ThresholdOptions:
    """The options that change a model's thresholds."""

    confidence: Annotated[
        float | None,
        typer.Option(help="The score that a class needs, 0 to 1.", show_default="the bundle's"),
    ] = None
    level: Annotated[
        float | None,
        typer.Option(
            metavar="DB",
            help="Skip windows below this level, such as -60 (dBFS).",
            show_default="the bundle's",
        ),
    ] = None
    wake: Annotated[
        float | None,
        typer.Option(
            metavar="DB",
            help="Skip windows that are not this far above the background.",
            show_default="the bundle's",
        ),
    ] = None
    no_thresholds: Annotated[
        bool,
        typer.Option(
            "--no-thresholds", help="Drop the bundle's thresholds, but for a detector's scores."
        ),
    ] = False
    sensitivity: Annotated[
        float | None,
        typer.Option(
            metavar="DBFS",
            help="The microphone's, such as -26. Levels and --level are then in dB SPL.",
        ),
    ] = None

    def applied_to(self, model: "Model") -> "Model":
        if self.no_thresholds:
            model = model.without_thresholds()
        model = model.with_thresholds(self.confidence, wake_db=self.wake)
        if self.sensitivity is None:
            return model.with_thresholds(level_dbfs=self.level)
        return model.with_sensitivity(self.sensitivity).with_thresholds(level_db_spl=self.level)


def introduce(model: "Model") -> None:
    """Tells the user which model and thresholds the command uses."""
    say(f"Model: {model.bundle.model}, {model.bundle.precision}; {model.origin.rstrip('.')}.")
    rules = rule_of(model.bundle).described()
    if (level_dbfs := model.thresholds.level_dbfs) is not None:
        shown = Describer((), sensitivity_dbfs=model.sensitivity_dbfs)
        rules.append(f"quiet below {round(shown.level(level_dbfs), 1):g} {shown.level_unit}")
    if wake_db := model.thresholds.wake_db:
        rules.append(f"quiet unless {wake_db:g} dB above the background")
    say(f"Thresholds: {'; '.join(rules) or 'none'}.")


@with_option_groups
def export(
    run_or_bundle: RunOrBundle,
    thresholds: ThresholdOptions,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIR", help="Gets a subfolder per format.")
    ] = Path("export"),
    formats: Annotated[
        str, typer.Option("--format", help="Of c, tflite, update, frontend, bench.")
    ] = "c,tflite",
    name: Annotated[
        str | None, typer.Option(help="Starts every C file and symbol.", show_default="the model's")
    ] = None,
    platform: Annotated[
        str | None, typer.Option(help="The chip that the C is for.", show_default="the row's")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace files that differ.")] = False,
) -> None:
    """Write what a firmware or Raspberry Pi project needs."""
    from soundstudy.api.model import load_model

    model = thresholds.applied_to(load_model(run_or_bundle))
    introduce(model)
    for folder in model.export(output, formats, force, name, platform):
        print(folder)
