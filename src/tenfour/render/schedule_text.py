"""Schedules as text."""

import json
from collections.abc import Callable, Iterator
from datetime import datetime
from textwrap import shorten
from typing import Any

from tenfour.config.durations import approximate
from tenfour.render.text import GUTTER, quoted, sanitize, table
from tenfour.schedules.timetable import Firing, Schedule


def _time(time: datetime) -> str:
    return f"{time:%a %F %H:%M %Z}"


def _deed(schedule: Schedule) -> str:
    text = json.dumps(schedule.input) if schedule.input else schedule.text or ""
    return f"{schedule.action} {schedule.target} {text}".strip()


def _listing(schedules: list[Schedule]) -> str:
    def row(s: Schedule) -> tuple[str, ...]:
        last = f"{s.firings[0].state} {s.firings[0].time:%F %H:%M}" if s.firings else ""
        return s.name, s.cron, _time(s.next), last, shorten(_deed(s)[:200], 50, placeholder=" ...")

    return table([("NAME", "CRON", "NEXT", "LAST", "DOES"), *map(row, schedules)])


def _firing(firing: Firing) -> Iterator[str]:
    subject = f" ({firing.subject})" if firing.subject else ""
    skipped = f"; times skipped meanwhile: {firing.skipped}" * bool(firing.skipped)
    yield f"{_time(firing.time)}: {firing.state}{subject}{skipped}"
    if firing.output:
        yield GUTTER[1:] + quoted(firing.output)


def _in_full(schedule: Schedule) -> str:
    where = f" (in {sanitize(schedule.folder)})" * (schedule.action == "run")
    where += f" (to answer within {approximate(schedule.deadline)})" if schedule.deadline else ""
    lines = [
        f"{schedule.name}, at '{schedule.cron}' in {schedule.zone}: {quoted(_deed(schedule))}{where}",
        f"Next: {_time(schedule.next)}",
    ]
    return "\n".join(lines + [line for firing in schedule.firings for line in _firing(firing)])


WORDINGS: dict[str, Callable[[Any], str]] = {
    "schedule_add": _in_full,
    "schedule_show": _in_full,
    "schedule_list": _listing,
    "schedule_run": lambda it: f"Firing {it.name} now. `tenfour schedule show {it.name}` has the outcome.",
    "schedule_remove": lambda it: f"Removed the schedule {it.name}.",
}
