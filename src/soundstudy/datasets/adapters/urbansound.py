"""UrbanSound: whole recordings in any codec, each beside a table of its events."""

from collections.abc import Iterator
from pathlib import Path

from soundstudy.datasets.adapters.urbansound8k import salience_of
from soundstudy.datasets.listing import entries, passed_over, recordings_by_stem, stem_of
from soundstudy.datasets.tables import read_headerless
from soundstudy.errors import InputError
from soundstudy.records.manifest import Clip
from soundstudy.spec.dataset import DatasetSettings


def read_urbansound(root: Path, settings: DatasetSettings) -> Iterator[Clip | str]:
    """With `excerpt_s`, one clip a recording, which runs on from its first annotation."""
    for folder in filter(Path.is_dir, entries(root / "data")):
        files = entries(folder)
        recordings = recordings_by_stem(files)
        tables = {stem_of(path): path for path in files if path.suffix.lower() == ".csv"}
        bare = [path for stem, path in recordings.items() if stem not in tables]
        yield from passed_over(bare, root, "having no annotations")
        for stem, table in tables.items():
            audio = recordings.get(stem) or _in_another_codec(stem, files)
            rows = read_headerless(table, ("start", "end", "salience", "class"))
            if not rows:
                raise InputError(f"{table}: holds no annotations. Copy it again.")
            if settings.excerpt_s:
                rows = [min(rows, key=lambda row: row.seconds("start"))]
            for row in rows:
                start_s, end_s = (row.seconds("start"), None) if settings.excerpt_s else row.span()
                yield Clip(
                    audio,
                    row.text("class"),
                    source=table.stem,
                    start_s=start_s,
                    end_s=end_s,
                    salience=salience_of(row),
                )


def _in_another_codec(stem: Path, files: list[Path]) -> Path:
    """A file that the check will decode, or name as unreadable or missing."""
    others = (p for p in files if p.stem == stem.name and p.suffix.lower() not in (".csv", ".json"))
    return next(others, stem.with_suffix(".wav"))
