"""The named datasets, models, platforms and environments, and their plug-ins."""

from functools import cache
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Any, Literal

from soundstudy.errors import unknown
from soundstudy.locations import Kind, catalogue_files
from soundstudy.spec.dataset import DatasetSettings
from soundstudy.spec.evaluation import EnvironmentSettings, as_list
from soundstudy.spec.model import ModelSettings
from soundstudy.spec.platform import PlatformSettings
from soundstudy.spec.settings import at, validate
from soundstudy.spec.yaml_files import place_of, read_mapping

PluginGroup = Literal["adapters", "families", "runners", "tasks"]
_SINGULAR = {"adapters": "adapter", "families": "family", "runners": "runner", "tasks": "task"}
# The key that names each kind's plug-in, and where it is found.
PLUGIN_KEYS: dict[Kind, tuple[str, PluginGroup]] = {
    "dataset": ("adapter", "adapters"),
    "model": ("family", "families"),
    "platform": ("runner", "runners"),
}
FORMAT_VERSION = 1
_NOT_POOLED = ("pool", "test_on", "negatives", "unlabelled_audio", "folds", "not_reviewed")
# A paper's figures are dropped from an entry that changes any other key than these.
_KEEPS_PUBLISHED = {"name", "description", "training", "max_windows", "published"}


def plugin_names(group: PluginGroup) -> list[str]:
    return sorted({point.name for point in _points(group)})


def load_plugin(group: PluginGroup, name: str) -> Any:
    """Imports what the entry point of this name stands for."""
    what = _SINGULAR[group]
    place = place_of(name)
    found = {point.value: point for point in _points(group) if point.name == name}
    if not found:
        raise at(place, unknown(what, name, plugin_names(group)))
    if len(found) > 1:
        raise at(place, f"the {what} '{name}' is both {' and '.join(found)}. Uninstall one.")
    try:
        return found.popitem()[1].load()
    except ImportError as error:
        raise at(place, f"the {what} '{name}' cannot be loaded: {error}") from error


def _points(group: PluginGroup) -> list[EntryPoint]:
    return list(_installed().select(group=f"soundstudy.{group}"))


# Scanning the environment is the slow part, so it happens once for all groups.
_installed = cache(entry_points)


