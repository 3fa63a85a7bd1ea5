"""Digests of values, files and code, from which cache keys are made."""

import ast
import hashlib
import json
import os
from collections.abc import Iterator
from functools import cache
from importlib.metadata import distributions
from importlib.util import find_spec, resolve_name
from pathlib import Path
from typing import NamedTuple

# The libraries whose version can change a number, and the names under which each is published.
_NUMERIC_LIBRARIES = {
    **{name: (name,) for name in ("av", "keras", "librosa", "numpy", "scipy", "soundfile", "soxr")},
    "ai_edge_litert": ("ai-edge-litert",),
    "sklearn": ("scikit-learn",),
    "tensorflow": ("tensorflow", "tensorflow-cpu", "tf-nightly"),
    "unicorn": ("unicorn",),
}


class _ParsedModule(NamedTuple):
    syntax: str
    imports: frozenset[str]


def digest(*values: object) -> str:
    """Returns a digest of values that JSON can hold. Paths count as text."""
    text = json.dumps(values, sort_keys=True, default=os.fspath)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def file_digest(path: Path) -> str:
    """Returns the SHA-256 of a file's bytes."""
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


@cache
def code_digest(*module_names: str) -> str:
    """Returns a digest of all the code that these modules, or whole packages, can run.

    That is the modules themselves, whatever they import from their own packages or from soundstudy,
    at any depth, and the versions of the numeric libraries that any of those import. Comments,
    docstrings and layout do not count, and nothing is imported.
    """
    followed = {"soundstudy", *(name.partition(".")[0] for name in module_names)}
    waiting = [module for name in module_names for module in _modules_in(name)]
    found: dict[str, object] = {}
    while waiting:
        name = waiting.pop()
        top = name.partition(".")[0]
        if top in _NUMERIC_LIBRARIES:
            found[top] = _versions(top)
        elif name not in found and top in followed and (source := _source_of(name)):
            found[name] = source.syntax
            waiting += source.imports
    return digest(found)


def syntax_digest(module: ast.Module) -> str:
    """Returns a digest of parsed code, from which it removes the docstrings."""
    for node in (module, *_statements(module)):
        if isinstance(body := getattr(node, "body", None), list):
            body[:] = filter(_is_code, body)
    return digest(ast.dump(module, annotate_fields=False))


def _is_code(statement: ast.stmt) -> bool:
    return not (isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant))


def _modules_in(name: str) -> list[str]:
    path = _path_of(name)
    if path is None:
        raise ModuleNotFoundError(name)
    if path.name != "__init__.py":
        return [name]
    files = (file.relative_to(path.parent).with_suffix("") for file in path.parent.rglob("*.py"))
    return [".".join([name, *file.parts]).removesuffix(".__init__") for file in files]


def _path_of(name: str) -> Path | None:
    """Finds a module's file. `find_spec` would import its parents, so it gets only the top one."""
    top, *parts = name.split(".")
    spec = find_spec(top)
    if spec is None or not parts:
        return Path(spec.origin) if spec and spec.origin else None
    for folder in spec.submodule_search_locations or ():
        place = Path(folder, *parts)
        for file in (place / "__init__.py", Path(f"{place}.py")):
            if file.is_file():
                return file
    return None


@cache
def _source_of(name: str) -> _ParsedModule | None:
    if not (path := _path_of(name)):
        return None
    module = ast.parse(path.read_bytes())
    imports = set()
    package = name if path.name == "__init__.py" else name.rpartition(".")[0]
    for node in _statements(module):
        if isinstance(node, ast.Import):
            imports |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), package)
            imports |= {base, *(f"{base}.{alias.name}" for alias in node.names)}
    return _ParsedModule(syntax_digest(module), frozenset(imports))


def _statements(node: ast.AST) -> Iterator[ast.AST]:
    """Yields the statements that can run, inside functions too."""
    for child in ast.iter_child_nodes(node):
        for_types = isinstance(child, ast.If) and getattr(child.test, "id", "") == "TYPE_CHECKING"
        if not isinstance(child, ast.expr) and not for_types:
            yield child
            yield from _statements(child)


@cache
def _versions(library: str) -> list[str]:
    names = _NUMERIC_LIBRARIES[library]
    return [found.version for name in names for found in distributions(name=name)]
