"""Names, sources and groups that are the same on every machine."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from soundstudy.datasets.text import tidy
from soundstudy.errors import InputError
from soundstudy.records.manifest import Clip
from soundstudy.spec.dataset import DatasetSettings


def file_names(clips: Iterable[Clip], root: Path) -> dict[Path, str]:
    """Paths from the dataset's folder, or from the files' own if they lie elsewhere."""
    given = {clip.path: clip.name for clip in clips}
    base = os.path.join(root if root.is_dir() else root.parent, "")  # noqa: PTH118
    if not all(str(path).startswith(base) for path in given):
        base = os.path.commonprefix([str(path) for path in given])  # noqa: RUF071
        base = base[: base.rfind(os.sep) + 1]
    return {
        path: name or tidy(str(path)[len(base) :].replace(os.sep, "/"))
        for path, name in given.items()
    }


def named(clip: Clip, names: Mapping[Path, str], settings: DatasetSettings) -> Clip:
    name = names[clip.path]
    return replace(
        clip,
        name=name,
        source=_matched(settings.source_pattern, name, "source_pattern") or clip.source or name,
        group=_matched(settings.group_pattern, name, "group_pattern") or clip.group,
    )


def _matched(pattern: str | None, name: str, key: str) -> str | None:
    if pattern is None:
        return None
    if not (match := re.search(pattern, name)) or not match[1]:
        raise InputError(f"`{key}` '{pattern}' does not match '{name}'. Change one of them.")
    return match[1]
