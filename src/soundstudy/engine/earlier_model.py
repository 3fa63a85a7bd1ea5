"""An earlier model as a row of a study, so that it can be set beside its successor."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import ClassVar, Self

from pydantic import Field, model_validator

from soundstudy.errors import InputError, StudyError
from soundstudy.hashing import code_digest, digest
from soundstudy.models.families.finished import Untrainable
from soundstudy.models.family import Advance, TrainingData
from soundstudy.models.pretrained.class_mapping import output_named
from soundstudy.models.pretrained.model_files import bundle_in, checked_bundle, runtimes_of
from soundstudy.records.bundle import Bundle, Trigger
from soundstudy.spec.settings import UserPath
from soundstudy.text import escaped, first_few


class EarlierModel(Untrainable):
    """A bundle as it was deployed, with its own front end, hop and thresholds."""

    path: UserPath | None = None
    run: str | None = Field(default=None, pattern="^[0-9a-f]{32}$")
    has_own_hop: ClassVar[bool] = True

    @model_validator(mode="after")
    def _takes_the_bundles_front_end(self) -> Self:
        if (self.path is None) == (self.run is None):
            raise ValueError("give either the `path` of a bundle or an export, or a row's `run`")
        try:
            bundle = self._bundle
        except StudyError:
            return self  # The study file still opens, and `prepare` tells the cause.
        frontend = bundle.frontend.settings
        if "frontend" in self.model_fields_set and self.frontend != frontend:
            raise ValueError("a bundle has its own front end, so leave `frontend` out")
        hop_frames = self.hop_frames or bundle.hop_samples // frontend.frame_hop_samples
        self.__dict__.update(frontend=frontend, hop_frames=hop_frames)
        return self

    @cached_property
    def _bundle(self) -> Bundle:
        """Read once and kept with the settings, so a new export cannot change a running study."""
        return _of_run(str(self.run)) if self.path is None else _in_folder(self.path)

    @property
    def has_thresholds(self) -> bool:
        return True

    def learnt_from(self) -> frozenset[str] | None:
        return self._bundle.learnt_from

    def unseen(self, dataset: str, folds: Sequence[int], dataset_count: int) -> list[int] | None:
        stated = super().unseen(dataset, folds, dataset_count)
        return list(folds) if stated is None and self.learnt_from() is not None else stated

    def precisions(self) -> tuple[str, ...]:
        return (self._bundle.precision,)

    def method(self, trained_folders: Sequence[Path] = ()) -> str:
        return f"is an earlier {escaped(self._bundle.model)}"

    def prepare(self) -> None:
        if self._bundle.frontend.settings != self.frontend:
            raise StudyError(f"{self.name} could not be read when the study began. Run it again.")

    def prepare_training(self, class_names: tuple[str, ...]) -> None:
        bundle = self._bundle
        if bundle.task != self.task:
            raise InputError(f"{self.name} is for {bundle.task}, but the study is for {self.task}.")
        self._for_classes(class_names)

    def training_identity(self) -> str:
        bundle = self._bundle
        return digest(bundle.digest, runtimes_of(bundle))

    def conversion_identity(self, precision: str) -> str:
        return digest(self.training_identity(), self.hop_samples, code_digest(__name__))

    def convert(
        self,
        data: TrainingData,
        seed: int,
        trained_folder: Path | None,
        precision: str,
        advance: Advance,
    ) -> Bundle:
        return self._for_classes(data.class_names)

    def untrained(self, class_count: int, precision: str) -> Bundle:
        return replace(self._bundle, hop_samples=self.hop_samples)

    def _for_classes(self, class_names: tuple[str, ...]) -> Bundle:
        """Returns the bundle with its outputs in the dataset's order. An unknown class scores 0."""
        from soundstudy.tflite.picking import with_outputs

        bundle = self.untrained(len(class_names), "")
        own = bundle.class_names
        outputs = [output_named(name, own) for name in class_names]
        if outputs == list(range(len(own))):
            return replace(bundle, class_names=class_names)
        last = bundle.stages[-1]
        if last.format != "tflite" or all(output is None for output in outputs):
            raise InputError(
                f"{self.name} knows {_quoted(own)}, but the dataset has {_quoted(class_names)}. "
                "Give the dataset's classes those names with `classes:`."
            )
        picking = replace(last, content=with_outputs(last.content, outputs))
        notes = list(bundle.notes)
        if new := [name for name, at in zip(class_names, outputs, strict=True) if at is None]:
            notes.append(f"It never learnt {_quoted(new)}, and misses all of that.")
        if gone := [name for at, name in enumerate(own) if at not in outputs]:
            notes.append(f"It is held to the dataset's classes, without {_quoted(gone)}.")
        triggers = bundle.thresholds.triggers
        if triggers:
            triggers = tuple(Trigger() if at is None else triggers[at] for at in outputs)
        return replace(
            bundle,
            stages=(*bundle.stages[:-1], picking),
            class_names=class_names,
            thresholds=replace(bundle.thresholds, triggers=triggers),
            notes=tuple(notes),
        )


def _quoted(names: Sequence[str]) -> str:
    return first_few([f"'{escaped(name)}'" for name in names], 5)


def _in_folder(path: Path) -> Bundle:
    if found := bundle_in(path):
        return found[0]
    raise InputError(
        f"{path}: there is no bundle.json here. Give the folder of `study export` with its format "
        "tflite, or the row's `run`."
    )


@lru_cache
def _of_run(run_id: str) -> Bundle:
    from soundstudy.results.tracking.store import fetch_bundle

    return checked_bundle(fetch_bundle(run_id)[0], Path(run_id))
