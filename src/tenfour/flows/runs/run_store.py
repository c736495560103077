"""Records in the database, and the rule that one process at a time adds to each."""

import json
import zlib
from collections.abc import Iterable
from typing import Any

from tenfour.config import limits, names
from tenfour.core.common import daemon_state, feed
from tenfour.core.common.records import to_datetime
from tenfour.core.hub import Hub, Interrupt
from tenfour.errors import Conflict, NotFound
from tenfour.flows.results import RunSummary
from tenfour.flows.runs import once_steps
from tenfour.flows.runs.run_record import RUN, RunEntry, RunRecord
from tenfour.store.database import Transaction

ENTRY_TOPIC = "runs"
CONTROL_TOPIC = "orders"
"""Rings when a run starts or stops, or is asked to."""
COMPRESS_FROM = 1_024


def _packed(data: dict[str, Any]) -> str | bytes:
    text = json.dumps(data, separators=(",", ":"))
    return text if len(text) < COMPRESS_FROM else zlib.compress(text.encode(), 1)


def _unpacked(data: str | bytes) -> str | bytes:
    return zlib.decompress(data) if isinstance(data, bytes) else data


def entry_data(tx: Transaction, entry: int) -> tuple[dict[str, Any], int]:
    """The data of the entry with that number, and its size."""
    text = _unpacked(tx.value("SELECT data FROM run_entries WHERE seq = ?", entry))
    return json.loads(text), len(text)


def locate(tx: Transaction, run_id: str) -> tuple[int, bool]:
    """Its row, and whether it is being driven."""
    wanted = limits.validate_label(run_id, "id").lower()
    if not (row := tx.one("SELECT seq, life IS NOT NULL AND alive(life) FROM runs WHERE id = ?", wanted)):
        raise NotFound(f"There is no run {run_id!r:.40}. Check the id in `tenfour replay list`.")
    return row[0], bool(row[1])


def wait_until_stopped(hub: Hub, run_id: str, timeout: float | None, interrupt: Interrupt) -> bool:
    """Until no process drives it. Returns whether that came."""
    return hub.wait(CONTROL_TOPIC, lambda tx: not locate(tx, run_id)[1], timeout, interrupt)


def handoff_url(tx: Transaction, run_id: str) -> str | None:
    """Where it is being handed, or was."""
    url: str | None = tx.value("SELECT url FROM handoffs WHERE run = ? ORDER BY hop DESC LIMIT 1", run_id)
    return url


def _stored(tx: Transaction, run_id: str) -> tuple[int, bool, RunRecord]:
    row, is_driven = locate(tx, run_id)
    rows = tx.all("SELECT time, step, state, data FROM run_entries WHERE run = ? ORDER BY seq", row)
    entries = (RunEntry(time, step, state, json.loads(_unpacked(data))) for time, step, state, data in rows)
    return row, is_driven, RunRecord(run_id.strip().lower(), entries)


def load(hub: Hub, run_id: str) -> RunRecord:
    with hub.read() as tx:
        _, is_driven, record = _stored(tx, run_id)
    for entry in [] if is_driven else record.interruptions():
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
    """The latest runs that may have a blocked step, each with the steps that errands already cover.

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


def latest_with_goals(tx: Transaction) -> str:
    if not (found := tx.value("SELECT id FROM runs WHERE has_goals ORDER BY seq DESC LIMIT 1")):
        raise NotFound("No crew has worked yet. Begin with `tenfour crew plan`.")
    return str(found)


def started_by(tx: Transaction, agent_id: str, run_id: str | None) -> str:
    """That run, or with no id the latest, if it is this agent's."""
    query = "SELECT id FROM runs WHERE starter_id = ?1 AND (?2 IS NULL OR id = ?2) ORDER BY seq DESC LIMIT 1"
    if not (found := tx.value(query, agent_id, run_id and limits.validate_label(run_id, "id").lower())):
        raise NotFound(f"You have started no {'such ' * bool(run_id)}run.")
    return str(found)


def request_stop(tx: Transaction, run_id: str) -> None:
    tx.run("UPDATE runs SET stopping = 1 WHERE id = ?", run_id)
    tx.run("DELETE FROM errands WHERE run = (SELECT seq FROM runs WHERE id = ?)", run_id)
    tx.notify(CONTROL_TOPIC)


def is_stop_requested(tx: Transaction, run_id: str) -> bool:
    return bool(tx.value("SELECT stopping FROM runs WHERE id = ?", run_id))


def _clear_stop(tx: Transaction, run_id: str) -> None:
    tx.run("UPDATE runs SET stopping = 0 WHERE id = ?", run_id)


