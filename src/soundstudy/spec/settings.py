"""The base of everything that a YAML file can say, and the errors that name a line of that file.

Scalars arrive as text and each field's type converts them, so a class may be called `007` or `no`.
"""

import dataclasses
import os
import re
import typing
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic_core import to_jsonable_python

from soundstudy.errors import InputError, unknown
from soundstudy.locations import expanded
from soundstudy.spec.yaml_files import Text, place_of

Checked = TypeVar("Checked", bound=BaseModel)
_UNKNOWN_KEY = ("extra_forbidden", "unexpected_keyword_argument")
_NOT_A_MAPPING = ("model_type", "dict_type", "dataclass_type", "model_attributes_type")


class Settings(BaseModel):
    """Settings cannot be changed once they are read, and an unknown key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    def as_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", by_alias=True)

    def as_json_from(self, folder: Path) -> dict[str, Any]:
        """Returns the settings as a file in that folder would give them, with relative paths."""

        def relative(value: Any) -> Any:
            if isinstance(value, Path):
                return Path(os.path.relpath(value, folder)).as_posix()
            if isinstance(value, dict):
                return {key: relative(item) for key, item in value.items()}
            if isinstance(value, list | tuple):
                return list(map(relative, value))
            return value

        return to_jsonable_python(relative(self.model_dump(by_alias=True)))

    def with_defaults(self, defaults: Mapping[str, Any]) -> Self:
        """Returns a copy with these values for the keys that it has, and that were left unset.

        A mapping applies to the settings under its key, and a function is called with the settings.
        """
        changes = {}
        for key in defaults.keys() & type(self).model_fields.keys():
            own = getattr(self, key)
            default = defaults[key]
            if isinstance(default, Mapping):
                if isinstance(own, Settings):
                    changes[key] = own.with_defaults(default)
            elif key not in self.model_fields_set:
                changes[key] = default(self) if callable(default) else default
        return self.model_copy(update=changes)


def beside_its_file(value: Any) -> Any:
    """Resolves a path that was written in a YAML file from that file's folder."""
    if not isinstance(value, Text):
        return value
    # Before Python 3.13, `resolve` raises RuntimeError for a link that leads to itself.
    return Path(os.path.realpath(value.folder / expanded(value.replace("\\", "/"))))


def _as_yaml_reads_it(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _as_yaml_reads_it(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_as_yaml_reads_it(item) for item in value]
    return value.typed if isinstance(value, Text) else value


UserPath = Annotated[Path, BeforeValidator(beside_its_file)]
FreeValues = Annotated[dict[str, Any], BeforeValidator(_as_yaml_reads_it)]
Name = Annotated[str, Field(min_length=1, max_length=200)]


class Entry(Settings):
    """Something that the catalogue names, such as a dataset, model or platform."""

    name: Name
    description: str = ""


class _UnplacedError(InputError):
    """An error about a value that has no line of its own, such as null or an empty list."""


def at(place: str, message: str) -> InputError:
    """Returns an error that starts with its place, such as `studies/mine.yaml:7`."""
    return InputError(f"{place}: {message}") if place else _UnplacedError(message)


@contextmanager
def under(key: str, content: dict[str, Any]) -> Iterator[None]:
    """Gives the key's line to errors that have none of their own."""
    try:
        yield
    except _UnplacedError as error:
        raise at(place_of([given for given in content if given == key]), str(error)) from error


def validate(kind: type[Checked], given: dict[str, Any], place: str) -> Checked:
    """Checks what a file gives, and raises an InputError that names the line of the first fault."""
    try:
        return kind.model_validate(given)
    except ValidationError as error:
        # A misspelt key also makes the right one missing, so it comes first. Of a union's
        # branches, the one that got deepest is the one that was meant.
        problems = sorted(
            error.errors(),
            key=lambda problem: (
                problem["type"] not in _UNKNOWN_KEY,
                -len(_follow(given, problem["loc"], "")[0]),
            ),
        )
        raise _explain(kind, given, problems, place) from error


def _explain(
    kind: type[BaseModel], given: dict[str, Any], problems: Sequence[Mapping[str, Any]], place: str
) -> InputError:
    problem = problems[0]
    path, place = _follow(given, problem["loc"], place)
    subject = ".".join(part for part in path if isinstance(part, str))
    value = problem["input"]
    if problem["type"] in _UNKNOWN_KEY:
        return at(place, unknown("key", str(path[-1]), _keys_under(kind, path[:-1])))
    if problem["type"] == "missing":
        parent = f" under `{subject}`" if subject else ""
        return at(place, f"`{problem['loc'][-1]}` is missing{parent}.")
    # Each branch of a union reports on the same value.
    branches = [other for other in problems if _follow(given, other["loc"], "")[0] == path]
    if len(branches) == 1 and problem["type"] == "literal_error" and isinstance(value, str):
        choices = re.findall(r"'([^']*)'", problem["ctx"]["expected"])
        return at(place, unknown(f"`{subject}` value", value, choices))
    wanted = " or ".join(dict.fromkeys(map(_wanted, branches))).rstrip(".")
    if isinstance(value, str) and problem["type"] != "value_error":
        wanted += f", not '{value}'"
    return at(place, f"`{subject}`: {wanted}." if subject else f"{wanted}.")


def _wanted(problem: Mapping[str, Any]) -> str:
    if problem["type"] in _NOT_A_MAPPING:
        return "should be a mapping such as {key: value}"
    if problem["type"] in ("tuple_type", "list_type"):
        return "should be a list such as [a, b]"
    if problem["type"] == "too_short":
        return f"needs at least {problem['ctx']['min_length']} value(s)"
    message = re.sub(r"^(Value error, |Input )", "", problem["msg"])
    return re.sub(r", unable to .*", "", message)


def _follow(given: Any, location: Sequence[str | int], place: str) -> tuple[list[str | int], str]:
    """Returns the parts of a pydantic location that are in the file, and the line of the last."""
    path: list[str | int] = []
    for part in location:
        if isinstance(given, dict) and part in given:
            place = place_of(next(key for key in given if key == part), place)
        elif isinstance(given, list) and isinstance(part, int) and part < len(given):
            place = place_of(given[part], place)
        else:
            continue
        given = given[part]
        path.append(part)
    return path, place


def _keys_under(kind: Any, path: Sequence[str | int]) -> Iterable[str]:
    for part in path:
        kind = _fields(kind).get(str(part), kind)
    return _fields(kind)


def _fields(kind: Any) -> dict[str, Any]:
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        return {field.alias or name: field.annotation for name, field in kind.model_fields.items()}
    if dataclasses.is_dataclass(kind):
        return {field.name: field.type for field in dataclasses.fields(kind)}
    return {
        name: field for inner in typing.get_args(kind) for name, field in _fields(inner).items()
    }
