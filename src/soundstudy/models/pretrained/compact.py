"""The compact networks, up to their embedding, and the shipped ones as backbones.

A shipped network is three files: its shape, its int8 graph, and its arrays. Those are the weights
that fine-tuning starts from, and the embeddings of a sample of what it heard in pretraining.
"""

import json
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from soundstudy.hashing import file_digest
from soundstudy.inference.pipeline import interpreter_of
from soundstudy.locations import shipped
from soundstudy.models.pretrained.backbone import Backbone
from soundstudy.models.recipe import BATCH_NORM_MOMENTUM
from soundstudy.records.bundle import Stage
from soundstudy.records.frontend import FrontendSettings

FOLDER = shipped("models") / "pretrained"
STEM_KERNEL = 4
_STEPS_IN_A_DEVIATION = 3  # of the kept embeddings; finer steps would only fill the file
CREDITS = (
    "The compact networks were distilled from YAMNet (Google, Apache-2.0) and EfficientAT mn04 "
    "(F. Schmid, K. Koutini and G. Widmer, MIT).",
    "They learnt from invented sounds and from CC0, CC BY and public-domain recordings, whose "
    "authors are listed in soundstudy's models/pretrained/CREDITS.csv.",
)


@dataclass(frozen=True)
class CompactShape:
    """A stack of plain convolutions, of which each stage halves the bands and the frames."""

    frontend: FrontendSettings
    filters: tuple[int, ...]  # of each stage
    layers: tuple[int, ...]  # likewise
    embedding: int  # the features whose mean and maximum over time are the output

    def network(self) -> Any:
        from soundstudy.models.backend import keras
        from soundstudy.models.layers import MeanAndMaximum, Stem

        layers = keras.layers

        def activated(x: Any) -> Any:
            return layers.ReLU()(layers.BatchNormalization(momentum=BATCH_NORM_MOMENTUM)(x))

        def convolved(x: Any, filters: int, kernel: Any, stride: int, padding: str) -> Any:
            return activated(layers.Conv2D(filters, kernel, stride, padding, use_bias=False)(x))

        x = spectrogram = keras.Input((*self.frontend.shape, 1))
        for filters, count in zip(self.filters, self.layers, strict=True):
            if x is spectrogram:
                # Unpadded, because zero is a loud value in a spectrogram.
                x = activated(Stem(filters, STEM_KERNEL, 2, use_bias=False)(x))
            else:
                x = convolved(x, filters, 3, 2, "same")
            for _ in range(count - 1):
                x = convolved(x, filters, 3, 1, "same")
        # Over all bands at once, so that the network knows where in the spectrum a pattern lies.
        all_bands = (x.shape[1], 1) if self.frontend.layout == "bands_frames" else (1, x.shape[2])
        x = convolved(x, self.embedding, all_bands, 1, "valid")
        return keras.Model(spectrogram, MeanAndMaximum()(x))


@dataclass(frozen=True, kw_only=True)
class CompactBackbone(Backbone):
    """One of the shipped networks, in int8."""

    shape: CompactShape
    stem: Path  # of its files

    @property
    def name(self) -> str:
        return self.stem.name

    @property
    def precision(self) -> str:
        return "int8"

    @property
    def width(self) -> int:
        return 2 * self.shape.embedding

    @property
    def credits(self) -> tuple[str, ...]:
        return CREDITS

    def weights_identity(self) -> str:
        return file_digest(self.stem.with_suffix(".tflite"))

    def stage(self) -> Stage:
        return Stage("backbone", _graph(self.stem.with_suffix(".tflite")))

    def weights(self) -> list[np.ndarray]:
        """Returns what `set_weights` takes, for the shape's network."""
        with np.load(self.stem.with_suffix(".npz")) as file:
            names = [name for name in file.files if name.startswith("values")]
            return [file[name] * file[name.replace("values", "steps")] for name in names]

    def varied_embeddings(self) -> np.ndarray:
        return _sample_of_pretraining(self.stem.with_suffix(".npz"))


@cache
def _sample_of_pretraining(path: Path) -> np.ndarray:
    with np.load(path) as file:
        return file["embeddings"].T * file["embedding_step"]


_graph = cache(Path.read_bytes)


def load(stem: Path) -> CompactBackbone:
    described = json.loads(stem.with_suffix(".json").read_bytes())
    frontend = FrontendSettings(**described["frontend"])
    filters, layers = tuple(described["filters"]), tuple(described["layers"])
    shape = CompactShape(frontend, filters, layers, described["embedding"])
    return CompactBackbone(frontend=frontend, shape=shape, stem=stem)


def save(
    stem: Path, shape: CompactShape, weights: list[np.ndarray], tflite: bytes, inputs: np.ndarray
) -> None:
    """Keeps the embeddings of these inputs too. They and the kernels have eight bits a value."""
    embeddings = interpreter_of(Stage("backbone", tflite))(inputs)
    step = max(embeddings.std() / _STEPS_IN_A_DEVIATION, embeddings.max() / 255)
    # Each channel's values lie together, which compresses better.
    rounded = np.ascontiguousarray(np.rint(embeddings / step).T, np.uint8)
    arrays: dict[str, Any] = {"embeddings": rounded, "embedding_step": np.float32(step)}
    for position, values in enumerate(weights):
        steps = np.float32(1)
        if values.ndim > 1:
            steps = np.abs(values).max((0, 1, 2)) / 127 + np.float32(1e-12)
            values = np.rint(values / steps).astype(np.int8)
        arrays |= {f"values{position}": values, f"steps{position}": steps}
    np.savez_compressed(stem.with_suffix(".npz"), **arrays)
    stem.with_suffix(".tflite").write_bytes(tflite)
    described = asdict(shape) | {"frontend": shape.frontend.described()}
    stem.with_suffix(".json").write_text(json.dumps(described, indent=1) + "\n")


@cache
def shipped_backbones() -> dict[str, CompactBackbone]:
    return {path.stem: load(path.with_suffix("")) for path in sorted(FOLDER.glob("*.json"))}
