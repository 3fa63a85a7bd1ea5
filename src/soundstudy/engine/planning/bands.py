"""Stops a study whose model could not hear one of its classes, such as bats' calls at 16 kHz."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from soundstudy.engine.cache.entries import lease
from soundstudy.engine.execution.jobs import entry_for
from soundstudy.errors import InputError
from soundstudy.records.frontend import HIGHEST_RATE_HZ
from soundstudy.records.manifest import Clip, Manifest
from soundstudy.spec.model import ModelSettings
from soundstudy.text import escaped

Band = tuple[float, float]  # the lowest and the highest frequency, in Hz
Powers = NDArray[np.float64]

_HEARD_CLIPS = 5  # analysed for each class; all but one must lie outside the band to stop a study
_LONGEST_S = 5.0
_LEAST_CONTEXT_S = 0.25
_OUTSIDE_SHARE = 0.75  # of a clip's energy above its background
_STANDS_OUT = 4  # times the background's power
_BACKGROUND_QUANTILE = 0.2
_BINS_A_STRIP = 8
_RATES_HZ = (32_000, 48_000, 96_000, 192_000, 256_000, 384_000, HIGHEST_RATE_HZ)


def check_bands(manifest: Manifest, models: Sequence[ModelSettings]) -> None:
    """Raises InputError if a class's labels, or most of its energy, lie outside a model's band."""
    by_class = defaultdict(list)
    for clip in manifest.clips:
        if clip.label != manifest.background_class:
            by_class[clip.label].append(clip)
    samples = {
        name: sorted(clips, key=lambda clip: clip.digest)[:_HEARD_CLIPS]
        for name, clips in by_class.items()
    }
    sound = {name: [clip.digest for clip in clips] for name, clips in samples.items()}
    by_band = {model.frontend.band_hz: model for model in reversed(models) if model.check_band}
    with lease() as held:
        for band, model in by_band.items():
            for name, clips in by_class.items():
                if found := _labelled_outside(clips, band):
                    raise _refusal(f"{manifest.name}: '{name}' is labelled at", found, model)
            # An empty entry in the cache says that this sound has passed.
            entry = entry_for("band", _check_energy, sound, band)
            held.hold([entry])
            entry.build(partial(_check_energy, manifest.name, samples, model))


def _check_energy(
    dataset: str, samples: Mapping[str, Sequence[Clip]], model: ModelSettings, *_entry: object
) -> None:
    for name, clips in samples.items():
        if found := _heard_outside(clips, model.frontend.band_hz):
            raise _refusal(f"{dataset}: '{name}' has most of its energy at", found, model)


def _refusal(finding: str, found: Band, model: ModelSettings) -> InputError:
    return InputError(
        f"{escaped(finding)} {_in_words(found)}, but {model.name} hears only "
        f"{_in_words(model.frontend.band_hz)}. Use a model that is trained from scratch for that "
        f"band, such as {_suggested_model(found, model)}. To run {model.name} all the same, "
        "give it `check_band: false`."
    )


def _in_words(band: Band) -> str:
    unit, unit_hz = ("kHz", 1000) if band[1] >= 2000 else ("Hz", 1)
    return f"{band[0] / unit_hz:.3g} to {band[1] / unit_hz:.4g} {unit}"


def _suggested_model(band: Band, model: ModelSettings) -> str:
    rates_hz = (model.frontend.sample_rate_hz, *_RATES_HZ)
    rate_hz = next((each for each in rates_hz if each >= 2 * band[1]), HIGHEST_RATE_HZ)
    # At a high rate, the lowest mel bands would fall between the FFT's bins.
    min_hz = rate_hz // 128 if band[0] > rate_hz // 64 else 0
    return f"{{use: stride-ds-24, frontend: {{sample_rate_hz: {rate_hz}, min_hz: {min_hz}}}}}"


def _labelled_outside(clips: Sequence[Clip], band: Band) -> Band | None:
    """Returns the labels' band if most lie wholly outside. Many are drawn full height."""
    labelled = [clip.band_hz for clip in clips if clip.band_hz and clip.band_hz[1] > 0]
    outside = [(low, high) for low, high in labelled if low >= band[1] or high <= band[0]]
    return _spanning(outside) if 2 * len(outside) > len(clips) else None


