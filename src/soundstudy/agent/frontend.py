"""The one NumPy front end, used in training and on devices."""

from __future__ import annotations

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from soundstudy.records.frontend import Frontend, FrontendSettings

FULL_SCALE = 32768
# Keeps a flat window, such as digital silence, at zero.
MIN_SPREAD = 1e-3


def features(frontend: Frontend, windows: NDArray[np.int16]) -> NDArray[np.float32]:
    """(..., window_samples) of PCM to (..., *settings.shape)."""
    return normalise(frontend.settings, log_mel(frontend, windows))


def log_mel(frontend: Frontend, pcm: NDArray[np.int16]) -> NDArray[np.float32]:
    """(..., samples) to (..., frames, bands). Each frame depends on its own samples only."""
    settings = frontend.settings
    frames = sliding_window_view(pcm, settings.frame_samples, axis=-1)
    frames = frames[..., :: settings.frame_hop_samples, :]
    tapered = frames * (frontend.taper / np.float32(FULL_SCALE))
    # NumPy transforms float32 in float64 anyway, but casts it row by row, several times slower.
    spectrum = np.fft.rfft(tapered.astype(np.float64), settings.fft_size)
    energy = np.abs(spectrum.astype(np.complex64))
    if settings.spectrum == "power":
        energy *= energy
    mel = energy @ frontend.mel.T
    if settings.log == "db":
        return 10 * np.log10(np.maximum(mel, np.float32(settings.log_offset)))
    return np.log(mel + np.float32(settings.log_offset))


def normalise(settings: FrontendSettings, frames: NDArray[np.float32]) -> NDArray[np.float32]:
    """(..., frames, bands) of log-mel values to (..., *settings.shape), window by window."""
    window = (-2, -1)
    if settings.floor is not None or settings.normalise != "none":
        peak = frames.max(window, keepdims=True)
        below_peak = frames - peak
        if settings.floor is not None:
            np.maximum(below_peak, np.float32(-settings.floor), out=below_peak)
        if settings.normalise == "meanstd":
            below_peak -= below_peak.mean(window, keepdims=True)
            spread = np.sqrt(np.square(below_peak).mean(window, keepdims=True))
            frames = below_peak / np.maximum(spread, np.float32(MIN_SPREAD))
        else:
            frames = below_peak if settings.normalise == "max" else below_peak + peak
    by_band = settings.layout == "bands_frames"
    return np.ascontiguousarray(frames.swapaxes(-2, -1) if by_band else frames)
