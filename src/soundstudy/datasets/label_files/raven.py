"""Reads Raven's selection tables: those of one recording, and those of a sequence of files."""

import os
import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from soundstudy.audio.folders import is_audio
from soundstudy.datasets.audio_files import MovedFiles, check_files, stem_of
from soundstudy.datasets.classes import DROPPED, NO_CLASS
from soundstudy.datasets.label_files.long_recordings import (
    LabelFile,
    RecordingsByStem,
    labelled_stem,
    read_long_recordings,
    recording_of,
)
from soundstudy.datasets.label_files.tables import (
    LabelTable,
    TableRow,
    check_decimal_marks,
    find_table,
)
from soundstudy.errors import InputError
from soundstudy.records.manifest import Clip
from soundstudy.spec.dataset import DatasetSettings
from soundstudy.text import first_few, from_text, normalised_words

_BEGIN, _END, FILE_OFFSET = "begin time (s)", "end time (s)", "file offset (s)"
_WARBLER_FILE = "sound.files"  # its times count from the start of each file
_FILE_COLUMNS = ("begin path", "begin file", _WARBLER_FILE)
_END_FILE_COLUMNS = ("end path", "end file")
_RAVENS_OWN = ("Selection", "View", "Channel")
_USUAL_LABELS = re.compile(r"annotations?|labels?|class|category|species( name)?|common name")
# Columns that hold no labels: Raven's own, of which most end in a unit, and those for remarks.
_NO_LABELS = re.compile(
    r"selection|view|channel|(begin|end) (file|path|date|clock time|date time|hour)|"
    r"sound\.files|selec|sel\.comment|(bottom|top)\.freq|.*\(.+\)|notes?|comments?|confidence|score|"
)
# What Raven, BirdNET and `study classify` put after the name of the recording.
_ENDING = re.compile(r"(\.table\.?\d+|\.birdnet)?\.selections?(\.table)?$", re.I)
_HEADER_WITHIN_BYTES = 2**14
# BirdNET writes one such selection for a file in which it found nothing.
_NO_CALL, _NO_CALL_SPAN = "nocall", (0, 3)
_SAME_TIME_S = 0.01


def read_raven(root: Path, settings: DatasetSettings) -> Iterator[Clip | str]:
    """`root` is a folder of recordings with their tables, or one table."""
    return read_long_recordings(root, settings, _read_if_table)


def _read_if_table(
    path: Path, recordings: RecordingsByStem, settings: DatasetSettings
) -> LabelFile | None:
    is_meant = path.suffix.lower() != ".txt" or labelled_stem(path) in recordings
    if is_meant or path == settings.path or is_selection_table(path):
        return read_selections(path, recordings, settings)
    return None


def is_selection_table(path: Path) -> bool:
    """Says whether a text file has the name or the header of a selection table."""
    if _ENDING.search(path.stem):
        return True
    try:
        with path.open("rb") as file:
            return bool(re.search(rb"(?i)begin\W+time\W+\(s\)", file.read(_HEADER_WITHIN_BYTES)))
    except OSError:
        return False


def read_selections(
    path: Path, recordings: RecordingsByStem, settings: DatasetSettings
) -> LabelFile:
    """Returns the selections as spans of the recordings in which they lie."""
    if not path.stat().st_size:
        return LabelFile(recording=_named_recording(path, recordings))
    wanted = "`Begin Time (s)` and `End Time (s)`"
    table = find_table(path, {_BEGIN, _END}.issubset, wanted, exact=_RAVENS_OWN)
    check_decimal_marks(table.rows, (_BEGIN, _END, FILE_OFFSET), table.usual_decimal_marks)
    file_column = _file_column(path, table)
    named = None if file_column and table.rows else _named_recording(path, recordings)
    if file_column and not table.rows and named not in recordings.values():
        return LabelFile()  # a table of many files, in which nothing was selected
    label_column = _label_column(path, table, settings)
    sequence = _Sequence(table, file_column, recordings)
    content = LabelFile(recording=named)
    seen = set()
    for given in table.rows:
        label = given.optional(label_column) if label_column else settings.label or ""
        row = _in_our_terms(given, label)
        if row.is_marker():
            content.markers.append(row)
            continue
        start_s, end_s = row.span()
        span = Clip(
            named or sequence.file_of(given, file_column),
            row.label() if _is_in_channel(given, settings.channel) else DROPPED,
            start_s=start_s,
            end_s=end_s,
            band_hz=row.band_hz(),
        )
        # A selection has a line for each view and channel that shows it.
        if (selection := (given.optional("selection"), span)) not in seen:
            seen.add(selection)
            content.spans += sequence.pieces_of(span, given)
            if not label:
                content.blanks.append(row)
    if _NO_CALL not in settings.classes:
        content.spans = _with_empty_files(content.spans)
    return content


