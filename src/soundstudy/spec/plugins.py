"""Finds adapters, families and runners. The built-in ones are entry points like any other."""

from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any, Literal

from soundstudy.spec.text import place_of
from soundstudy.spec.validation import at, unknown

Group = Literal["adapters", "families", "runners"]
_SINGULAR = {"adapters": "adapter", "families": "family", "runners": "runner"}


def plugin_names(group: Group) -> list[str]:
    return sorted({point.name for point in _points(group)})


def load_plugin(group: Group, name: str) -> Any:
    what, place = _SINGULAR[group], place_of(name)
    found = {point.value: point for point in _points(group) if point.name == name}
    if not found:
        raise at(place, unknown(what, name, plugin_names(group)))
    if len(found) > 1:
        raise at(place, f"the {what} '{name}' is both {' and '.join(found)}. Uninstall one.")
    try:
        return found.popitem()[1].load()
    except ImportError as error:
        raise at(place, f"the {what} '{name}' cannot be loaded: {error}") from error


def _points(group: Group) -> list[EntryPoint]:
    return list(_installed().select(group=f"soundstudy.{group}"))


# Scanning the environment is the slow part, so it happens once for all groups.
_installed = cache(entry_points)
