"""The `study` command: its subcommands, and how errors end it."""

import io
import os
import signal
import sys
from typing import Annotated

import typer

from soundstudy.cli import (
    cache,
    catalogue,
    classify,
    data,
    device,
    export,
    init,
    profile,
    report,
    run,
    ui,
)
from soundstudy.errors import InputError, StudyError, describe


def _group(summary: str) -> typer.Typer:
    return typer.Typer(
        help=summary,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"soundstudy {version('soundstudy')}")
        raise typer.Exit


app = _group("Which sound classifier should go on which device?")
app.command()(run.run)
app.command()(report.report)
app.command()(ui.ui)
app.command()(init.init)
app.command("list")(catalogue.list_catalogue)
app.command()(profile.profile)
app.command()(export.export)
app.command()(classify.classify)

data_app = _group("Check or download a dataset.")
data_app.command()(data.check)
data_app.command()(data.fetch)
app.add_typer(data_app, name="data")

device_app = _group("Reach a device.")
device_app.command()(device.check)
app.add_typer(device_app, name="device")

cache_app = typer.Typer()
cache_app.callback(invoke_without_command=True)(cache.show)
cache_app.command()(cache.prune)
app.add_typer(cache_app, name="cache")


@app.callback()
def _options(
    debug: Annotated[bool, typer.Option("--debug", help="Show tracebacks.")] = False,
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    # `--debug` is taken before or after a command's name.
    arguments = [argument for argument in sys.argv[1:] if argument != "--debug"]
    debug = "--debug" in sys.argv
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # a pipe may lack a class name's script
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app(arguments, prog_name="study", obj=debug)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except Exception as error:
        if debug:
            raise
        known = isinstance(error, StudyError | OSError)
        hint = "" if known else " (--debug shows where)"
        print(f"{describe(error)}{hint}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
