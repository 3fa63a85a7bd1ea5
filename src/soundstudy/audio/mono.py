"""Mixes sound down to mono, without letting channels cancel, and removes any DC offset.

Files, arrays, pipes and microphones all pass through here. Sound that has neither fault comes out
as the plain mean of its channels. An exported Pi project carries this file (Python 3.9).
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from soundstudy.errors import InputError

Samples = NDArray[np.float32]
# Takes a sentence about something that was wrong with the sound, and what was done about it.
OnNote = Callable[[str], None]

CANCELLING = "Channels of opposite polarity would have cancelled, so one side was inverted"
# Decoders and float recorders overshoot 1; far above it, the values are on an integer's scale.
MAX_FLOAT_PEAK = 16

# Stored sound is judged in long blocks. Live sound waits only at its start, for less than a window.
_STORED_BLOCK_S = 10.0
_LIVE_START_S = 0.25
_MAX_BLOCK_SAMPLES = 1 << 21
# Channels are inverted where that gives four times the power (6 dB).
_MIN_POWER_GAIN = 4
_POLARITY_HALF_LIFE_S = 1.0
_STEP = 2.0**-15
_SEGMENT_S = 0.02
_OFFSET_MEMORY_S = 30
_MIN_OFFSET = 4 * _STEP
_OFFSET_GROUPS = 8
# A true offset is this many times the spread of the mean over time, which rules out rumble.
_MIN_STEADINESS = 2
# It is also this many standard errors from zero, which rules out noise.
_MIN_STANDARD_ERRORS = 7


class ChannelError(InputError):
    """The sound lacks the channel that was chosen."""


def ignore_note(note: str) -> None:
    """The `OnNote` for callers that have nowhere to show a note."""


def to_mono(
    blocks: Iterable[Samples],
    rate_hz: int,
    channel: int | None = None,
    on_note: OnNote = ignore_note,
    live: bool = False,
) -> Iterator[Samples]:
    """Turns blocks of shape (frames, channels) into mono blocks. Channels count from 1."""
    mixer, offset = _Mixer(rate_hz), _OffsetRemover(rate_hz)
    for block in _regrouped(blocks, rate_hz, live):
        count = block.shape[1]
        if channel is not None and not 1 <= channel <= count:
            held = "only channel 1" if count == 1 else f"channels 1 to {count}"
            raise ChannelError(f"has no channel {channel}, but {held}")
        if channel is not None or count == 1:
            yield offset.remove(block[:, (channel or 1) - 1])
            continue
        if mixer.changes_polarity(block):
            on_note(CANCELLING)
            offset = _OffsetRemover(rate_hz)
        yield offset.remove(mixer.mix(block))


def _regrouped(blocks: Iterable[Samples], rate_hz: int, live: bool) -> Iterator[Samples]:
    """Stored sound is cut at fixed places, so that every format gives the same samples."""
    wanted = round((_LIVE_START_S if live else _STORED_BLOCK_S) * rate_hz)
    held: list[Samples] = []
    frames = 0
    for block in blocks:
        held.append(block)
        frames += len(block)
        wanted = min(wanted, _MAX_BLOCK_SAMPLES // block.shape[1])
        while frames >= wanted:
            joined = np.concatenate(held) if len(held) > 1 else held[0]
            taken = frames if live else wanted
            if live:
                wanted = 1  # after its start, live sound is passed on as it comes
            held = [joined[taken:]]
            frames -= taken
            yield joined[:taken]
    if frames:
        yield np.concatenate(held)


class _Mixer:
    def __init__(self, rate_hz: int) -> None:
        self._half_life_frames = _POLARITY_HALF_LIFE_S * rate_hz
        self._covariance = np.zeros((1, 1))
        self._signs = np.ones(0)

    def changes_polarity(self, block: Samples) -> bool:
        """Inverts the channels that oppose the loudest one, if the mix gains enough by it."""
        # Less their first sample, float32 products keep faint sound beside a large offset.
        channels = np.subtract(block.T, block[:1].T, order="C")
        with np.errstate(all="ignore"):
            sums = channels.sum(axis=1).astype(float)
            products = np.einsum("it,jt->ij", channels, channels)
            earlier = self._covariance * 0.5 ** (len(block) / self._half_life_frames)
            self._covariance = np.nan_to_num(earlier + products - np.outer(sums, sums) / len(block))
            if not len(self._signs):
                self._signs = np.ones(len(channels))
            signs = np.where(self._covariance[self._covariance.diagonal().argmax()] < 0, -1, 1)
            power, before = (each @ self._covariance @ each for each in (signs, self._signs))
            if not power > _MIN_POWER_GAIN * abs(before):
                return False
        self._signs = signs * signs[0]
        return True

    def mix(self, block: Samples) -> Samples:
        total = block[:, 0].copy()
        with np.errstate(over="ignore"):
            for sign, samples in zip(self._signs[1:], block.T[1:]):
                if sign > 0:
                    total += samples
                else:
                    total -= samples
        total /= block.shape[1]
        return total


class _OffsetRemover:
    """Subtracts a constant, since a high-pass filter would change the sound that has no offset."""

    def __init__(self, rate_hz: int) -> None:
        self._length = round(_SEGMENT_S * rate_hz)
        rise = np.sin(np.pi / 2 * (np.arange(self._length) + 0.5) / self._length) ** 2
        self._rise = (rise / self._length).astype(np.float32)
        self._rest = np.zeros(0, np.float32)
        # For each recent segment: its mean, its mean under a rising taper, and its variance.
        self._segments = np.zeros((0, 3))
        self._offset = 0.0

    def remove(self, samples: Samples) -> Samples:
        joined = np.concatenate([self._rest, samples]) if len(self._rest) else samples
        whole = len(joined) - len(joined) % self._length
        segments, self._rest = joined[:whole].reshape(-1, self._length), joined[whole:]
        if whole:
            with np.errstate(all="ignore"):
                self._measure(segments)
                self._offset = self._estimate()
        if not self._offset:
            return samples
        # Digital silence, such as padding, never had the offset.
        rest_heard = self._rest.any() or self._segments[-1].any()
        heard = np.repeat(np.append(segments.any(axis=1), rest_heard), self._length)
        heard = heard[len(joined) - len(samples) : len(joined)]
        return np.where(heard, samples - self._offset, samples)

    def _measure(self, segments: Samples) -> None:
        means = segments.mean(axis=1)
        centred = segments - means[:, None]
        variances = np.einsum("ij,ij->i", centred, centred) / self._length
        rising = np.einsum("ij,j->i", segments, self._rise)
        measured = np.concatenate([self._segments, np.stack([means, rising, variances], axis=1)])
        self._segments = measured[-round(_OFFSET_MEMORY_S / _SEGMENT_S) :]

    def _estimate(self) -> float:
        """Returns the offset, or 0 if it is not clear. Quiet segments weigh most."""
        plain, rising, variances = self._segments.T
        # The mean of two neighbours under a Hann window is all but free of tones.
        means = rising[:-1] + (plain - rising)[1:]
        noise = variances[:-1] + variances[1:] + np.diff(plain) ** 2
        telling = (plain != 0) | (variances != 0)
        telling &= np.abs(plain) < 0.9  # the flat tops of clipped sound
        means, noise = (each[telling[:-1] & telling[1:]] for each in (means, noise))
        if len(means) < _OFFSET_GROUPS:
            return 0.0
        weights = 1 / (noise + _STEP**2)
        offset = (means * weights).sum() / weights.sum()
        if not abs(offset) >= _MIN_OFFSET:
            return 0.0
        quiet = means[noise <= 4 * np.sort(noise)[max(len(noise) // 4, _OFFSET_GROUPS - 1)]]
        groups = np.array([group.mean() for group in np.array_split(quiet, _OFFSET_GROUPS)])
        spread = np.sqrt(np.mean((groups - offset) ** 2))
        # A short stretch of rumble looks steadier than a long one.
        doubt = max(
            spread * _MIN_STEADINESS * (1 + 2 * _OFFSET_GROUPS / len(quiet)),
            quiet.std() / np.sqrt(len(quiet)) * _MIN_STANDARD_ERRORS,
        )
        return round(offset / _STEP) * _STEP if abs(offset) > doubt else 0.0
