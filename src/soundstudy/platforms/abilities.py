"""What only some runners can do. Callers test for an ability, and not for a kind of runner."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

from numpy.typing import NDArray

from soundstudy.records.bundle import Bundle
from soundstudy.records.measurement import Timing

if TYPE_CHECKING:
    from soundstudy.platforms.profile import Profile


@runtime_checkable
class RunsFirmware(Protocol):
    """A runner that builds a whole firmware, and so knows each layer's costs."""

    def profile_bundle(self, bundle: Bundle) -> "Profile":
        """Returns what a bundle costs from PCM to scores."""

    def profile_graph(self, tflite: bytes, inputs: NDArray[Any] | None = None) -> "Profile":
        """Returns what a bare graph costs and, for `inputs` of its own type, its outputs."""


@runtime_checkable
class TimesGraphs(Protocol):
    """A runner that can give the time of a network that has no front end."""

    def time_graph(self, tflite: bytes) -> Timing: ...


@runtime_checkable
class ShowsProgress(Protocol):
    """A runner that is slow enough to need a progress bar."""

    def report_to(self, advance: Callable[[float], None]) -> None:
        """Makes its scoring and timing call `advance` with the share of their work that is done."""
