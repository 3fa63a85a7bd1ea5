"""`study data check` and `study data fetch`."""

from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from soundstudy.spec.dataset import DatasetSettings


def check(
    name_or_path: Annotated[
        str,
        typer.Argument(
            help="A dataset's name, a folder of recordings, a CSV file or a study file."
        ),
    ],
) -> None:
    """Decode every clip, and show the classes, the folds and anything amiss."""
    from soundstudy.datasets.identify import identify

    for number, settings in enumerate(identify(name_or_path)):
        if number:
            typer.echo()
        _check_one(settings)


def fetch(
    name: Annotated[str, typer.Argument(help="A dataset's name, as `study list` shows it.")],
) -> None:
    """Download a dataset, unless it is on this machine, and print where it is."""
    from soundstudy.datasets.locate import locate
    from soundstudy.datasets.manifest import load_manifest
    from soundstudy.spec.catalogue import Catalogue

    settings = Catalogue().dataset(name)
    if settings.synthetic:
        load_manifest(settings)
    typer.echo(locate(settings))
    typer.echo(f"Licence: {settings.licence}\nCite: {settings.citation}", err=True)


def _check_one(settings: "DatasetSettings") -> None:
    from soundstudy.datasets.manifest import load_manifest
    from soundstudy.datasets.summary import summary_lines

    manifest = load_manifest(settings, None, download=False)
    typer.echo("\n".join(summary_lines(manifest, settings)))
