"""Fires the schedules that are due, keeps the outcome of each firing, and reports it to the user.

A firing is a row, so an open one is still open after a restart, and holds the next one back.
"""

from typing import NamedTuple

from tenfour.config import limits, names
from tenfour.config.settings import Settings
from tenfour.core import backups, maintenance
from tenfour.core.agents import identity
from tenfour.core.mail import messages, notices, sending, wakes
from tenfour.core.records import why_undeliverable
from tenfour.core.requests import lifecycle
from tenfour.errors import TenfourError
from tenfour.flows.runs import run_store
from tenfour.schedules import cron, timetable
from tenfour.schedules.timetable import ScheduleSpec
from tenfour.store.database import Transaction

FIRINGS_KEPT = 100
KEPT_CHARACTERS = 64_000
REPORTED_CHARACTERS = 2_000
SET_BACK = 3 * 3_600  # A clock that goes back by more was wrong. By less, nothing fires a second time.

_RUNNING = "firings JOIN schedules ON schedules.id = schedule_id WHERE firings.state = 'running'"


class FlowFiring(NamedTuple):
    """An open firing of a schedule that runs a flow. `run_id` is None until the run has begun."""

    schedule_id: int
    spec: ScheduleSpec
    run_id: str | None
    is_driven: bool


def next_due(tx: Transaction) -> float:
    """Return the time at which `advance` will next have something to do."""
    if _ended_requests(tx) or tx.value("SELECT 1 FROM schedules WHERE planned > ?", tx.now + SET_BACK):
        return tx.now
    return float(tx.value("SELECT min(due) FROM schedules") or "inf")


def advance(tx: Transaction, settings: Settings) -> None:
    """Finish the firings whose requests have ended, and fire the schedules that are due."""
    for firing_id, request_id in _ended_requests(tx):
        succeeded, output = _answer(tx, request_id)
        finish(tx, settings, firing_id, succeeded=succeeded, output=output)
    for schedule_id, due in tx.all(
        "SELECT id, due FROM schedules WHERE due <= ? OR planned > ? ORDER BY due", tx.now, tx.now + SET_BACK
    ):
        spec = timetable.spec_of(tx, schedule_id)
        # Counting from now, and not from when it was due, is what makes up for downtime only once.
        following = cron.next_after(spec.cron, spec.zone, tx.now)
        tx.run("UPDATE schedules SET due = ?, planned = ? WHERE id = ?", following, tx.now, schedule_id)
        if (
            not backups.last_restored(tx) < due <= tx.now
        ):  # What was due before a restore may have fired already.
            continue
        if timetable.is_running(tx, schedule_id):
            _skip(tx, settings, schedule_id, spec)
        else:
            _fire(tx, settings, schedule_id, spec)


def _skip(tx: Transaction, settings: Settings, schedule_id: int, spec: ScheduleSpec) -> None:
    latest = "SELECT max(id) FROM firings WHERE schedule_id = ?"
    count = f"UPDATE firings SET skipped = skipped + 1 WHERE id = ({latest}) RETURNING skipped"
    if tx.value(count, schedule_id) == 1:
        _report(tx, settings, spec, "is still running from last time, so it is skipped until that ends.")


def _fire(tx: Transaction, settings: Settings, schedule_id: int, spec: ScheduleSpec) -> None:
    firing_id = tx.insert("INSERT INTO firings (schedule_id, time) VALUES (?, ?)", schedule_id, tx.now)
    oldest = "SELECT id FROM firings WHERE schedule_id = ? ORDER BY id DESC LIMIT -1 OFFSET ?"
    tx.run(f"DELETE FROM firings WHERE id IN ({oldest})", schedule_id, FIRINGS_KEPT)
    if spec.action == "run":
        tx.notify(run_store.CONTROL_TOPIC)
        return
    sender_id = _sender(tx, spec)
    try:
        if spec.action == "ask":
            header = lifecycle.ask(
                tx, sender_id, spec.target, spec.text, key=None, deadline=spec.deadline, schema=None
            )
        else:
            header = sending.post(
                tx, "message", sender_id=sender_id, target=spec.target, body=spec.text, wake=True
            )
    except TenfourError as error:  # Its agent may have been renamed since.
        finish(tx, settings, firing_id, succeeded=False, output=str(error))
        return
    set_subject(tx, firing_id, header.id)
    if spec.action == "send":
        sent = sending.view(tx, sender_id, header)
        missed = why_undeliverable(sent)
        finish(tx, settings, firing_id, succeeded=not missed, output=missed or f"Sent to {sent.to}.")
    maintenance.prune_after_send(tx, settings, header, spec.text)


