"""Measures the cache and frees space in it."""

import shutil
import time
from dataclasses import dataclass
from pathlib import Path

from soundstudy.engine.cache import stages_folder
from soundstudy.engine.leases import leases_frozen, live_leases
from soundstudy.locations import cache_folder, download_folder


@dataclass(frozen=True)
class Usage:
    entries: int
    size_bytes: int


def usage() -> dict[str, Usage]:
    parts = {stage.name: stage for stage in sorted(stages_folder().glob("*"))}
    parts |= {"builds": _builds_folder(), "downloads": download_folder()}
    return {
        name: _usage_of([entry for entry in folder.glob("*") if entry.suffix != ".lock"])
        for name, folder in parts.items()
    }


def prune(unused_for_days: float) -> Usage:
    """Removes stage results and builds. Downloads stay, since they may be hard to get again."""
    if not cache_folder().is_dir():
        return Usage(0, 0)
    cutoff = time.time() - unused_for_days * 86_400
    with leases_frozen():
        leases = live_leases()
        held = set().union(*leases)
        spare = [entry for entry in stages_folder().glob("*/*") if entry.stem not in held]
        if not leases:  # a study does not say which builds it needs
            spare += _builds_folder().glob("*")
        old = [entry for entry in spare if entry.stat().st_mtime <= cutoff]
        freed = _usage_of([entry for entry in old if entry.suffix != ".lock"])
        for entry in old:
            if entry.is_dir():
                shutil.rmtree(entry)
            else:
                entry.unlink()
    return freed


def _builds_folder() -> Path:
    return cache_folder() / "builds"


def _usage_of(entries: list[Path]) -> Usage:
    files = (path for entry in entries for path in (entry, *entry.rglob("*")) if path.is_file())
    return Usage(len(entries), sum(path.stat().st_size for path in files))
