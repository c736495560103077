"""Keeps runs in the database.

One process at a time adds to a record, through a `RunWriter`. The one exception is the user's decision on a
blocked step, which any process may add. Any process can read a record, whole or as a stream of events. This
module also queues runs for the daemon, notes those that a server drives, and prunes old ones.
"""

import json
import re
import zlib
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from tenfour.config import limits, names
from tenfour.core import feed
from tenfour.core.home_wide import daemon_state, desktop_notifications
from tenfour.core.hub import Hub, Interrupt
from tenfour.core.records import to_datetime
from tenfour.errors import Conflict, Invalid, NotFound
from tenfour.flows.results import RunEvent, RunEvents, RunSummary
from tenfour.flows.runs import once_steps, proposed_plans
from tenfour.flows.runs.run_record import MASKED_SECRETS, RUN, RunEntry, RunRecord
from tenfour.store.database import Transaction

ENTRY_TOPIC = "runs"
CONTROL_TOPIC = "orders"
"""It is notified when a run starts or stops, or is asked to."""
COMPRESS_FROM = 1_024
PAGE_EVENTS = 500
PAGE_BYTES = 1 << 20


class QueuedAction(NamedTuple):
    """An order to the daemon to `resume` a run, or to `retry` or `skip` one of its steps."""

    id: int
    agent_id: str
    action: str
    step: str | None


class GoalRun(NamedTuple):
    """A run that has goals. `head` is the number of its first entry."""

    id: str
    flow: str
    is_driven: bool
    head: int


def _packed(data: dict[str, Any]) -> str | bytes:
    text = json.dumps(data, separators=(",", ":"))
    return text if len(text) < COMPRESS_FROM else zlib.compress(text.encode(), 1)


def _unpacked(data: str | bytes) -> str | bytes:
    return zlib.decompress(data) if isinstance(data, bytes) else data


def entry_data(tx: Transaction, entry: int) -> tuple[dict[str, Any], int]:
    """Return the data of the entry with that number, and its size."""
    text = _unpacked(tx.value("SELECT data FROM run_entries WHERE seq = ?", entry))
    return json.loads(text), len(text)


def locate(tx: Transaction, run_id: str) -> tuple[int, bool]:
    """Return the run's row number, and whether a live process drives it."""
    wanted = limits.validate_label(run_id, "id").lower()
    if not (row := tx.one("SELECT seq, life IS NOT NULL AND alive(life) FROM runs WHERE id = ?", wanted)):
        raise NotFound(f"There is no run {run_id!r:.40}. Check the id in `tenfour replay list`.")
    return row[0], bool(row[1])


def is_driven(tx: Transaction, run_id: str) -> bool:
    """Say whether a live process is executing the run."""
    return bool(tx.value("SELECT 1 FROM runs WHERE id = ? AND life IS NOT NULL AND alive(life)", run_id))


def is_active(tx: Transaction, run_id: str) -> bool:
    """Say whether the run is driven, or queued for the daemon."""
    return tx.value("SELECT state FROM runs WHERE id = ?", run_id) == "queued" or is_driven(tx, run_id)


def label_of(tx: Transaction, run_id: str) -> str | None:
    """Return the `name@version` of the run's flow, or None if there is no such run."""
    label: str | None = tx.value("SELECT flow FROM runs WHERE id = ?", run_id)
    return label


def wait_until_stopped(hub: Hub, run_id: str, timeout: float | None, interrupt: Interrupt) -> bool:
    """Wait until no process drives the run, and say whether that happened in time."""
    return hub.wait(CONTROL_TOPIC, lambda tx: not locate(tx, run_id)[1], timeout, interrupt)


def handoff_url(tx: Transaction, run_id: str) -> str | None:
    """Return the server that the run was handed to, or is being handed to."""
    url: str | None = tx.value("SELECT url FROM handoffs WHERE run = ? ORDER BY hop DESC LIMIT 1", run_id)
    return url


def _entries(tx: Transaction, row: int, after: int = 0) -> Iterator[tuple[int, RunEntry]]:
    """Yield a run's entries with their numbers."""
    query = "SELECT seq, time, step, state, data FROM run_entries WHERE run = ? AND seq > ? ORDER BY seq"
    for number, time, step, state, data in tx.all(query, row, after):
        yield number, RunEntry(time, step, state, json.loads(_unpacked(data)))


