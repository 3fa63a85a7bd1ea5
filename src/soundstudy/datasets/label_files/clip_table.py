"""Reads a CSV file or a workbook with a row for each clip, whatever its columns are called."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from soundstudy.audio.folders import is_audio
from soundstudy.datasets.audio_files import NamesOnDisk
from soundstudy.datasets.classes import DROPPED, NO_CLASS
from soundstudy.datasets.corrections import LEFT_OUT, REPLACES, Correction
from soundstudy.datasets.label_files.raven import FILE_OFFSET
from soundstudy.datasets.label_files.tables import (
    LabelTable,
    TableRow,
    as_seconds,
    blank_notes,
    check_decimal_marks,
    find_table,
    marker_notes,
)
from soundstudy.errors import InputError
from soundstudy.records.manifest import Clip
from soundstudy.spec.dataset import DatasetSettings
from soundstudy.text import first_few, from_text, normalised_words

# The name in the table of each column that we know. None says that the table lacks it.
Columns = Mapping[str, str | None]

_TIMES = ("start", "end", "duration")
_MILLISECONDS = r"(ms|msecs?|millis|milliseconds?)"
_UNIT = rf"( ?(in )?(s|secs?|seconds?|{_MILLISECONDS}))?"
# These match a name whose punctuation has become single spaces.
_USUAL_NAMES = {
    "file": r"((audio|sound|wav|clip) ?)?(file ?(name|path)?|path)|fname|audio|recording"
    r"|sound files",
    "label": r"((event|class|sound) ?)?label|(class|category|species)( ?name)?",
    "start": rf"((t|time|event) ?)?(start|begin|onset|from)( ?time)?{_UNIT}|t ?min{_UNIT}",
    "end": rf"((t|time|event) ?)?(end|stop|offset|to)( ?time)?{_UNIT}|t ?max{_UNIT}",
    "duration": rf"(event ?)?(duration|dur|length){_UNIT}",
    "fold": r"folds|k ?fold|fold ?(id|number)",
    "source": r"sources?( ?(id|file|recording))?",
    "group": r"groups?( ?(id|name))?",
    REPLACES: REPLACES,
}
# A frequency's column must name its unit. warbleR's do not, and are in kHz.
_FREQUENCY_NAMES = {
    "low": r"(low|min) ?freq(uency)? k?hz|bottom freq",
    "high": r"(high|max) ?freq(uency)? k?hz|top freq",
}
# A column with one of these words holds numbers that are not times.
_OTHER_NUMBERS = re.compile(
    r"\b(\w*id|index|idx|unnamed|file|number|count|take|target|class|site|year|channels?|selec|"
    r"salience|confidence|score|prob(ability)?|rating|quality|weight|lat(itude)?|lon(gitude)?|"
    r"lng|freq(uency)?|k?hz|(sample)?rate|db|snr|temp(erature)?)\b"
)


def read_table(root: Path, settings: DatasetSettings) -> Iterator[Clip | str]:
    """Each row names a file and its label, and may give a span, a fold, a source and a group."""
    _refuse_other_files(root)
    given: Columns = {
        key: name and normalised_words(name).lower() for key, name in settings.columns.items()
    }
    table = _find(root, given, needs_labels=not settings.label)
    columns = _columns(root, table.header, given)
    if {"status", "format_version"}.issubset(table.header):
        table = replace(table, rows=[_answer(row, columns["label"]) for row in table.rows])
    elif unused := [name for name in table.header if name and name not in columns.values()]:
        _refuse_unknown_times(root, table, unused, {**given, **columns})
        if REPLACES not in columns:
            yield f"Columns that are not used: {', '.join(unused)}."
    times = [columns[key] for key in _TIMES if key in columns]
    check_decimal_marks(table.rows, times, table.usual_decimal_marks)
    rows = [_in_our_terms(row, columns) for row in table.rows]
    if len(times) > 1:
        yield from _one_time_notes(rows)
    yield from marker_notes([row for row in rows if row.is_marker()])
    rows = _with_labels([row for row in rows if not row.is_marker()], settings.label, bool(times))
    yield from blank_notes([row for row in rows if not row.optional("label")])
    has_folds = any(row.optional("fold") for row in rows)
    names = NamesOnDisk()
    for row in rows:
        yield _clip(row, names, has_folds)


def _refuse_other_files(root: Path) -> None:
    if root.is_dir():
        raise InputError(f"{root}: is a folder. Give the `path` of the table, such as labels.csv.")
    if is_audio(root):
        raise InputError(f"{root}: is one recording. Give a folder of them, or their label table.")
    if root.suffix.lower() in (".xls", ".ods", ".numbers"):
        raise InputError(f"{root}: this kind of workbook is not read. Save it as .xlsx or CSV.")


def _find(path: Path, given: Columns, needs_labels: bool) -> LabelTable:
    needed = ("file", "label") if needs_labels else ("file",)
    names = ", ".join(str(given.get(key, key)) for key in needed)
    table = find_table(
        path,
        lambda header: all(_candidates(key, header, given) for key in needed),
        f"{names}. Add that header, or give their names in the dataset, as in "
        "`columns: {file: take, label: bird}`. If all rows are of one class, write `label: owl`",
    )
    if FILE_OFFSET in table.header and FILE_OFFSET not in given.values():
        raise InputError(f"{path}: is a Raven selection table. Read it with `use: raven`.")
    return table


def _answer(row: TableRow, column: str) -> TableRow:
    """Reads a row of `study classify`, which leaves the label empty where it gives no class."""
    if row.optional(column) or row.optional("status") not in ("unknown", "quiet"):
        return row
    return replace(row, cells=row.cells | {column: "(unknown)"})


def _one_time_notes(rows: Sequence[TableRow]) -> Iterator[str]:
    lines = [str(r.line) for r in rows if bool(r.optional("start")) != bool(r.optional("end"))]
    if lines:
        yield f"Lines with one time only start or end with the file: {first_few(lines)}."


def _with_labels(rows: Sequence[TableRow], of_all: str | None, has_times: bool) -> list[TableRow]:
    """Fills in the empty labels. In a table of events, a row with only a file has no class."""
    if any(row.optional("label") for row in rows):
        of_all = None
    labelled = []
    for row in rows:
        label = row.optional("label")
        is_span = row.optional("start") or row.optional("end")
        if not label and has_times and not is_span and REPLACES not in row.cells:
            label = NO_CLASS
        label = label or of_all or ""
        if not label and (not is_span or REPLACES in row.cells):
            raise row.error(
                f"`label` is empty. Fill it in, write {NO_CLASS} if none of the classes sounds "
                "there, or delete the row."
            )
        labelled.append(replace(row, cells=row.cells | {"label": label}))
    return labelled


def _clip(row: TableRow, names: NamesOnDisk, has_folds: bool) -> Clip:
    start_s, end_s = row.span()
    clip = Clip(
        _file(row, names),
        DROPPED if row.label().casefold() == LEFT_OUT else _spelt_as_ours(row.label()),
        fold=row.whole_number("fold") if has_folds else None,
        source=normalised_words(row.optional("source")),
        group=normalised_words(row.optional("group")) or None,
        start_s=start_s,
        end_s=end_s,
        band_hz=row.band_hz(),
    )
    if REPLACES not in row.cells:
        return clip
    return Correction(**vars(clip), replaces=_spelt_as_ours(from_text(row.optional(REPLACES))))


def _spelt_as_ours(label: str) -> str:
    return NO_CLASS if label.casefold() == NO_CLASS else normalised_words(label)


def _words(name: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", name))


def _candidates(key: str, header: list[str], given: Columns) -> list[str]:
    """Returns the names in the header that could be the column `key`."""
    if key in given:
        return [name for name in header if name == given[key]]
    free = [name for name in header if name not in given.values()]
    if key in free:
        return [key]
    usual = [name for name in free if re.fullmatch(_USUAL_NAMES[key], _words(name))]
    # These two hold the classes only if no other column does. Otherwise they hold remarks.
    return usual or [name for name in free if key == "label" and name in ("labels", "tags")]


def _columns(path: Path, header: list[str], given: Columns) -> dict[str, str]:
    """Returns the table's own name for each column that it has."""
    found = {key: _candidates(key, header, given) for key in _USUAL_NAMES}
    # An offset is the end after an onset, but the start before a duration or another end.
    offsets = [name for name in header if re.fullmatch(f"offset{_UNIT}", _words(name))]
    ends = [name for name in found["end"] if name not in offsets]
    if offsets and not found["start"] and "start" not in given and offsets[0] not in given.values():
        found["start"] = offsets if ends or found["duration"] else []
        found["end"] = ends
    # A duration alone may be the file's, or that of a span whose start has a name that we lack.
    if found["end"] or not (found["start"] or "duration" in given):
        found["duration"] = []
    for key, names in found.items():
        if (name := given.get(key)) and name not in header:
            raise InputError(
                f"{path}: has no column `{name}`, which `columns` names for `{key}`. "
                f"It has {first_few(header, 20)}."
            )
        if len(names) > 1:
            raise InputError(
                f"{path}: `{names[0]}` and `{names[1]}` could both be the clip's {key}. Choose "
                f"one in the dataset, as in `columns: {{{key}: {names[0]}}}`."
            )
    return {key: names[0] for key, names in found.items() if names} | _band_columns(header)


