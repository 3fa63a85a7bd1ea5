"""Estimates the time on a Raspberry Pi 4, with or without a Coral, by the fitted cost models."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from soundstudy.errors import Cause, UnavailableError
from soundstudy.hashing import code_digest, file_digest
from soundstudy.platforms.cost_models import FITTED, CostModel, GraphWork, cost_model, precision_of
from soundstudy.platforms.linux.edgetpu_check import check_int8, first_obstacle, graph_of
from soundstudy.records.bundle import Bundle, Stage
from soundstudy.records.measurement import Device, Timing, now
from soundstudy.spec.platform import CheckStep
from soundstudy.tflite.graph import Graph

_NAME_A_HOST = "Name a `host` to measure it."
# These do much work that is not counted in MACs. A custom operator's name is in lower case.
_UNCOUNTED_WORK = re.compile("LSTM|RNN|SVDF|MATMUL|TRANSPOSE_CONV|CONV_3D|FFT|WHILE|^IF$|[a-z]")
# NumPy writes about four arrays of a transform's length for each frame.
_ARRAYS_PER_FRAME = 4


def frontend_work(bundle: Bundle) -> GraphWork:
    """Counts the front end as a float32 network, since nobody has published a time for it."""
    settings = bundle.frontend.settings
    size = settings.fft_size
    new_frames = min(bundle.hop_samples // settings.frame_hop_samples, settings.frames)
    if settings.peak_dbfs is not None:  # a levelled window shares no frame with another
        new_frames = settings.frames
    macs_per_frame = size * math.log2(size) + settings.bands * (size // 2 + 1)
    features = settings.frames * settings.bands
    return GraphWork(new_frames * macs_per_frame, new_frames * _ARRAYS_PER_FRAME * size + features)


@dataclass(frozen=True)
class PiEstimator:
    """Implements `Estimator` for the Pi 4's own processor."""

    name: str
    threads: int

    title = "Raspberry Pi 4"

    def identify(self) -> Device:
        identity = {"estimated": self.title, "threads": str(self.threads)}
        identity |= {"code": code_digest(__name__), "fitted": file_digest(FITTED)}
        return Device(self.title, identity)

    def network(self, stages: Sequence[Stage]) -> Timing:
        graphs = self._graphs(stages)
        models = {name: self._model(graph) for name, graph in graphs.items()}
        times_ms = self._times_ms(graphs, models)
        return Timing(
            "estimated",
            {name: [milliseconds] for name, milliseconds in times_ms.items()},
            ram_bytes=None,  # most of a process is its runtime, of which no figure is published
            ram_kind="process",
            flash_bytes=sum(len(stage.content) for stage in stages),
            taken_at=now(),
            metrics={"threads": self.threads},
            notes=(self._note(list(models.values())),),
            doubts={name: self._doubt(model) for name, model in models.items()},
        )

    def estimate(self, bundle: Bundle) -> Timing:
        timing = self.network(bundle.stages)
        in_floats = cost_model("pi4-float32")
        frontend_ms = in_floats.milliseconds(frontend_work(bundle))
        note = "The front end's time is estimated as a float32 network's, by an unchecked rule."
        return replace(
            timing,
            samples_ms={"frontend": [frontend_ms]} | timing.samples_ms,
            doubts={"frontend": in_floats.doubt} | timing.doubts,
            notes=(*timing.notes, note),
        )

    def check(self) -> Iterator[CheckStep]:
        remedy = (
            f"Add one in the study file: {{use: {self.name}, host: USER@HOST}}. Until then, its "
            "rows are estimated."
        )
        yield CheckStep("reach", False, "no host is given", remedy)

    def _graphs(self, stages: Sequence[Stage]) -> dict[str, Graph]:
        if any(stage.format != "tflite" for stage in stages):
            raise UnavailableError(Cause("An ONNX model's time is not estimated", _NAME_A_HOST))
        graphs = {stage.name: graph_of(stage) for stage in stages}
        for operator in (operator for graph in graphs.values() for operator in graph.operators):
            if _UNCOUNTED_WORK.search(operator.kind):
                what = "The time is not estimated, as no published timing covers one of the layers"
                raise UnavailableError(Cause(what, _NAME_A_HOST, detail=f"It is {operator.label}."))
        return graphs

    def _model(self, graph: Graph) -> CostModel:
        return cost_model(f"pi4-{precision_of(graph)}")

    def _times_ms(self, graphs: dict[str, Graph], models: dict[str, CostModel]) -> dict[str, float]:
        return {
            name: models[name].milliseconds(GraphWork.of(graph)) for name, graph in graphs.items()
        }

    def _doubt(self, model: CostModel) -> tuple[float, float]:
        """The formulas are for one thread. More may give anything from no gain to their number."""
        low, high = model.doubt
        return low / self.threads, high

    def _note(self, models: Sequence[CostModel]) -> str:
        spread = max(model.doubt[1] for model in models)
        worst = max(model.worst_for_another_lab or 0 for model in models)
        labs = f"; with a whole lab left out of the fit, it was up to {worst:g} times off"
        return (
            f"The time on a {self.title} is estimated from others' published timings, to within "
            f"{spread:g} times either way{labs if worst > spread else ''}. It cannot rank similar "
            "models."
        )


class CoralEstimator(PiEstimator):
    """Implements `Estimator` for a Coral on the USB 3 port of a Pi 4."""

    title = "Raspberry Pi 4 with Edge TPU"

    def estimate(self, bundle: Bundle) -> Timing:
        check_int8(bundle)
        return super().estimate(bundle)

    def _graphs(self, stages: Sequence[Stage]) -> dict[str, Graph]:
        graphs = {stage.name: graph_of(stage) for stage in stages}
        for name, graph in graphs.items():
            if obstacle := first_obstacle(graph):
                what = "The time is not estimated, as the model may not map wholly to the Edge TPU"
                detail = f"In the {name}, {obstacle}."
                raise UnavailableError(Cause(what, _NAME_A_HOST, detail=detail))
        return super()._graphs(stages)

    def _model(self, graph: Graph) -> CostModel:
        return cost_model("coral")

    def _times_ms(self, graphs: dict[str, Graph], models: dict[str, CostModel]) -> dict[str, float]:
        """The stages share the chip's memory, and the earlier ones are served first."""
        times_ms = {}
        on_chip_bytes = 0.0
        for name, graph in graphs.items():
            work = GraphWork.of(graph)
            crowded = work._replace(weight_bytes=on_chip_bytes + work.weight_bytes)
            times_ms[name] = models[name].milliseconds(crowded)
            on_chip_bytes = crowded.weight_bytes - crowded.streamed_bytes
        return times_ms

    def _doubt(self, model: CostModel) -> tuple[float, float]:
        return model.doubt
