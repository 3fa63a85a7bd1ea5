"""The JSON Schema of a study file, for editors."""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from soundstudy.spec.catalogue import FORMAT_VERSION, PLUGIN_KEYS
from soundstudy.spec.dataset import DatasetSettings
from soundstudy.spec.listing import KINDS, Kind, catalogue_files
from soundstudy.spec.plugins import load_plugin, plugin_names
from soundstudy.spec.study import StudyFile


def study_schema() -> dict[str, Any]:
    classes = {kind: _classes(kind) for kind in KINDS}
    wanted = [StudyFile, *(each for some in classes.values() for each in some)]
    _, combined = models_json_schema([(each, "validation") for each in wanted])
    definitions = combined["$defs"]
    # An entry gives only its changes, so nothing in it is required.
    for definition in definitions.values():
        definition.pop("required", None)
    study = definitions.pop("StudyFile")
    keys = study["properties"] | {"format_version": {"const": FORMAT_VERSION}}
    for kind in KINDS:
        name = {"type": "string", "examples": list(catalogue_files(kind))}
        added = {"use": name} | ({"sweep": {"type": "object"}} if kind == "model" else {})
        for each in classes[kind]:
            definitions[each.__name__]["properties"] |= added
        changed = [{"$ref": f"#/$defs/{each.__name__}"} for each in classes[kind]]
        keys[f"{kind}s"] = {"type": "array", "items": {"anyOf": [name, *changed]}}
    recipes = [definitions[each.__name__]["properties"]["training"] for each in classes["model"]]
    keys["training"] = {"anyOf": recipes}
    return study | {
        "$schema": GenerateJsonSchema.schema_dialect,
        "$defs": definitions,
        "properties": keys,
        "required": ["datasets", "models"],
    }


def _classes(kind: Kind) -> list[Any]:
    group = PLUGIN_KEYS[kind][1]
    if kind == "dataset":
        return [DatasetSettings]
    return [load_plugin(group, name) for name in plugin_names(group)]