def _stored(tx: Transaction, run_id: str) -> tuple[int, bool, RunRecord]:
    row, has_driver = locate(tx, run_id)
    return row, has_driver, RunRecord(run_id.strip().lower(), (entry for _, entry in _entries(tx, row)))


def load(hub: Hub, run_id: str) -> RunRecord:
    with hub.read() as tx:
        _, has_driver, record = _stored(tx, run_id)
    for entry in [] if has_driver else record.interruptions():
        record.add(entry)
    return record


def latest(hub: Hub, limit: int) -> list[RunSummary]:
    with hub.read() as tx:
        rows = tx.all(
            """SELECT id, flow, iif(life IS NOT NULL AND NOT alive(life), 'interrupted', state), time, parent
               FROM runs ORDER BY seq DESC LIMIT ?""",
            limit,
        )
    return [RunSummary(id, flow, state, to_datetime(time), parent) for id, flow, state, time, parent in rows]


def possibly_blocked(hub: Hub, limit: int) -> list[tuple[RunSummary, list[str]]]:
    """Return the latest runs that may have a blocked step, with the steps that have a queued action.

    One that was stopped or forked has been dealt with.
    """
    with hub.read() as tx:
        rows = tx.all(
            """SELECT id, flow, state, time, parent,
                   (SELECT json_group_array(step) FROM errands WHERE run = runs.seq)
               FROM runs WHERE (state = 'waiting' OR has_goals AND state IN ('running', 'failed'))
               AND NOT stopping AND id NOT IN (SELECT parent FROM runs WHERE parent IS NOT NULL)
               ORDER BY seq DESC LIMIT ?""",
            limit,
        )
    return [
        (RunSummary(id, flow, state, to_datetime(time), parent), json.loads(steps))
        for id, flow, state, time, parent, steps in rows
    ]


def with_goals(tx: Transaction) -> list[GoalRun]:
    """Return the runs that have goals, newest first."""
    rows = tx.all(
        """SELECT id, flow, life IS NOT NULL AND alive(life),
               (SELECT min(seq) FROM run_entries WHERE run = runs.seq)
           FROM runs WHERE has_goals ORDER BY seq DESC"""
    )
    return [GoalRun(id, flow, bool(is_driven), head) for id, flow, is_driven, head in rows]


def started_by(tx: Transaction, agent_id: str, run_id: str | None) -> str:
    """Return the id of that run, or with no id the latest, if this agent started it."""
    query = "SELECT id FROM runs WHERE starter_id = ?1 AND (?2 IS NULL OR id = ?2) ORDER BY seq DESC LIMIT 1"
    if not (found := tx.value(query, agent_id, run_id and limits.validate_label(run_id, "id").lower())):
        raise NotFound("You have started no such run." if run_id else "You have started no run.")
    return str(found)


def request_stop(tx: Transaction, run_id: str) -> None:
    tx.run("UPDATE runs SET stopping = 1 WHERE id = ?", run_id)
    clear_actions(tx, run_id)


def is_stop_requested(tx: Transaction, run_id: str) -> bool:
    return bool(tx.value("SELECT stopping FROM runs WHERE id = ?", run_id))


def _clear_stop(tx: Transaction, run_id: str) -> None:
    tx.run("UPDATE runs SET stopping = 0 WHERE id = ?", run_id)


def queue_action(tx: Transaction, run_id: str, agent_id: str, action: str, step: str | None = None) -> None:
    """Queue an action for the daemon, and have the daemon started if it is not running."""
    _clear_stop(tx, run_id)
    tx.run(
        "INSERT INTO errands SELECT NULL, seq, ?, ?, ? FROM runs WHERE id = ?", agent_id, action, step, run_id
    )
    tx.notify(CONTROL_TOPIC)
    daemon_state.request(tx)


def queued_runs(tx: Transaction) -> list[str]:
    return tx.column("SELECT DISTINCT runs.id FROM errands JOIN runs ON seq = run")


def queued_actions(tx: Transaction, run_id: str) -> list[QueuedAction]:
    rows = tx.all(
        """SELECT errands.id, agent_id, action, step FROM errands JOIN runs ON seq = run
           WHERE runs.id = ? ORDER BY errands.id""",
        run_id,
    )
    return [QueuedAction(*row) for row in rows]


