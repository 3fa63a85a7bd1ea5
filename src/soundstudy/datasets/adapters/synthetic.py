"""Six generated city-like sounds, for trying things without data or a network."""

import wave
from collections.abc import Callable, Iterator
from itertools import product
from pathlib import Path

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from soundstudy.atomic_writes import draft_folder
from soundstudy.errors import InputError
from soundstudy.hashing import code_digest
from soundstudy.records.manifest import Clip
from soundstudy.spec.dataset import DatasetSettings

Signal = NDArray[np.floating]

RATE_HZ = 22_050
_SAMPLES = 2 * RATE_HZ
_TIME_S = np.arange(_SAMPLES, dtype=np.float32) / RATE_HZ
_BINS_HZ = np.fft.rfftfreq(_SAMPLES, 1 / RATE_HZ).astype(np.float32)
_FOLDS = 3
_CLIPS_PER_CLASS = 42


def _unit(signal: Signal) -> Signal:
    return signal / (signal.std() + 1e-9)


def _noise(rng: Generator, centre_hz: float, octaves: float) -> Signal:
    gains = np.exp(-0.5 * (np.log2((_BINS_HZ + 1) / centre_hz) / octaves) ** 2)
    spectrum = rng.standard_normal(2 * len(gains), np.float32).view(np.complex64)
    return _unit(np.fft.irfft(spectrum * gains / np.sqrt(_BINS_HZ + 50)))


def _voice(rng: Generator, pitch_hz: Signal, harmonics: int) -> Signal:
    phase = (2 * np.pi * (np.cumsum(pitch_hz / RATE_HZ, dtype=np.float64) % 1)).astype(np.float32)
    slope = rng.uniform(0.5, 1.5)
    partials = [
        rng.uniform(0.3, 1) * order**-slope * np.sin(order * phase)
        for order in range(1, harmonics + 1)
        if order * pitch_hz.max() < RATE_HZ / 2
    ]
    return _unit(np.sum(partials, axis=0))


def _cycle(rng: Generator, low_hz: float, high_hz: float) -> Signal:
    """Returns a sawtooth from 0 to 1, at a random rate and phase."""
    turns = _TIME_S * rng.uniform(low_hz, high_hz) + rng.uniform()
    return turns - np.floor(turns)


def _wobble(rng: Generator, low_hz: float, high_hz: float, depth: float) -> Signal:
    return 1 + depth * np.sin(2 * np.pi * _cycle(rng, low_hz, high_hz))


def _car_horn(rng: Generator) -> Signal:
    pitch_hz = rng.uniform(300, 560) * _wobble(rng, 0.2, 1, 0.004)
    chord = _voice(rng, pitch_hz, 7) + _voice(rng, pitch_hz * rng.uniform(1.18, 1.28), 7)
    return chord * np.clip(30 * np.sin(np.pi * _cycle(rng, 0.6, 2)) - rng.uniform(3, 15), 0, 1)


def _dog_bark(rng: Generator) -> Signal:
    cycle = _cycle(rng, 1.8, 4)
    voice = _voice(rng, rng.uniform(280, 750) * (1 - 0.5 * cycle), 6)
    breath = rng.uniform(0.3, 1) * _noise(rng, rng.uniform(700, 1800), 0.8)
    return (voice + breath) * cycle * np.exp(-cycle * rng.uniform(8, 16))


def _drilling(rng: Generator) -> Signal:
    whine = _voice(rng, rng.uniform(500, 1400) * _wobble(rng, 0.3, 2, 0.03), 6)
    grinding = rng.uniform(0.6, 2) * _noise(rng, rng.uniform(1800, 5000), 0.9)
    return (whine + grinding) * _wobble(rng, 15, 45, rng.uniform(0, 0.4))


def _engine(rng: Generator) -> Signal:
    firing = _voice(rng, rng.uniform(45, 130) * _wobble(rng, 0.2, 1, 0.04), 10)
    exhaust = rng.uniform(0.4, 1) * _noise(rng, rng.uniform(200, 900), 1)
    return (firing + exhaust) * _wobble(rng, 8, 25, rng.uniform(0.1, 0.5))


def _jackhammer(rng: Generator) -> Signal:
    blows = np.exp(-_cycle(rng, 7, 18) * rng.uniform(3, 9))
    return _noise(rng, rng.uniform(700, 3500), 1.3) * blows


def _siren(rng: Generator) -> Signal:
    return _voice(rng, rng.uniform(600, 1200) * _wobble(rng, 0.4, 4, rng.uniform(0.08, 0.3)), 4)


CLASSES: dict[str, Callable[[Generator], Signal]] = {
    "car_horn": _car_horn,
    "dog_bark": _dog_bark,
    "drilling": _drilling,
    "engine": _engine,
    "jackhammer": _jackhammer,
    "siren": _siren,
}


def scene(label: str, rng: Generator) -> Signal:
    """Returns 1.5 to 2 s in which `label` is louder than a sound of another class."""

    def gain(low_db: float, high_db: float) -> float:
        return 10 ** (rng.uniform(low_db, high_db) / 20)

    other = str(rng.choice([name for name in CLASSES if name != label]))
    mix = (
        _unit(CLASSES[label](rng))
        + gain(-26, -8) * _unit(CLASSES[other](rng))
        + gain(-14, 3) * _noise(rng, rng.uniform(150, 1500), 2.5)
    )[: round(rng.uniform(1.5, 2) * RATE_HZ)]
    return mix / np.abs(mix).max() * gain(-24, -2)


def read_synthetic(root: Path, settings: DatasetSettings) -> Iterator[Clip]:
    """Generates the clips in the cache, unless they are there already."""
    folder = root / f"city-{settings.seed}-{code_digest(__name__)[:12]}"
    clips = []
    for label, take in product(CLASSES, range(_CLIPS_PER_CLASS)):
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
    """Writes the missing clips atomically. Every process makes the same ones."""
    from soundstudy.audio.decode import to_pcm

    folder.mkdir(parents=True, exist_ok=True)
    # Not `replacing_file`: waiting for the disk for each file would hold up a first study.
    with draft_folder(folder.parent) as scratch:
        for number, clip in enumerate(clips):
            if clip.path.exists():
                continue
            samples = scene(clip.label, np.random.default_rng([seed, number]))
            draft = scratch / clip.name
            with wave.open(str(draft), "wb") as file:
                file.setparams((1, 2, RATE_HZ, 0, "NONE", ""))
                file.writeframes(to_pcm(samples).tobytes())
            draft.replace(clip.path)
