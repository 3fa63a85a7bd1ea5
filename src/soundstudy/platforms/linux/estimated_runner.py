"""Stands in for a device that is not at hand: it scores on this computer, and estimates times."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from soundstudy.platforms.linux.runner import LocalRunner
from soundstudy.records.bundle import Bundle, Stage
from soundstudy.records.measurement import Device, Timing
from soundstudy.spec.platform import CheckStep


class Estimator(Protocol):
    """Estimates one kind of device's costs. It raises for a model that it does not cover."""

    def identify(self) -> Device: ...

    def network(self, stages: Sequence[Stage]) -> Timing:
        """Returns the costs of these graphs alone."""

    def estimate(self, bundle: Bundle) -> Timing:
        """Returns the costs from PCM to scores."""

    def check(self) -> Iterator[CheckStep]: ...


class EstimatedRunner(LocalRunner):
    """Its scores are the laptop's, and are cached as those, so that they are computed once."""

    def __init__(self, estimator: Estimator, timeout_s: float) -> None:
        super().__init__(1, timeout_s)
        self._estimator = estimator

    def identify(self) -> Device:
        device = self._estimator.identify()
        return replace(
            device,
            description=f"{device.description}, estimated; scored on this computer",
            scoring_identity=super().identify().identity,
        )

    def time(self, bundle: Bundle, windows: NDArray[np.int16]) -> Timing:
        return self._estimator.estimate(bundle)

    def time_graph(self, tflite: bytes) -> Timing:
        return self._estimator.network([Stage("model", tflite)])

    def check(self) -> Iterator[CheckStep]:
        return self._estimator.check()
