"""Writes a detector's false alarms and missed events as a table, and reads them back."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from soundstudy.records.bundle import load_bundle
from soundstudy.records.manifest import Clip, Manifest
from soundstudy.records.outcome import CLEAN, CLEAN_CLIPS, TEST_ON, Outcome
from soundstudy.tasks.detection.alarms import trials_of
from soundstudy.tasks.task import Line, Mistake

_MISSED, _FALSE_ALARM = "missed", "false alarm"
_SHORTEST_S = 0.01


def mistake_lines(outcome: Outcome) -> Iterator[list[object]]:
    """Yields a header, then each false alarm and missed event, at its place in a recording."""
    yield ["heard", "mistake", "class", "clip", "start_s", "end_s", "score", "fold", "seed"]
    bundles = [load_bundle(result.bundle_folder) for result in outcome.folds]
    for test_set in outcome.folds[0].scored:
        heard = test_set.environment or (CLEAN if test_set == CLEAN_CLIPS else TEST_ON)
        for trial in trials_of(outcome, bundles, test_set):
            track = trial.track
            model = trial.result.split.fold, trial.result.seed
            missed = track.events[~trial.alarms.found]
            for mistake, spans in ((_FALSE_ALARM, trial.alarms.false), (_MISSED, missed)):
                for span in spans:
                    clip, start_s, end_s = track.place_of(span)
                    place = [clip.name, round(start_s, 3), round(end_s, 3)]
                    yield [heard, mistake, track.name, *place, track.best_score(span), *model]


def alarm_errors(lines: Sequence[Line], manifest: Manifest) -> Iterator[Mistake | None]:
    """Yields each false alarm and missed event once, though several environments may list it.

    The worst false alarm has the highest score, and the worst miss the lowest. Mistakes on clean
    sound come first, because a review plays that.
    """
    wholes = [each.whole for each in manifest.recordings if each.whole.fold is not None]
    clips = {clip.name: clip for clip in (*manifest.clips, *manifest.negatives, *wholes)}
    listed: dict[tuple[str, Path], list[tuple[float, float]]] = defaultdict(list)
    for line in sorted(lines, key=lambda line: line["heard"] != CLEAN):
        start_s, end_s = float(line["start_s"]), float(line["end_s"])
        # An alarm of no length was raised in the margin of a composed stream.
        if line["heard"] == TEST_ON or end_s - start_s < _SHORTEST_S:
            continue
        if not (clip := clips.get(line["clip"])):
            yield None
            continue
        mistake = _as_mistake(line, clip, start_s, end_s)
        spans = listed[mistake.kind, clip.path]
        if any(start_s < other_end_s and other_s < end_s for other_s, other_end_s in spans):
            continue
        spans.append((start_s, end_s))
        yield mistake


def _as_mistake(line: Line, clip: Clip, start_s: float, end_s: float) -> Mistake:
    heard = line["heard"]
    name = line["class"]
    score = float(line["score"])
    details = f"Fold {line['fold']}. Highest score: {score:.2f}."
    if clip.label not in ("", name):
        details += f" The clip is labelled {clip.label}."
    if heard != CLEAN:
        details += f" This happened in the environment '{heard}', which is not played here."
    is_missed = line["mistake"] == _MISSED
    return Mistake(
        kind=f"{line['mistake']} {name}",
        order=(heard != CLEAN, score if is_missed else -score),
        clip=clip,
        start_s=start_s,
        end_s=end_s,
        label=name if is_missed else "",
        title=f"Missed {name}" if is_missed else f"False alarm for {name}",
        details=details,
    )
