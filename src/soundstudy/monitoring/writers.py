"""Writes windows, events and intervals as lines of text, CSV, JSON, or labels for an editor."""

import csv
import json
import math
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, Literal, TextIO

from soundstudy.audio.folders import real_path
from soundstudy.inference.answers import HeardEvent, TimedAnswer, Window
from soundstudy.monitoring.clock import later
from soundstudy.monitoring.intervals import Interval, answers_of
from soundstudy.text import csv_cells, escaped, utf_8

FORMAT_VERSION = 1
Format = Literal["text", "csv", "jsonl", "audacity", "raven"]
Per = Literal["window", "event", "interval"]
Record = Window | HeardEvent | Interval
_COLUMN_PREFIXES = {"scores": "score", "shares": "share", "counts": "count"}
_CALIBRATION_DB_SPL = 94  # one pascal
_SINE_DBFS = 10 * math.log10(0.5)  # `level_dbfs` of a sine at full scale, a data sheet's 0 dBFS


def spl_offset_db(sensitivity_dbfs: float) -> float:
    """Returns what turns a `level_dbfs` into dB SPL, given a microphone's data sheet."""
    return _CALIBRATION_DB_SPL - (sensitivity_dbfs + _SINE_DBFS)


def answer_names(class_names: Sequence[str]) -> list[str]:
    """Returns a name for each answer. QUIET and UNKNOWN come last, named unlike any class."""
    names = [escaped(name) for name in class_names]
    for name in ("(quiet)", "(unknown)"):
        while name in names:
            name = f"({name})"
        names.append(name)
    return names


def absolute(path: Path) -> Path:
    """Keeps the names of links, unless the path goes back up through one."""
    return real_path(path) if ".." in path.parts else path.absolute()


def path_from(table: Path, file: Path) -> str:
    """Returns a file's path from a table's own folder, where a dataset looks for it."""
    path = absolute(file)
    with suppress(ValueError):  # they lie on different drives
        path = Path(os.path.relpath(path, real_path(table).parent))
    return utf_8(path.as_posix()).decode()


@dataclass(frozen=True)
class Describer:
    """Turns records into the fields that every output format shares."""

    class_names: Sequence[str]
    alerts: frozenset[str] = frozenset()
    started_at: datetime | None = None
    sensitivity_dbfs: float | None = None
    file: str | None = None  # as the table names it
    path: Path | None = None  # of that file, from the root
    site: str | None = None  # in a table of intervals that are added up across files
    # In a table of many files, some lines may have no time, and some no file.
    always_timed: bool = False
    always_named: bool = False

    def fields(self, record: Record) -> dict[str, Any]:
        """Returns the record as JSON Lines has it."""
        fields = self._place(record)
        fields |= {"status": record.status, "label": record.label}
        if isinstance(record, Interval):
            fields["share"] = record.share
        else:
            fields["score"] = _score(record.score)
        fields["level_dbfs"] = round(record.level_dbfs, 2)
        if self.sensitivity_dbfs is not None:
            fields["level_db_spl"] = round(self.level(record.level_dbfs), 2)
        fields["alert"] = self.is_alert(record)
        if isinstance(record, Interval):
            fields |= {"unknown_share": record.unknown_share, "quiet_share": record.quiet_share}
            fields["recorded_s"] = round(record.recorded_s, 3)
            fields |= {"counts": record.counts, "shares": record.shares}
        elif isinstance(record, Window):
            scores = map(_score, record.scores.tolist())
            fields["scores"] = dict(zip(self.class_names, scores, strict=True))
            fields["labels"] = record.labels
        return fields

    def _place(self, record: Record) -> dict[str, Any]:
        fields: dict[str, Any] = {} if self.site is None else {"site": self.site}
        if self.file is not None:
            fields["file"] = self.file
        if self.file is not None or self.site is None:
            fields |= {"start_s": round(record.start_s, 6), "end_s": round(record.end_s, 6)}
        elif self.always_named:
            fields |= dict.fromkeys(("file", "start_s", "end_s"))
        if self.started_at:
            time = later(self.started_at, record.start_s)
            fields["time"] = time.isoformat(timespec="milliseconds")
        elif self.always_timed:
            fields["time"] = None
        return fields

    def columns(self, record: Record) -> dict[str, Any]:
        """Returns the fields with a column for each class, as CSV has them."""
        columns: dict[str, Any] = {}
        for key, value in self.fields(record).items():
            if key in _COLUMN_PREFIXES:
                columns |= {f"{_COLUMN_PREFIXES[key]} {name}": value[name] for name in value}
            elif key != "labels":
                columns[key] = value
        return columns

    def level(self, level_dbfs: float) -> float:
        """Returns the level in `level_unit`."""
        sensitivity = self.sensitivity_dbfs
        return level_dbfs + (0 if sensitivity is None else spl_offset_db(sensitivity))

    @property
    def level_unit(self) -> str:
        return "dBFS" if self.sensitivity_dbfs is None else "dB SPL"

    def is_alert(self, record: Record) -> bool:
        """An interval is marked if it holds a class of the alert list at all."""
        if isinstance(record, Interval):
            return any(record.shares[name] for name in self.alerts)
        if isinstance(record, Window) and not self.alerts.isdisjoint(record.labels):
            return True
        return record.label in self.alerts

    def when(self, record: TimedAnswer) -> str:
        """Returns the record's start as a clock time if one is known, or else as h:m:s."""
        if self.started_at:
            return f"{later(self.started_at, record.start_s):%Y-%m-%d %H:%M:%S}"
        minutes, tenths = divmod(round(record.start_s * 10), 600)
        return f"{minutes // 60:02}:{minutes % 60:02}:{tenths / 10:04.1f}"


