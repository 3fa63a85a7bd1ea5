"""`study review`, which writes a page for labelling sound, and reads precision from its table."""

import math
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from soundstudy.cli.models import Channel, ThresholdOptions, introduce
from soundstudy.cli.option_groups import with_option_groups
from soundstudy.cli.outputs import check_outputs, print_columns, report_left_out, say, write_file
from soundstudy.errors import InputError, unknown
from soundstudy.locations import expanded

if TYPE_CHECKING:
    from soundstudy.api.model import Model
    from soundstudy.api.review.page import Review

MOST_CASES = 500  # the page holds all their sound
PAGE_SUFFIXES = (".html", ".htm")
_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx")


@with_option_groups
def review(
    run_or_bundle: Annotated[
        str,
        typer.Argument(
            metavar="RUN_ID",
            help="A row's run. With AUDIO, also a bundle. Or the table that --class's page saved.",
        ),
    ],
    thresholds: ThresholdOptions,
    audio: Annotated[
        list[str] | None,
        typer.Argument(metavar="[AUDIO]...", help="Folders or files of unlabelled sound."),
    ] = None,
    class_name: Annotated[
        str | None,
        typer.Option("--class", help="Sample this class's detections, to check its precision."),
    ] = None,
    output: Annotated[Path, typer.Option("--output", "-o", help="The page.")] = Path("review.html"),
    count: Annotated[int, typer.Option(min=1, max=MOST_CASES, help="Clips to show.")] = 40,
    channel: Channel = None,
    force: Annotated[bool, typer.Option("--force", help="Replace the page.")] = False,
) -> None:
    """Write a page to hear and label a row's mistakes, doubtful sound or a class's detections."""
    from soundstudy.api.model import load_model
    from soundstudy.api.review.page import to_html

    is_for_sound = bool(channel or class_name) or thresholds != ThresholdOptions()
    if not audio and not is_for_sound and run_or_bundle.lower().endswith(_TABLE_SUFFIXES):
        _print_precision(expanded(run_or_bundle))
        return
    if output.suffix.lower() not in PAGE_SUFFIXES:
        raise InputError(f"{output}: the page's name ends in .html.")
    check_outputs([output], [], force)
    if audio:
        model = thresholds.applied_to(load_model(run_or_bundle))
        chosen, faults = _review_sound(model, audio, class_name, count, channel)
    elif is_for_sound or expanded(run_or_bundle).exists():
        raise InputError(
            "a bundle, --class, --channel and thresholds are for unlabelled sound, so name its "
            "folder too. For a row's mistakes, give only its run_id."
        )
    else:
        from soundstudy.api.review.mistakes import review_mistakes
        from soundstudy.engine.execution.scheduler import Progress

        with Progress().counting("checking the dataset") as advance:
            chosen, faults = review_mistakes(run_or_bundle, count, advance), []
    write_file(output, to_html(chosen, output))
    say(chosen.paragraphs[0])
    print(output)
    report_left_out(faults)


def _review_sound(
    model: "Model", audio: list[str], class_name: str | None, count: int, channel: int | None
) -> tuple["Review", list[str]]:
    """Also returns what could not be read."""
    from soundstudy.api.review.doubts import review_doubts
    from soundstudy.api.review.precision import review_detections
    from soundstudy.api.survey import ModelSurvey
    from soundstudy.engine.execution.scheduler import Progress

    if class_name is not None and class_name not in model.class_names:
        raise InputError(f"--class: {unknown('class', class_name, model.class_names)}")
    introduce(model)
    survey = ModelSurvey(map(expanded, audio), model, channel)
    with Progress().counting("recordings") as advance, closing(survey.heard(advance, say)) as heard:
        if class_name is None:
            chosen = review_doubts(heard, model.bundle, count, channel)
        else:
            chosen = review_detections(heard, model.bundle, class_name, count, channel)
    if survey.faults and not chosen.cases:
        raise InputError("\n".join(survey.faults))
    return chosen, survey.faults


def _print_precision(table: Path) -> None:
    from soundstudy.api.review.precision import read_precisions

    name, precisions, unclear = read_precisions(table)
    say(f"Precision of {name}, among the detections with at least each score:")
    rows = []
    for each in precisions:
        share = "not shown" if each.share is None else f"{each.share:.0%}"
        interval = f"{math.floor(100 * each.low + 1e-9)}% to {math.ceil(100 * each.high - 1e-9)}%"
        counts = each.detections, each.checked, each.right
        rows.append([f"{each.threshold:.2f}", *counts, share, interval])
    print_columns(("score", "detections", "checked", "right", "precision", "95% interval"), rows)
    if any(each.share is None for each in precisions):
        say("Some bands of scores have no answer yet. Answer more of the page.")
    if unclear:
        say(f"Left out, as nobody could tell: {unclear:,}. They may be wrong more often.")
