"""One graph of who waits on whom, across blocking requests and reservations."""

from collections import defaultdict
from typing import NamedTuple

from tenfour.core.files import reservations
from tenfour.core.requests.lifecycle import possible_answerers
from tenfour.store.database import Transaction


class Wait(NamedTuple):
    id: int
    agent_id: str
    seq: int | None
    """The request, if it is not for reservations."""
    blockers: list[str]
    """Any one of them can end a request. For reservations, all must give way."""


def begin(tx: Transaction, agent_id: str, life: str, seq: int | None = None) -> int:
    return tx.insert("INSERT INTO waits (agent_id, life, seq) VALUES (?, ?, ?)", agent_id, life, seq)


def end(tx: Transaction, wait_id: int) -> None:
    if tx.run("DELETE FROM reservations WHERE wait_id = ?", wait_id):
        tx.notify(reservations.TOPIC)
    tx.run("DELETE FROM waits WHERE id = ?", wait_id)


def current(tx: Transaction, where: str = "1", *values: object) -> list[Wait]:
    rows = tx.all(f"SELECT id, agent_id, seq FROM waits WHERE {where} AND alive(life) ORDER BY id", *values)
    return [Wait(wait_id, agent_id, seq, _blockers(tx, wait_id, seq)) for wait_id, agent_id, seq in rows]


def _blockers(tx: Transaction, wait_id: int, seq: int | None) -> list[str]:
    if seq is None:
        return list(dict.fromkeys(reservation.agent_id for reservation in reservations.ahead_of(tx, wait_id)))
    return possible_answerers(tx, seq)


def find_deadlock(tx: Transaction, wait_id: int) -> list[Wait]:
    """A ring of waits that can never end, starting with this one, if this is the youngest in it."""
    older = current(tx, "id <= ?", wait_id)
    # A holder that asked something and ended its turn lets go of nothing until it is answered.
    holders = [each for wait in older if wait.id == wait_id and wait.seq is None for each in wait.blockers]
    hopeless = _never_ending(older + [wait for holder in holders for wait in _asked_while_idle(tx, holder)])
    by_agent = defaultdict(list)
    for wait in hopeless:
        by_agent[wait.agent_id].append(wait)
    trails, visited = [[wait] for wait in hopeless if wait.id == wait_id], set()
    for trail in trails:  # Breadth first, so that the shortest ring is the one named.
        for blocker in trail[-1].blockers:
            if blocker == trail[0].agent_id:
                return trail
            if blocker not in visited:
                visited.add(blocker)
                trails += [[*trail, wait] for wait in by_agent[blocker]]
    return []


def _asked_while_idle(tx: Transaction, agent_id: str) -> list[Wait]:
    asked = tx.column(
        """SELECT seq FROM requests CROSS JOIN messages USING (seq) WHERE ended IS NULL AND sender_id = ?1
           AND ?1 IN (SELECT agent_id FROM sessions WHERE conversation IS NOT NULL AND NOT working)""",
        agent_id,
    )
    return [Wait(0, agent_id, seq, possible_answerers(tx, seq)) for seq in asked]


def _never_ending(waits: list[Wait]) -> list[Wait]:
    """What is left when every wait that could end is taken away, again and again."""
    while True:
        blocked = {wait.agent_id for wait in waits}
        left = [
            wait
            for wait in waits
            if wait.blockers and (any if wait.seq is None else all)(each in blocked for each in wait.blockers)
        ]
        if len(left) == len(waits):
            return left
        waits = left
