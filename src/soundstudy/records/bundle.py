"""A trained model as it is deployed, and its format on disk. Loading one runs no code."""

from __future__ import annotations

import hashlib
import io
import json
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, get_args, get_origin, get_type_hints

import numpy as np
from numpy.typing import NDArray

from soundstudy.errors import InputError, UnsupportedError
from soundstudy.records.frontend import Frontend, FrontendSettings

# Version 2 lacks `task`, `learnt_from`, `credits` and `wake_db`.
# Version 1 also lacks `triggers` and `background_class`.
FORMAT_VERSION = 3
IDENTITY_DIGITS = 16  # of each recording in `learnt_from`
MOST_SMOOTHED_WINDOWS = 64
MOST_WAKE_DB = 60
MAX_MODEL_BYTES = 256 * 2**20
STAGE_NAMES = (("model",), ("backbone", "head"))
FORMATS = ("tflite", "onnx")
_TABLE_TYPE = "<f4"
_SIGNS_OF_DAMAGE = (
    OSError,
    EOFError,
    ValueError,
    KeyError,
    TypeError,
    OverflowError,
    RecursionError,
)


@dataclass(frozen=True)
class Stage:
    """One graph with a batch of 1. Its float or int8 output feeds the next stage."""

    name: str
    content: bytes
    format: str = "tflite"  # one of FORMATS

    @property
    def file_name(self) -> str:
        return f"{self.name}.{self.format}"

    @property
    def tflite(self) -> bytes:
        """Returns the graph for a tool or a device that takes nothing but TFLite."""
        if self.format != "tflite":
            raise UnsupportedError(
                "it is an ONNX file, which runs on this computer and on Linux hosts "
                "only. Convert it to an int8 .tflite file, with ai-edge-torch from PyTorch "
                "or with onnx2tf from ONNX, and give that as its `path`."
            )
        return self.content


@dataclass(frozen=True)
class Trigger:
    """Raises a class's alarm when its mean score over `windows` windows reaches the threshold."""

    threshold: float = 0.5
    windows: int = 1


@dataclass(frozen=True)
class Thresholds:
    """The limits below which a window is answered `unknown` or `quiet`, and not with a class."""

    confidence: float = 0.0  # a best score below this answers `unknown`
    level_dbfs: float | None = None  # a window whose RMS level is below this is skipped
    triggers: tuple[Trigger, ...] = ()  # a detector has one for each class, and no `confidence`
    wake_db: float | None = None  # a window must be this far above the background to be heard

    def with_confidence(self, confidence: float) -> Thresholds:
        """Returns a copy in which every class needs this score."""
        if not self.triggers:
            return replace(self, confidence=confidence)
        triggers = tuple(Trigger(confidence, trigger.windows) for trigger in self.triggers)
        return replace(self, confidence=0.0, triggers=triggers)


