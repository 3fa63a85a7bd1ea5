"""The `study` command: its subcommands, and how errors end it."""

import errno
import io
import os
import signal
import sys
from importlib import import_module
from types import ModuleType
from typing import Annotated

import typer

from soundstudy.errors import InputError, StudyError, describe
from soundstudy.processes import collect_garbage_rarely
from soundstudy.text import escaped

# The module of each command, whose function has the command's name.
_MODULES = {
    "init": "studies",
    "run": "studies",
    "report": "reports",
    "ui": "reports",
    "find": "find",
    "classify": "classify",
    "review": "review",
    "export": "models",
    "list": "catalogue",
    "profile": "platforms",
    "data": "catalogue",
    "device": "platforms",
    "cache": "cache",
}
# The summary and the subcommands of each command that has some.
_SUBCOMMANDS = {
    "data": ("Check or download a dataset.", ("check", "fetch")),
    "device": ("Reach a device.", ("check",)),
    "cache": ("Show what the cache holds, or prune it.", ("prune",)),
}


def make_app(wanted: str | None = None) -> typer.Typer:
    """Builds only the wanted command if there is one, since importing the others takes time."""
    app = typer.Typer(
        help="Which sound classifier should go on which device?",
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )
    app.callback()(_options)
    names = [wanted] if wanted in _MODULES else list(_MODULES)
    for name in names:
        module = import_module(f"soundstudy.cli.{_MODULES[name]}")
        if name in _SUBCOMMANDS:
            app.add_typer(_group(name, module), name=name)
        else:
            app.command(name)(getattr(module, "list_catalogue" if name == "list" else name))
    return app


def _group(name: str, module: ModuleType) -> typer.Typer:
    """If the module has a function of the group's name, the bare command runs that."""
    summary, subcommands = _SUBCOMMANDS[name]
    bare = getattr(module, name, None)
    group = typer.Typer(help=summary, no_args_is_help=not bare)
    if bare:
        group.callback(invoke_without_command=True)(bare)
    for subcommand in subcommands:
        group.command()(getattr(module, subcommand))
    return group


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"soundstudy {version('soundstudy')}")
        raise typer.Exit


def _options(
    debug: Annotated[bool, typer.Option("--debug", help="Show tracebacks.")] = False,
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    """Runs `study`. An error ends it with a message, and with status 2 if the input was bad."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its threads spin from NumPy's import on
    collect_garbage_rarely()
    # `--debug` is taken before or after a command's name.
    arguments = [argument for argument in sys.argv[1:] if argument != "--debug"]
    debug = "--debug" in sys.argv
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # a pipe may lack a class name's script
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        make_app(arguments[0] if arguments else None)(arguments, prog_name="study", obj=debug)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except Exception as error:
        if debug:
            raise
        known = isinstance(error, StudyError | OSError)
        hint = "" if known else " (--debug shows where)"
        lines = f"{describe(error)}{hint}".splitlines()
        print(*map(escaped, lines), sep="\n", file=sys.stderr)
        sys.exit(2 if _is_bad_input(error) else 1)


def _is_bad_input(error: Exception) -> bool:
    """Merely asking whether an impossible path exists raises OSError, in any command."""
    impossible = isinstance(error, OSError) and error.errno in (errno.ENAMETOOLONG, errno.ELOOP)
    return impossible or isinstance(error, InputError)


if __name__ == "__main__":
    main()
