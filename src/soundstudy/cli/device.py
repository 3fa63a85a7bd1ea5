"""`study device check`."""

from contextlib import closing
from functools import reduce
from typing import Annotated

import typer


def check(
    name: Annotated[str, typer.Argument(help="A platform, as `study list` names it.")],
    host: Annotated[
        str | None, typer.Option(metavar="USER@HOST", help="Any SSH destination.")
    ] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Such as python=/usr/bin/python3."),
    ] = None,
) -> None:
    """Reach a device step by step, and say how to mend the step that fails."""
    from soundstudy.spec.catalogue import Catalogue
    from soundstudy.spec.overrides import apply_override

    entry = reduce(apply_override, settings or [], {"use": name})
    if host is not None:
        entry["host"] = host
    passed = True
    with closing(Catalogue().platform(entry).open()) as runner:
        for step in runner.check():
            typer.echo(f"{'ok' if step.passed else 'FAILED':<8}{step.name}: {step.finding}")
            if step.remedy:
                typer.echo(f"{'':<8}{step.remedy}")
            passed &= step.passed
    if not passed:
        raise typer.Exit(1)
