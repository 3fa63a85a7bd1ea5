"""`study init`."""

import json
import os
from pathlib import Path
from typing import Annotated

import typer

from soundstudy.errors import InputError, describe

SCHEMA_NAME = "study.schema.json"


def init(
    name: Annotated[
        str, typer.Argument(help="The study's name, or the file to write.")
    ] = "my_study",
) -> None:
    """Write a starter study, with a JSON Schema for completion in editors."""
    from importlib.resources import files

    from soundstudy.spec.listing import is_yaml
    from soundstudy.spec.schema import study_schema

    path = Path(name) if is_yaml(Path(name)) else Path("studies", f"{name}.yaml")
    if path.name.startswith("."):
        raise InputError(f"'{name}' is no name for a study. Give one such as: study init street")
    if os.path.lexists(path):
        raise InputError(f"{path} exists already. Give another name: study init NAME")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.with_name(SCHEMA_NAME).write_bytes(json.dumps(study_schema(), indent=1).encode())
        with path.open("xb") as stream:
            stream.write((files("soundstudy.spec") / "starter.yaml").read_bytes())
    except OSError as error:
        raise InputError(f"Cannot write {path}. {describe(error)}") from error
    argument = f'"{path}"' if " " in str(path) else path
    print(f"Wrote {path}. Run it with: study run {argument}")
