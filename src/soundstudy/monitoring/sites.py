"""Says which site each recording is from, and adds up a site's intervals by the clock."""

import os
import re
from collections.abc import Iterator, Sequence
from datetime import datetime, tzinfo
from pathlib import Path

from soundstudy.errors import InputError
from soundstudy.monitoring.clock import instant, wall_clock
from soundstudy.monitoring.intervals import Interval, Totals
from soundstudy.text import normalised


def sites_of(paths: Sequence[Path], given: Sequence[Path], pattern: str | None) -> dict[Path, str]:
    """Returns each recording's site: its folder, or what the pattern finds in its path.

    Paths count from the folder that holds all that was `given`.
    """
    folders = [os.path.abspath(each if each.is_dir() else each.parent) for each in given]  # noqa: PTH100
    root = Path(os.path.commonpath(folders))
    within = {path: Path(os.path.relpath(path, root)) for path in paths}
    if pattern is not None:
        return {path: _found(pattern, normalised(within[path].as_posix())) for path in paths}
    sites = {path: normalised(within[path].parent.as_posix()) for path in paths}
    own_name = normalised(root.name)
    if not own_name or own_name in sites.values():
        return sites
    return {path: own_name if site == "." else site for path, site in sites.items()}


def _found(pattern: str, name: str) -> str:
    try:
        found = re.search(normalised(pattern), name)
    except re.error as error:
        raise InputError(f"--site: '{pattern}' is no regular expression: {error}.") from error
    site = found[1 if found.re.groups else 0] if found else None
    if not site:
        raise InputError(f"--site: '{pattern}' finds no site in {name}.")
    return site


class SiteTotals:
    """Holds a line for each site and each interval of the clock in which it recorded."""

    def __init__(self) -> None:
        self._zones: dict[str, tzinfo] = {}
        self._lines: dict[tuple[str, datetime], tuple[datetime, Totals]] = {}

    def on_clock_of(self, site: str, time: datetime) -> datetime:
        """Converts a time to the zone of the site's first recording, which its intervals follow."""
        return time.astimezone(self._zones.setdefault(site, time.tzinfo)) if time.tzinfo else time

    def add(self, site: str, interval: Interval) -> None:
        empty = interval.clock, Totals(interval.totals.class_names)
        _, totals = self._lines.setdefault((site, instant(interval.clock)), empty)
        totals.add(interval.totals)

    def __iter__(self) -> Iterator[tuple[str, Interval]]:
        for site, start in sorted(self._lines, key=lambda key: (key[0], wall_clock(key[1]))):
            clock, totals = self._lines[site, start]
            yield site, totals.as_interval(0, totals.recorded_s, clock)
