"""Schedules as text."""

import json
from collections.abc import Iterator
from datetime import datetime
from textwrap import shorten

from tenfour.config.durations import approximate
from tenfour.render.text import GUTTER, quoted, sanitize, table
from tenfour.schedules.timetable import Firing, Schedule


def _time(time: datetime) -> str:
    return f"{time:%a %F %H:%M %Z}"


def _action(schedule: Schedule) -> str:
    text = json.dumps(schedule.input) if schedule.input else schedule.text or ""
    return f"{schedule.action} {schedule.target} {text}".strip()


def format_schedules(schedules: list[Schedule]) -> str:
    def row(s: Schedule) -> tuple[str, ...]:
        last = f"{s.firings[0].state} {s.firings[0].time:%F %H:%M}" if s.firings else ""
        return s.name, s.cron, _time(s.next), last, shorten(_action(s)[:200], 50, placeholder=" ...")

    return table([("NAME", "CRON", "NEXT", "LAST", "DOES"), *map(row, schedules)])


def _firing(firing: Firing) -> Iterator[str]:
    subject = f" ({firing.subject})" if firing.subject else ""
    skipped = f"; times skipped meanwhile: {firing.skipped}" if firing.skipped else ""
    yield f"{_time(firing.time)}: {firing.state}{subject}{skipped}"
    if firing.output:
        yield GUTTER[1:] + quoted(firing.output)


def format_schedule(schedule: Schedule) -> str:
    where = f" (in {sanitize(schedule.folder)})" if schedule.action == "run" else ""
    where += f" (to answer within {approximate(schedule.deadline)})" if schedule.deadline else ""
    lines = [
        f"{schedule.name}, at '{schedule.cron}' in {schedule.zone}: {quoted(_action(schedule))}{where}",
        f"Next: {_time(schedule.next)}",
    ]
    return "\n".join(lines + [line for firing in schedule.firings for line in _firing(firing)])
