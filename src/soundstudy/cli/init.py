"""`study init`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from soundstudy.errors import InputError

SCHEMA_NAME = "study.schema.json"


def init(
    name: Annotated[
        str, typer.Argument(help="The study's name, or the file to write.")
    ] = "my_study",
) -> None:
    """Write a starter study, with a JSON Schema for completion in editors."""
    from importlib.resources import files

    from soundstudy.spec.schema import study_schema

    path = Path(name)
    if path.suffix not in (".yaml", ".yml"):
        path = Path("studies") / f"{name}.yaml"
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with path.open("xb") as stream:
            stream.write((files("soundstudy.spec") / "starter.yaml").read_bytes())
    except FileExistsError:
        raise InputError(f"{path} exists already. Give another name: study init NAME") from None
    path.with_name(SCHEMA_NAME).write_bytes(json.dumps(study_schema(), indent=1).encode())
    print(f"Wrote {path}. Run it with: study run {path}")
