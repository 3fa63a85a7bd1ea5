"""`study find`, which searches unlabelled recordings for a sound."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from soundstudy.cli.models import Channel
from soundstudy.cli.outputs import check_outputs, report_left_out, say, write_file
from soundstudy.cli.review import MOST_CASES, PAGE_SUFFIXES
from soundstudy.errors import InputError
from soundstudy.locations import expanded
from soundstudy.monitoring.writers import path_from
from soundstudy.text import counted, csv_cells, normalised_words, utf_8

if TYPE_CHECKING:
    from soundstudy.api.find import Hit
    from soundstudy.api.review.page import Case


def find(
    audio: Annotated[
        list[str], typer.Argument(metavar="AUDIO...", help="Folders or files to search.")
    ],
    class_name: Annotated[
        str | None, typer.Option("--class", help="One of AudioSet's 521 classes, such as siren.")
    ] = None,
    like: Annotated[
        list[str] | None,
        typer.Option(metavar="FILE", help="An example of the sound, or a folder. May be repeated."),
    ] = None,
    backbone: Annotated[
        str, typer.Option(help="What compares the sounds for --like: a name, or a .yaml file.")
    ] = "yamnet",
    label: Annotated[
        list[str] | None,
        typer.Option(
            help="What the page calls the sound. Repeat it to offer other classes too.",
            show_default="the class, or the first example's name",
        ),
    ] = None,
    output: Annotated[
        Path, typer.Option("--output", "-o", help="An .html page or a .csv table.")
    ] = Path("found.html"),
    count: Annotated[int, typer.Option(min=1, help="Windows to give.")] = 40,
    channel: Channel = None,
    force: Annotated[bool, typer.Option("--force", help="Replace the output.")] = False,
) -> None:
    """Find a sound in unlabelled recordings, by its name or by examples."""
    from soundstudy.api.find import backbone_named, by_class, by_likeness, embedding_survey, search
    from soundstudy.engine.execution.scheduler import Progress

    examples = [expanded(each) for each in like or ()]
    _check_query(class_name, examples, backbone)
    _check_output(output, count, force)
    labels = _checked_labels(label or [class_name or examples[0].stem])
    chosen = backbone_named(backbone)
    if class_name:
        name, query = by_class(class_name)
        wanted = f"that YAMNet takes most for '{name}'"
    else:
        query = by_likeness(embedding_survey(examples, chosen, None))
        wanted = f"that are most like the examples, to {chosen.name}"
    survey = embedding_survey(map(expanded, audio), chosen, channel)
    with Progress().counting("recordings") as advance:
        hits = search(survey, query, count, advance, say)
    if not hits:
        raise InputError("\n".join(survey.faults) or "The recordings hold nothing but silence.")
    searched = counted(len(survey.paths), "recording")
    summary = f"These are the {counted(len(hits), 'window')} of {searched} {wanted}."
    if output.suffix.lower() in PAGE_SUFFIXES:
        from soundstudy.api.review.page import Review, to_html

        cases = [_case(hit, labels[0], channel) for hit in hits]
        title, rate_hz = f"A search for {labels[0]}", chosen.frontend.sample_rate_hz
        content = to_html(Review(title, [summary], cases, labels, rate_hz, channel), output)
    else:
        content = _table(hits, output)
    write_file(output, content)
    say(summary)
    print(output)
    report_left_out(survey.faults)


def _check_query(class_name: str | None, examples: Sequence[Path], backbone: str) -> None:
    if bool(class_name) == bool(examples):
        raise InputError(
            "say what to find, with either --class NAME or --like FILE. To name the sound of an "
            "example on the page, use --label."
        )
    if class_name and backbone != "yamnet":
        raise InputError(
            "only YAMNet knows AudioSet's classes. Leave --backbone out, or search with --like."
        )


def _check_output(output: Path, count: int, force: bool) -> None:
    suffix = output.suffix.lower()
    if suffix not in (*PAGE_SUFFIXES, ".csv"):
        raise InputError(f"{output}: the name ends in .html for a page, or in .csv for a table.")
    if suffix in PAGE_SUFFIXES and count > MOST_CASES:
        raise InputError(f"a page holds at most {MOST_CASES} windows. For more, write a table.")
    check_outputs([output], [], force)


def _checked_labels(given: Sequence[str]) -> list[str]:
    labels = list(dict.fromkeys(map(normalised_words, given)))
    if not all(labels):
        raise InputError("the sound needs a name. Give one with --label.")
    return labels


def _case(hit: "Hit", label: str, channel: int | None) -> "Case":
    from soundstudy.api.review.page import Case

    heading, details = f"Perhaps {label}", f"Score: {hit.score:.2f}."
    return Case(hit.path, hit.start_s, hit.end_s, channel, heading, details, suggested=label)


def _table(hits: Sequence["Hit"], output: Path) -> bytes:
    text = io.StringIO()
    text.write("file,start,end,score\r\n")
    # A spreadsheet that splits at semicolons could otherwise find a formula within a name.
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    for hit in hits:
        numbers = round(hit.start_s, 3), round(hit.end_s, 3), round(hit.score, 6)
        writer.writerow(csv_cells([path_from(output, hit.path), *numbers]))
    return utf_8(text.getvalue())
