"""Loads a dataset, and has a task derive its examples."""

from dataclasses import replace

from soundstudy.datasets.audio_files import OnProgress
from soundstudy.datasets.loading import load_dataset
from soundstudy.datasets.splitting.folds import check_folds
from soundstudy.records.manifest import Manifest
from soundstudy.spec.dataset import DatasetSettings
from soundstudy.tasks.task import task_named


def load_examples(
    settings: DatasetSettings,
    task_name: str = "classification",
    on_progress: OnProgress | None = None,
    download: bool = True,
) -> Manifest:
    """Returns the task's examples. `on_progress(done, total)` counts the files being decoded."""
    task = task_named(task_name)
    dataset = load_dataset(settings.with_defaults(task.dataset_defaults), on_progress, download)
    manifest = task.examples(dataset)
    notes = check_folds(manifest.clips, manifest.name)
    return replace(manifest, task=task.name, notes=(*manifest.notes, *notes))