def has_queued_actions(tx: Transaction, run_id: str | None = None) -> bool:
    """Say whether the daemon has work for that run or, with no id, for any."""
    if run_id is None:
        return bool(tx.value("SELECT 1 FROM errands LIMIT 1"))
    return bool(queued_actions(tx, run_id))


def delete_actions(tx: Transaction, ids: Iterable[int]) -> None:
    for each in ids:
        tx.run("DELETE FROM errands WHERE id = ?", each)


def delete_decision(tx: Transaction, run_id: str, step: str) -> None:
    """Spare the daemon the latest decision on a step, which the run's driver has taken up."""
    delete_actions(tx, [each.id for each in queued_actions(tx, run_id) if each.step == step][-1:])
    tx.notify(daemon_state.TOPIC)


def clear_actions(tx: Transaction, run_id: str) -> None:
    tx.run("DELETE FROM errands WHERE run = (SELECT seq FROM runs WHERE id = ?)", run_id)
    tx.notify(CONTROL_TOPIC)


def mark_served(tx: Transaction, run_id: str, *, agent: str, key: str | None, resumes: bool) -> None:
    """Record that a server drives the run for that agent. With `resumes`, the next server takes it up."""
    tx.run("INSERT INTO served_runs VALUES (?, ?, ?, ?)", locate(tx, run_id)[0], agent, key, resumes)


def served_by_key(tx: Transaction, agent: str, key: str | None) -> str | None:
    """Return the run that the agent started with that idempotency key."""
    query = "SELECT id FROM served_runs JOIN runs ON run = seq WHERE agent = ? AND key = ?"
    run_id: str | None = tx.value(query, agent, key)
    return run_id


def served_label(tx: Transaction, run_id: str, agent: str) -> str | None:
    """Return the `name@version` of the run's flow, if it is served for that agent."""
    query = "SELECT flow FROM served_runs JOIN runs ON run = seq WHERE id = ? AND agent = ?"
    label: str | None = tx.value(query, run_id, agent)
    return label


def served_interrupted(tx: Transaction) -> list[tuple[str, str, str]]:
    """Return the id, the agent and the flow of each run that an earlier server did not finish."""
    rows = tx.all(
        """SELECT id, agent, flow FROM served_runs JOIN runs ON run = seq
           WHERE resumes AND NOT stopping
           AND (state = 'interrupted' OR life IS NOT NULL AND NOT alive(life))"""
    )
    return [(run_id, agent, label) for run_id, agent, label in rows]


def served_row(tx: Transaction, run_id: str) -> int | None:
    """Return the run's row number if it is served, so that another program may be following it."""
    row: int | None = tx.value("SELECT run FROM served_runs JOIN runs ON run = seq WHERE id = ?", run_id)
    return row


def add_token(tx: Transaction, row: int, path: str, text: str) -> None:
    """Store a piece of a model's reply, for those who follow the run."""
    tx.run(
        "INSERT INTO run_tokens SELECT NULL, ?1, max(seq), ?2, ?3, ?4 FROM run_entries WHERE run = ?1",
        row,
        tx.now,
        path,
        text.encode(errors="replace").decode(),
    )
    tx.notify(ENTRY_TOPIC)


def delete(tx: Transaction, run_id: str) -> None:
    tx.run("DELETE FROM runs WHERE id = ?", run_id)


def prune(tx: Transaction, cutoff: float) -> None:
    """Delete the runs that ended before that time. One that was interrupted or waits for the user is kept."""
    tx.run("DELETE FROM runs WHERE state IN ('completed', 'failed', 'handed_off') AND ended < ?", cutoff)


def stored_bytes(tx: Transaction) -> int:
    return int(tx.value("SELECT total(bytes) FROM runs"))


def mark_restored(tx: Transaction) -> None:
    """Record that the home was restored, so that each run may have gone further than its record says."""
    tx.run("REPLACE INTO restored_runs SELECT run, count(*) FROM run_entries GROUP BY run")


def change_marker(tx: Transaction) -> list[Any]:
    """Return a value that differs whenever a run has changed."""
    return [
        tx.all("SELECT max(seq) FROM run_entries"),
        tx.all("SELECT seq, alive(life) FROM runs WHERE life IS NOT NULL"),
        tx.all("SELECT count(*) FROM runs WHERE stopping"),
        tx.all("SELECT id FROM errands"),
        tx.all("SELECT run FROM proposed_plans"),
        tx.all("SELECT run, path, time FROM running_commands"),
    ]


