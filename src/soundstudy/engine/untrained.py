"""Bundles with random weights, which cost what trained ones do."""

from contextlib import closing
from dataclasses import replace

from soundstudy.engine.jobs import Job, entry_for
from soundstudy.engine.leases import lease
from soundstudy.engine.stages.conversion import convert_untrained
from soundstudy.engine.workers import Worker
from soundstudy.errors import InputError
from soundstudy.models.family import Family
from soundstudy.records.bundle import Bundle, load_bundle
from soundstudy.spec.model import ModelSettings


def as_family(model: ModelSettings) -> Family:
    if not isinstance(model, Family):
        raise InputError(f"The family '{model.family}' must be a subclass of {Family.__name__}.")
    return model


def untrained_job(model: Family, class_count: int, precision: str) -> Job:
    identity = model.training_identity(), model.conversion_identity(precision), model.hop_samples
    return Job(
        entry_for("untrained", convert_untrained, identity, class_count, precision),
        f"build {model.name} in {precision}",
        convert_untrained,
        lambda: (model, class_count, precision),
        rough_seconds=3,
    )


def untrained_bundle(model: ModelSettings, class_count: int, precision: str) -> Bundle:
    family = as_family(model)
    family.prepare()
    job = untrained_job(family, class_count, precision)
    with lease() as held, closing(Worker()) as worker:
        held.hold([job.entry])
        if not job.entry.is_whole():
            worker.run(job.call())
        return replace(load_bundle(job.folder), model=model.name)
