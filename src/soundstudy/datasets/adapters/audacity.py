"""Long recordings, each beside the label file that Audacity exports."""

import re
from collections.abc import Iterator
from pathlib import Path

from soundstudy.datasets.listing import (
    files_under,
    is_audio,
    passed_over,
    recordings_by_stem,
    some,
    stem_of,
    tidy,
)
from soundstudy.datasets.tables import Row, check_decimal_marks, read_text
from soundstudy.errors import InputError
from soundstudy.records.manifest import Clip
from soundstudy.spec.dataset import DatasetSettings

_NUMBER = re.compile(r'"?[-+]?[.,]?\d[\d.,:e+-]*"?', re.I)
_LAYOUT = "Each line is a start and an end in seconds and a label, with tabs between them."


def read_audacity(root: Path, settings: DatasetSettings) -> Iterator[Clip | str]:
    if settings.unlabelled is None:
        raise InputError(
            f"Dataset '{settings.name}' must say what the time between labels is. Add "
            "`unlabelled: background` if every event is labelled, or else `unlabelled: ignore`."
        )
    files = list(files_under(root))
    recordings, texts = recordings_by_stem(files), label_files(files)
    unlabelled = [path for stem, path in recordings.items() if stem not in texts]
    if unlabelled and settings.unlabelled == "background":
        raise InputError(
            f"{root}: no label file lies beside {some([path.name for path in unlabelled], 10)}. "
            f"Export the labels under the recording's name, as {unlabelled[0].stem}.txt; "
            "an empty file says that all of it is background."
        )
    yield from passed_over(unlabelled, root, "having no label file")
    chosen = set(recordings.values())
    spare = [path for path in files if is_audio(path) and path not in chosen]
    yield from passed_over(spare, root, "being there in another format too")
    orphans = []
    for stem, text in texts.items():
        if stem in recordings:
            yield from _clips(text, recordings[stem])
        elif _holds_labels(text):  # its recording is reported with all others that are missing
            yield from _clips(text, stem.with_name(f"{stem.name}.wav"))
        else:
            orphans.append(text)
    yield from passed_over(orphans, root, "holding no labels")


def label_files(files: list[Path]) -> dict[Path, Path]:
    """By their recording's stem: `night.txt` and `night.wav.txt` both label `night.wav`."""
    texts: dict[Path, Path] = {}
    for path in files:
        if path.suffix.lower() == ".txt":
            stem = stem_of(stem_of(path)) if is_audio(stem_of(path)) else stem_of(path)
            if texts.setdefault(stem, path) != path:
                raise InputError(f"{path}: labels the same recording as {texts[stem]}. Remove one.")
    return texts


def _holds_labels(path: Path) -> bool:
    try:
        return bool(_rows(path))
    except InputError:
        return False


def _clips(text: Path, audio: Path) -> Iterator[Clip]:
    rows = _rows(text)
    if not rows:
        yield Clip(audio, label="")
    for row in rows:
        start_s, end_s = row.span()
        yield Clip(audio, row.text("label"), start_s=start_s, end_s=end_s)


def _rows(path: Path) -> list[Row]:
    rows: list[Row] = []
    title = None
    for number, line in enumerate(read_text(path).split("\n"), 1):
        cells = line.split(maxsplit=2)
        # A backslash starts the frequency range of the label above.
        if not cells or cells[0] == "\\":
            continue
        names = ("start", "end", "label")
        row = Row(path, number, dict(zip(names, map(_unquoted, cells), strict=False)))
        if not rows and not _starts_like_a_label(line):
            title = title or row
        elif len(cells) < 2 or "\t" in row.optional("label"):
            raise row.error(f"cannot read {line.strip()[:60]!r}. {_LAYOUT}")
        else:
            rows.append(row)
    if title and not rows:
        raise title.error(f"this is not a label. {_LAYOUT}")
    check_decimal_marks(rows, usual=".,")
    return rows


def _starts_like_a_label(line: str) -> bool:
    """False for a title or a header. A label with one mistyped time must not pass for those."""
    numbers = [bool(_NUMBER.fullmatch(cell)) for cell in line.split()[:2]]
    return any(numbers) if "\t" in line.strip() else bool(_NUMBER.match(line.strip()))


def _unquoted(cell: str) -> str:
    """Audacity writes no quotes, but a spreadsheet that saves the file again may."""
    quoted = re.fullmatch(r'"((?:[^"]|"")*)"', cell.strip())
    return tidy(quoted[1].replace('""', '"') if quoted else cell)
