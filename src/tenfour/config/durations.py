"""Reads durations such as `90s` or `1h30m`, and writes them roughly for messages."""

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
    """Return a duration in seconds. Raise Invalid if it cannot be read, or is out of range."""
    if isinstance(duration, str):
        text = "".join(duration.lower().split())
        if len(text) < 40 and re.fullmatch(f"{_NUMBER}|(?:{_NUMBER}{_UNIT})+", text):
            amounts = re.findall(f"({_NUMBER})({_UNIT}?)", text)
            total = sum(float(number) * _UNITS[unit] for number, unit in amounts)
        else:
            total = math.nan
    else:
        total = duration
    if not 0 <= total <= LONGEST_DURATION:
        raise Invalid(
            f"{duration!r:.40} is not a duration. Write seconds, or 90s, 10m, 2h, 7d (10 years at most)."
        )
    return total


def wait_seconds(wait: bool, timeout: Duration | None) -> float | None:
    """Return the seconds to wait, or None to wait for ever. A timeout implies waiting."""
    if timeout is not None:
        return seconds(timeout)
    return None if wait else 0


def approximate(seconds: float) -> str:
    """Return a duration in one whole unit, such as `5 min`."""
    for unit, size in (("d", 86_400), ("h", 3_600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds // size:.0f} {unit}"
    return f"{max(seconds, 0):.0f} s"
