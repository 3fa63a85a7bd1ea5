"""What a model costs on a platform, found without training it."""

import math
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from soundstudy.records.bundle import Bundle
from soundstudy.records.measurement import Budget, Timing, Verdict
from soundstudy.tflite.graph import Graph


@dataclass(frozen=True)
class LayerCost:
    """What one layer costs. Only an emulated microcontroller gives all the figures."""

    name: str
    operator: str
    macs: int
    cycles: int | None = None
    ram_bytes: int | None = None
    flash_bytes: int | None = None

    @property
    def cycles_per_mac(self) -> float | None:
        return self.cycles / self.macs if self.cycles is not None and self.macs else None


@dataclass(frozen=True, eq=False)
class Profile:
    """What a model costs. A bare graph has no hop, and on some platforms no timing."""

    params: int
    macs: int
    layers: list[LayerCost]
    budget: Budget
    timing: Timing | None = None
    hop_ms: float | None = None
    elf: Path | None = None
    outputs: NDArray[Any] | None = field(default=None, repr=False)

    @staticmethod
    def of_bundle(
        bundle: Bundle,
        timing: Timing,
        budget: Budget,
        layers: list[LayerCost],
        elf: Path | None = None,
    ) -> "Profile":
        noted = replace(timing, notes=(*bundle.notes, *timing.notes))
        return Profile(bundle.params, bundle.macs, layers, budget, noted, bundle.hop_ms, elf)

    @property
    def model_cycles(self) -> int | None:
        return self._cycles("model_cycles")

    @property
    def frontend_cycles(self) -> int | None:
        return self._cycles("frontend_cycles")

    @property
    def latency_ms(self) -> float | None:
        return self.timing.latency_ms if self.timing else None

    @property
    def ram_bytes(self) -> int | None:
        return self.timing.ram_bytes if self.timing else None

    @property
    def flash_bytes(self) -> int | None:
        return self.timing.flash_bytes if self.timing else None

    @property
    def verdict(self) -> Verdict | None:
        """Judges the costs by the budget. Without a hop there is no load, so only memory counts."""
        if self.timing is None:
            return None
        load = self.timing.load(self.hop_ms or math.inf)
        return self.budget.judge(load, self.timing.ram_bytes, self.timing.flash_bytes)

    def _cycles(self, key: str) -> int | None:
        cycles = self.timing.metrics.get(key) if self.timing else None
        return None if cycles is None else round(cycles)


def noise_windows(bundle: Bundle) -> NDArray[np.int16]:
    shape = (4, bundle.frontend.settings.window_samples)
    return np.random.default_rng(0).integers(-8000, 8000, shape, dtype=np.int16)


def graph_layers(graph: Graph) -> list[LayerCost]:
    return [
        LayerCost(
            operator.outputs[0].name if operator.outputs else "", operator.kind, operator.macs
        )
        for operator in graph.operators
    ]
