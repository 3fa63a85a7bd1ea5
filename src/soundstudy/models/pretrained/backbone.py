"""The seam of a fixed network from PCM to an embedding: a model's first stage, or a teacher."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from soundstudy.errors import InputError
from soundstudy.hashing import code_digest, digest
from soundstudy.inference.frontend import features
from soundstudy.inference.pipeline import interpreter_of, keep_freed_memory
from soundstudy.inference.windows import cut_windows
from soundstudy.models.features import tables
from soundstudy.models.pretrained.model_files import Fitted, content_digest, fitted
from soundstudy.records.bundle import Stage
from soundstudy.records.frontend import FrontendSettings

MOST_EMBEDDING_WIDTH = 8192
_INVENTED_SOUNDS = 2000
_SAMPLES_AT_ONCE = 2**17  # their spectra then stay in the processor's cache


@dataclass(frozen=True, kw_only=True)
class Backbone(ABC):
    """A backbone is a front end and the graph that turns its values into an embedding."""

    frontend: FrontendSettings

    @property
    @abstractmethod
    def name(self) -> str:
        """What tables call it."""

    @property
    @abstractmethod
    def precision(self) -> str: ...

    @property
    @abstractmethod
    def width(self) -> int:
        """The number of values in one embedding."""

    @property
    def credits(self) -> tuple[str, ...]:
        """These lines must go wherever its weights do."""
        return ()

    @abstractmethod
    def weights_identity(self) -> str:
        """Returns a digest of the graph's source, which does not depend on where it lies."""

    @abstractmethod
    def stage(self) -> Stage:
        """Returns the graph, after fetching it if need be. A fault in it raises InputError."""

    def identity(self) -> str:
        code = code_digest(__name__, type(self).__module__)
        return digest(self.weights_identity(), self.frontend.described(), code)

    def embed(self, windows: NDArray[np.int16]) -> NDArray[np.float32]:
        """Takes (count, window_samples) of PCM to (count, width)."""
        run, frontend = _interpreter(self.stage()), tables(self.frontend)
        count = max(1, _SAMPLES_AT_ONCE // self.frontend.window_samples)
        parts = np.split(windows, range(count, len(windows), count))
        embeddings = np.concatenate([run(features(frontend, part)) for part in parts])
        if not np.isfinite(embeddings).all():
            raise InputError(f"{self.name} gives values that are not finite. Check its `frontend`.")
        return embeddings

    def varied_embeddings(self) -> NDArray[np.float32]:
        """Returns those of all kinds of sound, from which a head learns what has no class."""
        return _invented_embeddings(self)


@cache
def _invented_embeddings(backbone: Backbone) -> NDArray[np.float32]:
    from scipy import fft

    from soundstudy.audio.decode import to_pcm
    from soundstudy.audio.invented import Inventor

    rng, frontend = np.random.default_rng(0), backbone.frontend
    samples = frontend.window_samples
    inventor = Inventor(fft.next_fast_len(samples, real=True), frontend.sample_rate_hz, rng)
    embeddings = []
    for _ in range(0, _INVENTED_SOUNDS, 8):
        sounds = fft.irfft(inventor.lifelike(8))[:, :samples]
        sounds *= rng.uniform(0.02, 0.9, (8, 1)) / (np.abs(sounds).max(1, keepdims=True) + 1e-20)
        embeddings.append(backbone.embed(to_pcm(sounds)))
    return np.concatenate(embeddings)


@cache
def _interpreter(stage: Stage) -> Any:
    keep_freed_memory()
    return interpreter_of(stage)


@dataclass(frozen=True, kw_only=True)
class FileBackbone(Backbone):
    """The user's own .tflite or ONNX file."""

    path: Path
    output: str | None = None

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def precision(self) -> str:
        return self._fitted().precision

    @property
    def width(self) -> int:
        return self._fitted().width

    def weights_identity(self) -> str:
        return digest(content_digest(self.path), self.output)

    def stage(self) -> Stage:
        return replace(self._fitted().stage, name="backbone")

    def _fitted(self) -> Fitted:
        found = fitted(self.path, self.frontend, self.output, "embedding")
        if not 2 <= found.width <= MOST_EMBEDDING_WIDTH:
            raise InputError(
                f"{self.path}: its embedding has {found.width:,} values, and may have from 2 to "
                f"{MOST_EMBEDDING_WIDTH:,}. Name another of its tensors with `output`."
            )
        return found


@dataclass(frozen=True)
class Embeddings:
    """An extractor of one embedding for each window of a clip."""

    backbone: Backbone
    hop_samples: int
    max_windows: int | None = None

    @property
    def sample_rate_hz(self) -> int:
        return self.backbone.frontend.sample_rate_hz

    def identity(self) -> str:
        return digest(self.backbone.identity(), self.hop_samples, self.max_windows)

    def __call__(self, pcm: NDArray[np.int16]) -> list[NDArray[Any]]:
        samples = self.backbone.frontend.window_samples
        windows = cut_windows(pcm, samples, self.hop_samples, self.max_windows)
        return [self.backbone.embed(windows)]