def _band_columns(header: list[str]) -> dict[str, str]:
    found = {
        key: name
        for key, pattern in _FREQUENCY_NAMES.items()
        for name in header
        if re.fullmatch(pattern, _words(name))
    }
    return found if found.keys() == _FREQUENCY_NAMES.keys() else {}


def _refuse_unknown_times(
    path: Path, table: LabelTable, unused: list[str], columns: Columns
) -> None:
    """Refuses an unused column that looks like times, since ignoring it would mislabel sound."""
    has_end = "end" in columns or "duration" in columns
    if "start" in columns and (has_end or columns["start"] is None):
        return
    for name in unused:
        cells = [row.cells[name] for row in table.rows if row.cells[name]]
        times = [cell for cell in cells if as_seconds(cell.removesuffix("s").strip()) is not None]
        if 2 * len(times) > len(cells) and not _OTHER_NUMBERS.search(_words(name)):
            key = "end" if "start" in columns else "start"
            raise InputError(
                f"{path}: the column `{name}` could hold times, and no column gives the clips' "
                f"{key}. Name the columns of the `start` and of the `end` or `duration` in the "
                f"dataset, as in `columns: {{{key}: {name}}}`. If the clips run to the {key} of "
                f"their files, write `columns: {{{key}: null}}`."
            )