class Catalogue:
    """Turns entries into settings. An entry is a name, or `use: NAME` with the keys to change."""

    def __init__(self, own_folder: Path | None = None) -> None:
        self._own_folder = own_folder or Path()
        # A sweep looks the same names up for each of its models.
        self._list, self._read = cache(catalogue_files), cache(read_mapping)
        self.replaced: set[Path] = set()  # the user's files that have overridden shipped ones

    def dataset(self, entry: Any) -> DatasetSettings:
        return self._settings("dataset", entry)

    def model(self, entry: Any) -> ModelSettings:
        return self._settings("model", entry)

    def platform(self, entry: Any) -> PlatformSettings:
        return self._settings("platform", entry)

    def environment(self, entry: Any) -> EnvironmentSettings:
        return validate(EnvironmentSettings, self.expand("environment", entry), place_of(entry))

    def files(self, kind: Kind) -> dict[str, list[Path]]:
        return self._list(kind, self._own_folder)

    def expand(self, kind: Kind, entry: Any, within: tuple[Path, ...] = ()) -> dict[str, Any]:
        """Returns the entry merged over all that it uses, not yet validated."""
        changes = as_mapping(kind, entry)
        name = changes.pop("use", None)
        if name is None:
            return changes
        path = self._file(kind, name, within)
        base = self.expand(kind, checked_version(self._read(path)), (*within, path))
        if changes.keys() - _KEEPS_PUBLISHED:
            base.pop("published", None)
        return merge(base | {"name": name}, changes)

    def _file(self, kind: Kind, name: Any, within: tuple[Path, ...]) -> Path:
        files = self.files(kind)
        place = place_of(name)
        if not isinstance(name, str):
            raise at(place, f"`use` takes the name of one {kind}.")
        if name not in files:
            raise at(place, unknown(kind, name, files, "`study list` shows them all."))
        unused = [path for path in files[name] if path not in within]
        if not unused:
            raise at(place, f"the {kind} '{name}' uses itself.")
        if len(unused) > 1:
            self.replaced.add(unused[0])
        return unused[0]

    def _settings(self, kind: Kind, entry: Any) -> Any:
        given = self.expand(kind, entry)
        # A name from the command line stands in no file.
        place = place_of(entry, f"the {kind} '{entry}'" if isinstance(entry, str) else "")
        key, group = PLUGIN_KEYS[kind]
        if not isinstance(given.get(key), str):
            raise at(place, f"say which {kind} this starts from, with `use: NAME`.")
        plugin = load_plugin(group, given[key])
        if kind == "dataset":
            self._read_inner_datasets(given, entry)
            return validate(DatasetSettings, given, place)
        if kind == "platform" and given.get("twin") is not None:
            given["twin"] = self.expand(kind, given["twin"])
        return validate(plugin, given, place)

    def _read_inner_datasets(self, given: dict[str, Any], entry: Any) -> None:
        """Replaces the entries under `test_on` and `pool` by their settings."""
        if given.get("test_on") is not None:
            given["test_on"] = self._second_dataset(given["test_on"])
        if "pool" not in given:
            return
        given["pool"] = [self._pooled(each) for each in as_list(given["pool"] or [])]
        # A published set is renamed, or its rows would be compared with the figures of papers.
        if given["pool"] and given.get("folders") and "name" not in as_mapping("dataset", entry):
            given["name"] = f"{given['name']} (pooled)"

    def _pooled(self, entry: Any) -> DatasetSettings:
        """Reads an entry of `pool`, which may also be the path of a label table."""
        if isinstance(entry, str) and Path(entry).suffix.lower() in (".csv", ".tsv", ".xlsx"):
            entry = {"use": "csv", "path": entry}
        changes = self.expand("dataset", entry)
        for key in _NOT_POOLED:
            if changes.get(key):
                message = f"`{key}` belongs to the dataset, not to an entry of `pool`."
                raise at(place_of(entry), message)
        return self._named_by_path(as_mapping("dataset", entry))

    def _second_dataset(self, entry: Any) -> DatasetSettings:
        changes = as_mapping("dataset", entry)
        if changes.get("test_on") is not None:
            raise at(place_of(entry), "a `test_on` dataset cannot have a `test_on` of its own.")
        return self._named_by_path(changes)

    def _named_by_path(self, changes: dict[str, Any]) -> DatasetSettings:
        """Within another dataset, the user's own recordings are named after their path."""
        second = self.dataset(changes | {"test_on": None})
        if "path" in changes and "name" not in changes and second.path and not second.folders:
            name = second.path.name if second.path.is_dir() else second.path.stem
            return second.model_copy(update={"name": name or second.name})
        return second


def as_mapping(kind: str, entry: Any) -> dict[str, Any]:
    """Returns an entry as a new mapping. A bare name stands for `{use: NAME}`."""
    if isinstance(entry, str):
        return {"use": entry}
    if not isinstance(entry, dict):
        raise at(place_of(entry), f"each {kind} is a name, or a mapping such as {{use: NAME}}.")
    return dict(entry)


def checked_version(content: dict[str, Any]) -> dict[str, Any]:
    """Returns a file's content without its `format_version`, which is 1 where it is left out."""
    version = content.get("format_version", FORMAT_VERSION)
    if str(version) != str(FORMAT_VERSION):
        raise at(
            place_of(version, place_of(content)),
            f"this release reads format_version {FORMAT_VERSION}, not {version}. "
            "Upgrade soundstudy.",
        )
    return {key: value for key, value in content.items() if key != "format_version"}


def merge(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Merges mappings at every depth. Keys come from `changes`, so errors name their lines."""
    merged = {key: value for key, value in base.items() if key not in changes}
    for key, value in changes.items():
        both = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = merge(base[key], value) if both else value
    return merged
