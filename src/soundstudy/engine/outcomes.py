"""Reads a cell's finished jobs into its Outcome."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace

import numpy as np
from numpy.typing import NDArray

from soundstudy.engine.execution.jobs import Job
from soundstudy.engine.planning.cells import CellPlan, FoldPlan
from soundstudy.engine.planning.contests import NO_UNSEEN_VALIDATION
from soundstudy.engine.planning.model_jobs import as_family
from soundstudy.engine.stages.measuring import read_scores, read_timing
from soundstudy.engine.stages.training import read_training
from soundstudy.engine.stages.validating import read_validated
from soundstudy.errors import StudyError, UnavailableError, UnsupportedError, cause_of
from soundstudy.hashing import code_digest, digest
from soundstudy.records.bundle import load_bundle
from soundstudy.records.manifest import Clip, Manifest
from soundstudy.records.outcome import ALL_FOLDS, FoldResult, Outcome, Status
from soundstudy.results.costs import cost_figures
from soundstudy.spec.study import Study
from soundstudy.tasks.task import task_named
from soundstudy.text import counted


def manifest_key(manifest: Manifest) -> str:
    """Returns a digest of all but the paths, so that moving the data changes no row."""
    wholes = [recording.whole for recording in manifest.recordings]
    clips = [
        [(c.digest, c.name, c.label, c.fold, c.source, c.group, c.salience, c.unsure) for c in part]
        for part in (manifest.clips, wholes, manifest.negatives, manifest.test_on)
    ]
    events = [(list(map(asdict, each.spans)), each.reviewed) for each in manifest.recordings]
    rest = replace(manifest, clips=(), recordings=(), negatives=(), test_on=())
    return digest(clips, events, asdict(rest))


def read_outcome(
    plan: CellPlan,
    study: Study,
    failures: Mapping[Job, StudyError],
    data_key: str,
    is_timed: bool = True,
) -> Outcome:
    """Returns the outcome of a cell whose jobs have all ended, or all but its timing."""
    outcome = _described(plan, study)
    try:
        outcome = _with_bundle(outcome, plan, failures)
        outcome = _with_measurements(outcome, plan, failures, is_timed)
    except StudyError as error:
        outcome = replace(outcome, status=_status(error), cause=cause_of(error))
    with_paths = ("path", "pool", "negatives", "test_on")
    dataset_anywhere = outcome.settings["dataset"] | dict.fromkeys(with_paths)
    key = digest(
        asdict(outcome.cell),
        outcome.settings | {"dataset": dataset_anywhere, "environments": outcome.environments},
        (outcome.status, str(outcome.cause), outcome.notes, outcome.sweep, outcome.published),
        [job.key for job in plan.jobs()],
        outcome.timing and asdict(outcome.timing),
        data_key,
        code_digest(
            __name__, "soundstudy.results.rows", type(task_named(plan.manifest.task)).__module__
        ),
    )
    return replace(outcome, key=key)


def _status(error: StudyError) -> Status:
    if isinstance(error, UnsupportedError):
        return "unsupported"
    return "unavailable" if isinstance(error, UnavailableError) else "failed"


def _described(plan: CellPlan, study: Study) -> Outcome:
    """Returns the part of an outcome that is known before any job has run."""
    options = study.options
    environments = study.environments if plan.cell.protocol == "folds" else ()
    cell = plan.cell
    model = plan.candidate.settings
    platform = plan.opened.platform
    return Outcome(
        cell,
        key="",
        status="ok",
        manifest=plan.manifest,
        settings={
            "dataset": plan.dataset.as_json(),
            "model": model.as_json(),
            "platform": platform.as_json(),
            # Other rows' protocols are no input of this one.
            "evaluation": options.evaluation.as_json() | {"protocol": cell.protocol},
            "needs": options.needs.as_json(),
            "seeds": list(options.seeds),
            "monitoring": options.monitoring.as_json(),
            "environments": {each.name: each.as_json() for each in environments},
        },
        environments={e.name: {"source": e.source, "steps": e.steps} for e in environments},
        voting=options.evaluation.voting,
        budget=platform.limits(),
        supply=platform.supply(),
        device=plan.opened.device,
        may_know_test_clips=plan.may_know_test_clips,
        sweep=plan.candidate.sweep,
        notes=(*plan.candidate.notes, *_provenance(plan)),
        published=[
            entry.as_json()
            for entry in model.published
            if options.published
            and entry.dataset == cell.dataset
            and entry.precision in (None, cell.precision)
            and entry.platform in (None, cell.platform)
        ],
    )


def _provenance(plan: CellPlan) -> Iterator[str]:
    """Yields the notes of a model that was not trained in this study."""
    model = as_family(plan.candidate.settings)
    if plan.may_know_test_clips:
        yield "Trained elsewhere: its accuracy is too high if it was trained on any of these clips."
    elif model.learnt_from() is not None and not plan.refusal:
        yield "Trained earlier, and tested only on recordings that it has not learnt from."
    elif not model.trainable and not plan.refusal:
        yield "Trained elsewhere, and tested only on folds that its entry says it has not seen."
    if model.has_thresholds:
        yield "It keeps the thresholds that it was saved with."
    elif any(fold.split.split.validated_on == NO_UNSEEN_VALIDATION for fold in plan.folds):
        yield "No thresholds were chosen for it, since it may have learnt from all other sound."


def _with_bundle(outcome: Outcome, plan: CellPlan, failures: Mapping[Job, StudyError]) -> Outcome:
    if plan.refusal:
        raise plan.refusal
    conversion = plan.folds[0].bundle.conversion
    if conversion in failures:
        raise failures[conversion]
    bundle = load_bundle(conversion.folder)
    finding = plan.opened.platform.precheck(bundle)
    notes = (*outcome.notes, finding) if finding else outcome.notes
    return replace(outcome, params=bundle.params, macs=bundle.macs, notes=notes)


def _with_measurements(
    outcome: Outcome, plan: CellPlan, failures: Mapping[Job, StudyError], is_timed: bool
) -> Outcome:
    if plan.timing is None:
        raise plan.opened.problem or UnavailableError("No device.")
    for job in plan.jobs():
        if job in failures:
            raise failures[job]
    folds = tuple(map(_fold_result, plan.folds))
    trained = [fold.bundle.training.folder for fold in plan.folds if fold.bundle.training]
    return replace(
        outcome,
        settings=outcome.settings | {"method": as_family(plan.candidate.settings).method(trained)},
        timing=read_timing(plan.timing.folder) if is_timed else None,
        folds=folds,
        bundle_folder=plan.exported.validation.folder,
        trained_for=ALL_FOLDS if plan.final else folds[0].name,
    )


def _fold_result(fold: FoldPlan) -> FoldResult:
    training, validation = fold.bundle.training, fold.bundle.validation
    scored = {
        name: read_scores(job.folder, fold.sounds[name].clips, fold.sounds[name].heard_in)
        for name, job in fold.scoring.items()
    }
    validated = read_validated(validation.folder)
    split = fold.split.split
    rehearsed_on = frozenset(validated.rehearsed_on)
    if rehearsed_on:
        how = _rehearsal_in_words(rehearsed_on, fold.split.held_out.sides.train)
        split = replace(split, validated_on=how)
    trained = read_training(training.folder) if training else None
    return FoldResult(
        split, fold.seed, validation.folder, scored, trained, validated.merit, rehearsed_on
    )


def _rehearsal_in_words(rehearsed_on: frozenset[str], train: Sequence[Clip]) -> str:
    """`fine_tune: auto` trains a whole network only once, and so scores only one part."""
    scored_count = sum(clip.digest in rehearsed_on for clip in train)
    if 2 * scored_count < len(train):
        return "a part of the training folds"
    return "cross-validation within the training folds"


def sweep_outcomes(candidates: Sequence[Outcome]) -> Iterator[Outcome]:
    """Yields, for each sweep, the outcome of letting every fold pick its own candidate.

    One fold's validation clips are another's test clips, so a single winner for all folds would
    have been picked on the test set, and its test score would be too high.
    """
    rivals = defaultdict(list)
    for outcome in filter(_can_be_picked, candidates):
        rivals[replace(outcome.cell, model=outcome.sweep or "")].append(outcome)
    for sweep in rivals.values():
        sweep.sort(key=lambda outcome: outcome.macs or 0)  # so that the smaller of equals wins
        merits = np.array(
            [[fold.validation_accuracy for fold in each.folds] for each in sweep], float
        )
        if len(sweep) == 1 or not np.isnan(merits).any():
            yield _picked(sweep, merits)


def _picked(sweep: Sequence[Outcome], merits: NDArray[np.float64]) -> Outcome:
    """`merits` holds the validation score of each candidate in each fold."""
    picks = [sweep[at] for at in merits.argmax(0)]
    winner = sweep[merits.mean(1).argmax()]
    tally = Counter(pick.cell.model for pick in picks).most_common()
    note = (
        f"Each fold picked one of {counted(len(sweep), 'candidate')} on its own validation "
        f"sound ({'; '.join(f'{name} in {count}' for name, count in tally)}), and the scores "
        f"are those of that procedure. The costs and the model are those of "
        f"{winner.cell.model}, which did best over all validation clips."
    )
    return replace(
        winner,
        cell=replace(winner.cell, model=f"{winner.cell.model} (picked)"),
        key=digest([outcome.key for outcome in sweep]),
        folds=tuple(pick.folds[at] for at, pick in enumerate(picks)),
        sweep_winner=True,
        notes=(*winner.notes, note),
    )


def _can_be_picked(outcome: Outcome) -> bool:
    if outcome.timing is None or outcome.bundle_folder is None:
        return False
    hop_ms = load_bundle(outcome.bundle_folder).hop_ms
    verdict = cost_figures(outcome.timing, outcome.budget, hop_ms)["budget_verdict"]
    return verdict in ("within", "unknown")
