"""Firing the schedules that are due, keeping what came of each, and reporting it.

A firing is a row, so one that is under way is still so after a restart, and holds the next one back.
"""

from typing import NamedTuple

from tenfour.core import agents, mail, messages, names, person, requests, restores, upkeep, wakes
from tenfour.core.records import why_missed
from tenfour.core.settings import Settings
from tenfour.errors import TenfourError
from tenfour.flows import cron, schedules
from tenfour.flows.schedules import Order
from tenfour.store.database import Transaction

KEPT = 100
KEPT_CHARACTERS = 64_000
REPORTED_CHARACTERS = 2_000
SET_BACK = 3 * 3_600  # A clock that goes back by more was wrong. By less, nothing fires a second time.

_RUNNING = "firings JOIN schedules ON schedules.id = schedule_id WHERE firings.state = 'running'"


class FlowFiring(NamedTuple):
    order: Order
    run_id: str | None
    is_driven: bool


def next_due(tx: Transaction) -> float:
    """When `advance` will next have something to do."""
    if _ended_requests(tx) or tx.value("SELECT 1 FROM schedules WHERE planned > ?", tx.now + SET_BACK):
        return tx.now
    return float(tx.value("SELECT min(due) FROM schedules") or "inf")


def advance(tx: Transaction, settings: Settings) -> None:
    for firing_id, request_id in _ended_requests(tx):
        conclude(tx, settings, firing_id, *_answer(tx, request_id))
    for schedule_id, due in tx.all(
        "SELECT id, due FROM schedules WHERE due <= ? OR planned > ? ORDER BY due", tx.now, tx.now + SET_BACK
    ):
        order = schedules.order_of(tx, schedule_id)
        # Counting from now, and not from when it was due, is what makes up for downtime only once.
        following = cron.next_after(order.cron, order.zone, tx.now)
        tx.run("UPDATE schedules SET due = ?, planned = ? WHERE id = ?", following, tx.now, schedule_id)
        if restores.latest(tx) < due <= tx.now:  # What was due before a restore may have fired already.
            (_skip if schedules.is_under_way(tx, schedule_id) else _fire)(tx, settings, schedule_id, order)


def _skip(tx: Transaction, settings: Settings, schedule_id: int, order: Order) -> None:
    latest = "SELECT max(id) FROM firings WHERE schedule_id = ?"
    count = f"UPDATE firings SET skipped = skipped + 1 WHERE id = ({latest}) RETURNING skipped"
    if tx.value(count, schedule_id) == 1:
        _report(tx, settings, order, "is still running from last time, so it is skipped until that ends.")


def _fire(tx: Transaction, settings: Settings, schedule_id: int, order: Order) -> None:
    firing_id = tx.insert("INSERT INTO firings (schedule_id, time) VALUES (?, ?)", schedule_id, tx.now)
    oldest = "SELECT id FROM firings WHERE schedule_id = ? ORDER BY id DESC LIMIT -1 OFFSET ?"
    tx.run(f"DELETE FROM firings WHERE id IN ({oldest})", schedule_id, KEPT)
    if order.action == "run":
        return
    sender_id = _sender(tx, order)
    try:
        if order.action == "ask":
            header = requests.ask(
                tx, sender_id, order.target, order.text, key=None, deadline=order.deadline, schema=None
            )
        else:
            header = mail.post(tx, "message", sender_id, order.target, order.text, wake=True)
    except TenfourError as error:  # Its agent may have been renamed since.
        conclude(tx, settings, firing_id, False, str(error))
        return
    note_subject(tx, firing_id, header.id)
    if order.action == "send":
        sent = mail.view(tx, sender_id, header)
        missed = why_missed(sent)
        conclude(tx, settings, firing_id, not missed, missed or f"Sent to {sent.to}.")
    upkeep.tidy_after_post(tx, settings, header, order.text)


def _sender(tx: Transaction, order: Order) -> str:
    """Nobody reads its inbox, so it refuses replies. The person set its pace, so it is never a loop."""
    sender_id = agents.register(tx, names.SCHEDULE + order.name)
    agents.describe(tx, sender_id, role="a schedule", capabilities=None, status=None, policy="refuse")
    wakes.forgive(tx, sender_id)
    return sender_id


def note_subject(tx: Transaction, firing_id: int, subject: str) -> None:
    tx.run("UPDATE firings SET subject = ? WHERE id = ?", subject, firing_id)


def _ended_requests(tx: Transaction) -> list[tuple[int, str]]:
    return tx.all(
        f"""SELECT firings.id, subject FROM {_RUNNING} AND action = 'ask' AND NOT EXISTS (
                SELECT 1 FROM messages JOIN requests USING (seq) WHERE messages.id = subject AND ended IS NULL
            )"""
    )


def _answer(tx: Transaction, request_id: str) -> tuple[bool, str]:
    for header in messages.headers(tx, "id = ?", request_id):
        assert header.sender_id
        requests.discard_replies(tx, header, header.sender_id)
        request = requests.view(tx, header.sender_id, header)
        if request.state == "completed":
            return True, f"{request.owner} answered: {request.answer or 'done'}"
        return False, f"Its request to {request.to} ended as {request.state}. {request.answer or ''}".strip()
    return False, "Its request ended too long ago for the answer to have been kept."


def of_flows(tx: Transaction) -> dict[int, FlowFiring]:
    """The firings whose run is yet to begin, or to be concluded."""
    rows = tx.all(
        f"""SELECT firings.id, schedule_id, subject,
                EXISTS (SELECT 1 FROM runs WHERE id = subject
                        AND (state = 'queued' OR life IS NOT NULL AND alive(life)))
            FROM {_RUNNING} AND action = 'run'"""
    )
    return {row[0]: FlowFiring(schedules.order_of(tx, row[1]), row[2], bool(row[3])) for row in rows}


def conclude(tx: Transaction, settings: Settings, firing_id: int, succeeded: bool, output: str) -> None:
    state, output = "completed" if succeeded else "failed", output.encode(errors="replace").decode()
    for (schedule_id,) in tx.all(  # None, if the schedule has been removed.
        "UPDATE firings SET state = ?, output = ? WHERE id = ? RETURNING schedule_id",
        *(state, _cut(output, KEPT_CHARACTERS), firing_id),
    ):
        order = schedules.order_of(tx, schedule_id)
        if not (succeeded and order.quiet):
            _report(tx, settings, order, f"{state}. {_cut(output, REPORTED_CHARACTERS)}")


def _report(tx: Transaction, settings: Settings, order: Order, news: str) -> None:
    text = f"Schedule {order.name} {news}\n(More: `tenfour schedule show {order.name}`)"
    # Unread mail is never pruned, and a person who has a home agent may never read their own.
    person.notify(tx, settings, text, lifetime=settings.retention)


def _cut(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]} [cut: {len(text) - most:,} more characters]"
