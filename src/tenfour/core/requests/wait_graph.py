"""Waits and deadlocks: one graph of who is blocked by whom, across requests and reservations."""

from collections import defaultdict
from typing import NamedTuple

from tenfour.core.files import reservations
from tenfour.core.requests import lifecycle
from tenfour.store.database import Transaction


class Wait(NamedTuple):
    """A wait is a call that is blocked until a request ends, or until its reservations are granted."""

    id: int
    agent_id: str
    seq: int | None
    """This is the number of the request, or None if it waits for reservations."""
    blockers: list[str]
    """Any one of these agents can end a request. For reservations, all of them must give way."""


def begin(tx: Transaction, agent_id: str, process_token: str, seq: int | None = None) -> int:
    return tx.insert("INSERT INTO waits (agent_id, life, seq) VALUES (?, ?, ?)", agent_id, process_token, seq)


def end(tx: Transaction, wait_id: int) -> None:
    reservations.cancel_wait(tx, wait_id)
    tx.run("DELETE FROM waits WHERE id = ?", wait_id)


def delete_dead(tx: Transaction, also: str | None) -> None:
    """Delete the waits of dead processes, and those of the process token `also`."""
    tx.run("DELETE FROM waits WHERE life IS ? OR NOT alive(life)", also)


def get(tx: Transaction, wait_id: int) -> Wait | None:
    return next(iter(_live(tx, "id = ?", wait_id)), None)


def of_agent(tx: Transaction, agent_id: str) -> list[Wait]:
    return _live(tx, "agent_id = ?", agent_id)


def list_all(tx: Transaction) -> list[Wait]:
    return _live(tx, "TRUE")


def _live(tx: Transaction, where: str, *values: object) -> list[Wait]:
    rows = tx.all(f"SELECT id, agent_id, seq FROM waits WHERE {where} AND alive(life) ORDER BY id", *values)
    return [Wait(wait_id, agent_id, seq, _blockers(tx, wait_id, seq)) for wait_id, agent_id, seq in rows]


def _blockers(tx: Transaction, wait_id: int, seq: int | None) -> list[str]:
    if seq is None:
        return list(dict.fromkeys(each.agent_id for each in reservations.ahead_of(tx, wait_id)))
    return lifecycle.possible_answerers(tx, seq)


def find_deadlock(tx: Transaction, wait_id: int) -> list[Wait]:
    """Return a cycle of waits that can never end, starting with this one, if this is the newest in it."""
    older = _live(tx, "id <= ?", wait_id)
    # A holder that asked something and ended its turn releases nothing until it is answered.
    holders = [each for wait in older if wait.id == wait_id and wait.seq is None for each in wait.blockers]
    endless = _never_ending(older + [wait for holder in holders for wait in _asked_while_idle(tx, holder)])
    by_agent = defaultdict(list)
    for wait in endless:
        by_agent[wait.agent_id].append(wait)
    paths, visited = [[wait] for wait in endless if wait.id == wait_id], set()
    for path in paths:  # The search is breadth first, so that the shortest cycle is the one named.
        for blocker in path[-1].blockers:
            if blocker == path[0].agent_id:
                return path
            if blocker not in visited:
                visited.add(blocker)
                paths += [[*path, wait] for wait in by_agent[blocker]]
    return []


def _asked_while_idle(tx: Transaction, agent_id: str) -> list[Wait]:
    asked = tx.column(
        """SELECT seq FROM requests CROSS JOIN messages USING (seq)
           WHERE ended IS NULL AND board IS NULL AND sender_id = ?1
           AND ?1 IN (SELECT agent_id FROM sessions WHERE conversation IS NOT NULL AND NOT working)""",
        agent_id,
    )
    return [Wait(0, agent_id, seq, lifecycle.possible_answerers(tx, seq)) for seq in asked]


def _never_ending(waits: list[Wait]) -> list[Wait]:
    """Remove every wait that could end, again and again, and return those that are left."""
    while True:
        blocked = {wait.agent_id for wait in waits}
        left = [wait for wait in waits if not _could_end(wait, blocked)]
        if len(left) == len(waits):
            return left
        waits = left


def _could_end(wait: Wait, blocked: set[str]) -> bool:
    if wait.seq is None:
        return blocked.isdisjoint(wait.blockers)
    return not wait.blockers or not blocked.issuperset(wait.blockers)
