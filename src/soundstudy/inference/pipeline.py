"""From PCM windows to class scores: the front end, then each of a bundle's graphs."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from soundstudy.errors import Cause, UnsupportedError
from soundstudy.inference.frontend import features
from soundstudy.inference.interpreter import StageInterpreter
from soundstudy.inference.onnx_interpreter import OnnxInterpreter
from soundstudy.records.bundle import Bundle, Stage

# A batch's spectra then stay in the processor's cache.
BATCH_SPECTRUM_VALUES = 2**18


class Pipeline:
    """Scores the windows of one recording. Call `restart` before the next one."""

    def __init__(
        self,
        bundle: Bundle,
        threads: int = 1,
        delegate: Any = None,
        module: ModuleType | None = None,
    ) -> None:
        keep_freed_memory()
        self.frontend, self.hop_samples = bundle.frontend, bundle.hop_samples
        self._graphs = bundle.stages
        self._open = partial(interpreter_of, threads=threads, delegate=delegate, module=module)
        self.stages = {graph.name: self._open(graph) for graph in self._graphs}
        self._class_count = len(bundle.class_names)
        shape = self.stages[bundle.stages[-1].name].output_shape
        if np.prod(shape) != self._class_count:
            raise UnsupportedError(
                f"{bundle.model} gives scores of shape {shape} for {self._class_count} classes."
            )

    @property
    def keeps_state(self) -> bool:
        """Whether a window's scores depend on the windows before it."""
        return any(stage.keeps_state for stage in self.stages.values())

    def restart(self) -> None:
        """Forgets the windows so far. A runtime can do that only by loading the graph again."""
        for graph in self._graphs:
            if self.stages[graph.name].keeps_state:
                self.stages[graph.name] = self._open(graph)

    def scores(self, windows: NDArray[np.int16]) -> NDArray[np.float32]:
        """(count, window_samples) of PCM to (count, classes)."""
        settings = self.frontend.settings
        batch = max(1, BATCH_SPECTRUM_VALUES // (settings.frames * settings.fft_size))
        scores = np.empty((len(windows), self._class_count), np.float32)
        for start in range(0, len(windows), batch):
            values = features(self.frontend, windows[start : start + batch])
            for stage in self.stages.values():
                values = stage(values)
            scores[start : start + batch] = values
        return scores


def keeps_state(bundle: Bundle) -> bool:
    """Says what `Pipeline.keeps_state` would, without needing ONNX Runtime."""
    graphs = (stage.content for stage in bundle.stages if stage.format == "tflite")
    return any(StageInterpreter(graph).keeps_state for graph in graphs)


def restart_of(runner: object, bundle: Bundle) -> Callable[[], None] | None:
    """Returns what must be called before each recording, if the model keeps state."""
    if not keeps_state(bundle):
        return None
    if not hasattr(runner, "restart"):
        what = "the model keeps state from one window to the next, which this platform cannot"
        raise UnsupportedError(Cause(what, remedy="Export it in its non-streaming form."))
    return runner.restart


def interpreter_of(
    stage: Stage, threads: int = 1, delegate: Any = None, module: ModuleType | None = None
) -> StageInterpreter | OnnxInterpreter:
    """Returns what runs a stage. A delegate takes .tflite graphs only."""
    if stage.format == "onnx" and delegate is None:
        return OnnxInterpreter(stage.content, threads)
    return StageInterpreter(stage.tflite, threads, delegate, module)


def keep_freed_memory() -> None:
    """Makes glibc keep freed arrays, by allocating and freeing one large block.

    Until it has seen a larger block freed, glibc returns each array to the system. Every window
    would then page its temporaries in afresh, at up to twice the cost of the work itself.
    """
    bytes(30 << 20)