class RunWriter:
    """Adds entries to one record. Only one exists for a run at a time, in any process."""

    def __init__(self, hub: Hub, agent_id: str, row: int, record: RunRecord) -> None:
        self._hub, self._agent_id, self._row = hub, agent_id, row
        self.record = record
        self._has_ended = False
        self._last_entry = 0
        self._decisions: list[RunEntry] = []

    @classmethod
    def begin(
        cls,
        hub: Hub,
        agent_id: str,
        *,
        label: str,
        file: str,
        head: dict[str, Any],
        reused: Iterable[RunEntry],
    ) -> "RunWriter":
        """Store a new run. All that a fork reuses is copied, so that it outlives its parent."""
        with hub.write() as tx:
            if "parent" not in head:
                proposed_plans.dismiss_file(tx, file)
            entries = [RunEntry(tx.now, RUN, "running", head), *reused]
            return cls.create(hub, tx, agent_id=agent_id, run_id=names.new_id(), label=label, entries=entries)

    @classmethod
    def create(
        cls, hub: Hub, tx: Transaction, agent_id: str, run_id: str, label: str, entries: list[RunEntry]
    ) -> "RunWriter":
        head = entries[0].data
        family = once_steps.family_in(head, run_id)
        row = tx.insert(
            """INSERT INTO runs (id, flow, parent, state, life, time, bytes, has_goals, starter_id, family)
               VALUES (?, ?, ?, 'running', ?, ?, 0, ?, ?, ?)""",
            run_id,
            label,
            head.get("parent"),
            hub.process_token(),
            tx.now,
            "depth" in head,
            agent_id,
            family,
        )
        once_steps.note_starts(tx, family, head.get("once_starts", {}))
        writer = cls(hub, agent_id, row, RunRecord(run_id))
        for entry in entries:
            writer._add(tx, entry)
        return writer

    @classmethod
    def end(
        cls, hub: Hub, tx: Transaction, agent_id: str, run_id: str, state: str, data: dict[str, Any]
    ) -> None:
        """Give a last state to a run that no process drives."""
        row, _, record = _stored(tx, run_id)
        writer = cls(hub, agent_id, row, record)
        for entry in record.interruptions():
            writer._add(tx, entry)
        if record[RUN].state != state:
            writer._add(tx, RunEntry(tx.now, RUN, state, data))

    @classmethod
    def take_over(
        cls,
        hub: Hub,
        agent_id: str,
        run_id: str,
        data: dict[str, Any] | None = None,
        *,
        keeps_stop: bool = False,
    ) -> "RunWriter":
        """Become the one writer of a stored run. Unless `keeps_stop`, a request to stop it is dropped."""
        with hub.write() as tx:
            row, has_driver, record = _stored(tx, run_id)
            if url := handoff_url(tx, record.id):
                raise Conflict(
                    f"Run {record.id} is fenced, since it was handed to {url}. If that did not finish, "
                    f"repeat `tenfour handoff {record.id} {url}`. To start a copy here, fork it."
                )
            if has_driver:
                raise Conflict(f"Run {record.id} is being driven already. Wait for it, or stop that process.")
            if not keeps_stop:
                _clear_stop(tx, record.id)
            writer = cls(hub, agent_id, row, record)
            for entry in [*record.interruptions(), RunEntry(tx.now, RUN, "running", data or {})]:
                writer._add(tx, entry)
        return writer

    @classmethod
    def decide(
        cls,
        hub: Hub,
        tx: Transaction,
        *,
        agent_id: str,
        run_id: str,
        path: str,
        state: str,
        data: dict[str, Any],
    ) -> None:
        """Add the user's decision on a step that is not under way, even if a process drives the run."""
        row, has_driver, record = _stored(tx, run_id)
        writer = cls(hub, agent_id, row, record)
        for entry in [] if has_driver else record.interruptions():
            writer._add(tx, entry)
        if record[path].state not in ("failed", "interrupted"):
            raise Invalid(f"Task {path} is still under way. Wait for it, or use `tenfour crew stop` first.")
        writer._add(tx, RunEntry(tx.now, path, state, data | {"decided": True}))

    def take_decisions(self) -> list[RunEntry]:
        """Return the entries that `decide` has added since the last call."""
        with self._hub.read() as tx:
            self._catch_up(tx)
        taken, self._decisions = self._decisions, []
        return taken

    def _catch_up(self, tx: Transaction) -> None:
        for number, entry in _entries(tx, self._row, after=self._last_entry):
            self.record.add(entry)
            self._decisions.append(entry)
            self._last_entry = number

    def write(self, path: str, state: str, data: dict[str, Any], *, durable: bool = True) -> None:
        with self._hub.write(durable=durable) as tx:
            self._catch_up(tx)
            self._add(tx, RunEntry(tx.now, path, state, data))
        self._has_ended = self.record[RUN].state != "running"

    def close(self) -> None:
        """Mark as interrupted whatever an unexpected error has left under way."""

        def interrupt(tx: Transaction) -> None:
            if tx.value("SELECT life FROM runs WHERE seq = ?", self._row) == self._hub.token:
                # From the stored record, since ours may have entries that could not be written.
                RunWriter.end(
                    self._hub,
                    tx,
                    agent_id=self._agent_id,
                    run_id=self.record.id,
                    state="interrupted",
                    data={},
                )

        if not self._has_ended:
            for entry in self.record.interruptions():
                self.record.add(entry)
            self._hub.retry_cleanup(interrupt)

    def _add(self, tx: Transaction, entry: RunEntry) -> None:
        self.record.add(entry)
        self._last_entry = tx.insert(
            "INSERT INTO run_entries VALUES (NULL, ?, ?, ?, ?, ?)",
            self._row,
            entry.time,
            entry.step,
            entry.state,
            _packed(entry.data),
        )
        tx.notify(ENTRY_TOPIC)
        is_failed_task = entry.state == "failed" and self.record[entry.step].at_start("uses") == "goal"
        if is_failed_task or (entry.step, entry.state) == (RUN, "waiting"):
            tx.notify(desktop_notifications.TOPIC)
        if entry.step == RUN:
            process_token, ended = (
                (self._hub.process_token(), None) if entry.state == "running" else (None, tx.now)
            )
            tx.run(
                """UPDATE runs SET state = ?2, life = ?3, ended = ?4, bytes = (
                       SELECT sum(octet_length(data) + length(step) + 40) FROM run_entries WHERE run = ?1
                   ) + (SELECT coalesce(sum(octet_length(text) + 50), 0) FROM run_tokens WHERE run = ?1)
                   WHERE seq = ?1""",
                self._row,
                entry.state,
                process_token,
                ended,
            )
            tx.notify(CONTROL_TOPIC)
            if entry.state == "queued":
                queue_action(tx, self.record.id, self._agent_id, "resume")
            feed.record(tx, "run", self._agent_id, entry.state, self.record.id)