def _file_column(path: Path, table: LabelTable) -> str:
    """Returns the column that names each selection's file, or an empty string."""
    column = next((name for name in _FILE_COLUMNS if name in table.header), "")
    if not column and any(_start_in_sequence_s(row) > _SAME_TIME_S for row in table.rows):
        raise InputError(
            f"{path}: is of a sequence of files, and does not name them. "
            "In Raven, add the measurement `Begin File` and save the table again."
        )
    has_file_times = FILE_OFFSET in table.header or column in ("", _WARBLER_FILE)
    if not has_file_times and len({row.text(column) for row in table.rows}) > 1:
        raise InputError(
            f"{path}: names several files, and its times count from the start of the first. "
            "In Raven, add the measurement `File Offset (s)` and save the table again."
        )
    return column


def _start_in_sequence_s(row: TableRow) -> float:
    """Returns the time at which the selection's file begins, in its sequence of files."""
    return row.seconds(_BEGIN) - row.seconds(FILE_OFFSET) if row.optional(FILE_OFFSET) else 0.0


class _Sequence:
    """Finds the files of a table's selections, of which some run on into the next file."""

    def __init__(self, table: LabelTable, file_column: str, recordings: RecordingsByStem) -> None:
        self._paths = list(recordings.values())
        self._moved = MovedFiles(self._paths)
        self._found: dict[str, Path] = {}
        self._end_column = next((name for name in _END_FILE_COLUMNS if name in table.header), "")
        # A model's last window may end beyond its file, but never runs into the next.
        rows = table.rows if file_column and not _is_model_output(table.header) else []
        starts_s = {self.file_of(row, file_column): _start_in_sequence_s(row) for row in rows}
        self._starts = sorted((start_s, path) for path, start_s in starts_s.items())

    def file_of(self, row: TableRow, column: str) -> Path:
        if (cell := row.text(column)) not in self._found:
            written = row.path.parent / from_text(cell).replace("\\", "/")
            self._found[cell] = self._moved.find(Path(os.path.normpath(written)), row.error)
        return self._found[cell]

    def pieces_of(self, span: Clip, row: TableRow) -> list[Clip]:
        """Returns a span for each file in which the selection lies."""
        if not self._starts:
            return [span]
        if row.optional(self._end_column):
            return self._up_to(self.file_of(row, self._end_column), span)
        # The selections of other files tell when those begin.
        end_s = row.seconds(_END)
        first = bisect_right(self._starts, row.seconds(_BEGIN) + _SAME_TIME_S, key=lambda s: s[0])
        last = bisect_right(self._starts, end_s - _SAME_TIME_S, key=lambda s: s[0])
        if not (row.optional(FILE_OFFSET) and (later := self._starts[first:last])):
            return [span]
        rest_s = round(end_s - later[-1][0], 6)
        return _across(span, [path for _, path in later], rest_s)

    def _up_to(self, last: Path, span: Clip) -> list[Clip]:
        """Returns the pieces of a span that ends in the file `last`."""
        if last == span.path:
            return [span]
        between = [path for path in self._paths if span.path < path < last]
        rest_s = (span.end_s or 0) - _duration_s(span.path)
        crossed = []
        for path in between:
            if rest_s <= _duration_s(path):
                break
            rest_s -= _duration_s(path)
            crossed.append(path)
        return _across(span, [*crossed, last], round(rest_s, 6)) if rest_s > 0 else [span]


