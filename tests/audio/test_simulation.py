import numpy as np
import pytest
from scipy import signal

from soundstudy.audio.simulation import (
    background,
    housed_microphone_response,
    microphone_response,
    room_response,
)

SIMULATORS = [
    room_response,
    microphone_response,
    housed_microphone_response,
    lambda rng, rate: background(rng, rate, 5000),
]


@pytest.mark.parametrize("simulate", SIMULATORS)
@pytest.mark.parametrize("rate", [8000, 44_100])
def test_a_seed_fixes_the_draw(simulate, rate):
    first, again, other = (simulate(np.random.default_rng(seed), rate) for seed in (1, 1, 2))
    assert first.dtype == np.float32 and np.isfinite(first).all()
    assert np.array_equal(first, again)
    assert not np.array_equal(first[:100], other[:100])


def test_rooms_ring_as_long_as_ordinary_places():
    """By Schroeder's backward integration, from 5 to 25 dB down (T20 of ISO 3382)."""
    times_s = []
    for seed in range(30):
        response = room_response(np.random.default_rng(seed), 16_000).astype(float)
        left_db = 10 * np.log10(np.cumsum(response[::-1] ** 2)[::-1])
        times_s.append(3 * (np.argmax(left_db < -25) - np.argmax(left_db < -5)) / 16_000)
    assert 0.1 < min(times_s) < 0.35 and 1 < max(times_s) < 2.5


def test_microphones_lose_bass_and_answer_at_once():
    losses_db = []
    for seed in range(30):
        response = microphone_response(np.random.default_rng(seed), 16_000)
        assert np.sum(response[:80] ** 2) > 0.9
        bass, middle = np.abs(signal.freqz(response, worN=[50, 1000], fs=16_000)[1])
        losses_db.append(20 * np.log10(middle / bass))
    assert 5 < np.median(losses_db) < 20


def test_a_case_makes_a_microphone_more_uneven_in_the_middle_of_its_range():
    def unevenness_db(simulate):
        responses = (simulate(np.random.default_rng(seed), 16_000) for seed in range(30))
        hz = np.geomspace(500, 6000, 200)
        gains = [np.abs(signal.freqz(each, worN=hz, fs=16_000)[1]) for each in responses]
        return np.median(np.ptp(20 * np.log10(gains), axis=1))

    assert unevenness_db(housed_microphone_response) > unevenness_db(microphone_response) + 4
