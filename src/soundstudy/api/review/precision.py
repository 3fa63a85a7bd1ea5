"""Samples a class's detections across their scores, and estimates precision from the answers."""

import heapq
import math
import random
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from soundstudy.api.review.page import Case, Review, review_of
from soundstudy.datasets.corrections import LEFT_OUT
from soundstudy.datasets.label_files.tables import TableRow, as_seconds, find_table
from soundstudy.engine.stages.classifying import Heard
from soundstudy.errors import InputError
from soundstudy.inference.answers import events_of
from soundstudy.records.bundle import Bundle
from soundstudy.text import counted, from_text

BAND_EDGES = (0.0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
_COLUMNS = ("file", "start", "end", "label", "detected", "band", "in band", "in band or above")
_AROUND_PEAK_S = 4.5
_TAIL = 0.025  # on each side of a 95% interval


def review_detections(
    recordings: Iterable[Heard], bundle: Bundle, name: str, count: int, channel: int | None
) -> Review:
    """Draws events at random from each band of scores, by the square root of the band's size.

    The page is shuffled and shows no scores, so answers to any first part of it are a fair sample.
    """
    chance = random.Random(0)
    sizes: Counter[float] = Counter()
    drawn: dict[float, list[tuple[float, Case]]] = defaultdict(list)
    for heard in recordings:
        for score, case in _detections(heard, bundle, name, channel):
            band = BAND_EDGES[bisect_right(BAND_EDGES, score) - 1]
            sizes[band] += 1
            heapq.heappush(drawn[band], (chance.random(), case))
            if len(drawn[band]) > count:
                heapq.heappop(drawn[band])
    turns = [
        (rank / math.sqrt(sizes[band]), band, case)
        for band in drawn
        for rank, (_, case) in enumerate(sorted(drawn[band], reverse=True))
    ]
    cases = []
    for _, band, case in sorted(turns, key=lambda turn: (turn[0], -turn[1]))[:count]:
        above = sum(size for other, size in sizes.items() if other >= band)
        sample = {"band": band, "in band": sizes[band], "in band or above": above}
        cases.append(replace(case, columns={**case.columns, **sample}))
    chance.shuffle(cases)
    summary = f"{bundle.model} detected no {name}. A lower --confidence finds more."
    if cases:
        summary = (
            f"{bundle.model} made {counted(sizes.total(), 'detection')} of {name}, and these are "
            f"{len(cases):,} from all scores. For the precision at each threshold, answer them in "
            "order, and give the saved table to `study review`."
        )
    return review_of(bundle, f"Detections of {name}", [summary], cases, channel)


def _detections(
    heard: Heard, bundle: Bundle, name: str, channel: int | None
) -> Iterator[tuple[float, Case]]:
    """Yields each event's score, and its case: of a long event, the part around its peak."""
    for event in events_of(heard.windows, bundle):
        if event.label != name:
            continue
        case = Case(
            heard.path,
            max(event.start_s, event.peak_s - _AROUND_PEAK_S),
            min(event.end_s, event.peak_s + bundle.window_ms / 1000 + _AROUND_PEAK_S),
            channel,
            heading=f"Is it {name}?",
            suggested=name,
            columns={"detected": name, "score": round(event.score, 6)},
        )
        yield event.score, case


@dataclass
class _Band:
    """The detections within a range of scores, and whether each that was checked is right."""

    size: int
    size_with_higher: int
    verdicts: list[bool] = field(default_factory=list)


@dataclass(frozen=True)
class PrecisionAt:
    """The share of the detections with at least this score that are right."""

    threshold: float
    detections: int
    checked: int
    right: int
    share: float | None  # None if no detection of some band was checked
    low: float  # of the 95% interval
    high: float


def read_precisions(table: Path) -> tuple[str, list[PrecisionAt], int]:
    """Returns the class, its precision at each threshold, and how many nobody could tell."""
    wanted = f"{', '.join(_COLUMNS)}. The page of `study review --class` saves them"
    rows = find_table(table, set(_COLUMNS).issubset, wanted).rows
    by_detection: dict[tuple[str, ...], list[TableRow]] = defaultdict(list)
    for row in rows:
        by_detection[row.text("file"), row.text("start"), row.text("end")].append(row)
    names = {from_text(row.text("detected")) for row in rows}
    if len(names) != 1:
        raise InputError(f"{table}: must hold the answers for one class, not {len(names)}.")
    name = names.pop()
    unclear = 0
    bands: dict[float, _Band] = {}
    for lines in by_detection.values():
        row = lines[0]
        labels = {from_text(line.text("label")).casefold() for line in lines}
        is_right = name.casefold() in labels
        edge = as_seconds(row.text("band"))  # reads a decimal comma too
        if edge is None or edge not in BAND_EDGES:
            raise row.error(f"`band` is '{row.text('band')}'. Leave it as the page saved it.")
        sizes = row.whole_number("in band"), row.whole_number("in band or above")
        band = bands.setdefault(edge, _Band(*sizes))
        if sizes != (band.size, band.size_with_higher) or len(band.verdicts) == band.size:
            raise row.error("this line is from another sample. Give one page's answers at a time.")
        if is_right or LEFT_OUT not in labels:
            band.verdicts.append(is_right)
        else:
            unclear += 1
    edges = sorted(bands)
    precisions = [
        _precision(edge, [bands[higher] for higher in edges[at:]]) for at, edge in enumerate(edges)
    ]
    return name, precisions, unclear


def _precision(threshold: float, bands: Sequence[_Band]) -> PrecisionAt:
    """Weights each band by its size. A band without answers may be all right or all wrong."""
    total = bands[0].size_with_higher
    bands = [band for band in bands if band.verdicts]
    checked = sum(len(band.verdicts) for band in bands)
    right = sum(sum(band.verdicts) for band in bands)
    if not (known := sum(band.size for band in bands)):
        return PrecisionAt(threshold, total, 0, 0, None, 0, 1)
    share = variance_factor = 0.0
    for band in bands:
        weight, answers = band.size / known, len(band.verdicts)
        share += weight * sum(band.verdicts) / answers
        variance_factor += weight**2 * (1 - answers / band.size) / answers
    low, high = _interval(share, variance_factor)
    least_right = max(right, low * known)
    most_right = min(known - (checked - right), high * known) + total - known
    estimate = share if known == total else None
    return PrecisionAt(
        threshold, total, checked, right, estimate, least_right / total, most_right / total
    )


def _interval(share: float, variance_factor: float) -> tuple[float, float]:
    """The Clopper-Pearson interval, at the effective sample size of `1 / variance_factor`."""
    from scipy.special import betaincinv

    if not variance_factor:
        return share, share
    right, wrong = share / variance_factor, (1 - share) / variance_factor
    low = betaincinv(right, wrong + 1, _TAIL) if right > 1e-9 else 0
    high = betaincinv(right + 1, wrong, 1 - _TAIL) if wrong > 1e-9 else 1
    return float(low), float(high)
