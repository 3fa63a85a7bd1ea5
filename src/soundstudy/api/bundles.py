"""Finding the bundle that a user names."""

import re
from os import PathLike
from pathlib import Path

from soundstudy.locations import expanded
from soundstudy.records.bundle import Bundle, load_bundle


def find_bundle(run_or_bundle: str | PathLike[str]) -> tuple[Bundle, str] | None:
    """Of a bundle's folder, an export or a run's id, with words that say which model it is."""
    path = expanded(run_or_bundle)
    for folder in (path, path / "tflite", *([path.parent] if path.name == "bundle.json" else [])):
        if (folder / "bundle.json").is_file():
            return _checked_bundle(folder), f"the bundle in {folder}"
    if re.fullmatch(r"[0-9a-f]{32}", str(run_or_bundle)):
        from soundstudy.results.store import fetch_bundle

        return fetch_bundle(str(run_or_bundle))
    return None


def _checked_bundle(folder: Path) -> Bundle:
    """A folder that users copy about may hold a model that was cut short."""
    from soundstudy.compiler.reader import read_graph_file

    bundle = load_bundle(folder)
    for stage in bundle.stages:
        read_graph_file(folder / f"{stage.name}.tflite")
    return bundle
