"""`study cache`, which shows and prunes what studies leave behind."""

from typing import Annotated

import typer

from soundstudy.cli.outputs import print_columns
from soundstudy.locations import cache_folder


def cache(context: typer.Context) -> None:
    """Show what the cache holds, or prune it."""
    if context.invoked_subcommand:
        return
    from rich.filesize import decimal

    from soundstudy.engine.cache.entries import usage

    parts = usage()
    rows = [(name, part.entries, decimal(part.size_bytes)) for name, part in parts.items()]
    print_columns(("part", "entries", "size"), rows)
    print(f"\n{decimal(sum(part.size_bytes for part in parts.values()))} in {cache_folder()}")


def prune(
    older_than: Annotated[
        float, typer.Option(min=0, metavar="DAYS", help="Keep what was used more recently.")
    ] = 30,
    everything: Annotated[bool, typer.Option("--all", help="Whatever its age.")] = False,
) -> None:
    """Remove unused stage results. Downloads, and whatever a running study needs, stay."""
    from rich.filesize import decimal

    from soundstudy.engine.cache import entries

    days = 0 if everything else older_than
    freed = entries.prune(days)
    age = f" unused for {days:g} days" if days else ""
    print(f"Removed {freed.entries} entries{age}: {decimal(freed.size_bytes)}.")