class LineWriter:
    """Flushes each record, so that a reader sees it at once and a crash loses nothing."""

    def __init__(
        self,
        stream: TextIO,
        form: Format,
        describer: Describer,
        highest_hz: float = 0,
        channel: int | None = None,
    ) -> None:
        """A Raven selection lies in the `channel` that the model heard, up to its `highest_hz`."""
        self._stream = stream
        self._describer = describer
        self._names = answer_names(describer.class_names)
        self._name_width = min(40, max(map(len, self._names)))
        # Quoting all text also protects a lone carriage return, and a spreadsheet's semicolons.
        self._table = csv.writer(stream, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
        self._write = {
            "text": self._text,
            "csv": self._csv,
            "jsonl": self._jsonl,
            "audacity": self._audacity,
            "raven": self._raven,
        }[form]
        self._write_header = {"csv": self._csv_header, "raven": self._raven_header}.get(form)
        self._tabbed = csv.writer(stream, delimiter="\t", lineterminator="\n")
        self._highest_hz, self._channel = highest_hz, channel
        self._selections = 0
        self._earlier_s = 0.0

    def begin(self, describer: Describer, earlier_s: float = 0) -> None:
        """Turns to the next recording, which follows `earlier_s` of others."""
        self._describer, self._earlier_s = describer, earlier_s

    def write(self, record: Record) -> None:
        self._head(record)
        self._write(record)
        self._stream.flush()

    def finish(self) -> None:
        """A table without events still names its columns."""
        self._head(HeardEvent(0, 0, 0, None, 0, 0))
        self._stream.flush()

    def _head(self, record: Record) -> None:
        if self._write_header:
            self._write_header(record)
            self._write_header = None

    def _text(self, record: Record) -> None:
        describer = self._describer
        cells = [] if describer.site is None else [escaped(describer.site)]
        cells.append(describer.when(record))
        if isinstance(record, Window):
            answers = answers_of(record, describer.class_names)
        else:
            answers = [record.answer]
            cells.append(f"{record.end_s - record.start_s:7.1f} s")
        cells.append(" + ".join(self._names[answer] for answer in answers).ljust(self._name_width))
        if isinstance(record, Interval):
            cells.append(f"{record.share:4.0%}")
        else:
            cells.append(" " * 4 if math.isnan(record.score) else f"{record.score:.2f}")
        cells.append(f"{describer.level(record.level_dbfs):4.0f} {describer.level_unit}")
        if isinstance(record, Interval):
            counts = [f"{escaped(name)} {n:,}" for name, n in record.counts.items() if n]
            cells.append(f"events: {', '.join(counts) or 'none'}")
        if describer.file:
            cells.append(escaped(describer.file))
        if describer.is_alert(record):
            cells.append("ALERT")
        self._stream.write("  ".join(cells) + "\n")

    def _csv_header(self, record: Record) -> None:
        self._table.writerow([*self._describer.columns(record), "format_version"])

    def _csv(self, record: Record) -> None:
        cells = csv_cells(self._describer.columns(record).values())
        self._table.writerow([*cells, FORMAT_VERSION])

    def _jsonl(self, record: Record) -> None:
        fields = self._describer.fields(record) | {"format_version": FORMAT_VERSION}
        self._stream.write(json.dumps(fields, allow_nan=False) + "\n")

    def _audacity(self, record: Record) -> None:
        name = self._names[record.answer]
        self._stream.write(f"{record.start_s:.6f}\t{record.end_s:.6f}\t{name}\n")

    def _raven_header(self, record: Record) -> None:
        self._tabbed.writerow(self._selection(record))

    def _raven(self, record: Record) -> None:
        self._selections += 1
        self._tabbed.writerow(csv_cells(self._selection(record).values()))

    def _selection(self, record: Record) -> dict[str, object]:
        """Returns a Raven row. Its times run on through all files, and its offset is within one."""
        describer = self._describer
        fields = self._describer.fields(record)
        cells: dict[str, object] = {
            "Selection": self._selections,
            "View": "Spectrogram 1",
            "Channel": self._channel or 1,
            "Begin Time (s)": f"{self._earlier_s + record.start_s:.6f}",
            "End Time (s)": f"{self._earlier_s + record.end_s:.6f}",
            "Low Freq (Hz)": 0,
            "High Freq (Hz)": f"{self._highest_hz:.1f}",
        }
        if describer.path:
            cells["Begin File"] = escaped(describer.path.name)
            cells["Begin Path"] = escaped(str(describer.path))
            cells["File Offset (s)"] = f"{record.start_s:.6f}"
        cells["Annotation"] = self._names[record.answer]
        cells["Score"] = fields.get("score", fields.get("share"))
        cells[f"Level ({describer.level_unit})"] = round(describer.level(record.level_dbfs), 2)
        if "time" in fields:
            cells["Time"] = fields["time"]
        return cells


def _score(value: float) -> float | None:
    # Nine digits give a float32 back exactly.
    return None if math.isnan(value) else float(f"{value:.9g}")