def _sender(tx: Transaction, spec: ScheduleSpec) -> str:
    """Return the agent that sends a schedule's mail. Nobody reads its inbox, so it refuses replies."""
    sender_id = identity.register(tx, names.SCHEDULE_PREFIX + spec.name)
    identity.update_profile(tx, sender_id, role="a schedule", capabilities=None, status=None, policy="refuse")
    wakes.reset_count(tx, sender_id)  # The user set its pace, so it is never a loop.
    return sender_id


def set_subject(tx: Transaction, firing_id: int, subject: str) -> None:
    """Record the id of the message, request or run that a firing has created."""
    tx.run("UPDATE firings SET subject = ? WHERE id = ?", subject, firing_id)


def _ended_requests(tx: Transaction) -> list[tuple[int, str]]:
    """List each open firing whose request has ended, unless its answer waits for the user's decision."""
    ended = tx.all(
        f"""SELECT firings.id, subject FROM {_RUNNING} AND action = 'ask' AND NOT EXISTS (
                SELECT 1 FROM messages JOIN requests USING (seq) WHERE messages.id = subject AND ended IS NULL
            )"""
    )
    return [(firing_id, request_id) for firing_id, request_id in ended if not _is_held(tx, request_id)]


def _is_held(tx: Transaction, request_id: str) -> bool:
    header = messages.by_id(tx, request_id)
    answer = lifecycle.held_answer(tx, header) if header else None
    return answer is not None and answer.state == "held"


def _answer(tx: Transaction, request_id: str) -> tuple[bool, str]:
    """Return whether an ended request succeeded, and the output to keep for it."""
    if header := messages.by_id(tx, request_id):
        assert header.sender_id
        lifecycle.discard_replies(tx, header, header.sender_id)
        request = lifecycle.view(tx, header.sender_id, header)
        if lifecycle.held_answer(tx, header):
            return False, f"The user refused the answer of {request.owner}."
        if request.state == "completed":
            return True, f"{request.owner} answered: {request.answer or 'done'}"
        return False, f"Its request to {request.to} ended as {request.state}. {request.answer or ''}".strip()
    return False, "Its request ended too long ago for the answer to have been kept."


def of_flows(tx: Transaction) -> dict[int, FlowFiring]:
    """Return, by id, the open firings of schedules that run a flow."""
    rows = tx.all(f"SELECT firings.id, schedule_id, subject FROM {_RUNNING} AND action = 'run'")
    return {
        firing_id: FlowFiring(
            schedule_id=schedule_id,
            spec=timetable.spec_of(tx, schedule_id),
            run_id=run_id,
            is_driven=bool(run_id) and run_store.is_active(tx, run_id),
        )
        for firing_id, schedule_id, run_id in rows
    }


def finish(tx: Transaction, settings: Settings, firing_id: int, *, succeeded: bool, output: str) -> None:
    """Store a firing's outcome, and report it to the user."""
    state = "completed" if succeeded else "failed"
    output = output.encode(errors="replace").decode()
    for (schedule_id,) in tx.all(  # There is no row if the schedule has been removed.
        "UPDATE firings SET state = ?, output = ? WHERE id = ? RETURNING schedule_id",
        state,
        _cut(output, KEPT_CHARACTERS),
        firing_id,
    ):
        spec = timetable.spec_of(tx, schedule_id)
        if not (succeeded and spec.quiet):
            _report(tx, settings, spec, f"{state}. {_cut(output, REPORTED_CHARACTERS)}")


def _report(tx: Transaction, settings: Settings, spec: ScheduleSpec, outcome: str) -> None:
    text = f"Schedule {spec.name} {outcome}\n(More: `tenfour schedule show {spec.name}`)"
    # Unread mail is never pruned, and a user who has a home agent may never read their own.
    notices.send_to_user(tx, settings, text, lifetime=settings.retention)


def _cut(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    return f"{text[:limit]} [cut: {limits.counted(len(text) - limit, 'more character')}]"
