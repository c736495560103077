"""Parses cron expressions and time zones. When the clocks change, a schedule fires as Debian's cron does."""

import zoneinfo
from contextlib import suppress
from datetime import datetime

from cronsim import CronSim, CronSimError

from tenfour.config import limits, names
from tenfour.errors import Invalid

_SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}
_FORM = "Write minute, hour, day, month and weekday, in quotes, such as '30 9 * * mon-fri'."


def expression(typed: str) -> str:
    """Check a cron expression, and return it in its five-field form."""
    words = limits.validate_label(typed, "cron expression").lower()
    words = _SHORTHANDS.get(words, words)
    try:
        if len(words.split()) != 5:  # With seconds, cronsim would neither skip nor repeat as cron does.
            raise CronSimError("Not five fields")
        next(CronSim(words, datetime.now()))
    except CronSimError as error:
        raise Invalid(f"{typed!r:.60} is not a cron expression ({str(error).lower()}). {_FORM}") from None
    except StopIteration:
        raise Invalid(f"{typed!r:.60} would never be due. {_FORM}") from None
    return words


def zone(typed: str | None) -> str:
    """Return a time zone's IANA name. The default is this machine's zone."""
    if typed is None:
        return _local_zone()
    # An abbreviation such as EST stays put when the clocks change, which is seldom what was meant.
    known = {name.lower(): name for name in zoneinfo.available_timezones() if "/" in name or name == "UTC"}
    wanted = "_".join(typed[:80].lower().split())
    if wanted not in known:
        cities = [name for lowered, name in known.items() if lowered.endswith(f"/{wanted}")]
        hint = f" Did you mean {min(cities)}?" if cities else names.suggestion(wanted, known.values())
        raise Invalid(f"Give the time zone as Region/City, or UTC, and not as {typed!r:.80}.{hint}")
    return known[wanted]


def _local_zone() -> str:
    import tzlocal

    with suppress(LookupError, ValueError, OSError):
        if name := tzlocal.get_localzone_name():
            return zoneinfo.ZoneInfo(name).key
    raise Invalid("This machine's time zone has no name. Give --zone, such as Europe/Paris.")


def next_after(words: str, zone_name: str, time: float) -> float:
    """Return the first time after `time` at which the expression is due."""
    # In an hour that repeats, cronsim can offer a time from the first pass, which is over.
    moments = CronSim(words, datetime.fromtimestamp(time, zoneinfo.ZoneInfo(zone_name)))
    return next(due for due in map(datetime.timestamp, moments) if due > time)
