"""Makes the page of `study review`: one file with a player and a spectrogram for each case."""

import base64
import csv
import io
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import soundfile
from numpy.lib.stride_tricks import sliding_window_view

from soundstudy.audio.decode import Pcm, read_pcm
from soundstudy.datasets.classes import NO_CLASS
from soundstudy.datasets.corrections import LEFT_OUT, REPLACES
from soundstudy.hashing import digest
from soundstudy.inference.decisions import rule_of
from soundstudy.monitoring.writers import path_from
from soundstudy.records.bundle import Bundle
from soundstudy.results.pages import render_page
from soundstudy.text import csv_cells

Item = TypeVar("Item")
_CONTEXT_S = 1.0
_LONGEST_S = 30.0
_PLAYED_PEAK = 0.7 * 32768
_MAX_GAIN = 1000
_PICTURE_COLUMNS = 560
_FRAME_SAMPLES = 512
_PICTURE_RANGE_DB = 70


@dataclass(frozen=True)
class Case:
    """A stretch of a recording to listen to, with its label and what the model said of it."""

    path: Path
    start_s: float
    end_s: float
    channel: int | None
    heading: str
    details: str = ""
    name: str = ""  # of the recording, if the page is not to show its path
    label: str = ""  # the one that a correction would replace
    suggested: str = ""  # the answer that one key accepts; by default the label
    columns: Mapping[str, object] = field(default_factory=dict)  # more for the saved table


@dataclass(frozen=True)
class _Excerpt:
    """A case's sound with some context around it, as the page embeds it."""

    wav_base64: str
    jpeg_base64: str  # its spectrogram
    from_s: float
    until_s: float
    gain_db: float
    before_percent: float  # of its length, that is context
    after_percent: float


@dataclass(frozen=True)
class Review:
    """All that a page shows."""

    title: str
    paragraphs: Sequence[str]
    cases: Sequence[Case]
    class_names: Sequence[str]
    sample_rate_hz: int
    channel: int | None = None  # that a study must be told, to hear what the page played
    classes_overlap: bool = False  # several may sound in one case


def review_of(
    bundle: Bundle,
    title: str,
    paragraphs: Sequence[str],
    cases: Sequence[Case],
    channel: int | None = None,
) -> Review:
    """Returns a review with the model's classes and sample rate."""
    rate_hz, overlap = bundle.frontend.settings.sample_rate_hz, rule_of(bundle).overlapping
    return Review(title, paragraphs, cases, bundle.class_names, rate_hz, channel, overlap)


def taking_turns(queues: Iterable[Iterable[Item]], count: int) -> list[Item]:
    """Returns the first of each queue, then the second of each, and so on."""
    turns = chain.from_iterable(zip_longest(*queues))
    return list(islice((item for item in turns if item is not None), count))


def best_scores(class_names: Sequence[str], scores: Sequence[float]) -> str:
    ranked = sorted(zip(class_names, scores, strict=True), key=lambda pair: -pair[1])
    return ", ".join(f"{name} {score:.2f}" for name, score in ranked[:3])


def to_html(review: Review, page_path: Path) -> bytes:
    """The page needs no other file and no network. Its table's paths start from its folder."""
    choices = {name: name for name in review.class_names}
    choices |= {NO_CLASS: "None of the classes", LEFT_OUT: "Cannot tell: leave it out"}
    sounds = [_excerpt_of(case, review.sample_rate_hz) for case in review.cases]
    table = _table(review.cases, list(choices), page_path)
    page_digest = digest(table, [sound.wav_base64 for sound in sounds])
    return render_page(
        __package__,
        "page.html.j2",
        review=review,
        cards=list(zip(review.cases, sounds, strict=True)),
        choices=choices,
        highest_khz=review.sample_rate_hz / 2000,
        table=table,
        file_name=f"corrections-{page_digest[:6]}.csv",
    )


def _table(cases: Sequence[Case], labels: Sequence[str], page_path: Path) -> dict[str, Any]:
    """Cells are quoted here, so that the page's script only joins them."""
    more = cases[0].columns if cases else {}
    return {
        "header": _cells("file", "start", "end", REPLACES, "label", *more),
        "places": [
            _cells(path_from(page_path, case.path), round(case.start_s, 6), round(case.end_s, 6))
            for case in cases
        ],
        "replaced": [_cells(case.label) for case in cases],
        "labels": list(map(_cells, labels)),
        "more": [list(map(_cells, case.columns.values())) for case in cases],
    }


def _cells(*values: object) -> str:
    stream = io.StringIO()
    csv.writer(stream, quoting=csv.QUOTE_NONNUMERIC, lineterminator="").writerow(csv_cells(values))
    return stream.getvalue()


def _excerpt_of(case: Case, rate_hz: int) -> _Excerpt:
    from_s = max(0.0, case.start_s - _CONTEXT_S)
    until_s = min(case.end_s + _CONTEXT_S, from_s + _LONGEST_S)
    pcm = read_pcm(case.path, rate_hz, from_s, until_s, case.channel)
    pcm = np.pad(pcm, (0, max(0, _FRAME_SAMPLES - len(pcm))))
    played_s = len(pcm) / rate_hz
    # Field recordings are often too faint to hear.
    peak = max(1, np.abs(pcm.astype(int)).max())
    gain = int(np.clip(_PLAYED_PEAK / peak, 1, _MAX_GAIN))
    # FLAC would be smaller, but Chromium fails to seek in a short one.
    sound = io.BytesIO()
    soundfile.write(sound, pcm * np.int16(gain), rate_hz, format="WAV")
    return _Excerpt(
        wav_base64=base64.b64encode(sound.getvalue()).decode(),
        jpeg_base64=base64.b64encode(_spectrogram(pcm)).decode(),
        from_s=from_s,
        until_s=from_s + played_s,
        gain_db=20 * np.log10(gain),
        before_percent=100 * (case.start_s - from_s) / played_s,
        after_percent=100 * max(0, from_s + played_s - case.end_s) / played_s,
    )


def _spectrogram(pcm: Pcm) -> bytes:
    """Each column shows the loudest of its frames, so that no click falls between two."""
    from matplotlib.image import imsave

    hop = int(np.clip(len(pcm) // _PICTURE_COLUMNS, 1, _FRAME_SAMPLES // 2))
    padded = np.pad(pcm.astype(np.float32), _FRAME_SAMPLES // 2)
    frames = sliding_window_view(padded, _FRAME_SAMPLES)[::hop]
    magnitudes = np.abs(np.fft.rfft(frames * np.hanning(_FRAME_SAMPLES)))[:, 1:]
    first_frames = np.arange(_PICTURE_COLUMNS) * len(frames) // _PICTURE_COLUMNS
    levels_db = 20 * np.log10(np.maximum.reduceat(magnitudes, first_frames).T + 1)
    top_db = max(float(levels_db.max()), _PICTURE_RANGE_DB)
    bottom_db = top_db - _PICTURE_RANGE_DB
    picture = io.BytesIO()
    imsave(picture, levels_db, bottom_db, top_db, "magma", format="jpeg", origin="lower")
    return picture.getvalue()
