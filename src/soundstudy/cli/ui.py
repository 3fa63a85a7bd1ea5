"""`study ui`."""

import sys
from contextlib import suppress
from typing import Annotated

import typer

from soundstudy.errors import StudyError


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
    from soundstudy.results.address import store_address
    from soundstudy.results.connection import Connection
    from soundstudy.results.server import runs_page, serve
    from soundstudy.spec.study import study_name

    address = store_address()
    page = runs_page(Connection(address, create=False), study and study_name(study))
    if address.is_server:
        _show(str(address).rstrip("/") + page, browser)
        return
    with suppress(KeyboardInterrupt), serve(address, port) as (url, process):
        _show(url + page, browser)
        print(f"Serving {address}. Ctrl-C stops it.", file=sys.stderr)
        raise StudyError(f"MLflow's server stopped, with exit status {process.wait()}.")


def _show(url: str, browser: bool) -> None:
    print(url, flush=True)
    if browser and sys.stdout.isatty():
        typer.launch(url)
