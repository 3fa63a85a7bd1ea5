"""A model that a user's own Python function builds."""

import ast
from typing import Any

from soundstudy.errors import InputError
from soundstudy.hashing import code_digest, digest, file_digest
from soundstudy.models import user_code
from soundstudy.models.spectrogram_family import SpectrogramFamily
from soundstudy.spec.settings import FreeValues, UserPath
from soundstudy.spec.validation import unknown


class UserKeras(SpectrogramFamily):
    file: UserPath
    function: str = "build"  # called with the input's shape, the number of classes and `arguments`
    arguments: FreeValues = {}  # noqa: RUF012 - pydantic copies it
    depends_on: tuple[UserPath, ...] = ()  # other files that it reads, such as weights

    def prepare(self) -> None:
        """Reads the file without running it, which would import TensorFlow."""
        super().prepare()
        names = _bound_names(user_code.parse(self.file))
        if self.function not in names and "*" not in names:
            raise InputError(f"{self.file}: {unknown('function', self.function, names)}")
        for path in self.depends_on:
            if not path.is_file():
                raise InputError(f"{path}: no such file, yet '{self.name}' depends on it.")

    def network(self, class_count: int) -> Any:
        from soundstudy.models.networks.user import as_classifier

        built = user_code.call(
            self.file, self.function, self.input_shape, class_count, **self.arguments
        )
        place = f"{self.file}: {self.function}()"
        return as_classifier(built, self.input_shape, class_count, place)

    def sources(self) -> list[str]:
        code = [ast.dump(user_code.parse(path)) for path in user_code.own_files(self.file)]
        ours = code_digest(__name__, "soundstudy.models.networks.user")
        return [*super().sources(), ours, digest(code), *map(file_digest, self.depends_on)]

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
