"""Stores the schedules: what is to be sent, asked or run, and when."""

import json
from datetime import datetime
from typing import Any, Literal, NamedTuple
from zoneinfo import ZoneInfo

from tenfour.config import names
from tenfour.core import feed, spellings
from tenfour.core.agents import addresses, identity
from tenfour.core.home_wide import daemon_state, saved_environments
from tenfour.core.hub import Hub
from tenfour.core.mail import messages
from tenfour.core.requests import lifecycle
from tenfour.errors import Conflict, Invalid, NotFound
from tenfour.flows.runs import run_store
from tenfour.schedules import cron
from tenfour.store.database import Transaction
from tenfour.structs import Struct

NAME_CHARACTERS = 48
_NAMES = "SELECT name FROM schedules"

Action = Literal["send", "ask", "run"]


class ScheduleSpec(NamedTuple):
    """A schedule as the user defined it."""

    name: str
    cron: str
    zone: str
    action: Action
    target: str
    text: str
    folder: str
    deadline: float | None
    quiet: bool


class Firing(Struct):
    time: datetime
    state: str
    skipped: int
    """How many times it was due again, and was skipped, while it ran."""
    subject: str | None
    """The id of its message, request or run."""
    output: str


class Schedule(Struct):
    name: str
    cron: str
    zone: str
    action: Action
    target: str
    text: str | None
    input: dict[str, Any] | None
    folder: str
    deadline: float | None
    """How long an answer may take, in seconds."""
    quiet: bool
    next: datetime
    firings: list[Firing]
    """Its latest firings, newest first."""


def checked_name(typed: str) -> str:
    if len(name := names.validate(typed, "")) > NAME_CHARACTERS:
        raise Invalid(f"The name is over the limit of {NAME_CHARACTERS} characters. Shorten it.")
    return name


def exists(tx: Transaction) -> bool:
    """Tell whether there is any schedule."""
    return bool(tx.value("SELECT 1 FROM schedules LIMIT 1"))


def create(hub: Hub, spec: ScheduleSpec, *, by: addresses.Typist | None = None) -> Schedule:
    """Store a new schedule. One that runs a flow keeps this process's environment for its runs."""
    with hub.write() as tx:
        if spec.action != "run":
            to = addresses.resolve(tx, spec.target, by=by)
            spec = spec._replace(target=f"@{to.label}" if to.agent_id else to.label)
        schedule_id = _insert(tx, spec)
        if spec.action == "run":
            owner = saved_environments.EnvironmentOwner("schedule", schedule_id)
            saved_environments.save(tx, hub.store.home, owner, saved_environments.current())
        return view(tx, schedule_id, 0)


def _insert(tx: Transaction, spec: ScheduleSpec) -> int:
    stored = spellings.stored(tx, spec.name, _NAMES)
    if tx.value("SELECT 1 FROM schedules WHERE name = ?", stored):
        raise Conflict(f"There is a schedule {spec.name} already. Remove it, or choose another name.")
    twin = spellings.lookalike(tx, spec.name, _NAMES)
    spellings.require_distinct(
        spec.name, twin or spellings.lookalike_in_reach(tx, names.SCHEDULE_PREFIX + spec.name)
    )
    due = cron.next_after(spec.cron, spec.zone, tx.now)
    feed.record(tx, "agent", None, f"added the schedule {spec.name}")
    daemon_state.request(tx)
    return tx.insert(
        "INSERT INTO schedules VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", *spec, due, tx.now
    )


def find(tx: Transaction, name: str) -> int:
    stored = spellings.stored(tx, name.strip(), _NAMES)
    found: int | None = tx.value("SELECT id FROM schedules WHERE name = ?", stored)
    if found is None:
        known = tx.column("SELECT name FROM schedules")
        hint = names.suggestion(name[:80], known) or " See `tenfour schedule list`."
        raise NotFound(f"There is no schedule {name!r:.60}.{hint}")
    return found


def spec_of(tx: Transaction, schedule_id: int) -> ScheduleSpec:
    return ScheduleSpec(
        *tx.all(f"SELECT {', '.join(ScheduleSpec._fields)} FROM schedules WHERE id = ?", schedule_id)[0]
    )


def view(tx: Transaction, schedule_id: int, firings: int) -> Schedule:
    """Return a schedule with that many of its latest firings. Its times are in its own zone."""
    spec = spec_of(tx, schedule_id)
    zone = ZoneInfo(spec.zone)
    rows = tx.all(
        """SELECT time, state, skipped, subject, output FROM firings WHERE schedule_id = ?
           ORDER BY id DESC LIMIT ?""",
        schedule_id,
        firings,
    )
    return Schedule(
        name=spec.name,
        cron=spec.cron,
        zone=spec.zone,
        action=spec.action,
        target=spec.target,
        text=None if spec.action == "run" else spec.text,
        input=json.loads(spec.text) if spec.action == "run" else None,
        folder=spec.folder,
        deadline=spec.deadline,
        quiet=bool(spec.quiet),
        next=datetime.fromtimestamp(tx.value("SELECT due FROM schedules WHERE id = ?", schedule_id), zone),
        firings=[Firing(datetime.fromtimestamp(time, zone), *rest) for time, *rest in rows],
    )


def listing(tx: Transaction) -> list[Schedule]:
    return [view(tx, each, 1) for each in tx.column("SELECT id FROM schedules ORDER BY name")]


def is_running(tx: Transaction, schedule_id: int) -> bool:
    """Tell whether a firing is still open, or the user has resumed the failed run of one."""
    return bool(
        tx.value(
            """SELECT 1 FROM firings LEFT JOIN runs ON runs.id = subject WHERE schedule_id = ? AND (
                   firings.state = 'running' OR runs.state = 'queued' OR life IS NOT NULL AND alive(life)
               )""",
            schedule_id,
        )
    )


def fire_now(tx: Transaction, schedule_id: int) -> None:
    """Make a schedule due at once."""
    if is_running(tx, schedule_id):
        name = spec_of(tx, schedule_id).name
        raise Conflict(f"{name} is still running. See `tenfour schedule show {name}`.")
    tx.run("UPDATE schedules SET due = ?1, planned = ?1 WHERE id = ?2", tx.now, schedule_id)


def remove(tx: Transaction, schedule_id: int) -> None:
    """Delete a schedule and cancel its open request. The daemon then stops its run, if it has one."""
    name = spec_of(tx, schedule_id).name
    for request_id in tx.column("SELECT subject FROM firings WHERE schedule_id = ?", schedule_id):
        header = messages.by_id(tx, request_id) if request_id else None
        if header and header.kind == "request" and not lifecycle.status_of(tx, header).has_ended:
            lifecycle.cancel(tx, header)
    tx.run("DELETE FROM schedules WHERE id = ?", schedule_id)
    if sender_id := identity.find(tx, names.SCHEDULE_PREFIX + name):
        identity.retire(tx, sender_id)
    feed.record(tx, "agent", None, f"removed the schedule {name}")
    tx.notify(run_store.CONTROL_TOPIC)
    tx.notify(daemon_state.TOPIC)
