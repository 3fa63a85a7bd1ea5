"""Loads a function from a user's Python file, and finds the other files that it imports."""

import ast
import runpy
import sys
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import invalidate_caches
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from soundstudy.errors import InputError
from soundstudy.spec.validation import unknown

_INSTALLED = [Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")]


def parse(path: Path) -> ast.Module:
    try:
        return ast.parse(path.read_bytes())
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from error
    except SyntaxError as error:
        raise InputError(f"{path}:{error.lineno}: {error.msg}.") from error


def own_files(path: Path) -> list[Path]:
    """The file, and all of the user's own modules and packages that its imports lead to."""
    found = [path]
    for file in found:
        for name in _imported_names(file):
            found += [other for other in _files_of(name, path.parent) if other not in found]
    return found


def call(path: Path, function: str, *arguments: Any, **keywords: Any) -> Any:
    with _importing_beside(path):
        try:
            defined = runpy.run_path(str(path), run_name=path.stem)
            if not callable(defined.get(function)):
                names = [name for name, value in defined.items() if callable(value)]
                raise InputError(f"{path}: {unknown('function', function, names)}")
            return defined[function](*arguments, **keywords)
        except InputError:
            raise
        except (Exception, SystemExit) as error:
            frames = traceback.extract_tb(error.__traceback__)
            lines = [f":{frame.lineno}" for frame in frames if frame.filename == str(path)]
            place = f"{path}{lines[-1] if lines else ''}"
            raise InputError(f"{place}: {type(error).__name__}: {error}") from error


def _imported_names(path: Path) -> Iterator[str]:
    for node in ast.walk(parse(path)):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module.partition(".")[0]


def _files_of(name: str, folder: Path) -> list[Path]:
    invalidate_caches()
    spec = PathFinder.find_spec(name, [str(folder), *sys.path])
    if spec is None or name == "soundstudy":
        return []
    places = [Path(place) for place in spec.submodule_search_locations or [spec.origin or ""]]
    own = [place for place in places if not any(map(place.is_relative_to, _INSTALLED))]
    files = (file for place in own for file in [place, *sorted(place.rglob("*.py"))])
    return [file for file in files if file.suffix == ".py"]


@contextmanager
def _importing_beside(path: Path) -> Iterator[None]:
    """A worker lives long, so the user's modules are forgotten again, and never cached as .pyc."""
    own = {str(file) for file in own_files(path)}
    known, wrote_bytecode = set(sys.modules), sys.dont_write_bytecode
    sys.path.insert(0, str(path.parent))
    sys.dont_write_bytecode = True
    try:
        yield
    finally:
        sys.path.remove(str(path.parent))
        sys.dont_write_bytecode = wrote_bytecode
        for name in set(sys.modules) - known:
            if vars(sys.modules[name]).get("__file__") in own:
                del sys.modules[name]
