"""Plays each clip a few times, clean and in environments, and embeds the takes once for all folds.

The first take is the clip as a device would hear it, and the second is the same in a street. A
head is judged on those two. The others begin anywhere in a window, at another speed and place.
"""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import soxr
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from soundstudy.audio.decode import to_pcm
from soundstudy.audio.mono import Samples
from soundstudy.hashing import code_digest, digest
from soundstudy.inference.frontend import FULL_SCALE
from soundstudy.inference.windows import cut_windows, level_dbfs
from soundstudy.models.pretrained.backbone import Backbone
from soundstudy.models.training.places import Places

Pcm = NDArray[np.int16]

CLEAN_TAKE = 0
# After the embedding, each line of a take has the window's level as it was heard, and how far the
# clip's own sound in it lies below its loudest window.
LEVEL = -2
FAINTNESS = -1
_VARIED_S = 12  # of sound for each clip, so that a short one gets more takes
_FEWEST_VARIED = 2
_MOST_VARIED = 12
_PLAIN_EVERY = 4  # one in so many varied takes is heard in no environment
_LEAD = 0.6  # of a window: the most that lies before a varied take's clip
_BACKGROUND_FRAME = 512
_BACKGROUND_QUANTILE = 0.2


class Take(NamedTuple):
    windows: Pcm
    faintness_db: NDArray[np.float32]


@dataclass(frozen=True)
class Takes:
    """This is an extractor, with one array for each take of a clip."""

    backbone: Backbone
    hop_samples: int
    max_windows: int | None
    shift_semitones: float
    places: Places

    @property
    def sample_rate_hz(self) -> int:
        return self.backbone.frontend.sample_rate_hz

    def identity(self) -> str:
        settings = self.hop_samples, self.max_windows, self.shift_semitones
        sources = self.backbone.identity(), self.places.identity()
        return digest(settings, sources, code_digest(__name__))

    def __call__(self, pcm: Pcm) -> list[NDArray[Any]]:
        arrays = []
        for windows, faintness_db in (*self.judged(pcm), *self._varied(pcm)):
            embeddings = self.backbone.embed(windows)
            arrays.append(np.column_stack([embeddings, level_dbfs(windows), faintness_db]))
        return arrays

    def judged(self, pcm: Pcm) -> list[Take]:
        """Returns the clean take and the street's."""
        clean = self._cut(pcm, self.hop_samples)
        # The street goes on to the end of the last window.
        whole = (len(clean) - 1) * self.hop_samples + clean.shape[1]
        padded = np.pad(pcm[:whole], (0, max(0, whole - len(pcm))))
        sound = np.divide(padded, FULL_SCALE, dtype=np.float32)
        heard = self.places.street().hear([sound], self.sample_rate_hz, zlib.crc32(pcm.tobytes()))
        street = self._cut(to_pcm(np.concatenate(list(heard))), self.hop_samples)
        return [Take(clean, _faintness_db(clean)), Take(street, _faintness_db(clean))]

    def _varied(self, pcm: Pcm) -> Iterator[Take]:
        rate_hz, window = self.sample_rate_hz, self.backbone.frontend.window_samples
        rng = np.random.default_rng(zlib.crc32(pcm.tobytes()))
        if self.max_windows:
            pcm = pcm[: window + (self.max_windows - 1) * self.hop_samples]
        count = round(_VARIED_S * rate_hz / max(len(pcm), 1))
        for take in range(min(max(count, _FEWEST_VARIED), _MOST_VARIED)):
            speed = 2 ** (rng.uniform(-self.shift_semitones, self.shift_semitones) / 12)
            own = soxr.resample(pcm / np.float32(FULL_SCALE), speed * rate_hz, rate_hz, "LQ")
            lead = rng.integers(max(int(_LEAD * window), window - len(own)))
            length = window * max(1, round((lead + len(own)) / window))
            sound = np.zeros(length, np.float32)
            sound[lead : lead + len(own)] = own[: length - lead]
            faintness_db = _faintness_db(to_pcm(sound).reshape(-1, window))
            if len(own) < 2 * window and rng.random() < 0.5:
                around = _background_of(own, length, rng)
                around[lead : lead + len(own)] = 0
                sound += around
            if take % _PLAIN_EVERY != _PLAIN_EVERY - 1:
                heard = self.places.everywhere().hear([sound], rate_hz, int(rng.integers(2**32)))
                sound = np.concatenate(list(heard))
            yield Take(to_pcm(sound).reshape(-1, window), faintness_db)

    def _cut(self, pcm: Pcm, hop_samples: int) -> Pcm:
        window = self.backbone.frontend.window_samples
        return cut_windows(pcm, window, hop_samples, self.max_windows)


def _faintness_db(windows: Pcm) -> NDArray[np.float32]:
    levels_dbfs = level_dbfs(windows)
    return levels_dbfs.max() - levels_dbfs


def _background_of(sound: Samples, samples: int, rng: np.random.Generator) -> Samples:
    """Returns noise like what lies behind a short event, which at its site goes on around it."""
    from scipy import fft

    if len(sound) < 2 * _BACKGROUND_FRAME:
        return np.zeros(samples, np.float32)
    taper = np.hanning(_BACKGROUND_FRAME).astype(np.float32)
    frames = sliding_window_view(sound, _BACKGROUND_FRAME)[:: _BACKGROUND_FRAME // 2]
    powers = np.abs(fft.rfft(frames * taper)) ** 2 / np.sum(taper**2)
    # The power of noise in one bin has an exponential distribution.
    floor = np.quantile(powers, _BACKGROUND_QUANTILE, axis=0) / -np.log(1 - _BACKGROUND_QUANTILE)
    floor = np.minimum(floor, powers.mean(0).max() / 100)
    gains = np.interp(fft.rfftfreq(samples), fft.rfftfreq(_BACKGROUND_FRAME), np.sqrt(floor))
    noise = fft.irfft(fft.rfft(rng.standard_normal(samples)) * gains, samples)
    return noise.astype(np.float32)
