"""The parameters and tables that turn PCM into a model's input."""

from __future__ import annotations

from dataclasses import asdict, dataclass, fields
from typing import Any, Literal, Optional

import numpy as np
from numpy.typing import NDArray

HIGHEST_RATE_HZ = 512_000  # recorders for bats reach 500 kHz
MOST_WAVEFORM_SAMPLES = 2**21
# These are saved only where they are set, so that other front ends keep their digests.
_OPTIONAL_KEYS = ("taper", "preemphasis", "peak_dbfs", "scale", "offset", "samples")
_WAVEFORM_KEYS = ("sample_rate_hz", "samples", "peak_dbfs", "scale", "offset")


@dataclass(frozen=True)
class FrontendSettings:
    """A log-mel front end, whose frames are neither centred nor reflected.

    With `samples` there is no spectrogram. The model is given the waveform, from -1 to 1, and each
    sample counts as a frame.
    """

    sample_rate_hz: int = 22050
    frame_samples: int = 1024
    frame_hop_samples: int = 512
    fft_size: int = 1024
    frames: int = 31
    bands: int = 60
    min_hz: float = 0.0
    max_hz: Optional[float] = None  # noqa: UP045 - half the sample rate
    filters: Literal["slaney", "htk", "torchaudio"] = "slaney"  # the first is librosa's
    spectrum: Literal["power", "magnitude"] = "power"
    log: Literal["db", "ln"] = "db"  # 10 log10(max(mel, log_offset)), or ln(mel + log_offset)
    log_offset: float = 1e-10
    floor: Optional[float] = 80.0  # noqa: UP045 - how far below a window's peak values may lie
    normalise: Literal["meanstd", "max", "none"] = "meanstd"
    layout: Literal["bands_frames", "frames_bands"] = "bands_frames"
    taper: Literal[
        "hann", "hann_symmetric", "hamming", "hamming_symmetric", "povey", "rectangular"
    ] = "hann"
    preemphasis: float = 0.0  # each sample less this share of the one before it
    peak_dbfs: Optional[float] = None  # noqa: UP045 - each window is first brought to this peak
    scale: float = 1.0  # last of all, each value becomes value * scale + offset
    offset: float = 0.0
    samples: Optional[int] = None  # noqa: UP045 - of a window, for a model that takes a waveform

    def __post_init__(self) -> None:
        rules = {
            f"sample_rate_hz must be from 1000 to {HIGHEST_RATE_HZ}": (
                1000 <= self.sample_rate_hz <= HIGHEST_RATE_HZ
            ),
            "peak_dbfs must be from -90 to 0": -90 <= (self.peak_dbfs or 0) <= 0,
            "scale must be from 1e-6 to 1e6": 1e-6 <= self.scale <= 1e6,
            "offset must be from -1e6 to 1e6": abs(self.offset) <= 1e6,
            **(self._spectrogram_rules() if self.samples is None else self._waveform_rules()),
        }
        for rule, holds in rules.items():
            if not holds:
                raise ValueError(rule)
        for name, value in self._implied().items():
            object.__setattr__(self, name, value)

    def _implied(self) -> dict[str, int]:
        """Returns the framing of a waveform, in which each sample counts as a frame."""
        if self.samples is None:
            return {}
        ones = dict.fromkeys(("frame_samples", "frame_hop_samples", "fft_size", "bands"), 1)
        return {"frames": self.samples, **ones}

    def _waveform_rules(self) -> dict[str, bool]:
        rules = {
            f"samples must be a whole number from 16 to {MOST_WAVEFORM_SAMPLES}": (
                isinstance(self.samples, int) and 16 <= self.samples <= MOST_WAVEFORM_SAMPLES
            )
        }
        for key in fields(self):
            if key.name in _WAVEFORM_KEYS:
                continue
            unset = key.default, self._implied().get(key.name, key.default)
            rule = f"with `samples` the model takes a waveform, so leave `{key.name}` out"
            rules[rule] = getattr(self, key.name) in unset
        return rules

    def _spectrogram_rules(self) -> dict[str, bool]:
        top_hz = self.sample_rate_hz / 2
        return {
            "fft_size must be from 64 to 8192": 64 <= self.fft_size <= 8192,
            "frame_samples must be from 2 to fft_size": 2 <= self.frame_samples <= self.fft_size,
            "frame_hop_samples must be from 1 to frame_samples": (
                1 <= self.frame_hop_samples <= self.frame_samples
            ),
            "frames must be from 1 to 4096": 1 <= self.frames <= 4096,
            "bands must be from 1 to half of fft_size": 1 <= self.bands <= self.fft_size // 2,
            "min_hz must lie below max_hz, and both within half the sample rate": (
                0 <= self.min_hz < (top_hz if self.max_hz is None else self.max_hz) <= top_hz
            ),
            "log_offset must be from 1e-30 to 1": 1e-30 <= self.log_offset <= 1,
            "floor must be above 0": self.floor is None or self.floor > 0,
            "preemphasis must be from 0 to 1": 0 <= self.preemphasis <= 1,
        }

    def described(self) -> dict[str, Any]:
        """Returns the keys that are saved, from which the same settings can be made again."""
        values = asdict(self)
        if self.is_waveform:
            values = {name: values[name] for name in _WAVEFORM_KEYS}
        for key in fields(self):
            if key.name in _OPTIONAL_KEYS and getattr(self, key.name) == key.default:
                values.pop(key.name, None)
        return values

    @property
    def is_waveform(self) -> bool:
        return self.samples is not None

    @property
    def band_hz(self) -> tuple[float, float]:
        """The lowest and the highest frequency that reach the model."""
        return self.min_hz, self.max_hz or self.sample_rate_hz / 2

    @property
    def window_samples(self) -> int:
        return self.frame_samples + (self.frames - 1) * self.frame_hop_samples

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of one window's features; a model sees it with axes of size 1 added."""
        by_band = self.layout == "bands_frames"
        return (self.bands, self.frames) if by_band else (self.frames, self.bands)


@dataclass(frozen=True, eq=False)
class Frontend:
    """A front end's settings, with the window function and mel filters that they give."""

    settings: FrontendSettings
    taper: NDArray[np.float32]  # (frame_samples,), for PCM scaled to -1..1
    mel: NDArray[np.float32]  # (bands, fft_size // 2 + 1)
