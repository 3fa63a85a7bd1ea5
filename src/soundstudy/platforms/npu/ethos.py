"""Estimates costs on an Ethos-U55: the network's with Vela, the front end's with the emulator."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace

from soundstudy.errors import Cause, UnavailableError, UnsupportedError
from soundstudy.hashing import code_digest, file_digest
from soundstudy.platforms.cost_models import FITTED, cost_model, precision_of
from soundstudy.platforms.mcu.chip import Chip
from soundstudy.platforms.mcu.runner import McuRunner
from soundstudy.platforms.npu.stand_in import stand_in_network
from soundstudy.platforms.npu.vela import INSTALL, NpuGraph, compile_graph, vela_version
from soundstudy.platforms.profile import noise_windows
from soundstudy.records.bundle import Bundle, Stage
from soundstudy.records.measurement import Budget, Device, Timing, now
from soundstudy.spec.platform import CheckStep
from soundstudy.tflite.graph import CONVERSIONS, read_graph, with_signed_ends

_CHECKED_MACS_PER_CYCLE = 256
# The core that is emulated is older than any that comes with an Ethos-U55, and has no Helium.
_FRONTEND_NOTE = (
    "The front end is counted on an emulated {core}, the nearest core to the chip's own, without "
    "Helium. Memory leaves out TFLite Micro and the NPU's driver."
)


@dataclass(frozen=True)
class EthosEstimator:
    """Implements `Estimator` for a chip and its NPU."""

    chip: Chip
    budget: Budget
    macs_per_cycle: int
    npu_hz: int

    def identify(self) -> Device:
        with closing(McuRunner(self.chip, self.budget)) as host:
            core = host.identify()
        identity = {"vela": vela_version(), "npu": code_digest(__name__)}
        identity["fitted"] = file_digest(FITTED)
        npu = f"Ethos-U55-{self.macs_per_cycle} at {self.npu_hz / 1e6:g} MHz"
        return replace(
            core, description=f"{self.chip.title} with {npu}", identity=core.identity | identity
        )

    def network(self, stages: Sequence[Stage]) -> Timing:
        compiled = {stage.name: self._compile(stage) for stage in stages}
        graphs = compiled.values()
        timing = Timing(
            "estimated",
            {name: [1000 * graph.cycles / self.npu_hz] for name, graph in compiled.items()},
            ram_bytes=max(graph.ram_bytes for graph in graphs),  # the stages share one arena
            ram_kind="firmware",
            flash_bytes=sum(graph.flash_bytes for graph in graphs),
            taken_at=now(),
            metrics={
                "model_cycles": sum(graph.cycles for graph in graphs),
                "cpu_ops": sum(len(graph.unmapped) for graph in graphs),
            },
            conditions={"vela": vela_version()},
            notes=(self._note(),),
            doubts=dict.fromkeys(compiled, cost_model("ethos-u55").doubt),
        )
        return self._checked_to_fit(timing)

    def estimate(self, bundle: Bundle) -> Timing:
        npu, core = self.network(bundle.stages), self._frontend(bundle)
        assert npu.ram_bytes is not None and core.ram_bytes is not None
        timing = replace(
            npu,
            samples_ms={"frontend": core.samples_ms["frontend"]} | npu.samples_ms,
            ram_bytes=core.ram_bytes + npu.ram_bytes,
            flash_bytes=core.flash_bytes + npu.flash_bytes,
            metrics=core.metrics | npu.metrics,
            conditions=core.conditions | npu.conditions,
            notes=(*npu.notes, _FRONTEND_NOTE.format(core=self.chip.processor.title)),
            doubts={"frontend": core.doubts["frontend"]} | npu.doubts,
        )
        return self._checked_to_fit(timing)

    def check(self) -> Iterator[CheckStep]:
        try:
            yield CheckStep("Vela", True, f"version {vela_version()}")
        except UnavailableError:
            yield CheckStep("Vela", False, "it is not installed", INSTALL)
            return
        with closing(McuRunner(self.chip, self.budget)) as host:
            yield from host.check()

    def _compile(self, stage: Stage) -> NpuGraph:
        if precision_of(read_graph(stage.tflite)) != "int8":
            raise UnsupportedError(Cause("The Ethos-U55 runs int8 only, not float32"))
        compiled = compile_graph(stage.tflite, self.macs_per_cycle, self.npu_hz)
        # Floats at a graph's ends cost nothing, as firmware would hand over the int8 values.
        if left := [op.kind for op in compiled.unmapped if op.kind not in CONVERSIONS]:
            what = "Vela leaves operators to the core, whose time it does not estimate"
            detail = f"In the {stage.name}, they are: {', '.join(dict.fromkeys(left))}."
            raise UnsupportedError(Cause(what, detail=detail))
        return compiled

    def _frontend(self, bundle: Bundle) -> Timing:
        """Times the firmware with a network that does next to nothing."""
        source = with_signed_ends(read_graph(bundle.stages[0].tflite)).inputs[0]
        network = Stage("model", stand_in_network(source, len(bundle.class_names)))
        emptied = replace(bundle, stages=(network,))
        with closing(McuRunner(self.chip, self.budget)) as host:
            return host.time(emptied, noise_windows(bundle))

    def _checked_to_fit(self, timing: Timing) -> Timing:
        needs = {
            "RAM": (timing.ram_bytes or 0, self.chip.ram_bytes),
            "flash": (timing.flash_bytes, self.chip.flash.size_bytes),
        }
        for memory, (needed, available) in needs.items():
            if needed > available:
                what = f"The model needs {{}} bytes of {memory}, but the chip has {{}}"
                remedy = "Choose a smaller model or a larger chip."
                raise UnsupportedError(Cause(what, remedy, (needed, available)))
        return timing

    def _note(self) -> str:
        low, high = cost_model("ethos-u55").doubt
        others = "" if self.macs_per_cycle == _CHECKED_MACS_PER_CYCLE else " No other is checked."
        return (
            f"The network's time is Vela's estimate. On five graphs, an RA8P1's Ethos-U55-256 took "
            f"{low:g} to {high:g} times as long.{others}"
        )
