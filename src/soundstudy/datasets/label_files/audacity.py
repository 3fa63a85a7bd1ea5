"""Reads long recordings, each beside the label file that Audacity exports."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from soundstudy.datasets.label_files.long_recordings import (
    LabelFile,
    RecordingsByStem,
    labelled_stem,
    read_long_recordings,
    recording_of,
)
from soundstudy.datasets.label_files.raven import is_selection_table, read_selections
from soundstudy.datasets.label_files.tables import TableRow, check_decimal_marks, read_text
from soundstudy.errors import InputError
from soundstudy.records.manifest import Clip
from soundstudy.spec.dataset import DatasetSettings
from soundstudy.text import normalised

_NUMBER = re.compile(r"[-+]?[.,]?\d")
_LAYOUT = "Each line is a start and an end in seconds and a label, with tabs between them."


def read_audacity(root: Path, settings: DatasetSettings) -> Iterator[Clip | str]:
    """Raven's tables are text files too, and are read where they lie among Audacity's."""
    return read_long_recordings(root, settings, _read_labels)


def _read_labels(
    path: Path, recordings: RecordingsByStem, settings: DatasetSettings
) -> LabelFile | None:
    if is_selection_table(path):
        return read_selections(path, recordings, settings)
    if (stem := labelled_stem(path)) not in recordings and not _holds_labels(path):
        return None
    audio = recording_of(stem, recordings)
    rows = _rows(path)
    markers = [row for row in rows if row.is_marker()]
    rows = [row for row in rows if not row.is_marker()]
    if settings.label and not any(row.optional("label") for row in rows):
        rows = [replace(row, cells=row.cells | {"label": settings.label}) for row in rows]
    blanks = [row for row in rows if not row.optional("label")]
    return LabelFile([_clip(audio, row) for row in rows], markers, audio, blanks)


def _holds_labels(path: Path) -> bool:
    try:
        return bool(_rows(path))
    except InputError:
        return False


def _clip(audio: Path, row: TableRow) -> Clip:
    start_s, end_s = row.span()
    return Clip(audio, row.label(), start_s=start_s, end_s=end_s, band_hz=row.band_hz())


def _rows(path: Path) -> list[TableRow]:
    rows: list[TableRow] = []
    title = None
    for number, line in enumerate(read_text(path).split("\n"), 1):
        cells = _cells(line)
        # A backslash starts the frequency range of the label above.
        if rows and cells[:1] == ["\\"]:
            rows[-1].cells.update(zip(("low", "high"), cells[1:], strict=False))
        if not cells or cells[0] == "\\":
            continue
        row = TableRow(path, number, dict(zip(("start", "end", "label"), cells, strict=False)))
        # A first label with one mistyped time must not pass for a title or a header.
        times = cells[:2] if "\t" in line.strip() else cells[:1]
        if not rows and not any(map(_NUMBER.match, times)):
            title = title or row
        elif not 2 <= len(cells) <= 3 or ("\t" not in line and not _NUMBER.match(cells[1])):
            raise row.error(f"cannot read {line.strip()[:60]!r}. {_LAYOUT}")
        else:
            rows.append(row)
    if title and not rows:
        raise title.error(f"this is not a label. {_LAYOUT}")
    check_decimal_marks(rows, ("start", "end"), usual=".,")
    return rows


def _cells(line: str) -> list[str]:
    """Splits a line at its tabs or, if an editor has replaced those, at its first spaces."""
    tabbed = line.strip().split("\t")
    return [_unquoted(cell) for cell in (tabbed if len(tabbed) > 2 else line.split(maxsplit=2))]


def _unquoted(cell: str) -> str:
    """Removes the quotes that a spreadsheet may add when it saves Audacity's file again."""
    quoted = re.fullmatch(r'"((?:[^"]|"")*)"', cell.strip())
    return normalised(quoted[1].replace('""', '"') if quoted else cell)