def _duration_s(path: Path) -> float:
    return check_files([path], path.parent, None, None)[path].duration_s


def _across(span: Clip, later: Sequence[Path], rest_s: float) -> list[Clip]:
    """Returns the pieces of a span that runs through the later files, `rest_s` into the last."""
    crossed = [replace(span, path=path, start_s=0.0, end_s=None) for path in later[:-1]]
    last = replace(span, path=later[-1], start_s=0.0, end_s=rest_s)
    return [replace(span, end_s=None), *crossed, last]


def _is_model_output(columns: Iterable[str]) -> bool:
    return "confidence" in columns


def _is_in_channel(row: TableRow, channel: int | None) -> bool:
    return not (channel and row.optional("channel")) or row.whole_number("channel") == channel


def _in_our_terms(row: TableRow, label: str) -> TableRow:
    begin_s = row.seconds(_BEGIN)
    start_s = row.seconds(FILE_OFFSET) if FILE_OFFSET in row.cells else begin_s
    end_s = max(0.0, round(start_s + (row.seconds(_END) - begin_s), 9))
    cells = {"start": repr(start_s), "end": repr(end_s), "label": label}
    if not _is_model_output(row.cells):  # a model gives its own band, not the sound's
        cells |= {"low": row.optional("low freq (hz)"), "high": row.optional("high freq (hz)")}
    return replace(row, cells=cells)


def _with_empty_files(spans: Sequence[Clip]) -> list[Clip]:
    """Turns BirdNET's `nocall` selection into a label of no class for its whole file."""
    in_file = Counter(span.path for span in spans)

    def says_nothing_is_there(span: Clip) -> bool:
        is_alone = in_file[span.path] == 1
        return is_alone and span.label == _NO_CALL and (span.start_s, span.end_s) == _NO_CALL_SPAN

    return [Clip(span.path, NO_CLASS) if says_nothing_is_there(span) else span for span in spans]


def _label_column(path: Path, table: LabelTable, settings: DatasetSettings) -> str:
    """Finds the column of labels, which users name as they like. It is "" if there is none."""
    if given := normalised_words(settings.columns.get("label") or "").lower():
        if given not in table.header and table.rows:
            raise InputError(
                f"{path}: has no column `{given}`, which `columns` names for `label`. "
                f"It has {first_few(table.header, 20)}."
            )
        return given
    own = [name for name in table.header if not _NO_LABELS.fullmatch(name)]
    usual = list(filter(_USUAL_LABELS.fullmatch, own))
    candidates = usual if usual or settings.label else own
    found = [name for name in candidates if any(row.optional(name) for row in table.rows)]
    if not found and not settings.label:
        found = usual[:1]
    if len(found) == 1 or not table.rows or (settings.label and not found):
        return next(iter(found), "")
    if not found:
        raise InputError(
            f"{path}: no column says what the selections are. In Raven, add an annotation "
            "column such as `Species`, and fill it in. If all are of one class, give the dataset "
            "its name, as in `label: owl`."
        )
    raise InputError(
        f"{path}: `{found[0]}` and `{found[1]}` could both be the label. Choose one in the "
        f"dataset, as in `columns: {{label: {found[0]}}}`."
    )


def _named_recording(table: Path, recordings: RecordingsByStem) -> Path:
    """`night.Table.1.selections.txt` labels `night.wav`, beside it or elsewhere in the folder."""
    name = _ENDING.sub("", stem_of(table).name)
    names = [name]
    if name != table.stem:
        # A table that was given a name has that in place of `Table.1`.
        names.append(re.sub(r"\.[^\W\d][^.]*$", "", name))
    for each in names:
        stem = table.parent / each
        stem = stem_of(stem) if is_audio(stem) else stem
        if stem in recordings:
            return recordings[stem]
        alike = [path for other, path in recordings.items() if other.name == stem.name]
        if len(alike) > 1:
            raise InputError(
                f"{table}: could label {alike[0]} or {alike[1]}. Move it beside its recording."
            )
        if alike:
            return alike[0]
    return recording_of(table.parent / name, recordings)
