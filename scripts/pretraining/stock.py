"""Makes the stock of scenes that the compact networks learn from, with what two teachers hear.

A scene is invented, or is cut from a folder of recordings and then sped up, filtered, repeated or
mixed. Each part of the stock is one file, so a second run adds only the parts that are missing.

    python scripts/pretraining/stock.py STOCK --mn04 mn04_as.onnx --invented 3
    python scripts/pretraining/stock.py STOCK --mn04 mn04_as.onnx --recorded 16 --sounds FOLDER
"""

import argparse
import os
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from soundstudy.processes import ONE_THREAD

os.environ.update(ONE_THREAD)

import numpy as np

from soundstudy.audio.augmentation import FILTER_POINTS, Scenes
from soundstudy.audio.decode import stream_pcm
from soundstudy.audio.invented import Inventor
from soundstudy.inference.pipeline import keep_freed_memory
from soundstudy.models.pretrained.backbone import Backbone, FileBackbone
from soundstudy.models.pretrained.teacher import embed
from soundstudy.models.pretrained.yamnet import YamnetBackbone
from soundstudy.records.frontend import FrontendSettings

RATE_HZ = 16_000
SCENES = Scenes(1.24, RATE_HZ, {RATE_HZ})
SCENES_IN_A_PART = 10_000
AT_ONCE = 8
PEAK = 16_000
MOST_SEMITONES = 7
MOST_FILTER_DB = 8
MIXED_SHARE = 0.3
REPEATED_SHARE = 0.5  # of the recordings that are shorter than a scene
LEFT_OUT = Path(__file__).with_name("left-out.txt")
MN04_FRONTEND = FrontendSettings(
    sample_rate_hz=32_000,
    frame_samples=800,
    frame_hop_samples=320,
    fft_size=1024,
    frames=108,
    bands=128,
    max_hz=15_000,
    filters="htk",
    taper="hann_symmetric",
    preemphasis=0.97,
    log="ln",
    log_offset=1e-5,
    floor=None,
    normalise="none",
    scale=0.2,
    offset=0.9,
)


def read_sound(path: Path) -> np.ndarray:
    return np.concatenate(list(stream_pcm(path, RATE_HZ)))


def sounds_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.suffix in (".ogg", ".flac", ".wav"))


