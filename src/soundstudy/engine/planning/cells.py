"""Expands a study into cells, each with the jobs that its row needs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import chain, product

from soundstudy.datasets.splitting.splits import final_split, make_splits, windows_as_clips
from soundstudy.engine.execution.jobs import Job
from soundstudy.engine.planning.contests import (
    Contest,
    evaluation_of,
    named_folds,
    own_contest,
    picking_place,
)
from soundstudy.engine.planning.corpus import Corpus
from soundstudy.engine.planning.held_out import HeldOut, WindowsInput
from soundstudy.engine.planning.model_jobs import BundleJobs, SplitJobs, as_family
from soundstudy.engine.planning.platform_jobs import OpenPlatform
from soundstudy.engine.stages.hearing import OpenEnvironment, open_environment
from soundstudy.errors import InputError, StudyError, UnsupportedError
from soundstudy.models.family import Family
from soundstudy.records.manifest import Manifest, Split
from soundstudy.records.outcome import CLEAN_CLIPS, Cell, Protocol, TestSet
from soundstudy.spec.dataset import DatasetSettings
from soundstudy.spec.study import Study
from soundstudy.spec.variations import Candidate
from soundstudy.tasks.task import task_named


@dataclass(frozen=True)
class FoldPlan:
    """The jobs of one fold and seed of a cell."""

    split: SplitJobs
    seed: int
    bundle: BundleJobs
    sounds: dict[TestSet, WindowsInput]
    scoring: dict[TestSet, Job]  # empty without a device


@dataclass(eq=False)
class CellPlan:
    """The jobs that one cell's row needs."""

    cell: Cell
    dataset: DatasetSettings
    manifest: Manifest
    candidate: Candidate
    opened: OpenPlatform
    contest: Contest
    is_guest: bool = False  # it repeats another cell on the test clips of a narrower contest
    refusal: StudyError | None = None  # known before any job
    may_know_test_clips: bool = False
    folds: list[FoldPlan] = field(default_factory=list)
    timing: Job | None = None
    final: BundleJobs | None = None

    @property
    def exported(self) -> BundleJobs:
        """Returns the jobs of the row's model, which is the final one or the first fold's."""
        return self.final or self.folds[0].bundle

    def jobs(self) -> list[Job]:
        """Returns the jobs whose results the row is read from."""
        if self.refusal:
            return []
        if self.timing is None:
            # One bundle is enough for what can be said without the device.
            return [fold.bundle.conversion for fold in self.folds[:1]]
        jobs = [self.timing, self.final and self.final.validation]
        for fold in self.folds:
            jobs += [fold.bundle.training, fold.bundle.conversion, fold.bundle.validation]
            jobs += fold.scoring.values()
        return [job for job in jobs if job]


def jobs_in_order(cells: Sequence[CellPlan]) -> list[Job]:
    """Orders jobs model by model, so that rows finish early, and each model's training first."""
    by_model: dict[tuple[str, ...], list[Job]] = {}
    for plan in cells:
        cell = plan.cell
        by_model.setdefault((plan.manifest.name, cell.protocol, cell.model), []).extend(plan.jobs())
    ordered = (sorted(jobs, key=lambda job: job.stage != "train") for jobs in by_model.values())
    return list(chain(*ordered))


def plan_cells(
    study: Study, manifests: Sequence[Manifest], platforms: Sequence[OpenPlatform], remeasure: bool
) -> list[CellPlan]:
    """Returns a plan for each dataset, protocol, model, precision and platform, in that order."""
    environments = {each.name: open_environment(each) for each in study.environments}
    plans: list[CellPlan] = []
    for dataset, manifest in zip(study.datasets, manifests, strict=True):
        if obstacle := task_named(manifest.task).obstacle(manifest):
            raise InputError(obstacle)
        planner = _DatasetPlanner(study, dataset, manifest, environments, platforms, remeasure)
        for protocol, candidate in product(study.options.evaluation.protocol, study.models):
            plans += planner.cells(candidate, protocol)
    return plans + list(_guests(plans))


