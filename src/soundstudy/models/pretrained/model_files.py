"""Turns a user's .tflite or ONNX file into a stage that takes a front end's values."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Literal

import numpy as np

from soundstudy.errors import InputError, UnsupportedError, unknown
from soundstudy.hashing import digest, file_digest
from soundstudy.inference.onnx_interpreter import onnx_runtime
from soundstudy.inference.pipeline import interpreter_of
from soundstudy.models.pretrained.onnx_files import OnnxFile
from soundstudy.models.pretrained.time_limit import ends_within
from soundstudy.records.bundle import Bundle, Stage, load_bundle, read_model_file
from soundstudy.records.frontend import FrontendSettings
from soundstudy.text import escaped, first_few

Wanted = Literal["scores", "embedding"]
Shape = tuple[int | None, ...]

# Among several outputs, the one whose name says what it is.
_TELLING_NAMES = {"scores": "(?i)logit|score|prob|predict|clipwise", "embedding": "(?i)embed|feat"}
_PICKLES = {".pt", ".pth", ".ckpt", ".pkl", ".bin", ".safetensors", ".h5", ".keras", ".pb"}
# A graph with loops must score a window in this much processor time, and more if its file is large.
_TRIAL_S = 4
_TRIAL_BYTES_PER_S = 5_000_000


class TfliteFile:
    """A .tflite model in memory, with the interface of `OnnxFile`."""

    format = "tflite"

    def __init__(self, content: bytes) -> None:
        from soundstudy.tflite.cutting import check_self_contained, signature_names, stated_shape
        from soundstudy.tflite.graph import read_graph

        check_self_contained(content)
        self._content, self.graph = content, read_graph(content)
        self.weight_files: set[Path] = set()
        self.input_shapes = [stated_shape(content, tensor.index) for tensor in self.graph.inputs]
        given = signature_names(content)
        self.outputs = [given.get(tensor.index) or tensor.name for tensor in self.graph.outputs]
        self._made = {t.name: t for op in self.graph.operators for t in op.outputs}
        self._made |= dict(zip(self.outputs, self.graph.outputs, strict=True))
        self.tensors = list(self._made)

    @property
    def precision(self) -> str:
        """It is int8 if most of its work is in integers, whatever its input and output hold."""
        layers = (operator for operator in self.graph.operators if operator.macs)
        integers = sum(op.macs for op in layers if op.outputs[0].dtype in ("int8", "uint8"))
        return "int8" if 2 * integers > self.graph.macs else "float32"

    @property
    def has_loops(self) -> bool:
        return any(operator.kind.endswith("WHILE") for operator in self.graph.operators)

    @property
    def notes(self) -> tuple[str, ...]:
        return ("Its parameters and MACs leave out those in its loops.",) if self.has_loops else ()

    def cut(self, shape: Sequence[int], output: str) -> bytes:
        from soundstudy.tflite.cutting import cut

        source = self.graph.inputs[0]
        resized = None if tuple(shape) == source.shape else shape
        if self.outputs == [output] and not resized:
            return self._content
        return cut(self._content, source.index, self._made[output].index, resized)

    def costs(self) -> tuple[int, int]:
        return self.graph.params, self.graph.macs


def file_of(stage: Stage) -> TfliteFile | OnnxFile:
    """Reads a stage's graph, and raises InputError if it is damaged or reads other files."""
    return OnnxFile(stage.content) if stage.format == "onnx" else TfliteFile(stage.content)


def bundle_in(path: Path) -> tuple[Bundle, Path] | None:
    """Returns the bundle that a folder, an export or a bundle.json stands for, and its folder."""
    for folder in [path.parent] if path.name == "bundle.json" else [path, path / "tflite"]:
        if (folder / "bundle.json").is_file():
            return checked_bundle(load_bundle(folder), folder), folder
    return None


def checked_bundle(bundle: Bundle, folder: Path) -> Bundle:
    """Returns a bundle from elsewhere, unless one of its graphs is damaged or reads other files."""
    for stage in bundle.stages:
        with naming(folder / stage.file_name):
            file_of(stage)
    return bundle


@dataclass(frozen=True)
class Fitted:
    """A user's graph, cut to one output and to an input that suits its front end."""

    stage: Stage
    precision: str
    width: int  # of the output
    notes: tuple[str, ...] = ()


def fitted(path: Path, frontend: FrontendSettings, output: str | None, wanted: Wanted) -> Fitted:
    """Returns the file's graph up to `output`, or else up to the output that is `wanted`."""
    return _fitted(path, content_digest(path), frontend, output, wanted)


def content_digest(path: Path) -> str:
    """Returns a digest of a model's file, of any that hold its weights, and of what runs it."""
    weight_files, file_format = _dependencies(path, _stamp(path))
    return digest(
        [remembered_digest(each) for each in (path, *weight_files)], _runtime(file_format)
    )


def runtimes_of(bundle: Bundle) -> list[str]:
    """Returns the versions that the key of a bundle's cached scores must hold."""
    return [_runtime(stage.format) for stage in bundle.stages]


def _runtime(file_format: str) -> str:
    """Returns ONNX Runtime's version for an ONNX file.

    LiteRT's is in every code digest already. This one is not, or installing it would retrain all.
    """
    return onnx_runtime().__version__ if file_format == "onnx" else ""


def remembered_digest(path: Path) -> str:
    """Returns a file's digest, and reads the file again only if it has changed."""
    return _digest(path, _stamp(path))


