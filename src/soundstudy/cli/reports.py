"""`study report` and `study ui`, which show the results that a study logged."""

import codecs
import os
import re
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from soundstudy.cli.outputs import STDOUT, say, write_file
from soundstudy.errors import InputError, StudyError, unknown

if TYPE_CHECKING:
    from soundstudy.results.report.selection import Report

SUFFIXES = {
    "md": (".md", ".markdown"),
    "csv": (".csv",),
    "json": (".json",),
    "latex": (".tex",),
    "xlsx": (".xlsx",),
    "html": (".html", ".htm"),
}
_PLOT_SIZE = re.compile(r"(\d*\.?\d+)(in|cm|mm)??(?:[x×](\d*\.?\d+))?(in|cm|mm)?")
_Size = tuple[float, float | None]
_UNITS_PER_IN = {"in": 1, "cm": 2.54, "mm": 25.4}


def report(
    studies: Annotated[
        list[str],
        typer.Argument(metavar="FILE_OR_NAME...", help="The study, or several to compare."),
    ],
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
    columns: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY,KEY", help="The main table's columns: model,accuracy."),
    ] = None,
    bare: Annotated[
        bool, typer.Option("--bare", help="Only the main table, for a paper: latex or md.")
    ] = False,
    plot_size: Annotated[
        str | None,
        typer.Option(metavar="WIDTH[xHEIGHT]", help="In inches, or with a unit: 3.5, 85x60mm."),
    ] = None,
    plot_titles: Annotated[bool, typer.Option(help="Give each plot its title.")] = True,
) -> None:
    """Make the tables and plots of a study's latest run, or compare several studies."""
    from soundstudy.spec.study import study_name

    targets = _targets(formats, output)
    if bare and not targets.keys() & {"latex", "md"}:
        raise InputError("--bare writes a table in LaTeX or Markdown. Add --format latex.")
    if not plots and (plot_size or not plot_titles):
        raise InputError("--plot-size and --no-plot-titles shape the files of --plots. Add that.")
    size_in = _inches(plot_size) if plot_size else None
    names = [study_name(study) for study in studies]

    from soundstudy.results.report.formats import WRITERS
    from soundstudy.results.report.selection import select
    from soundstudy.results.tracking.store import read_report

    shown = select(read_report(names), conditions or (), sort or (), columns or ())
    shown = replace(shown, pivot=pivot, bare=bare)
    for kind, path in targets.items():
        content = WRITERS[kind](shown)
        if path:
            # Without a byte-order mark, Excel misreads names that are not ASCII.
            needs_mark = kind == "csv" and not content.isascii()
            write_file(path, codecs.BOM_UTF8 + content if needs_mark else content)
            say(f"Wrote {path}")
        else:
            sys.stdout.buffer.write(content)
    if plots:
        _write_plots(shown, plots, size_in, plot_titles)


def _inches(size: str) -> _Size:
    """Returns a plot's width, and its height if that is given. One unit serves for both."""
    if found := _PLOT_SIZE.fullmatch(size.lower().replace(" ", "")):
        width, width_unit, height, height_unit = found.groups()
        width_in = float(width) / _UNITS_PER_IN[width_unit or height_unit or "in"]
        height_in = None
        if height:
            height_in = float(height) / _UNITS_PER_IN[height_unit or width_unit or "in"]
        if 2.5 <= width_in <= 20 and (height_in is None or 1 <= height_in <= 20):
            return width_in, height_in
    raise InputError(
        f"--plot-size {size!r} is no width of 2.5 to 20 inches, with an optional height of 1 to "
        "20. Write it as 3.5, 3.5x2.5 or 85x60mm."
    )


def _write_plots(shown: "Report", folder: Path, size_in: _Size | None, titles: bool) -> None:
    from soundstudy.results.report.drawing import PlotLayout
    from soundstudy.results.report.plots import draw_plots

    layout = PlotLayout(*size_in, titles) if size_in else PlotLayout(titles=titles)
    drawn = draw_plots(shown, ("png", "svg", "pdf"), layout)
    for plot in drawn:
        for kind, image in plot.images.items():
            write_file(folder / f"{plot.stem}.{kind}", image)
        if plot.height_in > (layout.height_in or plot.height_in) + 0.005:
            say(f"{plot.stem} needs {plot.height_in:.1f} inches for its labels, and is that high.")
    say(f"Wrote {sum(len(plot.images) for plot in drawn)} plot files to {folder}")


def _targets(asked: str | None, output: str | None) -> dict[str, Path | None]:
    """Returns each format's file, or None for standard output."""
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
    formats = list(dict.fromkeys(name.strip().lower() for name in asked.split(",")))
    for name in formats:
        if name not in SUFFIXES:
            hint = f"Choose from: {', '.join(SUFFIXES)}."
            raise InputError(f"--format: {unknown('format', name, SUFFIXES, hint)}")
    return formats


def _format_of(path: Path) -> str | None:
    return next((kind for kind, ends in SUFFIXES.items() if path.suffix.lower() in ends), None)


def ui(
    study: Annotated[
        str | None,
        typer.Argument(metavar="[FILE_OR_NAME]", help="Default: the study that was logged last."),
    ] = None,
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="Default: 5000, or any that is free.")
    ] = None,
    browser: Annotated[bool, typer.Option(help="Open a browser, when run in a terminal.")] = True,
) -> None:
    """Serve MLflow's UI for this store on loopback, until Ctrl-C."""
    from soundstudy.results.tracking.connection import Connection, store_address
    from soundstudy.results.tracking.server import runs_page, serve
    from soundstudy.spec.study import study_name

    address = store_address()
    page = runs_page(Connection(address, create=False), study and study_name(study))
    if address.is_server:
        _show(str(address).rstrip("/") + page, browser)
        return
    with suppress(KeyboardInterrupt), serve(address, port) as (url, process):
        _show(url + page, browser)
        say(f"Serving {address}. Ctrl-C stops it.")
        raise StudyError(f"MLflow's server stopped, with exit status {process.wait()}.")


def _show(url: str, browser: bool) -> None:
    print(url, flush=True)
    if browser and sys.stdout.isatty():
        typer.launch(url)