@dataclass
class _DatasetPlanner:
    study: Study
    dataset: DatasetSettings
    manifest: Manifest
    environments: Mapping[str, OpenEnvironment]
    platforms: Sequence[OpenPlatform]
    remeasure: bool

    def __post_init__(self) -> None:
        self._corpus = cache(self._make_corpus)

    def _make_corpus(self, cutting: tuple[float, float, int | None] | None) -> Corpus:
        return Corpus(windows_as_clips(self.manifest, *cutting) if cutting else self.manifest)

    def cells(self, candidate: Candidate, protocol: Protocol) -> Iterator[CellPlan]:
        """Yields a model's plan for each precision and platform."""
        study, options = self.study, self.study.options
        model = as_family(candidate.settings)
        by_folds = protocol == "folds"
        corpus = self._corpus(None if by_folds else _cutting(model))
        manifest = corpus.manifest
        # With random windows one clip is on both sides of the split, so environments prove nothing.
        environments = self.environments if by_folds else {}
        picked_in = picking_place(study, bool(manifest.test_on)) if by_folds else None
        evaluation = evaluation_of(study, candidate, picked_in)

        def jobs_of(split: Split) -> SplitJobs:
            held_out = HeldOut(corpus, model, evaluation, environments, split)
            judged_in = picked_in.name if picked_in and candidate.sweep else None
            return SplitJobs(held_out, options, judged_in)

        tested = make_splits(manifest, evaluation, protocol)
        unseen = model.unseen(self.dataset.name, self.manifest.folds, len(study.datasets))
        if not by_folds:  # Windows of every fold are dealt afresh.
            unseen = manifest.folds if unseen == self.manifest.folds else None
        contest = own_contest(model, manifest, tested, unseen)
        kept = [split for split in tested if contest.narrowed(manifest, split).test]
        splits = [jobs_of(contest.validating(manifest, split)) for split in kept]
        mismatch = None if model.trainable else class_mismatch(model, manifest)
        final = None
        if options.final_model and model.trainable and by_folds:
            final = jobs_of(final_split(manifest, evaluation))
        for precision, opened in product(options.precisions, self.platforms):
            cell = Cell(contest.title, model.name, precision, opened.platform.name, protocol)
            plan = CellPlan(cell, self.dataset, manifest, candidate, opened, contest)
            plan.may_know_test_clips = unseen is None and model.learnt_from() is None
            if mismatch:
                plan.refusal = UnsupportedError(mismatch)
            elif not kept:
                plan.refusal = _nothing_new(model, tested)
            else:
                plan.refusal = _refusal(model, precision)
            if not plan.refusal:
                self._add_jobs(plan, splits, final)
            yield plan

    def _add_jobs(
        self, plan: CellPlan, splits: Sequence[SplitJobs], final: SplitJobs | None
    ) -> None:
        seeds = self.study.options.seeds
        plan.final = final.bundle(seeds[0], plan.cell.precision) if final else None
        plan.folds = _folds(plan, splits, seeds)
        if plan.opened.device:
            # The bundle that is timed is the one that would be exported, thresholds and all.
            sound = plan.folds[0].sounds[CLEAN_CLIPS]
            plan.timing = plan.opened.timing_job(plan.exported.validation, sound, self.remeasure)


def class_mismatch(model: Family, manifest: Manifest) -> str | None:
    """Prepares a model for a dataset, or says why a finished model does not suit its classes."""
    try:
        model.prepare_training(manifest.class_names)
    except InputError as error:
        if model.trainable:
            raise
        return str(error)
    return None


def _nothing_new(model: Family, tested: Sequence[Split]) -> UnsupportedError:
    if model.learnt_from() is not None:
        return UnsupportedError(
            f"{model.name} has learnt from every test recording. Add recordings that are new to it."
        )
    return UnsupportedError(
        f"{model.name} may have been trained on {named_folds(tested)}. The study tests none of "
        "its `unseen_folds`."
    )


def _refusal(model: Family, precision: str) -> UnsupportedError | None:
    if task_named(model.task).trains_as not in model.tasks:
        return UnsupportedError(f"{model.name}'s family cannot do {model.task}.")
    if precision not in model.precisions():
        return UnsupportedError(f"{model.name} comes in {' and '.join(model.precisions())} only.")
    return None


def _folds(plan: CellPlan, splits: Sequence[SplitJobs], seeds: Sequence[int]) -> list[FoldPlan]:
    opened = plan.opened
    folds = []
    for seed, jobs in product(seeds, splits):
        if not plan.contest.narrowed(plan.manifest, jobs.split).test:
            continue
        bundle = jobs.bundle(seed, plan.cell.precision)
        sounds = jobs.test_sets(plan.contest)
        scoring = {
            name: opened.scoring_job(bundle.conversion, sound)
            for name, sound in sounds.items()
            if opened.device and (name.kind != "curves" or seed == seeds[0])
        }
        folds.append(FoldPlan(jobs, seed, bundle, sounds, scoring))
    return folds


def _guests(plans: Sequence[CellPlan]) -> Iterator[CellPlan]:
    """Yields cells that test the other models too on the clips of each narrower contest."""
    hosts = [plan for plan in plans if plan.cell.protocol == "folds" and plan.timing]
    narrow = {p.contest.title: p for p in hosts if p.contest.title != p.manifest.name}
    for host, plan in product(narrow.values(), hosts):
        contest = host.contest
        is_rival = plan.manifest is host.manifest and plan.contest.title != contest.title
        if is_rival and plan.contest.barred <= contest.barred:
            cell = replace(plan.cell, dataset=contest.title)
            guest = replace(plan, cell=cell, contest=contest, is_guest=True)
            splits = list(dict.fromkeys(fold.split for fold in plan.folds))
            guest.folds = _folds(guest, splits, list(dict.fromkeys(f.seed for f in plan.folds)))
            yield guest


def _cutting(model: Family) -> tuple[float, float, int | None]:
    rate_hz = model.frontend.sample_rate_hz
    return model.frontend.window_samples / rate_hz, model.hop_samples / rate_hz, model.max_windows
