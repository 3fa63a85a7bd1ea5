"""Digests of values, files and code, from which cache keys are made."""

import ast
import hashlib
import json
import os
from functools import cache
from importlib.util import find_spec
from pathlib import Path


def digest(*values: object) -> str:
    """Of JSON-like values. Paths count as text; anything else that JSON lacks is a TypeError."""
    text = json.dumps(values, sort_keys=True, default=os.fspath)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def file_digest(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def code_digest(*module_names: str) -> str:
    """Of modules or whole packages, without importing them. Comments and layout do not count."""
    return digest([_syntax_digest(path) for name in module_names for path in _sources(name)])


def _sources(module_name: str) -> list[Path]:
    spec = find_spec(module_name)
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError(module_name)
    path = Path(spec.origin)
    return sorted(path.parent.rglob("*.py")) if spec.submodule_search_locations else [path]


@cache
def _syntax_digest(path: Path) -> str:
    return digest(ast.dump(ast.parse(path.read_bytes())))
