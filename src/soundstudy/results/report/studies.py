"""Puts several studies into one report, and says where their test clips differ."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import combinations

from soundstudy.records.outcome import CLEAN
from soundstudy.results.comparison import compare, unlike_places
from soundstudy.results.ranking import scores_of
from soundstudy.results.report.selection import Report
from soundstudy.results.rows import Row, ScoredRow, changed, grouped, places, scored
from soundstudy.text import counted, first_few

# A row's test clips: each one's `label` and `fold`, by its name. It is empty if they are not kept.
ClipReader = Callable[[Row], Mapping[str, Mapping[str, str]]]


def combined(rows: list[Row], read_clips: ClipReader) -> Report:
    """Takes the rows of several studies before comparison, and ranks those that share test clips.

    Models are prefixed with their study's name while they are compared and shown, and so are
    datasets whose clips differ. Code that groups rows by name then keeps them apart.
    """
    names: dict[str | None, Mapping[str, str]] = {}
    remarks = list(_lone_datasets(rows))
    ranked: dict[str | None, Row] = {}
    for of_dataset in grouped(rows, "dataset"):
        dataset = of_dataset[0]["dataset"]
        contests = _contests(of_dataset)
        for contest in contests:
            title = f"{dataset} of {_studies(contest)}" if len(contests) > 1 else dataset
            for row in contest:
                names[row["run_id"]] = {"dataset": title, "model": f"{row['study']}/{row['model']}"}
            compared, said = _ranked([changed(row, **names[row["run_id"]]) for row in contest])
            ranked |= {row["run_id"]: row for row in compared}
            remarks += said
        samples = [sample for contest in contests if (sample := _sample(contest))]
        remarks += (_difference(*pair, read_clips) for pair in combinations(samples, 2))
    own = [changed(ranked[r["run_id"]], dataset=r["dataset"], model=r["model"]) for r in rows]
    return Report(own, remarks=remarks, names=names)


def _studies(rows: Sequence[Row]) -> str:
    return " and ".join(dict.fromkeys(str(row["study"]) for row in rows))


def _lone_datasets(rows: list[Row]) -> Iterator[str]:
    for same in grouped(rows, "dataset"):
        if len(grouped(same, "study")) < len(grouped(rows, "study")):
            yield f"{same[0]['dataset']} was tested only in {_studies(same)}."


def _sample(rows: Sequence[Row]) -> ScoredRow | None:
    """Returns a row that was tested on the clips that these rows are ranked on."""
    return next((row for row in scored(rows) if not row["leaking"]), None)


def _contests(rows: list[Row]) -> list[list[Row]]:
    """Groups one dataset's rows by whether their studies' scores can be paired clip by clip."""
    found: dict[object, list[Row]] = {}
    unscored = []
    for of_study in grouped(rows, "study"):
        if row := _sample(of_study):
            evidence = row.get("evidence", {}).get(row["ranked_by"])
            parts = len(evidence["changes"]) if evidence else 0
            terms = row["test_set"], row["ranked_by"], row["false_alarm_limit"], parts
            found.setdefault(terms, []).extend(of_study)
        else:
            unscored += of_study
    first, *others = list(found.values()) or [[]]
    return [first + unscored, *others]


def _ranked(rows: list[Row]) -> tuple[list[Row], list[str]]:
    """Ranks rows that share their test clips, but not on sound that differs or that some lack."""
    ran = [row for row in scored(rows) if not row["leaking"]]
    if len(grouped(ran, "study")) < 2:
        return compare(rows), []
    remarks = [
        f"{rows[0]['dataset']}: {_studies(ran)} have the same "
        f"{counted(ran[0]['clips'], 'test clip')}, so their rows are ranked together."
    ]
    unlike = unlike_places(ran)
    remarks += (_sound_difference(ran, place) for place in unlike)
    ranked_in, *others = dict.fromkeys(row["ranked_in"] for row in ran)
    if others or ranked_in in unlike:
        rows = [changed(row, ranked_in=CLEAN) for row in rows]
        remarks.append("The studies rank by different sound, so the clean clips decide here.")
    if len(grouped(ran, "needs_score", "needs_battery_days")) > 1:
        rows = [changed(row, needs_score=None, needs_battery_days=None) for row in rows]
        remarks.append("The studies have different `needs`, so none count here.")
    return compare(rows), remarks


def _sound_difference(rows: list[ScoredRow], place: str) -> str:
    having = [row for row in rows if place in places(row)]
    heard = {same[0]["study"]: scores_of(same[0], place) for same in grouped(having, "study")}
    told = {study: f"{of.get('name', place)} ({of['steps']})" for study, of in heard.items()}
    if len(set(told.values())) > 1:
        how = "; ".join(f"{study} has {text}" for study, text in told.items())
    elif all(scores.get("sound_digest") for scores in heard.values()):
        how = "its steps agree, but its recordings, labels or seed do not"
    else:
        how = "an earlier release kept no digest of it"
    return f"{place} is not shown to be the same sound in each study, so it ranks no row: {how}."


def _difference(one: ScoredRow, other: ScoredRow, read_clips: ClipReader) -> str:
    """Says why two studies' rows on one dataset are ranked apart."""
    start = f"{one['dataset']}: {one['study']} and {other['study']}"
    if bool(one["sound_digest"]) != bool(other["sound_digest"]):
        return (
            f"{start} are ranked apart, since an earlier release ran one of them and kept no "
            "digest of its sound. Run it again to compare them."
        )
    if one["test_set"] == other["test_set"]:
        return (
            f"{start} have the same test clips, but are ranked apart, since their tasks, groups, "
            "rates of false alarms or releases differ."
        )
    ours, theirs = read_clips(one), read_clips(other)
    found = [f"{one['study']} has {one['clips']:,} and {other['study']} has {other['clips']:,}"]
    if ours and theirs:
        shared = [name for name in ours if name in theirs]
        differing = {
            f"only in {one['study']}": [name for name in ours if name not in theirs],
            f"only in {other['study']}": [name for name in theirs if name not in ours],
            "labelled differently": [n for n in shared if ours[n]["label"] != theirs[n]["label"]],
            "in another fold": [n for n in shared if ours[n]["fold"] != theirs[n]["fold"]],
        }
        found += [
            f"{len(clips):,} {'is' if len(clips) == 1 else 'are'} {how} ({first_few(clips, 2)})"
            for how, clips in differing.items()
            if clips
        ] or ["their names and labels agree, but their sound does not"]
    return f"{start} have different test clips, and are ranked apart: {'; '.join(found)}."