@dataclass(frozen=True, eq=False)
class Bundle:
    """All that a device needs to turn PCM into class scores."""

    model: str
    precision: str  # of the last stage
    frontend: Frontend
    hop_samples: int  # between windows; a multiple of the front end's frame hop
    stages: tuple[Stage, ...]  # the last one gives class probabilities
    class_names: tuple[str, ...]
    params: int
    macs: int
    thresholds: Thresholds = Thresholds()
    notes: tuple[str, ...] = ()  # caveats that every report of this model shows
    background_class: str | None = None  # a classifier's answer that is no event
    credits: tuple[str, ...] = ()  # attributions that are copied with the weights
    task: str = "classification"
    # The recordings that shaped its weights or thresholds, by identity. None if that is not known.
    learnt_from: frozenset[str] | None = None

    @property
    def window_ms(self) -> float:
        return 1000 * self.frontend.settings.window_samples / self.frontend.settings.sample_rate_hz

    @property
    def hop_ms(self) -> float:
        return 1000 * self.hop_samples / self.frontend.settings.sample_rate_hz

    @cached_property
    def digest(self) -> str:
        """Identifies the whole bundle, since the description names each other file's hash."""
        return hashlib.sha256(self.files()["bundle.json"]).hexdigest()

    def files(self) -> dict[str, bytes]:
        """Returns each file's contents by name, the description first."""
        contents = {
            "taper.npy": _table_bytes(self.frontend.taper),
            "mel.npy": _table_bytes(self.frontend.mel),
            **{stage.file_name: stage.content for stage in self.stages},
        }
        description = {
            "format_version": FORMAT_VERSION,
            "model": self.model,
            "task": self.task,
            "precision": self.precision,
            "frontend": self.frontend.settings.described(),
            "hop_samples": self.hop_samples,
            "stages": [stage.name for stage in self.stages],
            "formats": [stage.format for stage in self.stages],
            "class_names": self.class_names,
            "params": self.params,
            "macs": self.macs,
            "thresholds": asdict(self.thresholds),
            "notes": self.notes,
            "credits": self.credits,
            "background_class": self.background_class,
            "learnt_from": None if self.learnt_from is None else " ".join(sorted(self.learnt_from)),
            "sha256": {name: hashlib.sha256(data).hexdigest() for name, data in contents.items()},
        }
        return {"bundle.json": json.dumps(description, indent=2).encode(), **contents}

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        for name, data in self.files().items():
            (folder / name).write_bytes(data)


def load_bundle(folder: Path) -> Bundle:
    try:
        return _load(folder)
    except _SIGNS_OF_DAMAGE as error:
        cause = f"bundle.json lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{folder} is not a readable bundle: {cause}") from error


def read_model_file(path: Path) -> bytes:
    try:
        with path.open("rb") as stream:
            # `read` allocates all that it is asked for, so only a pipe is given the limit.
            size_bytes = path.stat().st_size if path.is_file() else MAX_MODEL_BYTES
            if size_bytes > MAX_MODEL_BYTES:
                raise InputError(f"{path}: larger than the limit of {MAX_MODEL_BYTES >> 20} MiB.")
            return stream.read(size_bytes)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error


