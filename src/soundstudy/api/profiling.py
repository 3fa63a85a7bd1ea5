"""Finds what a model costs on one platform or on all, for `study profile`."""

import math
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from soundstudy.api.model import stored_model
from soundstudy.errors import InputError, UnavailableError, UnsupportedError
from soundstudy.platforms.abilities import RunsFirmware, TimesGraphs
from soundstudy.platforms.profile import Profile, graph_layers, noise_windows
from soundstudy.records.bundle import Bundle, Thresholds
from soundstudy.results.costs import Costs, cost_figures
from soundstudy.spec.catalogue import Catalogue
from soundstudy.spec.platform import PlatformSettings
from soundstudy.tasks.held_out import AUDIBLE_DBFS
from soundstudy.tflite.graph import read_graph, read_graph_file

FORMAT_VERSION = 1
_UNTRAINED_NOTE = (
    "These are the costs of a classifier with a level gate. A detector needs a little more RAM."
)
_NEED_A_HOP = ("cpu_load", "cpu_load_low", "cpu_load_high", "keeps_up")


def runs_firmware(platform: PlatformSettings) -> bool:
    with closing(platform.open()) as runner:
        return isinstance(runner, RunsFirmware)


def is_model_file(model: str) -> bool:
    path = Path(model)
    return path.suffix.lower() == ".tflite" or (path.is_file() and path.name != "bundle.json")


def profile_file(path: Path, platform: PlatformSettings, inputs: Path | None) -> Profile:
    """`inputs` is an .npy file of tensors, whose outputs are computed on the chip."""
    if path.suffix.lower() == ".onnx":
        raise InputError(
            f"{path}: an ONNX file runs on this computer and on Linux hosts, and needs its front "
            "end. Put it in a study with `use: onnx`, or for a chip, convert it to .tflite."
        )
    tflite, graph = read_graph_file(path)
    source = graph.inputs[0]
    with closing(platform.open()) as runner:
        if isinstance(runner, RunsFirmware):
            tensors = _read_tensors(inputs, source.shape, source.dtype) if inputs else None
            return runner.profile_graph(tflite, tensors)
        timing = runner.time_graph(tflite) if isinstance(runner, TimesGraphs) else None
    return Profile(graph.params, graph.macs, graph_layers(graph), platform.limits(), timing)


def bundle_of(model: str, catalogue: Catalogue, classes: int, precision: str) -> Bundle:
    """`classes` and `precision` are for a model of the catalogue, which gets random weights."""
    # The entry `bundle` is no model by itself, and exports have a folder of that name.
    is_catalogued = model in catalogue.files("model") and model != "bundle"
    stored = None if is_catalogued else stored_model(model)
    return stored.bundle if stored else _untrained(model, catalogue, classes, precision)


def profile_bundle(bundle: Bundle, platform: PlatformSettings) -> Profile:
    if finding := platform.precheck(bundle):
        bundle = replace(bundle, notes=(*bundle.notes, finding))
    with closing(platform.open()) as runner:
        if isinstance(runner, RunsFirmware):
            return runner.profile_bundle(bundle)
        timing = runner.time(bundle, noise_windows(bundle))
    graphs = [read_graph(stage.tflite) for stage in bundle.stages if stage.format == "tflite"]
    layers = [layer for graph in graphs for layer in graph_layers(graph)]
    return Profile.of_bundle(bundle, timing, platform.limits(), layers)


def figures_of(profile: Profile, platform: PlatformSettings) -> dict[str, Any]:
    """Returns a profile under the keys that a row has, with its layers."""
    figures: dict[str, Any] = dict.fromkeys(Costs.__annotations__)
    if profile.timing and profile.hop_ms:
        figures |= cost_figures(profile.timing, profile.budget, profile.hop_ms, platform.supply())
    elif profile.timing:
        figures |= cost_figures(profile.timing, profile.budget, math.inf)
        figures |= dict.fromkeys(_NEED_A_HOP)
    for key in ("timed_at", "scored_on"):  # these concern a study's rows
        del figures[key]
    return {
        "format_version": FORMAT_VERSION,
        "params": profile.params,
        "macs": profile.macs,
        **figures,
        "model_cycles": profile.model_cycles,
        "frontend_cycles": profile.frontend_cycles,
        "hop_ms": profile.hop_ms,
        "verdict": profile.verdict,
        "budget": asdict(profile.budget),
        "notes": profile.timing.notes if profile.timing else (),
        "layers": [
            asdict(layer) | {"cycles_per_mac": layer.cycles_per_mac} for layer in profile.layers
        ],
    }


def profile_everywhere(
    catalogue: Catalogue, profile: Callable[[PlatformSettings], Profile]
) -> dict[str, dict[str, Any]]:
    """Returns the figures on each platform that needs no hardware, the least power first."""
    found: dict[str, dict[str, Any]] = {}
    for platform in _without_hardware(catalogue):
        try:
            figures = figures_of(profile(platform), platform)
        except UnsupportedError as error:
            figures = {"verdict": "unsupported", "reason": str(error)}
        except UnavailableError as error:
            figures = {"verdict": "unavailable", "reason": str(error)}
        if figures["verdict"]:
            found[platform.name] = figures

    def order(name: str) -> tuple[float, ...]:
        return tuple(found[name].get(key) or math.inf for key in ("power_mw", "latency_ms"))

    return {name: found[name] for name in sorted(found, key=order)}


def _without_hardware(catalogue: Catalogue) -> Iterator[PlatformSettings]:
    for name in catalogue.files("platform"):
        if platform := catalogue.platform(name).without_hardware():
            yield platform


def _untrained(model: str, catalogue: Catalogue, classes: int, precision: str) -> Bundle:
    if model not in catalogue.files("model") and Path(model).is_dir():
        raise InputError(f"{model} holds no bundle.json. Name a bundle's folder or an export.")
    from soundstudy.engine.planning.model_jobs import as_family, untrained_bundle

    family = as_family(catalogue.model(model))
    if precision not in family.precisions():
        choices = ", ".join(family.precisions())
        raise InputError(f"{model} has no precision '{precision}'. Choose from: {choices}.")
    bundle = untrained_bundle(family, classes, precision)
    if bundle.thresholds == Thresholds():
        # A study gives each model a level gate, which on a chip keeps a window of sound in RAM.
        gate = Thresholds(level_dbfs=AUDIBLE_DBFS)
        bundle = replace(bundle, thresholds=gate, notes=(*bundle.notes, _UNTRAINED_NOTE))
    return bundle


def _read_tensors(path: Path, shape: tuple[int, ...], dtype: str) -> NDArray[Any]:
    try:
        tensors = np.lib.format.open_memmap(path, mode="r")
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"{path} is not a readable .npy file: {error}") from error
    # Axes of size 1, such as the batch, may be left out.
    given = [size for size in tensors.shape[1:] if size != 1]
    wanted = [size for size in shape if size != 1]
    if tensors.dtype.name != dtype or given != wanted or not tensors.ndim or not len(tensors):
        raise InputError(
            f"{path} holds {tensors.dtype.name} of shape {tensors.shape}, but the model takes "
            f"{dtype} of shape {shape}. Save one or more such tensors along a new first axis."
        )
    return np.asarray(tensors, dtype)
