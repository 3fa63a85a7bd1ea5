"""What a dataset's YAML can say."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, WrapValidator, model_validator
from pydantic.json_schema import SkipJsonSchema

from soundstudy.spec.evaluation import Several, as_list
from soundstudy.spec.settings import (
    Entry,
    FreeValues,
    Name,
    UserPath,
    at,
    beside_its_file,
)
from soundstudy.spec.yaml_files import Text, text_at


def _unknown_as_none(value: Any) -> Any:
    return None if value == "unknown" else value


def _checksum(value: str | None) -> str | None:
    if value and not re.fullmatch(r"md5:[0-9a-f]{32}|sha256:[0-9a-f]{64}", value.lower()):
        raise ValueError("write `sha256:` or `md5:` and the digest, or `unknown`")
    return value


def _pattern(value: str) -> str:
    try:
        groups = re.compile(value).groups
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"not a regular expression: {error}") from error
    if groups != 1:
        raise ValueError("put one pair of brackets round the part that counts, as in '^(.+?)_'")
    return value


def _with_its_place(value: Any, check: Callable[[Any], str]) -> str:
    """Validates a label but keeps its `Text`, so that a later error can name its line."""
    check(value)
    return value


def _beside_or_inside(value: Any, dataset: Any) -> Any:
    """Resolves a path that may lie beside the YAML file, or in the dataset's own folder."""
    root = beside_its_file(dataset)
    if not isinstance(value, Text) or not isinstance(root, Path) or value.startswith("."):
        return value
    beside = beside_its_file(value)
    inside = beside_its_file(text_at(value, "", root if root.is_dir() else root.parent))
    if not inside.exists():
        return beside
    if beside.exists() and beside != inside:
        raise at(
            value.place,
            f"'{value}' could be {beside} or {inside}. "
            f"Write './{value}' for the first, or the whole path for the second.",
        )
    return inside


def _or_a_name(schema: dict[str, Any]) -> None:
    schema["anyOf"].append({"type": "string"})


def _or_names(schema: dict[str, Any]) -> None:
    one = [schema.pop("items"), {"type": "string"}]
    schema["anyOf"] = [{"type": schema.pop("type"), "items": {"anyOf": one}}, *one]


Label = Annotated[str, WrapValidator(_with_its_place)]
Checksum = Annotated[str | None, BeforeValidator(_unknown_as_none), AfterValidator(_checksum)]
NamePattern = Annotated[str, AfterValidator(_pattern)]
ColumnRole = Literal["file", "label", "start", "end", "duration", "fold", "source", "group"]
Seconds = Annotated[float, Field(ge=0.1)]