def _load(folder: Path) -> Bundle:
    described = json.loads(read_model_file(folder / "bundle.json"))
    if not isinstance(described, dict):
        raise ValueError("bundle.json must hold an object")
    if described["format_version"] not in range(1, FORMAT_VERSION + 1):
        raise ValueError(
            f"it has format version {described['format_version']}, and this release reads "
            f"up to version {FORMAT_VERSION}. Upgrade soundstudy."
        )
    if tuple(described["stages"]) not in STAGE_NAMES:
        raise ValueError(f"unknown stages {described['stages']}")
    settings = _frontend_settings(described["frontend"])
    hop_samples = int(described["hop_samples"])
    if hop_samples < 1 or hop_samples % settings.frame_hop_samples:
        raise ValueError("hop_samples is not a multiple of frame_hop_samples")
    class_names = _class_names(described["class_names"])
    background = described.get("background_class", "background")
    thresholds = _thresholds(described["thresholds"], len(class_names))
    if described["format_version"] < 3:
        described["task"] = "detection" if thresholds.triggers else "classification"
    learnt_from = described.get("learnt_from")
    bundle = Bundle(
        model=str(described["model"]),
        precision=str(described["precision"]),
        frontend=Frontend(
            settings,
            _read_table(folder / "taper.npy", (settings.frame_samples,)),
            _read_table(folder / "mel.npy", (settings.bands, settings.fft_size // 2 + 1)),
        ),
        hop_samples=hop_samples,
        stages=_stages(folder, described),
        class_names=class_names,
        params=int(described["params"]),
        macs=int(described["macs"]),
        thresholds=thresholds,
        notes=tuple(map(str, described["notes"])),
        credits=tuple(map(str, described.get("credits", ()))),
        background_class=background if background in class_names else None,
        task=str(described["task"]),
        learnt_from=None if learnt_from is None else frozenset(str(learnt_from).split()),
    )
    if "sha256" in described:  # release 0.2.0 wrote none
        _check_hashes(bundle, folder, described["sha256"])
    return bundle


def _stages(folder: Path, described: dict[str, Any]) -> tuple[Stage, ...]:
    names = described["stages"]
    formats = described.get("formats", ["tflite"] * len(names))
    if len(formats) != len(names) or not set(formats) <= set(FORMATS):
        raise ValueError(f"unknown formats {formats}")
    return tuple(
        Stage(name, read_model_file(folder / f"{name}.{kind}"), kind)
        for name, kind in zip(names, formats)
    )


def _check_hashes(bundle: Bundle, folder: Path, expected: dict[str, str]) -> None:
    contents = {name: read_model_file(folder / name) for name in ("taper.npy", "mel.npy")}
    contents.update((stage.file_name, stage.content) for stage in bundle.stages)
    for name, data in contents.items():
        if hashlib.sha256(data).hexdigest() != expected[name]:
            raise InputError(
                f"{folder / name}: its hash is not the one in bundle.json, so it is damaged or "
                "belongs to another model. Copy or export the bundle again."
            )


def _frontend_settings(described: dict[str, Any]) -> FrontendSettings:
    """Checks each value's type, since a misspelt choice would silently give other features."""
    settings = FrontendSettings(**described)
    for name, kind in get_type_hints(FrontendSettings).items():
        value = getattr(settings, name)
        if get_origin(kind) is Literal and value not in get_args(kind):
            raise ValueError(f"{name} must be one of {', '.join(get_args(kind))}, not {value!r}")
        if kind is int and not isinstance(value, int):
            raise ValueError(f"{name} must be a whole number, not {value!r}")
    return settings


def _class_names(described: object) -> tuple[str, ...]:
    if not isinstance(described, list) or len(set(map(str, described))) < len(described):
        raise ValueError("class_names must be a list of different names")
    return tuple(map(str, described))


def _thresholds(described: dict[str, Any], class_count: int) -> Thresholds:
    level_dbfs = described["level_dbfs"]
    confidence = float(described["confidence"])
    triggers = tuple(Trigger(**each) for each in described.get("triggers", ()))
    for score in (confidence, *(trigger.threshold for trigger in triggers)):
        if not 0 <= score <= 1:
            raise ValueError(f"the confidence threshold is from 0 to 1, not {score:g}")
    if level_dbfs is not None and not float(level_dbfs) <= 0:
        raise ValueError(f"the level threshold is at most 0 dBFS, not {level_dbfs}")
    if len(triggers) not in (0, class_count):
        raise ValueError(f"there are {len(triggers)} triggers for {class_count} classes")
    for windows in (trigger.windows for trigger in triggers):
        if not (isinstance(windows, int) and 1 <= windows <= MOST_SMOOTHED_WINDOWS):
            raise ValueError(f"a trigger takes 1 to {MOST_SMOOTHED_WINDOWS} windows, not {windows}")
    wake_db = described.get("wake_db")
    if wake_db is not None and not 0 < wake_db <= MOST_WAKE_DB:
        raise ValueError(f"wake_db is above 0 and at most {MOST_WAKE_DB}, not {wake_db}")
    level_dbfs = None if level_dbfs is None else float(level_dbfs)
    return Thresholds(confidence, level_dbfs, triggers, wake_db)


def _table_bytes(table: NDArray[np.float32]) -> bytes:
    stream = io.BytesIO()
    np.save(stream, np.ascontiguousarray(table, _TABLE_TYPE))
    return stream.getvalue()


def _read_table(path: Path, shape: tuple[int, ...]) -> NDArray[np.float32]:
    # Mapping checks the header's shape against the file before anything is allocated.
    table = np.lib.format.open_memmap(path, mode="r")
    if table.shape != shape or table.dtype != _TABLE_TYPE or not np.isfinite(table).all():
        raise ValueError(f"{path.name} does not hold {shape} finite float32 values")
    return np.array(table)