def _heard_outside(sample: Sequence[Clip], band: Band) -> Band | None:
    """Returns the band of the clips' energy if that lies outside. Two inside end the search."""
    outside = []
    inside_count = 0
    for clip in sample:
        sound = _excerpt_of(clip)
        if found := sound.above(band[1]) or sound.below(band[0]):
            outside.append(found)
        else:
            inside_count += 1
        if inside_count > 1:
            return None
    return _spanning(outside) if len(outside) > inside_count else None


def _spanning(bands: Sequence[Band]) -> Band:
    return min(low for low, _ in bands), max(high for _, high in bands)


class _Excerpt:
    """A clip at its file's own rate, with some of the sound on either side."""

    def __init__(self, samples: NDArray[np.float32], rate_hz: int, labelled: slice) -> None:
        self._samples, self._rate_hz, self._labelled = samples, rate_hz, labelled

    def above(self, highest_hz: float) -> Band | None:
        """Returns the band of its energy, if most of that lies above this frequency."""
        if 2 * highest_hz >= self._rate_hz:
            return None
        strips = 8
        power, excess = self._powers(highest_hz / strips)
        # It must also outweigh the steady sound within the band, or rain's treble would count.
        # The median ignores the rumble of wind and traffic.
        heard = strips * np.median(power[:strips]) if power.size else 0
        if excess[strips:].sum() > max(_OUTSIDE_SHARE * excess.sum(), heard):
            return _band_of(excess[strips:], highest_hz / strips, highest_hz)
        return None

    def below(self, lowest_hz: float) -> Band | None:
        """Returns the band of its energy, if that lies below and nothing stands out above.

        Thunder and engines have most of their energy down there too, but can still be heard above
        it.
        """
        if not lowest_hz:
            return None
        strips = 4
        power, excess = self._powers(lowest_hz / strips)
        rises = excess[strips:].sum() > power[strips:].sum() / 2
        if not rises and excess[:strips].sum() > _STANDS_OUT * power[strips:].sum():
            return _band_of(excess[:strips], lowest_hz / strips, 0)
        return None

    def _powers(self, strip_hz: float) -> tuple[Powers, Powers]:
        """Returns the power in each strip of frequencies, and how much is above the background."""
        frame_samples = round(_BINS_A_STRIP * self._rate_hz / strip_hz)
        within = _spectrogram(self._samples[self._labelled], frame_samples)
        if not within.size:
            return np.zeros(0), np.zeros(0)
        power = within.mean(0)
        around = _spectrogram(self._samples, frame_samples)
        background = np.quantile(around, _BACKGROUND_QUANTILE, axis=0)
        if not (power > _STANDS_OUT * background).any():
            # A steady sound is its own background, so it is compared with the other frequencies.
            background = np.full_like(power, np.median(power))
        return power, np.where(power > _STANDS_OUT * background, power - background, 0)


def _excerpt_of(clip: Clip) -> _Excerpt:
    from soundstudy.audio.decode import mono_by_rate
    from soundstudy.audio.mono import ignore_note

    length_s = min(clip.duration_s, _LONGEST_S)
    context_s = max(length_s / 2, _LEAST_CONTEXT_S)
    from_s = max(0, clip.start_s - context_s)
    until_s = clip.start_s + length_s + context_s
    for rate_hz, blocks in mono_by_rate(clip.path, from_s, until_s, clip.channel, ignore_note):
        first = round((clip.start_s - from_s) * rate_hz)
        labelled = slice(first, first + round(length_s * rate_hz))
        return _Excerpt(np.concatenate([np.zeros(0, np.float32), *blocks]), rate_hz, labelled)
    return _Excerpt(np.zeros(0, np.float32), 1, slice(0))


def _spectrogram(samples: NDArray[np.float32], frame_samples: int) -> Powers:
    """Returns (frames, strips) of power. The bins of a strip are added, which steadies it."""
    count = len(samples) // frame_samples
    strips = frame_samples // (2 * _BINS_A_STRIP)
    frames = samples[: count * frame_samples].reshape(count, frame_samples)
    frames = (frames - frames.mean(1, keepdims=True)) * np.hanning(frame_samples)
    powers = np.abs(np.fft.rfft(frames)[:, : strips * _BINS_A_STRIP]) ** 2
    return powers.reshape(count, strips, _BINS_A_STRIP).sum(2)


def _band_of(excess: Powers, strip_hz: float, from_hz: float) -> Band:
    """Returns the band that holds the middle 90% of the excess power."""
    first, last = np.searchsorted(excess.cumsum() / excess.sum(), [0.05, 0.95])
    return from_hz + int(first) * strip_hz, from_hz + int(last + 1) * strip_hz