@cache
def _digest(path: Path, stamp: object) -> str:
    return file_digest(path)


def _stamp(path: Path) -> tuple[int, int]:
    try:
        found = path.stat()
    except OSError as error:
        remedy = "Give the model's file as its `path`, in the study or with --set."
        raise InputError(f"{path}: {error.strerror}. {remedy}") from error
    return found.st_size, found.st_ctime_ns


@cache
def _dependencies(path: Path, stamp: object) -> tuple[list[Path], str]:
    file = _open(path)
    return sorted(file.weight_files), file.format


def _open(path: Path) -> TfliteFile | OnnxFile:
    content, suffix = read_model_file(path), path.suffix.lower()
    with naming(path):
        if content.startswith(b"version https://git-lfs"):
            raise InputError("this is Git LFS's pointer to a model. Fetch it with `git lfs pull`.")
        if suffix in _PICKLES and content[4:8] != b"TFL3":
            raise InputError(
                "only .tflite and .onnx files are read, since loading others can run code. "
                "Export it to one of those, from PyTorch with `torch.onnx.export`."
            )
        # A cache may name a file by its hash. ONNX has no mark, but starts with its version.
        is_onnx = suffix == ".onnx" or (suffix != ".tflite" and content.startswith(b"\x08"))
        if is_onnx and content[4:8] != b"TFL3":
            return OnnxFile(content, path)
        return TfliteFile(content)


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Puts the file's name before any error about it, and makes that an InputError."""
    try:
        yield
    except (InputError, UnsupportedError) as error:
        raise InputError(f"{path}: {error}") from error


@cache
def _fitted(
    path: Path, identity: str, frontend: FrontendSettings, output: str | None, wanted: Wanted
) -> Fitted:
    fit = partial(_fit, path, frontend, output, wanted)
    limit_s = _TRIAL_S + path.stat().st_size // _TRIAL_BYTES_PER_S
    if _open(path).has_loops and not ends_within(limit_s, fit):
        raise InputError(
            f"{path}: it had not finished one window after {limit_s} s, so a loop in it may never "
            "end. Export it again with a fixed number of steps."
        )
    return fit()


def _fit(path: Path, frontend: FrontendSettings, output: str | None, wanted: Wanted) -> Fitted:
    file = _open(path)
    with naming(path):
        if len(file.input_shapes) != 1:
            raise InputError(f"the model must have one input, not {len(file.input_shapes)}.")
        shape = _input_shape(file.input_shapes[0], frontend)
        stage = Stage("model", file.cut(shape, _output(file, output, wanted)), file.format)
        interpreter = interpreter_of(stage)
        if wanted == "embedding" and interpreter.keeps_state:
            raise InputError(
                "it keeps state from one window to the next, but a backbone hears its windows in "
                "no order. Export it in its non-streaming form."
            )
        values = interpreter(np.random.default_rng(0).uniform(-1, 1, (1, *shape)))
        kept = file_of(stage)
        return Fitted(stage, kept.precision, values.shape[1], kept.notes)


def _output(file: TfliteFile | OnnxFile, output: str | None, wanted: Wanted) -> str:
    listed = first_few([escaped(name) for name in file.outputs], 8)
    if output is not None:
        if output not in file.tensors:
            raise InputError(unknown("`output`", output, file.tensors, f"It gives {listed}."))
        return output
    telling = [name for name in file.outputs if re.search(_TELLING_NAMES[wanted], name)]
    for names in (file.outputs, telling):
        if len(names) == 1:
            return names[0]
    raise InputError(f"it gives {listed}. Say with `output` which of them is its {wanted}.")


def _input_shape(takes: Shape, frontend: FrontendSettings) -> list[int]:
    if shape := _suiting_shape(takes, frontend):
        return shape
    stated = tuple(size or "any" for size in takes)
    if len(takes) > 1 and _suiting_shape((1, *takes[1:]), frontend):
        raise InputError(
            f"the model takes {stated}, which is a fixed batch of {takes[0]} windows, but a device "
            "hears one at a time. Export it again with a batch of 1, or with that axis left open."
        )
    remedy = "Correct its bands, frames or layout."
    without_batch = takes[1:] if len(takes) > 1 else takes
    axes = [size for size in without_batch if size != 1]
    if len(axes) == 1:
        remedy = f"If that is a waveform, give only sample_rate_hz and `samples: {axes[0] or 'N'}`."
    gives = f"{frontend.samples} samples" if frontend.is_waveform else frontend.shape
    raise InputError(f"the model takes {stated}, but its `frontend` gives {gives}. {remedy}")


def _suiting_shape(takes: Shape, frontend: FrontendSettings) -> list[int] | None:
    """Returns the input's shape for this front end, or None if the two do not match.

    An open first axis is the batch. Other axes take the front end's sizes, from the last back.
    """
    given = _long_axes(frontend.shape)
    waiting, shape = list(given), list[int]()
    for axis, size in reversed(list(enumerate(takes))):
        is_batch = axis == 0 and len(takes) > 1 and size is None
        if waiting and not is_batch and size in (None, waiting[-1]):
            size = waiting.pop()
        shape.insert(0, size or 1)
    if _long_axes(shape) == given:
        return shape
    fixed = [size or 1 for size in takes]
    return fixed if _long_axes(fixed) == [math.prod(given)] else None


def _long_axes(shape: Sequence[int]) -> list[int]:
    return [size for size in shape if size > 1]
