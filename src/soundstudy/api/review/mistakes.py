"""Finds a row's worst mistakes in the tables that its study logged."""

from collections import Counter
from collections.abc import Iterable

from soundstudy.api.review.page import Case, Review, best_scores, review_of, taking_turns
from soundstudy.datasets.audio_files import OnProgress
from soundstudy.datasets.classes import NO_CLASS
from soundstudy.engine.planning.examples import load_examples
from soundstudy.errors import InputError
from soundstudy.results.tracking.store import fetch_answers, fetch_bundle
from soundstudy.spec.dataset import DatasetSettings
from soundstudy.tasks.task import Mistake, task_named
from soundstudy.text import counted

_MOST_OF_A_RECORDING = 2  # before every other recording has had its turn
_CAUTION = (
    "These are test clips, and only those that the model got wrong. Change a label only where you "
    "can hear that it is wrong, since such changes can only raise this model's figures."
)


def review_mistakes(run_id: str, count: int, on_progress: OnProgress | None = None) -> Review:
    """Chooses the worst mistakes of a row's folds, or of one fold, with the first seed."""
    bundle = fetch_bundle(run_id)[0]
    task = task_named(bundle.task)
    cell, dataset, lines = fetch_answers(run_id, task.mistakes_table)
    if cell["protocol"] != "folds":
        raise InputError(f"Run {run_id} tests single windows. Review the row that uses folds.")
    manifest = load_examples(DatasetSettings.model_validate(dataset), task.name, on_progress)
    seed = cell.get("seed", lines[0]["seed"] if lines else "")
    lines = [line for line in lines if line["seed"] == seed]
    lines = [line for line in lines if line["fold"] == cell.get("fold", line["fold"])]
    found = list(task.mistakes(lines, manifest))
    mistakes = sorted(filter(None, found), key=lambda mistake: mistake.order)
    kinds = sorted({mistake.kind for mistake in mistakes})
    by_kind = [[mistake for mistake in mistakes if mistake.kind == kind] for kind in kinds]
    cases = taking_turns(map(_spread, by_kind), count)
    fold = f" in fold {cell['fold']}" if "fold" in cell else ""
    shown = f", of which these are the worst {len(cases):,}" if len(cases) < len(mistakes) else ""
    paragraphs = [
        f"{cell['model']} ({cell['precision']}, on {cell['platform']}) made "
        f"{counted(len(found), 'mistake')}{fold}{shown}. Its run is {run_id}."
    ]
    if lost := len(found) - len(mistakes):
        if not mistakes:
            raise InputError(
                f"Dataset '{manifest.name}' has changed since run {run_id}. Run it again."
            )
        paragraphs.append(f"Not shown, as the dataset has changed since the study: {lost:,}.")
    title = f"Mistakes of {cell['model']} on {cell['dataset']}"
    return review_of(bundle, title, [*paragraphs, _CAUTION] if cases else paragraphs, cases)


def _spread(mistakes: Iterable[Mistake]) -> list[Case]:
    """Lets recordings take turns, so that one odd recording does not fill the page."""
    seen: Counter[str] = Counter()
    rounds = []
    for mistake in mistakes:
        source = mistake.clip.source
        rounds.append((seen[source] // _MOST_OF_A_RECORDING, _case_of(mistake)))
        seen[source] += 1
    return [case for _, case in sorted(rounds, key=lambda pair: pair[0])]


def _case_of(mistake: Mistake) -> Case:
    clip, details = mistake.clip, mistake.details
    if scores := mistake.scores:
        details += f" Scores: {best_scores(list(scores), list(scores.values()))}."
    return Case(
        clip.path,
        mistake.start_s,
        mistake.end_s,
        clip.channel,
        mistake.title,
        details,
        name=clip.name if clip.end_s is None else clip.name.rpartition("@")[0],
        label=mistake.label or NO_CLASS,
    )
