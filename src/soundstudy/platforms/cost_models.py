"""The formulas that estimate a graph's time on a device that is not at hand.

scripts/fit_costs.py fits them to others' published timings, and writes cost_models.json.
"""

import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

from soundstudy.tflite.graph import CONVERSIONS, RESHAPES, WEIGHTED, Graph

FITTED = Path(__file__).with_suffix(".json")
# The Edge TPU keeps 7.6 MiB, of which a model's own code takes about 0.6.
ON_EDGE_TPU_BYTES = 7 * 2**20
_UNCOUNTED = (*RESHAPES, *CONVERSIONS, "SOFTMAX")  # as in the published timings' tables


class GraphWork(NamedTuple):
    """What the formulas know of a graph."""

    macs: float
    activations: float  # the elements that its layers put out
    weight_bytes: float = 0

    @staticmethod
    def of(graph: Graph) -> "GraphWork":
        layers = [operator for operator in graph.operators if operator.kind not in _UNCOUNTED]
        weights = {tensor for op in layers if op.kind in WEIGHTED for tensor in op.inputs[1:2]}
        return GraphWork(
            graph.macs,
            sum(tensor.size for layer in layers for tensor in layer.outputs),
            sum(tensor.nbytes for tensor in weights if tensor),
        )

    @property
    def streamed_bytes(self) -> float:
        """The weights that an Edge TPU has no room for, and is sent for every window."""
        return max(self.weight_bytes - ON_EDGE_TPU_BYTES, 0)

    def terms(self) -> dict[str, float]:
        return {
            "call": 1,
            "million_macs": self.macs / 1e6,
            "million_activations": self.activations / 1e6,
            "weights_mb": self.weight_bytes / 1e6,
            "streamed_mib": self.streamed_bytes / 2**20,
        }


def precision_of(graph: Graph) -> str:
    """A graph with float ends may still do its arithmetic in int8."""
    in_floats = any(op.macs and op.outputs[0].dtype == "float32" for op in graph.operators)
    return "float32" if in_floats else "int8"


@dataclass(frozen=True)
class CostModel:
    """A linear formula for a graph's time, with its known error."""

    ms_per: dict[str, float]  # by the names of `GraphWork.terms`
    doubt: tuple[float, float]  # the factors between which the real time should lie
    worst_for_another_lab: float | None = None  # the factor of error on a lab left out of the fit

    def milliseconds(self, work: GraphWork) -> float:
        terms = work.terms()
        return sum(ms * terms[term] for term, ms in self.ms_per.items())


@cache
def cost_model(target: str) -> CostModel:
    fitted = json.loads(FITTED.read_bytes())[target]
    return CostModel(**fitted | {"doubt": tuple(fitted["doubt"])})
