"""The parameters and tables that turn PCM into a model's input."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, Optional

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class FrontendSettings:
    """A log-mel front end. Frames are neither centred nor reflected."""

    sample_rate_hz: int = 22050
    frame_samples: int = 1024
    frame_hop_samples: int = 512
    fft_size: int = 1024
    frames: int = 31
    bands: int = 60
    min_hz: float = 0.0
    max_hz: Optional[float] = None  # noqa: UP045 - half the sample rate
    filters: Literal["slaney", "htk"] = "slaney"  # librosa's, or YAMNet's plain triangles
    spectrum: Literal["power", "magnitude"] = "power"
    log: Literal["db", "ln"] = "db"  # 10 log10(max(mel, log_offset)), or ln(mel + log_offset)
    log_offset: float = 1e-10
    floor: Optional[float] = 80.0  # noqa: UP045 - how far below a window's peak values may lie
    normalise: Literal["meanstd", "max", "none"] = "meanstd"
    layout: Literal["bands_frames", "frames_bands"] = "bands_frames"

    def __post_init__(self) -> None:
        top_hz = self.sample_rate_hz / 2
        rules = {
            "sample_rate_hz must be from 1000 to 192000": 1000 <= self.sample_rate_hz <= 192_000,
            "fft_size must be a power of two from 64 to 8192": self.fft_size
            in {2**n for n in range(6, 14)},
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
        }
        for rule, holds in rules.items():
            if not holds:
                raise ValueError(rule)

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
    settings: FrontendSettings
    taper: NDArray[np.float32]  # (frame_samples,), for PCM scaled to -1..1
    mel: NDArray[np.float32]  # (bands, fft_size // 2 + 1)
