"""Varies what a study file says: by `--set`, by sweeps and by the study's own `training:`."""

import itertools
import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from soundstudy.errors import unknown
from soundstudy.spec.catalogue import Catalogue, as_mapping, merge
from soundstudy.spec.model import ModelSettings, assumptions
from soundstudy.spec.settings import at
from soundstudy.spec.yaml_files import Text, parse, place_of, text_at

_OPTION = "--set"


def apply_override(content: dict[str, Any], assignment: str) -> dict[str, Any]:
    """Returns a study file's content with one `--set KEY=VALUE` applied."""
    place = f"{_OPTION} {assignment}"
    dotted, equals, source = assignment.partition("=")
    if not equals or not dotted.strip():
        raise at(place, "expected KEY=VALUE, such as training.epochs=5.")
    path = [text_at(part.strip(), place, Path.cwd()) for part in dotted.split(".")]
    return _assign(content, path, parse(source, lambda _: place, Path.cwd()))


def is_override(value: object) -> bool:
    """Says whether a key or value came from the command line."""
    return place_of(value).startswith(f"{_OPTION} ")


def _assign(held: Any, path: Sequence[Text], value: Any) -> Any:
    """Returns a copy of `held` with the value at this path. Lists take a name or a position."""
    if not path:
        return merge(held, value) if isinstance(held, dict) and isinstance(value, dict) else value
    key, rest = path[0], path[1:]
    if isinstance(held, list):
        position = _position(held, key)
        entry = as_mapping("list entry", held[position]) if rest else held[position]
        return [*held[:position], _assign(entry, rest, value), *held[position + 1 :]]
    if held is not None and not isinstance(held, dict):
        raise at(key.place, f"'{key}' cannot be set inside the single value '{held}'.")
    others = dict(held or {})
    assigned = _assign(others.pop(key, None), rest, value)
    return others | {key: assigned}


def _position(entries: list[Any], key: Text) -> int:
    names = [
        str(entry.get("name", entry.get("use")) if isinstance(entry, dict) else entry)
        for entry in entries
    ]
    for choices in (names, [str(position) for position in range(len(entries))]):
        if key in choices:
            return choices.index(key)
    raise at(key.place, unknown("entry", key, names))


@dataclass(frozen=True)
class Candidate:
    """One model of a study, after sweeps and `training:` have been applied."""

    settings: ModelSettings
    sweep: str | None  # the name of the sweep that made it
    notes: tuple[str, ...]


def count_models(entries: Sequence[Any]) -> int:
    """Counts the models without expanding them, so that a vast sweep is refused at once."""
    sweeps = (as_mapping("model", entry).get("sweep") or {} for entry in entries)
    return sum(math.prod(len(values) for _, values in _axes(sweep)) for sweep in sweeps)


def expand_models(
    entries: Sequence[Any], training: dict[str, Any], catalogue: Catalogue
) -> list[Candidate]:
    """Returns a candidate for each model, and for each combination of a sweep's values."""
    candidates = [
        _candidate(entry, sweep, training, catalogue)
        for listed in entries
        for entry, sweep in _swept(as_mapping("model", listed), catalogue)
    ]
    known = {key for candidate in candidates for key in _recipe(candidate.settings)}
    for key in training:
        if known and key not in known:
            raise at(place_of(key), unknown("training key", key, known))
    return candidates


def _axes(sweep: Any, under: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], list[Any]]]:
    """Yields the path and the values of each setting that a sweep varies."""
    if not isinstance(sweep, dict):
        raise at(place_of(sweep), "`sweep` maps settings to lists, such as {filters: [8, 16]}.")
    for key, values in sweep.items():
        path = (*under, *(text_at(part, place_of(key), Path()) for part in key.split(".")))
        if isinstance(values, dict):
            yield from _axes(values, path)
        elif isinstance(values, list) and values:
            yield path, values
        else:
            raise at(place_of(key), f"`sweep` needs a list of values for '{key}'.")


def _swept(
    entry: dict[str, Any], catalogue: Catalogue
) -> Iterator[tuple[dict[str, Any], str | None]]:
    """Yields an entry for each combination of a sweep's values, with the sweep's name."""
    axes = dict(_axes(entry.pop("sweep", None) or {}))
    if not axes:
        yield entry, None
        return
    name = str(catalogue.expand("model", entry).get("name"))
    for values in itertools.product(*axes.values()):
        point, labels = entry, []
        for path, value in zip(axes, values, strict=True):
            labels.append(f"{path[-1]}={_label(value)}")
            for key in reversed(path):
                value = {key: value}
            point = merge(point, value)
        yield point | {"name": f"{name}[{','.join(labels)}]"}, name


def _label(value: Any) -> str:
    return "x".join(map(_label, value)) if isinstance(value, list) else str(value)


def _candidate(
    entry: dict[str, Any], sweep: str | None, training: dict[str, Any], catalogue: Catalogue
) -> Candidate:
    shared = _shared_training(entry, training, _recipe(catalogue.model(entry)))
    settings = catalogue.model(merge(entry, {"training": shared}) if shared else entry)
    usual = _recipe(catalogue.model({key: entry[key] for key in entry if key != "training"}))
    changed = [
        f"{key}={_brief(value)}"
        for key, value in _recipe(settings).items()
        if usual.get(key) != value
    ]
    notes = (f"training overridden: {', '.join(changed)}",) if changed else ()
    return Candidate(settings, sweep, (*notes, *assumptions(catalogue.expand("model", entry))))


def _shared_training(
    entry: dict[str, Any], training: dict[str, Any], known: Collection[str]
) -> dict[str, Any]:
    """Returns the keys of the study's `training:` that apply to a model.

    The model's own setting wins over the study's, but the command line wins over the file.
    """
    own = entry.get("training") or {}
    from_command = {key for key in own if is_override(key)}
    return {
        key: value
        for key, value in training.items()
        if key in known and key not in from_command and (key not in own or is_override(key))
    }


def _brief(value: Any) -> str:
    """Returns a setting's value for a note. A teacher's file is shown by its name."""
    if isinstance(value, list):
        return " and ".join(map(_brief, value))
    return Path(value["path"]).name if isinstance(value, dict) and "path" in value else str(value)


def _recipe(settings: ModelSettings) -> dict[str, Any]:
    return settings.model_dump(mode="json", include={"training"}).get("training") or {}
