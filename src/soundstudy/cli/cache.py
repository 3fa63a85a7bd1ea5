"""`study cache`."""

from typing import Annotated

import typer

from soundstudy.cli.columns import print_columns


def show(context: typer.Context) -> None:
    if context.invoked_subcommand:
        return
    from rich.filesize import decimal

    from soundstudy.engine.pruning import usage
    from soundstudy.locations import cache_folder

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

    from soundstudy.engine import pruning

    days = 0 if everything else older_than
    freed = pruning.prune(days)
    age = f" unused for {days:g} days" if days else ""
    print(f"Removed {freed.entries} entries{age}: {decimal(freed.size_bytes)}.")