class DatasetSettings(Entry):
    """Says where a dataset is, how it is laid out, and how it becomes clips and folds."""

    adapter: Name
    options: FreeValues = Field(default_factory=dict)  # for a plug-in's adapter

    # Where it is.
    path: UserPath | None = None
    folders: tuple[Name, ...] = ()  # looked for in the data folders when there is no path
    source: str | tuple[str, ...] | None = None  # one or more addresses of a zip or tar archive
    checksum: Checksum = None  # of the archive
    audio_checksum: Checksum = None  # of the audio in it, where the archive is not byte-stable
    licence: str = "unknown"
    citation: str = "unknown"
    synthetic: bool = False

    # What a whole copy holds.
    official_folds: Annotated[int, Field(ge=2)] | None = None
    recording_count: Annotated[int, Field(ge=1)] | None = None

    # How it becomes clips.
    columns: dict[ColumnRole, Name | None] = Field(default_factory=dict)  # a table's own names
    label: Name | None = None  # the class of all spans, in label files that name none
    tags: bool | None = None  # whether `dog; siren` is two labels; the task has a default
    channel: Annotated[int, Field(ge=1)] | None = None  # counted from 1; by default all are mixed
    classes: dict[Label, Name | None] | tuple[Label, ...] = ()  # renamed (null drops), or kept
    other_classes: Literal["drop", "negatives"] | None = None  # those that `classes` does not keep
    unlabelled: Literal["background", "ignore"] | None = None
    background_class: Name = "background"
    clip_s: Seconds | None = None  # longer spans are cut into equal clips of about this length
    excerpt_s: Seconds | None = None  # only this much of each span is used
    skip_unreadable: bool = False
    # The recordings, as names or patterns, in which nobody listened for a class.
    not_reviewed: dict[Label, Several[Name]] = Field(default_factory=dict)

    # How folds are made when it has none.
    folds: Annotated[int, Field(ge=2, le=1000)] | None = None
    seed: Annotated[int, Field(ge=0)] = 0
    source_pattern: NamePattern | None = None
    group_pattern: NamePattern | None = None
    group_by_day: bool = True  # by recorder and day, for files that have no other group

    # Other sound.
    pool: "tuple[DatasetSettings, ...]" = Field((), json_schema_extra=_or_names)  # more labels
    negatives: tuple[UserPath, ...] = ()  # files or folders in which none of the classes occurs
    # Nothing learns from this any more, but older study files name it.
    unlabelled_audio: SkipJsonSchema[tuple[UserPath, ...]] = ()
    test_on: "DatasetSettings | None" = Field(None, json_schema_extra=_or_a_name)  # only scored

    @model_validator(mode="before")
    @classmethod
    def _with_resolved_paths(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given

        found = dict(given)
        for key in given.keys() & {"negatives", "unlabelled_audio"}:
            entries = as_list(given[key] or [])
            if key == "unlabelled_audio":
                entries = [one.get("path") if isinstance(one, dict) else one for one in entries]
            found[key] = [_beside_or_inside(path, given.get("path")) for path in entries]
        return found

    @model_validator(mode="before")
    @classmethod
    def _as_logged_by_0_4(cls, given: Any) -> Any:
        """Migrates release 0.4's `task` key. Its detectors took unlabelled time for background."""
        if not isinstance(given, dict) or "task" not in given:
            return given
        rest = {key: value for key, value in given.items() if key != "task"}
        has_spans = rest.get("adapter") in ("csv", "audacity", "raven")
        is_unsaid = not rest.get("excerpt_s") and not rest.get("unlabelled")
        if given["task"] == "detection" and has_spans and is_unsaid:
            rest["unlabelled"] = "background"
        return rest

    @property
    def other_sound(self) -> tuple[Path, ...]:
        """The files and folders that hold no class, even if they lie in the dataset's folder."""
        return (*self.negatives, *self.unlabelled_audio)

    @property
    def addresses(self) -> tuple[str, ...]:
        """The download addresses, in the order in which they are tried."""
        return (self.source,) if isinstance(self.source, str) else self.source or ()

    @property
    def pooled_entries(self) -> list["DatasetSettings"]:
        """The entries of `pool`, each with this dataset's background class."""
        update = {"background_class": self.background_class}
        return [entry.model_copy(update=update) for entry in self.pool]

    def with_defaults(self, defaults: Mapping[str, Any]) -> "DatasetSettings":
        """Returns a copy with these values for unset keys, in `pool` and `test_on` too."""
        update = {key: value for key, value in defaults.items() if getattr(self, key) is None}
        update["pool"] = tuple(entry.with_defaults(defaults) for entry in self.pool)
        update["test_on"] = self.test_on and self.test_on.with_defaults(defaults)
        return self.model_copy(update=update)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.folders and any(re.search(r"[/\\:]|^\.", name) for name in self.folders):
            raise ValueError("`folders` takes plain names; use `path` for a folder elsewhere")
        for address in self.addresses:
            if not (self.folders and address.startswith(("http://", "https://"))):
                raise ValueError(
                    "`source` takes http(s) addresses, and needs `folders` to unpack to"
                )
            if "@" in urlsplit(address).netloc:
                raise ValueError("`source` is logged with the study; keep its password in ~/.netrc")
        if self.audio_checksum and not self.audio_checksum.startswith("sha256:"):
            raise ValueError("`audio_checksum` starts with `sha256:`")
        return self
