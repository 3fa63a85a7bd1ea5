"""Reads YAML, within limits, into dicts, lists and text that remembers where it was written."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode
from ruamel.yaml.reader import ReaderError

from soundstudy.errors import InputError

MAX_FILE_BYTES = 256 * 1024
MAX_VALUES = 100_000
MAX_CHARACTERS = 10_000_000
_TAG = "tag:yaml.org,2002:"
_NO_BREAK = "\N{NO-BREAK SPACE}"
_PLAIN_SPACES = "Replace the no-break spaces, which come with pasted text, by plain ones."


class Text(str):
    """A scalar of a YAML file, kept as text, that remembers where it was written."""

    place: str  # "studies/mine.yaml:7"
    folder: Path  # where a relative path starts
    typed: str | int | float | bool  # what YAML itself would make of it


def text_at(value: str, place: str, folder: Path) -> Text:
    """Returns text that counts as written at `place`."""
    text = Text(value)
    text.place = place
    text.folder = folder
    text.typed = str(value)
    return text


def place_of(value: object, otherwise: str = "") -> str:
    """Returns where a scalar stands, or where a list or mapping begins."""
    if isinstance(value, dict | list) and value:
        return place_of(next(iter(value)), otherwise)
    return value.place if isinstance(value, Text) else otherwise


def read_mapping(path: Path) -> dict[str, Any]:
    """Reads a YAML file of keys and values. Every failure is an InputError."""
    try:
        with path.open("rb") as stream:
            source = stream.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from error
    if len(source) > MAX_FILE_BYTES:
        raise InputError(f"{path}: larger than the limit of {MAX_FILE_BYTES // 1024} KiB.")
    content = parse(source, lambda line: f"{path}:{line}", path.absolute().parent)
    if not isinstance(content, dict):
        raise InputError(f"{path}:1: expected lines of the form `key: value`.")
    return content


def parse(source: bytes | str, place: Callable[[int], str], folder: Path) -> Any:
    """Reads YAML. `place` names a line for errors, and relative paths start at `folder`."""
    yaml = YAML(typ="safe", pure=True)
    try:
        with warnings.catch_warnings(action="ignore"):
            root = yaml.compose(source)
        return None if root is None else _Expansion(yaml, place, folder).value(root)
    except ReaderError as error:
        line = source[: error.position].splitlines() or [""]
        raise InputError(
            f"{place(len(line))}: not plain UTF-8 text ({error.reason}). Save it as UTF-8."
        ) from error
    except MarkedYAMLError as error:
        raise InputError(_syntax_message(error, place)) from error
    # ruamel raises the last three for an unknown %YAML version and for escapes beyond Unicode.
    except (YAMLError, AssertionError, OverflowError, ValueError) as error:
        raise InputError(f"{place(1)}: not valid YAML: {error}") from error
    except RecursionError as error:
        raise InputError(f"{place(1)}: nested too deeply, or an alias holds itself.") from error


def _syntax_message(error: MarkedYAMLError, place: Callable[[int], str]) -> str:
    mark = error.problem_mark or error.context_mark
    message = f"{place(mark.line + 1)}: not valid YAML: {error.problem}"
    if error.context and error.context_mark:
        message += f" ({error.context} from line {error.context_mark.line + 1})"
    if "'\\t'" in str(error.problem):
        return f"{message}. Use spaces, not tabs."
    if f":{_NO_BREAK}" in (mark.buffer or ""):
        return f"{message}. {_PLAIN_SPACES}"
    if "double-quoted" in str(error.context):
        return f"{message}. Put text with backslashes in 'single quotes'."
    return f"{message}."


class _Expansion:
    """Walks the nodes to keep lines, keep scalars as text and count what aliases expand to."""

    def __init__(self, yaml: YAML, place: Callable[[int], str], folder: Path) -> None:
        self.yaml, self.place, self.folder = yaml, place, folder
        self.values = self.characters = 0

    def value(self, node: Node) -> Any:
        place = self.place(node.start_mark.line + 1)
        self.values += 1
        if self.values > MAX_VALUES:
            raise InputError(f"{place}: expands to more than the limit of {MAX_VALUES:,} values.")
        if isinstance(node, ScalarNode):
            return None if node.tag == _TAG + "null" else self._text(node, place)
        if isinstance(node, MappingNode):
            return self._mapping(node)
        return [self.value(item) for item in node.value]

    def _text(self, node: ScalarNode, place: str) -> Text:
        if not str(node.tag).startswith(_TAG) or "python/" in str(node.tag):
            raise InputError(f"{place}: the tag {node.tag} means nothing here. Quote the value.")
        self.characters += len(node.value)
        if self.characters > MAX_CHARACTERS:
            raise InputError(
                f"{place}: expands to more than the limit of {MAX_CHARACTERS:,} characters."
            )
        # Pasted text brings spaces that YAML does not know, such as the no-break space.
        text = text_at(node.value if node.style else node.value.strip(), place, self.folder)
        if node.tag in (_TAG + "int", _TAG + "float", _TAG + "bool"):
            with suppress(ValueError, KeyError):
                text.typed = self.yaml.constructor.construct_object(node)
        return text

    def _mapping(self, node: MappingNode) -> dict[str, Any]:
        own: dict[str, Any] = {}
        inherited: dict[str, Any] = {}
        for key_node, value_node in node.value:
            place = self.place(key_node.start_mark.line + 1)
            if not isinstance(key_node, ScalarNode):
                raise InputError(f"{place}: a key must be plain text.")
            if key_node.value.startswith(_NO_BREAK):  # it looks indented, and is not
                raise InputError(f"{place}: {_PLAIN_SPACES}")
            key = self._text(key_node, place)
            value = self.value(value_node)
            if key_node.tag == _TAG + "merge":
                for other in value if isinstance(value, list) else [value]:
                    if not isinstance(other, dict):
                        raise InputError(f"{place}: `<<` takes a mapping.")
                    inherited = other | inherited
            elif key in own:
                raise InputError(f"{place}: the key '{key}' is given twice. Keep one.")
            else:
                own[key] = value
        return inherited | own
