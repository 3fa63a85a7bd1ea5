"""Reads a study file into checked settings, and describes the file to editors."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field
from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from soundstudy.errors import InputError, unknown
from soundstudy.locations import KINDS, Kind, catalogue_files, is_yaml, named_studies, shipped
from soundstudy.records.outcome import CLEAN, TEST_ON
from soundstudy.spec.catalogue import (
    FORMAT_VERSION,
    PLUGIN_KEYS,
    Catalogue,
    checked_version,
    load_plugin,
    plugin_names,
)
from soundstudy.spec.dataset import DatasetSettings
from soundstudy.spec.evaluation import (
    AUTO,
    Distinct,
    EnvironmentSettings,
    Evaluation,
    Monitoring,
    Needs,
    Several,
    as_list,
)
from soundstudy.spec.model import Precision
from soundstudy.spec.platform import PlatformSettings
from soundstudy.spec.settings import Entry, Name, Settings, at, under, validate
from soundstudy.spec.task import TASK_KEYS, TaskSettings
from soundstudy.spec.variations import Candidate, apply_override, count_models, expand_models
from soundstudy.spec.yaml_files import place_of, read_mapping

MAX_CELLS = 10_000
# A logged study spells out the defaults of its release, even for keys that its task does not read.
_EARLIER_DEFAULTS = {"voting": "mean"}
Seed = Annotated[int, Field(ge=0, lt=2**31)]


class StudyOptions(Settings):
    name: Name
    description: str = ""
    task: Name = "classification"
    precisions: Distinct[Precision] = ("float32", "int8")
    evaluation: Evaluation = Field(default_factory=Evaluation)
    needs: Needs = Field(default_factory=Needs)
    seeds: Distinct[Seed] = Field((0,), max_length=100)
    final_model: bool = False
    published: bool = False
    monitoring: Monitoring = Field(default_factory=Monitoring)


class StudyFile(StudyOptions):
    datasets: Several[Any]
    models: Several[Any]
    platforms: Several[Any] = ("laptop",)
    environments: Annotated[tuple[Any, ...], BeforeValidator(as_list)] = ("street",)
    training: dict[str, Any] = Field(default_factory=dict)


@dataclass(frozen=True)
class Study:
    file: Path
    options: StudyOptions
    datasets: tuple[DatasetSettings, ...]
    models: tuple[Candidate, ...]
    platforms: tuple[PlatformSettings, ...]
    environments: tuple[EnvironmentSettings, ...]
    notices: tuple[str, ...]

    def resolved(self) -> dict[str, Any]:
        """The study with every default and catalogue entry written out.

        Its paths start at the study file's folder or, for a shipped study, at the working folder.
        """
        folder = Path(os.path.realpath(self.file.parent))
        if folder == shipped("studies") and folder != Path.cwd() / "studies":
            folder = Path.cwd()
        entries: dict[str, Sequence[Entry]] = {
            "datasets": self.datasets,
            "models": [model.settings for model in self.models],
            "platforms": self.platforms,
            "environments": self.environments,
        }
        return {
            "format_version": FORMAT_VERSION,
            **self.options.model_dump(mode="json", include=set(StudyOptions.model_fields)),
            **{key: [each.as_json_from(folder) for each in some] for key, some in entries.items()},
        }


def find_study(file_or_name: str | Path) -> Path:
    path = Path(file_or_name)
    if path.exists() and not path.is_dir():
        return path
    named = named_studies()
    if str(path) in named:
        return named[str(path)]
    if path.suffix or len(path.parts) > 1:
        raise InputError(f"{path}: no such file. `study list` shows the studies that run by name.")
    raise InputError(unknown("study", str(path), named, "`study init` starts a new one."))


def study_name(file_or_name: str | Path) -> str:
    """The name under which a study is tracked. Its file need not be on this machine."""
    try:
        path = find_study(file_or_name)
    except InputError:
        if is_yaml(Path(file_or_name)):
            raise
        return str(file_or_name)
    return str(read_mapping(path).get("name") or path.stem)


def load_study(file_or_name: str | Path, overrides: Sequence[str] = ()) -> Study:
    path = find_study(file_or_name)
    content = checked_version(read_mapping(path))
    for assignment in overrides:
        content = apply_override(content, assignment)
    # A key with everything under it commented out means its default.
    content = {key: value for key, value in content.items() if value is not None}
    file = validate(StudyFile, {"name": path.stem} | content, f"{path}:1")
    folder = path.absolute().parent
    catalogue = Catalogue(folder.parent if folder.name == "studies" else folder)
    with under("datasets", content):
        datasets = tuple(map(catalogue.dataset, file.datasets))
        _check_names("datasets", datasets)
    with under("models", content):
        _check_size(file, path)
        models = expand_models(file.models, content.get("training", {}), catalogue)
        _check_names("models", [model.settings for model in models])
    with under("platforms", content):
        platforms = tuple(map(catalogue.platform, file.platforms))
        _check_names("platforms", platforms)
    with under("environments", content):
        environments = tuple(map(catalogue.environment, file.environments))
        _check_names("environments", environments)
    # The task's name is taken as it was written, so that an error names its line.
    task = _task(content.get("task", file.task))
    _check_rank_by(file, content, datasets, environments)
    _check_validation(file, content, task, models)
    _check_task(file, content, datasets, models)
    return Study(
        path,
        file,
        tuple(dataset.with_defaults(task.dataset_defaults) for dataset in datasets),
        tuple(_fitted(model, file) for model in models),
        platforms,
        environments,
        tuple(f"{own} replaces the built-in '{own.stem}'." for own in sorted(catalogue.replaced)),
    )


def _check_size(file: StudyFile, path: Path) -> None:
    cells = count_models(file.models) * len(file.evaluation.protocol)
    cells *= len(file.datasets) * len(file.precisions) * len(file.platforms)
    if cells > MAX_CELLS:
        raise at(str(path), f"{cells:,} rows are over the limit of {MAX_CELLS:,}. Split the study.")


def _check_names(key: str, entries: Sequence[Entry]) -> None:
    for name, count in Counter(entry.name for entry in entries).items():
        if count > 1:
            raise at("", f"two {key} are called '{name}'. Give one another `name:`.")


def _check_rank_by(
    file: StudyFile,
    content: dict[str, Any],
    datasets: Sequence[DatasetSettings],
    environments: Sequence[EnvironmentSettings],
) -> None:
    ranks = [CLEAN, *(environment.name for environment in environments)]
    if all(dataset.test_on for dataset in datasets):
        ranks.append(TEST_ON)
    if file.evaluation.rank_by not in (AUTO, *ranks):
        choices = f"This study has: {', '.join(ranks)}."
        raise at(
            place_of(content["evaluation"]["rank_by"]),
            unknown("`rank_by` value", file.evaluation.rank_by, ranks, choices),
        )


def _check_validation(
    file: StudyFile, content: dict[str, Any], task: type[TaskSettings], models: Sequence[Candidate]
) -> None:
    """Refuses `validation: none` where something has to be chosen on validation data."""
    if file.evaluation.validation != "none":
        return
    place = place_of(content["evaluation"]["validation"])
    if any(model.sweep for model in models):
        raise at(
            place, "a sweep's winner is picked on validation data, so `validation` cannot be none."
        )
    if task.needs_validation and file.monitoring.confidence == "auto":
        raise at(
            place,
            f"the thresholds for {file.task} are chosen on validation sound, so `validation` "
            "cannot be none unless `monitoring` gives a `confidence`.",
        )


def _check_task(
    file: StudyFile,
    content: dict[str, Any],
    datasets: Sequence[DatasetSettings],
    models: Sequence[Candidate],
) -> None:
    """Refuses the keys that the study's task would silently ignore."""
    task = _task(file.task)
    for model in (candidate.settings for candidate in models):
        if "task" in model.model_fields_set and model.task != file.task:
            raise at(
                "", f"'{model.name}' is for {model.task}. Give the study `task: {model.task}`."
            )
    sections = [
        (file.monitoring, content.get("monitoring", ())),
        (file.evaluation, content.get("evaluation", ())),
    ]
    sections += [(dataset, dataset.model_fields_set) for dataset in datasets]
    for settings, keys in sections:
        for key in keys:
            if key not in TASK_KEYS or key in task.keys:
                continue
            default = type(settings).model_fields[key].get_default(call_default_factory=True)
            if getattr(settings, key) not in (default, _EARLIER_DEFAULTS.get(key, default)):
                readers = [name for name in plugin_names("tasks") if key in _task(name).keys]
                wanted = " or ".join(f"`task: {name}`" for name in readers)
                raise at(place_of(key), f"`{key}` is only for {wanted}.")


