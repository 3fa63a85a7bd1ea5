"""A model that a user's own Python function builds, and the loading of that function."""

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

import numpy as np

from soundstudy.errors import InputError, unknown
from soundstudy.hashing import file_digest, syntax_digest
from soundstudy.models.families.keras_family import SpectrogramFamily
from soundstudy.spec.settings import FreeValues, UserPath
from soundstudy.tasks.objectives import Objective

_INSTALLED = [Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")]


class UserKeras(SpectrogramFamily):
    """A network from a function of the user's, which Keras trains as it is written."""

    file: UserPath
    function: str = "build"  # called with the input's shape, the number of classes and `arguments`
    arguments: FreeValues = {}  # noqa: RUF012 - pydantic copies it
    depends_on: tuple[UserPath, ...] = ()  # other files that it reads, such as weights

    @property
    def runs_user_code(self) -> bool:
        return True

    def prepare(self) -> None:
        """Reads the file without running it, which would import TensorFlow."""
        names = _bound_names(parse(self.file))
        if self.function not in names and "*" not in names:
            raise InputError(f"{self.file}: {unknown('function', self.function, names)}")
        for path in self.depends_on:
            if not path.is_file():
                raise InputError(f"{path}: no such file, yet '{self.name}' depends on it.")

    def network(self, class_count: int) -> Any:
        built = call(self.file, self.function, self.input_shape, class_count, **self.arguments)
        place = f"{self.file}: {self.function}()"
        return with_scores(built, self.input_shape, class_count, self.objective, place)

    def input_digests(self) -> list[str]:
        code = [syntax_digest(parse(path)) for path in own_files(self.file)]
        return [*super().input_digests(), *code, *map(file_digest, self.depends_on)]

    def seconds_per_window(self) -> float:
        return 2e-4  # The network is unknown until TensorFlow builds it.

    def _paths(self) -> tuple[str, ...]:
        return "file", "depends_on"


def _bound_names(module: ast.Module) -> set[str]:
    names = set()
    for node in ast.walk(module):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            names.add(node.name)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
    return names


def with_scores(
    built: Any, input_shape: tuple[int, ...], class_count: int, objective: Objective, place: str
) -> Any:
    """Checks the user's model, and adds the task's activation if it gives logits."""
    from soundstudy.models.backend import keras

    if not isinstance(built, keras.Model):
        raise InputError(f"{place} returned {type(built).__name__}. Return a Keras 3 model.")
    spectrogram = keras.Input(input_shape)
    probe = np.random.default_rng(0).normal(0, 3, (32, *input_shape)).astype(np.float32)
    try:
        answers = np.asarray(built(probe, training=False), np.float32)
        outputs = built(spectrogram)
    except Exception as error:  # The user's layers may raise anything.
        cause = " ".join(str(error).split())[:300]
        raise InputError(f"{place}: its model fails on inputs of {input_shape}: {cause}") from error
    if answers.shape != (len(probe), class_count):
        raise InputError(
            f"{place}: its model gives {answers.shape[1:]} for a window, but there are "
            f"{class_count} classes. End it with Dense(class_count)."
        )
    if not built.trainable_variables:
        raise InputError(f"{place}: its model has no trainable weights.")
    if _ends_in_linear_layer(built) or not objective.suits(answers):
        if (answers >= 0).all() and not _ends_in_linear_layer(built):
            raise InputError(
                f"{place}: its model gives neither probabilities nor logits for this task. "
                f"End it with {objective.activation}, or with no activation."
            )
        outputs = keras.layers.Activation(objective.activation)(outputs)
    return keras.Model(spectrogram, outputs)


def _ends_in_linear_layer(model: Any) -> bool:
    last = model.layers[-1]
    if hasattr(last, "layers"):
        return _ends_in_linear_layer(last)
    return getattr(getattr(last, "activation", None), "__name__", "") == "linear"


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
