import math
import re

from tenfour.config.limits import LONGEST_DURATION
from tenfour.errors import Invalid

Duration = float | str
"""Seconds, or text such as `90s`, `10m`, `2h`, `7d` or `1h30m`."""

_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3_600, "d": 86_400, "": 1}
_NUMBER = r"(?:\d*\.)?\d+"
_UNIT = "(?:ms|[smhd])"


def seconds(duration: Duration) -> float:
    if isinstance(duration, str):
        text = "".join(duration.lower().split())
        readable = len(text) < 40 and re.fullmatch(f"{_NUMBER}|(?:{_NUMBER}{_UNIT})+", text)
        amounts = re.findall(f"({_NUMBER})({_UNIT}?)", text) if readable else [(math.nan, "")]
        total = sum(float(number) * _UNITS[unit] for number, unit in amounts)
    else:
        total = duration
    if not 0 <= total <= LONGEST_DURATION:
        raise Invalid(
            f"{duration!r:.40} is not a duration. Write seconds, or 90s, 10m, 2h, 7d (10 years at most)."
        )
    return total


def wait_seconds(wait: bool, timeout: Duration | None) -> float | None:
    """Seconds to wait, or None for no end. A timeout implies waiting."""
    return seconds(timeout) if timeout is not None else None if wait else 0


def approximate(seconds: float) -> str:
    for unit, size in (("d", 86_400), ("h", 3_600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds // size:.0f} {unit}"
    return f"{max(seconds, 0):.0f} s"
