"""What waits for the person's decision, and whether anything has changed since they last looked."""

import zlib

from tenfour.core import conversations, held, presence, reservations, status, wakes
from tenfour.core.conversations import Letter
from tenfour.core.records import Agent, Reservation
from tenfour.core.structs import Struct
from tenfour.store.database import Transaction

_FOR_ME = """SELECT seq FROM requests WHERE ended IS NULL AND iif(
    state = 'queued',
    EXISTS (SELECT 1 FROM deliveries WHERE seq = requests.seq AND agent_id = ?1
            AND state IN ('queued', 'delivered'))
    AND NOT EXISTS (SELECT 1 FROM declines WHERE seq = requests.seq AND agent_id = ?1),
    EXISTS (SELECT 1 FROM attempts WHERE seq = requests.seq AND agent_id = ?1 AND outcome IS NULL)
)"""
_UNREAD = """SELECT seq FROM deliveries INDEXED BY inboxes JOIN messages USING (seq)
    WHERE agent_id = ?1 AND state = 'queued' AND recipient_id = ?1 AND kind != 'request'"""


class Pile(Struct):
    count: int
    latest: list[Letter]


class Stuck(Struct):
    agent: Agent
    requests: list[Letter]
    reservations: list[Reservation]


class Needs(Struct):
    paused: bool
    held: Pile
    approvals: Pile
    """Open requests that the person may answer."""
    unread: Pile
    notices: Pile
    """Tenfour's own, which mostly tell of what the other fields hold."""
    stuck: list[Stuck]
    stopped_loops: list[list[str]]


def needs(tx: Transaction, person_id: str) -> Needs:
    def pile(query: str, *values: object) -> Pile:
        count = tx.value(f"SELECT count(DISTINCT seq) FROM ({query})", *values)
        return Pile(count, conversations.latest(tx, person_id, f"seq IN ({query})", *values))

    owned = "seq IN (SELECT seq FROM attempts INDEXED BY one_owner WHERE outcome IS NULL AND agent_id = ?)"
    stuck = [
        Stuck(
            presence.of(tx, agent_id),
            conversations.latest(tx, person_id, owned, agent_id),
            [
                reservations.view(tx, lease)
                for lease in reservations.select(tx, "agent_id = ? AND wait_id IS NULL", agent_id)
            ][: conversations.PAGE],
        )
        for agent_id in tx.column("SELECT id FROM agents WHERE stuck ORDER BY name")
        if presence.is_stuck(tx, agent_id)
    ]
    return Needs(
        paused=wakes.is_paused(tx),
        held=pile(held.HELD, None),
        approvals=pile(_FOR_ME, person_id),
        unread=pile(f"{_UNREAD} AND sender_id IS NOT NULL", person_id),
        notices=pile(f"{_UNREAD} AND sender_id IS NULL", person_id),
        stuck=stuck,
        stopped_loops=status.stopped_loops(tx),
    )


def stamp(tx: Transaction) -> str:
    """It differs once there is news. The feed alone would miss turns, steps, status lines and deaths."""
    parts = [
        "SELECT max(seq) FROM events",
        "SELECT max(seq) FROM messages",
        "SELECT max(seq) FROM run_entries",
        "SELECT seq, alive(life) FROM runs WHERE life IS NOT NULL",
        "SELECT count(*) FROM runs WHERE stopping",
        "SELECT id FROM errands",
        "SELECT id, working FROM sessions WHERE alive(life)",
        "SELECT id FROM waits",
        "SELECT name, role, status, policy, stuck, reported FROM agents",
        "SELECT allowed, heard + patience > unixepoch() FROM machines",
        "SELECT state, time FROM admissions",
        "SELECT time FROM codes",
    ]
    return f"{zlib.crc32(repr([tx.all(part) for part in parts]).encode()):08x}"