def _in_our_terms(row: TableRow, columns: Mapping[str, str]) -> TableRow:
    """Returns the row under our names, with a start and an end in seconds."""
    cells = {key: row.cells[name] for key, name in columns.items()}
    for key in filter(cells.get, _TIMES):
        is_ms = ":" not in cells[key] and re.search(f"{_MILLISECONDS}$", _words(columns[key]))
        cells[key] = repr(row.seconds(columns[key]) / (1000 if is_ms else 1))
    if cells.get("duration"):
        cells["end"] = repr(round(float(cells.get("start") or 0) + float(cells["duration"]), 9))
    for key in cells.keys() & _FREQUENCY_NAMES:
        if not _words(columns[key]).endswith(" hz"):
            cells[key] = repr(1000 * (as_seconds(cells[key]) or 0))
    return replace(row, cells=cells)


def _file(row: TableRow, names: NamesOnDisk) -> Path:
    """Returns the path of a row's recording, which is relative to the table."""
    written = from_text(row.text("file")).replace("\\", "/")
    if written.startswith("~/"):
        written = str(Path.home() / written[2:])
    path = Path(os.path.normpath(row.path.parent / written))
    if REPLACES in row.cells and not names.find(path):
        # A browser saves the table wherever its user likes, and not beside the page.
        below = re.sub(r"^(\.\.?/)+", "", written)
        places = (names.find(folder / below) for folder in row.path.parents)
        return next(filter(None, places), path)
    if written.isascii() and REPLACES not in row.cells:
        return path
    return names.find(path) or path