def events_after(tx: Transaction, run_id: str, last_id: str | None) -> RunEvents:
    """Return a page of events. An id holds the numbers of the latest entry and token, as in `12.340`."""
    if not (numbers := re.fullmatch(r"([0-9]{1,18})\.([0-9]{1,18})", last_id or "0.0")):
        raise Invalid(f"{last_id!r:.40} is not the id of an event. Give the last one that you got, or none.")
    entry, token = map(int, numbers.groups())
    row, is_driven = locate(tx, run_id)
    later = "WHERE run = ? AND seq > ? ORDER BY seq LIMIT +?"
    rows = sorted(
        tx.all(f"SELECT seq, 0, time, step, state FROM run_entries {later}", row, entry, PAGE_EVENTS + 1)
        + tx.all(f"SELECT entry, seq, time, step, text FROM run_tokens {later}", row, token, PAGE_EVENTS + 1)
    )
    events: list[RunEvent] = []
    size = 0
    for entry, number, time, step, said in rows[:PAGE_EVENTS]:
        token = number or token
        data: dict[str, Any] = {}
        if not number and said != "running":
            data, length = entry_data(tx, entry)
            size += length
        kind = f"{'step' if step else 'run'}.{'started' if said == 'running' else said}"
        events.append(
            RunEvent(
                id=f"{entry}.{token}",
                type="model.token" if number else kind,
                step=step or None,
                time=to_datetime(time),
                text=said if number else None,
                output=data.get("output"),
                reason=data.get("error") or data.get("reason"),
                masked=data.get(MASKED_SECRETS),
            )
        )
        if size > PAGE_BYTES:
            break
    return RunEvents(events, more=is_driven or len(events) < len(rows))
