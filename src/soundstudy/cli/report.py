"""`study report`."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from soundstudy.cli.outputs import STDOUT, write_file
from soundstudy.errors import InputError

SUFFIXES = {
    "md": (".md", ".markdown"),
    "csv": (".csv",),
    "json": (".json",),
    "latex": (".tex",),
    "xlsx": (".xlsx",),
    "html": (".html", ".htm"),
}


def report(
    study: Annotated[str, typer.Argument(metavar="FILE_OR_NAME", help="The study to report.")],
    formats: Annotated[
        str | None,
        typer.Option(
            "--format",
            metavar=",".join(SUFFIXES),
            help="One or several. Default: by the extension of -o, else md.",
        ),
    ] = None,
    output: Annotated[
        str | None,
        typer.Option("--output", "-o", metavar="PATH", help="A file or folder/. Default: stdout."),
    ] = None,
    plots: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Write the plots as PNG, SVG and PDF.")
    ] = None,
    conditions: Annotated[
        list[str] | None,
        typer.Option("--filter", metavar="KEY=VALUE", help="Keep some rows: 'accuracy>=0.8'."),
    ] = None,
    sort: Annotated[
        list[str] | None, typer.Option(metavar="KEY", help="Sort by a key; -KEY for downwards.")
    ] = None,
    pivot: Annotated[bool, typer.Option("--pivot", help="Put platforms side by side.")] = False,
) -> None:
    """Tables and plots of a study's latest run, read from MLflow."""
    from soundstudy.spec.study import study_name

    targets = _targets(formats, output)
    name = study_name(study)

    from soundstudy.results.reports import WRITERS, plot_files
    from soundstudy.results.selection import select
    from soundstudy.results.store import read_rows

    rows = select(read_rows(name), conditions or (), sort or ())
    for kind, path in targets.items():
        content = WRITERS[kind](rows, pivot)
        if path:
            # Without a byte-order mark, Excel misreads names that are not ASCII.
            needs_mark = kind == "csv" and not content.isascii()
            write_file(path, "\ufeff".encode() * needs_mark + content)
            print(f"Wrote {path}", file=sys.stderr)
        else:
            sys.stdout.buffer.write(content)
    if plots:
        files = plot_files(rows)
        for file_name, image in files.items():
            write_file(plots / file_name, image)
        print(f"Wrote {len(files)} plot files to {plots}", file=sys.stderr)


def _targets(asked: str | None, output: str | None) -> dict[str, Path | None]:
    """Each format's file, or None for stdout."""
    if output is None or output == STDOUT:
        formats = _formats(asked or "md")
        if len(formats) > 1 or (formats == ["xlsx"] and sys.stdout.isatty()):
            raise InputError(f"--format {asked} cannot be printed. Add -o PATH.")
        return {formats[0]: None}
    path = Path(output)
    if path.is_dir() or output.endswith(("/", os.sep)):
        return {kind: path / f"report{SUFFIXES[kind][0]}" for kind in _formats(asked or "md")}
    if path.suffix.lower() in (".yaml", ".yml", ".db"):
        raise InputError(f"-o {path}: a report must not replace a study file or a store.")
    implied = _format_of(path)
    if not (named := asked or implied):
        raise InputError(f"-o {path}: its extension names no format. Add --format.")
    formats = _formats(named)
    if implied and implied not in formats:
        raise InputError(f"-o {path} names a {implied} file, but --format is {asked}.")
    if len(formats) == 1:
        return {formats[0]: path}
    stem = path.stem if implied else path.name
    return {kind: path.with_name(stem + SUFFIXES[kind][0]) for kind in formats}


def _formats(asked: str) -> list[str]:
    from soundstudy.spec.validation import unknown

    formats = list(dict.fromkeys(name.strip().lower() for name in asked.split(",")))
    for name in formats:
        if name not in SUFFIXES:
            hint = f"Choose from: {', '.join(SUFFIXES)}."
            raise InputError(f"--format: {unknown('format', name, SUFFIXES, hint)}")
    return formats


def _format_of(path: Path) -> str | None:
    return next((kind for kind, ends in SUFFIXES.items() if path.suffix.lower() in ends), None)