def queue_action(tx: Transaction, run_id: str, agent_id: str, action: str, step: str | None = None) -> None:
    """For the background process."""
    _clear_stop(tx, run_id)
    tx.run(
        "INSERT INTO errands SELECT NULL, seq, ?, ?, ? FROM runs WHERE id = ?", agent_id, action, step, run_id
    )
    tx.notify(CONTROL_TOPIC)
    daemon_state.request(tx)


class RunWriter:
    """The right to add to one record."""

    def __init__(self, hub: Hub, agent_id: str, row: int, record: RunRecord) -> None:
        self._hub, self._agent_id, self._row = hub, agent_id, row
        self.record = record
        self._has_ended = False

    @classmethod
    def begin(
        cls, hub: Hub, agent_id: str, label: str, head: dict[str, Any], reused: Iterable[RunEntry]
    ) -> "RunWriter":
        """All that a fork reuses is copied at once, so that it needs its parent no more."""
        with hub.write() as tx:
            entries = [RunEntry(tx.now, RUN, "running", head), *reused]
            return cls.create(hub, tx, agent_id, names.new_id(), label, entries)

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
            hub.life(),
            tx.now,
            "depth" in head,
            agent_id,
            family,
        )
        once_steps.note_starts(tx, family, head.get("once_starts", {}))
        journal = cls(hub, agent_id, row, RunRecord(run_id))
        for entry in entries:
            journal._add(tx, entry)
        return journal

    @classmethod
    def end(
        cls, hub: Hub, tx: Transaction, agent_id: str, run_id: str, state: str, data: dict[str, Any]
    ) -> None:
        """For a run that nobody drives."""
        row, _, record = _stored(tx, run_id)
        journal = cls(hub, agent_id, row, record)
        for entry in record.interruptions():
            journal._add(tx, entry)
        if record[RUN].state != state:
            journal._add(tx, RunEntry(tx.now, RUN, state, data))

    @classmethod
    def take_over(
        cls,
        hub: Hub,
        agent_id: str,
        run_id: str,
        data: dict[str, Any] | None = None,
        *,
        heeds_stop: bool = False,
    ) -> "RunWriter":
        with hub.write() as tx:
            row, is_driven, record = _stored(tx, run_id)
            if url := handoff_url(tx, record.id):
                raise Conflict(
                    f"Run {record.id} is fenced, since it was handed to {url}. If that did not finish, "
                    f"repeat `tenfour handoff {record.id} {url}`. To start a copy here, fork it."
                )
            if is_driven:
                raise Conflict(f"Run {record.id} is being driven already. Wait for it, or stop that process.")
            if not heeds_stop:
                _clear_stop(tx, record.id)
            journal = cls(hub, agent_id, row, record)
            for entry in [*record.interruptions(), RunEntry(tx.now, RUN, "running", data or {})]:
                journal._add(tx, entry)
        return journal

    def write(self, path: str, state: str, data: dict[str, Any], *, durable: bool = True) -> None:
        with self._hub.write(durable=durable) as tx:
            self._add(tx, RunEntry(tx.now, path, state, data))
        self._has_ended = self.record[RUN].state != "running"

    def close(self) -> None:
        """After a fault of the store's, or our own, what is still under way is interrupted."""

        def interrupt(tx: Transaction) -> None:
            if tx.value("SELECT life FROM runs WHERE seq = ?", self._row) == self._hub.token:
                # From the stored record, since ours may have entries that could not be written.
                RunWriter.end(self._hub, tx, self._agent_id, self.record.id, "interrupted", {})

        if not self._has_ended:
            for entry in self.record.interruptions():
                self.record.add(entry)
            self._hub.retry_cleanup(interrupt)

    def _add(self, tx: Transaction, entry: RunEntry) -> None:
        self.record.add(entry)
        tx.run(
            "INSERT INTO run_entries VALUES (NULL, ?, ?, ?, ?, ?)", self._row, *entry[:3], _packed(entry.data)
        )
        tx.notify(ENTRY_TOPIC)
        if entry.step == RUN:
            life, ended = (self._hub.life(), None) if entry.state == "running" else (None, tx.now)
            tx.run(
                """UPDATE runs SET state = ?2, life = ?3, ended = ?4, bytes = (
                       SELECT sum(octet_length(data) + length(step) + 40) FROM run_entries WHERE run = ?1
                   ) + (SELECT coalesce(sum(octet_length(text) + 50), 0) FROM run_tokens WHERE run = ?1)
                   WHERE seq = ?1""",
                self._row,
                entry.state,
                life,
                ended,
            )
            tx.notify(CONTROL_TOPIC)
            if entry.state == "queued":
                queue_action(tx, self.record.id, self._agent_id, "resume")
            feed.record(tx, "run", self._agent_id, entry.state, self.record.id)
