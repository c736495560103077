"""Schedules: what is to be sent, asked or run, and when. `firings` carries them out."""

import json
from datetime import datetime
from typing import Any, Literal, NamedTuple
from zoneinfo import ZoneInfo

from tenfour.core import agents, background, feed, messages, names, requests
from tenfour.core.structs import Struct
from tenfour.errors import Conflict, Invalid, NotFound
from tenfour.flows import cron
from tenfour.store.database import Transaction

NAME_CHARACTERS = 48

Action = Literal["send", "ask", "run"]


class Order(NamedTuple):
    """What the person asked for."""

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
    """The times that came, and were let go, while it ran."""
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
    """In seconds."""
    quiet: bool
    next: datetime
    firings: list[Firing]
    """The latest, newest first."""


def checked_name(typed: str) -> str:
    if len(name := names.checked(typed, "")) > NAME_CHARACTERS:
        raise Invalid(f"The name is over the limit of {NAME_CHARACTERS} characters. Shorten it.")
    return name


def add(tx: Transaction, order: Order) -> int:
    if tx.value("SELECT 1 FROM schedules WHERE name = ?", order.name):
        raise Conflict(f"There is a schedule {order.name} already. Remove it, or choose another name.")
    due = cron.next_after(order.cron, order.zone, tx.now)
    feed.record(tx, "agent", None, f"added the schedule {order.name}")
    return tx.insert(
        "INSERT INTO schedules VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", *order, due, tx.now
    )


def find(tx: Transaction, name: str) -> int:
    found: int | None = tx.value("SELECT id FROM schedules WHERE name = ?", name.strip())
    if found is None:
        known = tx.column("SELECT name FROM schedules")
        hint = names.suggestion(name[:80], known) or " See `tenfour schedule list`."
        raise NotFound(f"There is no schedule {name!r:.60}.{hint}")
    return found


def order_of(tx: Transaction, schedule_id: int) -> Order:
    return Order(*tx.all(f"SELECT {', '.join(Order._fields)} FROM schedules WHERE id = ?", schedule_id)[0])


def view(tx: Transaction, schedule_id: int, firings: int) -> Schedule:
    """Its times are in its own zone."""
    order = order_of(tx, schedule_id)
    zone = ZoneInfo(order.zone)
    rows = tx.all(
        """SELECT time, state, skipped, subject, output FROM firings WHERE schedule_id = ?
           ORDER BY id DESC LIMIT ?""",
        *(schedule_id, firings),
    )
    return Schedule(
        *(order.name, order.cron, order.zone, order.action, order.target),
        text=None if order.action == "run" else order.text,
        input=json.loads(order.text) if order.action == "run" else None,
        folder=order.folder,
        deadline=order.deadline,
        quiet=bool(order.quiet),
        next=datetime.fromtimestamp(tx.value("SELECT due FROM schedules WHERE id = ?", schedule_id), zone),
        firings=[Firing(datetime.fromtimestamp(time, zone), *rest) for time, *rest in rows],
    )


def listing(tx: Transaction) -> list[Schedule]:
    return [view(tx, each, 1) for each in tx.column("SELECT id FROM schedules ORDER BY name")]


def is_under_way(tx: Transaction, schedule_id: int) -> bool:
    """That includes a run of its that had failed, and which the person has since taken up again."""
    return bool(
        tx.value(
            """SELECT 1 FROM firings LEFT JOIN runs ON runs.id = subject WHERE schedule_id = ? AND (
                   firings.state = 'running' OR runs.state = 'queued' OR life IS NOT NULL AND alive(life)
               )""",
            schedule_id,
        )
    )


def hasten(tx: Transaction, schedule_id: int) -> None:
    if is_under_way(tx, schedule_id):
        name = order_of(tx, schedule_id).name
        raise Conflict(f"{name} is still running. See `tenfour schedule show {name}`.")
    tx.run("UPDATE schedules SET due = ?1, planned = ?1 WHERE id = ?2", tx.now, schedule_id)


def remove(tx: Transaction, schedule_id: int) -> None:
    """Its open request is called off. The background process stops its run, on finding it gone."""
    name = order_of(tx, schedule_id).name
    for header in messages.headers(
        tx,
        """id IN (SELECT subject FROM firings WHERE schedule_id = ?)
           AND seq IN (SELECT seq FROM requests WHERE ended IS NULL)""",
        schedule_id,
    ):
        requests.cancel(tx, header)
    tx.run("DELETE FROM schedules WHERE id = ?", schedule_id)
    if sender_id := agents.find(tx, names.SCHEDULE + name):
        agents.retire(tx, sender_id)
    feed.record(tx, "agent", None, f"removed the schedule {name}")
    tx.rings.add(background.TOPIC)