class Recordings:
    """Draws scenes from a folder, in which no large subfolder or long file drowns the others."""

    def __init__(self, folder: Path) -> None:
        left_out = set(LEFT_OUT.read_text().splitlines())
        paths = [p for p in sounds_in(folder) if p.relative_to(folder).as_posix() not in left_out]
        self.sounds = [read_sound(path) for path in paths]
        self._peaks = [np.abs(sound.astype(np.int32)).max() for sound in self.sounds]
        odds = np.sqrt([max(len(sound), RATE_HZ) for sound in self.sounds])
        odds_of_folder: Counter[Path] = Counter()
        for path, own in zip(paths, odds, strict=True):
            odds_of_folder[path.parent] += own
        odds /= np.array([odds_of_folder[path.parent] for path in paths]) ** 0.7
        self._odds = odds / odds.sum()

    def spectra(self, rng: np.random.Generator) -> np.ndarray:
        spectra = self._single(AT_ONCE, rng)
        mixed = rng.random(AT_ONCE) < MIXED_SHARE
        if mixed.any():
            gains = rng.uniform(0.15, 1, (mixed.sum(), 1)).astype(np.float32)
            spectra[mixed] += gains * self._single(mixed.sum(), rng)
        return spectra

    def _single(self, count: int, rng: np.random.Generator) -> np.ndarray:
        semitones = rng.triangular(-MOST_SEMITONES, 0, MOST_SEMITONES)
        samples = SCENES.source_samples(2 ** (semitones / 12))
        chosen = rng.choice(len(self.sounds), count, p=self._odds)
        parts = [self._part(sound, samples, rng) for sound in chosen]
        gains_db = rng.uniform(-MOST_FILTER_DB, MOST_FILTER_DB, (count, FILTER_POINTS))
        spectra = SCENES.spectra(parts, samples, gains_db)
        return spectra / (np.linalg.norm(spectra, axis=1, keepdims=True) + 1e-12)

    def _part(self, chosen: int, samples: int, rng: np.random.Generator) -> np.ndarray:
        sound = self.sounds[chosen]
        if len(sound) < samples:
            return _placed(sound, samples, rng)
        for start in rng.integers(-samples // 3, len(sound) - 2 * samples // 3, 4):
            part = np.pad(sound[max(start, 0) : start + samples], (max(-start, 0), 0))
            if part[samples // 8 : -samples // 8].max() > self._peaks[chosen] / 8:
                break
        return part


def _placed(sound: np.ndarray, samples: int, rng: np.random.Generator) -> np.ndarray:
    """Puts a short sound in a scene once, or again and again, as steps and knocks come."""
    starts = np.array([int(rng.uniform(0.1, 0.6) * samples)])
    if rng.random() < REPEATED_SHARE:
        period = max(len(sound) * rng.uniform(0.3, 1.2), samples * rng.uniform(0.06, 0.6))
        gaps = period * rng.lognormal(0, rng.uniform(0, 0.5), 20)
        starts = (np.cumsum(gaps) - gaps[0] * rng.uniform(0.3, 1)).astype(int)
    scene = np.zeros(samples + len(sound), np.float32)
    for start in starts[starts < samples]:
        scene[start : start + len(sound)] += rng.lognormal(0, 0.3) * sound
    return scene[:samples]


def make_part(path: Path, draw: Callable[[], np.ndarray], teachers: Sequence[Backbone]) -> None:
    """Saves the scenes as PCM, and each teacher's embedding of each."""
    sounds, heard = [], [[] for _ in teachers]
    for _ in range(SCENES_IN_A_PART // AT_ONCE):
        spectra = draw()
        played = SCENES.play(spectra, RATE_HZ)
        gains = PEAK / (np.abs(played).max(1, keepdims=True) + 1e-12)
        sounds.append(np.rint(played * gains).astype(np.int16))
        for teacher, embeddings in zip(teachers, heard, strict=True):
            played = SCENES.play(spectra * gains, teacher.frontend.sample_rate_hz)
            embeddings.append(embed(teacher, played).astype(np.float16))
    yamnet, mn04 = map(np.concatenate, heard)
    unfinished = path.with_suffix(".unfinished")
    with unfinished.open("wb") as file:
        np.savez(file, sounds=np.concatenate(sounds), yamnet=yamnet, mn04=mn04)
    unfinished.replace(path)
    print(path, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("stock", type=Path, help="the folder to fill")
    parser.add_argument("--mn04", type=Path, required=True, help="EfficientAT's mn04, as ONNX")
    parser.add_argument("--sounds", type=Path, help="a folder of recordings")
    parser.add_argument("--invented", type=int, default=0, help="parts of 10,000 scenes")
    parser.add_argument("--recorded", type=int, default=0, help="likewise")
    given = parser.parse_args()
    given.stock.mkdir(parents=True, exist_ok=True)
    keep_freed_memory()
    teachers = YamnetBackbone(), FileBackbone(frontend=MN04_FRONTEND, path=given.mn04)
    for part in range(given.invented):
        if not (path := given.stock / f"invented-{part:02}.npz").exists():
            inventor = Inventor(SCENES.samples, RATE_HZ, np.random.default_rng([0, part]))
            make_part(path, partial(inventor.lifelike, AT_ONCE), teachers)
    recordings = Recordings(given.sounds) if given.recorded else None
    for part in range(given.recorded):
        if not (path := given.stock / f"recorded-{part:02}.npz").exists():
            make_part(path, partial(recordings.spectra, np.random.default_rng([1, part])), teachers)


if __name__ == "__main__":
    main()
