"""The environments that training hears: simulated, and from the user's rooms and microphones."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from soundstudy.hashing import code_digest, digest, file_digest
from soundstudy.locations import shipped

if TYPE_CHECKING:  # These import SciPy, which reading a study must not wait for.
    from soundstudy.audio.environments import DrawResponse, Environment, Recordings

Samples = NDArray[np.float32]

# Simulating a place costs more than hearing a clip in it, so each process keeps this many.
_KEPT_DRAWS = 200
_NOISE_S = 5
_RECORDED_SHARE = 0.5  # of the rooms or microphones, where the user gives some


@dataclass(frozen=True)
class Places:
    """These are the folders or files of the user's impulse responses, if there are any."""

    rooms: Path | None = None
    microphones: Path | None = None
    reuses_draws: bool = True  # of the simulators

    def identity(self) -> str:
        genes = file_digest(shipped("models") / "pretrained" / "genes.npy")  # of invented noises
        return digest(self.response_digests(), genes, code_digest(__name__))

    @property
    def words(self) -> str:
        is_recorded = self.rooms or self.microphones
        return "simulated and recorded environments" if is_recorded else "simulated environments"

    def response_digests(self) -> list[list[str]]:
        """Returns those of the rooms' files and of the microphones', after checking them."""
        roots = self.rooms, self.microphones
        return [list(map(file_digest, _responses(root).paths)) if root else [] for root in roots]

    def street(self) -> Environment:
        """Returns the street in which a model's thresholds are chosen."""
        from soundstudy.audio import simulation
        from soundstudy.audio.environments import STREET

        room = partial(self._response, simulation.room_response, self.rooms)
        microphone = partial(self._response, simulation.microphone_response, self.microphones)
        noise = _noise if self.reuses_draws else STREET.noise
        return replace(STREET, room=room, noise=noise, microphone=microphone)

    def everywhere(self) -> Environment:
        """Returns a wide range of places, so that a model does not depend on any one of them."""
        from soundstudy.audio.simulation import housed_microphone_response

        return replace(
            self.street(),
            microphone=partial(self._response, housed_microphone_response, self.microphones),
            snr_db=(2, 24),
            gain_db=(-48, -10),
            lowest_dbfs=-68,
            self_noise_dbfs=(-95, -83),
            step_share=0.8,
        )

    def _response(
        self, simulate: DrawResponse, root: Path | None, rng: np.random.Generator, rate_hz: int
    ) -> Samples:
        if root and rng.random() < _RECORDED_SHARE:
            return _responses(root).response(rng, rate_hz)
        if self.reuses_draws:
            return _kept_response(simulate, int(rng.integers(_KEPT_DRAWS)), rate_hz)
        return simulate(rng, rate_hz)


@cache
def _responses(root: Path) -> Recordings:
    from soundstudy.audio.environments import Recordings

    return Recordings.of_responses(root)


@cache
def _kept_response(simulate: DrawResponse, number: int, sample_rate_hz: int) -> Samples:
    return simulate(np.random.default_rng([number, _KEPT_DRAWS]), sample_rate_hz)


def _noise(rng: np.random.Generator, sample_rate_hz: int, samples: int) -> Iterator[Samples]:
    while samples:
        kept = _kept_noise(int(rng.integers(_KEPT_DRAWS)), sample_rate_hz)
        block = np.roll(kept, rng.integers(len(kept)))[:samples]
        samples -= len(block)
        yield block


@cache
def _kept_noise(number: int, sample_rate_hz: int) -> Samples:
    from soundstudy.audio.simulation import background

    rng = np.random.default_rng([number, _KEPT_DRAWS])
    return background(rng, sample_rate_hz, _NOISE_S * sample_rate_hz)