def _task(name: str) -> type[TaskSettings]:
    task = load_plugin("tasks", name)
    if not (isinstance(task, type) and issubclass(task, TaskSettings)):
        raise at(place_of(name), f"the task '{name}' must be a subclass of tasks.task.Task.")
    return task


def _fitted(model: Candidate, file: StudyFile) -> Candidate:
    """Returns the model with the study's task, that task's defaults, and the overlap."""
    task = _task(file.task)
    changes: dict[str, Any] = {"task": file.task}
    overlap = file.evaluation.overlap
    if overlap is None and not model.settings.hop_frames:
        overlap = task.window_overlap
    if overlap is not None and not model.settings.has_own_hop:
        changes["hop_frames"] = max(1, round(model.settings.frontend.frames * (1 - overlap)))
    settings = model.settings.with_defaults(task.model_defaults).model_copy(update=changes)
    return replace(model, settings=settings)


def study_schema() -> dict[str, Any]:
    classes = {kind: _classes(kind) for kind in KINDS}
    wanted = [StudyFile, *(each for some in classes.values() for each in some)]
    _, combined = models_json_schema([(each, "validation") for each in wanted])
    definitions = combined["$defs"]
    # An entry gives only its changes, so nothing in it is required.
    for definition in definitions.values():
        definition.pop("required", None)
    study = definitions.pop("StudyFile")
    keys = study["properties"] | {"format_version": {"const": FORMAT_VERSION}}
    keys["task"] |= {"enum": plugin_names("tasks")}
    for kind in KINDS:
        name = {"type": "string", "examples": list(catalogue_files(kind))}
        added: dict[str, Any] = {"use": name}
        if kind == "model":
            added["sweep"] = {"type": "object"}
        for each in classes[kind]:
            definitions[each.__name__]["properties"] |= added
        changed = [{"$ref": f"#/$defs/{each.__name__}"} for each in classes[kind]]
        keys[f"{kind}s"] = {"type": "array", "items": {"anyOf": [name, *changed]}}
    recipes = [definitions[each.__name__]["properties"]["training"] for each in classes["model"]]
    keys["training"] = {"anyOf": recipes}
    return study | {
        "$schema": GenerateJsonSchema.schema_dialect,
        "$defs": definitions,
        "properties": keys,
        "required": ["datasets", "models"],
    }


def _classes(kind: Kind) -> list[Any]:
    """Returns the settings classes that an entry of this kind may have."""
    if kind == "dataset":
        return [DatasetSettings]
    if kind == "environment":
        return [EnvironmentSettings]
    group = PLUGIN_KEYS[kind][1]
    return [load_plugin(group, name) for name in plugin_names(group)]
