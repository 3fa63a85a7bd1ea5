"""All that can refuse a study, done before any job starts."""

from collections.abc import Sequence

from soundstudy.datasets.manifest import load_manifest
from soundstudy.engine.devices import Target
from soundstudy.engine.plan import CellPlan, Planner
from soundstudy.engine.progress import Progress
from soundstudy.engine.untrained import as_family
from soundstudy.records.manifest import Manifest
from soundstudy.spec.study import Study


def load_inputs(study: Study, progress: Progress, download: bool = True) -> list[Manifest]:
    for notice in study.notices:
        progress.say(notice)
    for model in study.models:
        as_family(model.settings).prepare()
    manifests = []
    for dataset in study.datasets:
        with progress.counting(f"check {dataset.name}") as advance:
            manifests.append(load_manifest(dataset, advance, download=download))
        for note in manifests[-1].notes:
            progress.say(f"{dataset.name}: {note}")
    return manifests


def plan_cells(
    study: Study, manifests: Sequence[Manifest], targets: Sequence[Target], remeasure: bool
) -> list[CellPlan]:
    planner = Planner(study, targets, remeasure)
    return [
        cell
        for dataset, manifest in zip(study.datasets, manifests, strict=True)
        for cell in planner.cells(dataset, manifest)
    ]
