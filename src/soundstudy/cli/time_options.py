"""Lengths of time and clock times, as options give them."""

import re
from datetime import datetime

from soundstudy.errors import InputError

_UNITS_S = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400}
_YEARS = range(1000, 9000)  # clear of the calendar's ends, whatever is added


def seconds(option: str, text: str) -> float:
    found = re.fullmatch(r"(\d{0,9}\.?\d{1,9}) *([a-z]*)", text.strip().lower())
    if found and float(found[1]) == 0:
        return 0.0
    if not found or found[2] not in _UNITS_S:
        raise InputError(f"{option}: '{text}' is not a length of time such as 30s, 15m or 1h.")
    return float(found[1]) * _UNITS_S[found[2]]


def clock_time(text: str | None) -> datetime | None:
    if text is None:
        return None
    try:
        start = datetime.now().astimezone() if text == "now" else datetime.fromisoformat(text)
    except ValueError as error:
        raise InputError(f"--start: '{text}' is not `now` or like 2026-05-01T08:00.") from error
    if start.year not in _YEARS:
        raise InputError(f"--start: the year must be from {_YEARS[0]} to {_YEARS[-1]}.")
    return start
