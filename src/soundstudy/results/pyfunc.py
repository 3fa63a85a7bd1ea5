"""A bundle as an MLflow model that takes audio. It holds data alone: no code and no pickle."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from soundstudy.errors import InputError
from soundstudy.inference.answers import answer_for_all, label_of, scores_for_all
from soundstudy.inference.decisions import rule_of
from soundstudy.inference.windows import Pcm
from soundstudy.monitoring.inputs import array_pcm
from soundstudy.records.bundle import Bundle, load_bundle

BUNDLE_FOLDER = "bundle"
# soundstudy itself is not listed, or pip would fetch whatever holds that name on PyPI.
REQUIREMENTS = (
    "ai-edge-litert",
    "av",
    "mlflow",
    "numpy",
    "pandas",
    "soundfile",
    "soxr",
    "threadpoolctl",
)
_MAX_CHANNELS = 8


def save_model(bundle: Bundle, folder: Path) -> None:
    from mlflow.models import Model
    from mlflow.pyfunc import add_to_model

    bundle.save(folder / BUNDLE_FOLDER)
    model = Model(metadata={"sample_rate_hz": bundle.frontend.settings.sample_rate_hz})
    add_to_model(model, loader_module=__name__, data=BUNDLE_FOLDER)
    model.save(str(folder / "MLmodel"))
    onnx = ["onnxruntime"] if any(stage.format == "onnx" for stage in bundle.stages) else []
    (folder / "requirements.txt").write_text("\n".join([*REQUIREMENTS, *onnx, ""]))


class AudioModel:
    """MLflow wraps this to give the model that `mlflow.pyfunc.load_model` returns."""

    def __init__(self, bundle: Bundle) -> None:
        from soundstudy.monitoring.scoring import LocalScorer

        self._bundle = replace(bundle, thresholds=rule_of(bundle).without_thresholds())
        self._scorer = LocalScorer(self._bundle)

    def predict(self, audio: Any, params: object = None) -> Any:
        """Returns a DataFrame with each clip's `label` and mean `score CLASS`.

        A clip is a file's path, mono samples (int16, or floats in -1..1) at the model's rate, or
        {"audio": samples, "sample_rate_hz": rate}. Several are a list, a 2-D array or a column.
        """
        import pandas as pd

        names = self._bundle.class_names
        answers = [self._answer(clip) for clip in _clips(audio)]
        scores = np.reshape([scores for _, scores in answers], (-1, len(names)))
        table = pd.DataFrame(scores, columns=[f"score {name}" for name in names])
        table.insert(0, "label", [label_of(answer, names) for answer, _ in answers])
        return table

    def _answer(self, clip: Any) -> tuple[int, NDArray[np.float32]]:
        place = os.fspath(clip) if isinstance(clip, str | os.PathLike) else "the audio array"
        windows = list(self._scorer.classify(self._pcm(clip), place))
        return answer_for_all(windows, self._bundle), scores_for_all(windows)

    def _pcm(self, clip: Any) -> Iterator[Pcm]:
        from soundstudy.audio.decode import stream_pcm

        rate_hz = own_hz = self._bundle.frontend.settings.sample_rate_hz
        if isinstance(clip, str | os.PathLike):
            return stream_pcm(Path(clip), rate_hz)
        if isinstance(clip, dict):
            clip, own_hz = clip.get("audio"), int(clip.get("sample_rate_hz", rate_hz))
        samples = np.asarray(clip)
        if samples.ndim != 1:
            raise InputError("A clip must be a file's path or a 1-D array of mono samples.")
        # Lists and JSON hold int16 values in wider integers.
        is_wide = samples.dtype.kind == "i" and samples.itemsize > 2
        if is_wide and np.array_equal(narrow := samples.astype(np.int16), samples):
            samples = narrow
        return array_pcm([samples], own_hz, rate_hz)


def _clips(audio: Any) -> list[Any]:
    if hasattr(audio, "to_numpy"):
        audio = audio.to_numpy()
        audio = audio[:, 0] if audio.shape[1:] == (1,) else audio
    if isinstance(audio, np.ndarray) and audio.ndim == 2 and audio.shape[1] <= _MAX_CHANNELS:
        raise InputError(
            f"An array of shape {audio.shape} looks like channels, not clips. Mix it to mono."
        )
    if not isinstance(audio, list | tuple | np.ndarray):
        return [audio]
    is_one_clip = not len(audio) or isinstance(audio[0], int | float | np.number)
    return [audio] if is_one_clip else list(audio)


def _load_pyfunc(path: str) -> AudioModel:
    """MLflow calls this."""
    return AudioModel(load_bundle(Path(path)))
