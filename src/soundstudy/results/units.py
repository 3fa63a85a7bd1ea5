"""How figures are written for people."""

import math


def percent(share: float) -> str:
    return f"{100 * share:.1f}%"


def points(difference: float) -> str:
    """A difference of shares, in percentage points."""
    return f"{round(100 * difference, 1) + 0.0:+.1f}"


def significant(value: float) -> str:
    """Three significant digits, or all that stand before the point."""
    digits = 2 - math.floor(math.log10(abs(float(f"{value:.3g}")))) if value else 0
    return f"{value:,.{max(digits, 0)}f}"


def milliseconds(value: float) -> str:
    return f"{significant(value)} ms"


def load(share: float) -> str:
    return percent(share) if share >= 0.001 else f"{100 * share:.1g}%"


def size(byte_count: float) -> str:
    kibibytes = byte_count / 1024
    if kibibytes < 999.5:
        return f"{significant(kibibytes)} KiB"
    return f"{significant(kibibytes / 1024)} MiB"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
