"""Generated city-like sounds, for trying things without data or a network."""

import tempfile
import wave
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import numpy as np

from soundstudy.datasets import city_sounds
from soundstudy.errors import InputError
from soundstudy.hashing import code_digest
from soundstudy.records.manifest import Clip
from soundstudy.spec.dataset import DatasetSettings

_FOLDS = 3
_CLIPS_PER_CLASS = 42


def read_synthetic(root: Path, settings: DatasetSettings) -> Iterator[Clip]:
    folder = root / f"city-{settings.seed}-{code_digest(__name__, city_sounds.__name__)[:12]}"
    clips = []
    for label, take in product(city_sounds.CLASSES, range(_CLIPS_PER_CLASS)):
        name = f"{label}-{take:02}.wav"
        clips.append(Clip(folder / name, label, fold=take % _FOLDS + 1, name=name))
    if not all(clip.path.exists() for clip in clips):
        try:
            _generate(clips, folder, settings.seed)
        except OSError as error:
            raise InputError(
                f"{folder}: cannot be written: {error.strerror}. Set STUDY_CACHE to another folder."
            ) from error
    yield from clips


def _generate(clips: list[Clip], folder: Path, seed: int) -> None:
    """Each file appears whole or not at all, and is the same whichever process made it."""
    from soundstudy.audio.decode import to_pcm

    folder.mkdir(parents=True, exist_ok=True)
    # Not `draft_of`: waiting for the disk once for each file would hold up a first study.
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        for number, clip in enumerate(clips):
            if clip.path.exists():
                continue
            samples = city_sounds.scene(clip.label, np.random.default_rng([seed, number]))
            draft = Path(scratch, clip.name)
            with wave.open(str(draft), "wb") as file:
                file.setparams((1, 2, city_sounds.RATE_HZ, 0, "NONE", ""))
                file.writeframes(to_pcm(samples).tobytes())
            draft.replace(clip.path)
