"""What every model's entry says. A family is a subclass that adds its own sizes."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, get_args

from pydantic import BeforeValidator, Field, field_serializer

from soundstudy.locations import expanded
from soundstudy.records.frontend import FrontendSettings
from soundstudy.spec.settings import Entry, Name, Settings
from soundstudy.spec.yaml_files import Text

Precision = Literal["float32", "int8", "int8-qat"]
PRECISIONS: tuple[str, ...] = get_args(Precision)
_NEUTRAL = {"normalise": "none", "floor": None}
# A wrong value for one of these gives wrong scores, and no file's input shape can reveal it.
_UNCHECKED = (
    "sample_rate_hz",
    "frame_samples",
    "frame_hop_samples",
    "fft_size",
    "filters",
    "spectrum",
    "log",
    "normalise",
)


def _under_its_own_name(value: Any) -> Any:
    """Resolves all of a path but its last link, which in Hugging Face's cache leads to a hash."""
    if not isinstance(value, Text):
        return value
    path = value.folder / expanded(value.replace("\\", "/"))
    return Path(os.path.realpath(path.parent), path.name)


def _neutral_unless_given(given: Any) -> Any:
    """Turns off our own default normalisation, which few outside models were trained with."""
    is_spectrogram = isinstance(given, dict) and given.get("samples") is None
    return _NEUTRAL | given if is_spectrogram else given


# The files and the front end of a model that was trained elsewhere.
OutsidePath = Annotated[Path, BeforeValidator(_under_its_own_name)]
OutsideFrontend = Annotated[FrontendSettings, BeforeValidator(_neutral_unless_given)]


def assumptions(entry: Any) -> Iterator[str]:
    """Yields a note for each outside file whose `frontend` relies on defaults for key settings."""
    if isinstance(entry, list):
        for item in entry:
            yield from assumptions(item)
    elif isinstance(entry, dict) and {"path", "frontend"} <= entry.keys():
        given = entry["frontend"]
        defaults = vars(FrontendSettings()) | _NEUTRAL
        keys = _UNCHECKED if given.get("samples") is None else ("sample_rate_hz",)
        assumed = ", ".join(f"{key}={defaults[key]}" for key in keys if key not in given)
        if assumed:
            yield f"the front end of {Path(entry['path']).name} is assumed to have {assumed}"
    elif isinstance(entry, dict):
        yield from assumptions(list(entry.values()))


class Published(Settings):
    """Holds a paper's figures for one dataset, and perhaps for one precision and platform."""

    paper: str
    dataset: str
    precision: str | None = None
    platform: str | None = None
    figures: dict[str, float]  # under the row's keys: accuracy, f1_macro, head_ms, ...


class BackboneFile(Settings):
    """Names a .tflite or ONNX file that gives an embedding, and the front end that it needs."""

    path: OutsidePath
    frontend: OutsideFrontend  # No default: another front end gives wrong values, not an error.
    output: Name | None = None  # of the embedding, where the file leaves that open

    @field_serializer("frontend")
    def _described(self, frontend: FrontendSettings) -> dict[str, Any]:
        return frontend.described()


BackboneChoice = Literal["yamnet", "compact-s", "compact-m", "compact-l"] | BackboneFile


class ModelSettings(Entry):
    """The keys that every model has: its front end, and how its windows are spaced."""

    family: str
    task: str = "classification"  # a study gives all its models its own
    frontend: FrontendSettings = FrontendSettings()
    hop_frames: int | None = Field(None, ge=1)  # between windows; by default a window's frames
    max_windows: int | None = Field(None, ge=1)  # of each clip, from its start
    check_band: bool = True  # whether a class that it could not hear stops the study
    published: tuple[Published, ...] = ()
    has_own_hop: ClassVar[bool] = False  # if so, `evaluation.overlap` does not apply to it

    @field_serializer("frontend")
    def _described(self, frontend: FrontendSettings) -> dict[str, Any]:
        return frontend.described()

    @property
    def hop_samples(self) -> int:
        return (self.hop_frames or self.frontend.frames) * self.frontend.frame_hop_samples
