"""Clock times of sound: time zones, and intervals that begin on the hour.

Python adds to a time, and compares two of one zone, by the wall clock. These functions use elapsed
time, so they stay right when summer time begins or ends.
"""

import re
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo, available_timezones

from soundstudy.errors import InputError, unknown

ORIGIN = datetime(2001, 1, 1)  # of all intervals: a Monday's midnight
_OFFSET = re.compile(r"(?:UTC|GMT)?([-+])(0?\d|1[0-4])(?::?([0-5]\d))?", re.IGNORECASE)


def zone_named(name: str) -> tzinfo:
    """Reads a name such as Europe/Oslo or UTC, or an offset such as +10:00."""
    if found := _OFFSET.fullmatch(name):
        ahead = timedelta(hours=int(found[2]), minutes=int(found[3] or 0))
        return timezone(-ahead if found[1] == "-" else ahead)
    try:
        return UTC if name.upper() == "UTC" else ZoneInfo(name)
    except (KeyError, ValueError, OSError) as error:
        hint = "Give a name such as Europe/Oslo, or an offset such as +10:00."
        raise InputError(unknown("time zone", name, available_timezones(), hint)) from error


def wall_clock(time: datetime) -> datetime:
    """Drops the zone, so that times with and without one can be compared."""
    return time.replace(tzinfo=None)


def instant(time: datetime) -> datetime:
    """Returns the time in a form that can be compared and subtracted."""
    return time.astimezone(UTC) if time.tzinfo else time


def later(time: datetime, seconds: float) -> datetime:
    moved = instant(time) + timedelta(seconds=seconds)
    return moved.astimezone(time.tzinfo) if time.tzinfo else moved


def seconds_between(first: datetime, second: datetime) -> float:
    return (instant(second) - instant(first)).total_seconds()


def interval_around(time: datetime, interval_s: float) -> tuple[datetime, datetime]:
    """Returns the start and end of the clock's interval. A day may last 23 or 25 hours."""
    start = end = _interval_start(time, interval_s)
    probe = time
    while seconds_between(time, end) <= 0:
        probe = later(probe, interval_s - _into_interval(probe, interval_s).total_seconds())
        end = _interval_start(probe, interval_s)
    return start, end


def _into_interval(time: datetime, interval_s: float) -> timedelta:
    return (wall_clock(time) - ORIGIN) % timedelta(seconds=interval_s)


def _interval_start(time: datetime, interval_s: float) -> datetime:
    shown = time - _into_interval(time, interval_s)
    return later(shown.replace(fold=time.fold), 0)
