"""`study list`."""

from pathlib import Path

from soundstudy.cli.columns import print_columns
from soundstudy.errors import InputError
from soundstudy.plain_text import one_line
from soundstudy.spec.listing import KINDS, catalogue_files, named_studies


def list_catalogue() -> None:
    """Show the studies, datasets, models and platforms that can be named."""
    sections = {"studies": named_studies()} | {
        f"{kind}s": {name: paths[0] for name, paths in catalogue_files(kind).items()}
        for kind in KINDS
    }
    for title, files in sections.items():
        print_columns((title, ""), [(f"  {name}", _summary(path)) for name, path in files.items()])
        print()


def _summary(path: Path) -> str:
    from soundstudy.spec.yaml_files import read_mapping

    try:
        return one_line(str(read_mapping(path).get("description") or ""))
    except InputError as error:
        return str(error)
