"""Interrupts: the user's wish to stop the turn that a session is in.

An interrupt belongs to one session, whose process carries it out. It is removed when that turn ends, so it
cannot reach a later one. The user's words are an ordinary message, which outlasts it.
"""

from typing import Literal, NamedTuple

from tenfour.core.agents import identity
from tenfour.core.agents.sessions import Session
from tenfour.core.records import Sent
from tenfour.store.database import Transaction
from tenfour.structs import Struct

TOPIC = "interrupts"
"""It is notified when an interrupt ends. The start of one is notified under the agent's id."""

InterruptOutcome = Literal["ended_turn", "denies_next_tool", "stopped_worker", "not_working", "message_only"]


class Interruption(Struct):
    """What `interrupt` did."""

    agent: str
    how: InterruptOutcome
    sent: Sent | None
    """The message that holds the user's words."""


class RunningTurn(NamedTuple):
    """A session that can be interrupted now."""

    session: Session
    is_launch: bool
    """True if its process has launched a worker, and false if it is a host's conversation."""
    can_end_turn: bool


class PendingInterrupt(NamedTuple):
    """An interrupt whose turn has not ended yet."""

    id: int
    seq: int | None
    """The number of the message that holds the user's words."""


def set_can_end_turn(tx: Transaction, session_id: int, can_end_turn: bool) -> None:
    tx.run("UPDATE sessions SET can_end_turn = ? WHERE id = ?", can_end_turn, session_id)


def running_turns(tx: Transaction, agent_id: str) -> list[RunningTurn]:
    """List the turns of an agent and of its subagents, its own first. A worker's launch includes them all."""
    rows = tx.all(
        """SELECT id, agent_id, conversation IS NULL, can_end_turn FROM sessions
           WHERE iif(conversation IS NULL, can_end_turn, working) AND alive(life)
           ORDER BY agent_id != ?, id""",
        agent_id,
    )
    turns = [
        RunningTurn(Session(session_id, owner_id), bool(is_launch), bool(can_end_turn))
        for session_id, owner_id, is_launch, can_end_turn in rows
        if agent_id in identity.lineage(tx, owner_id)
    ]
    return [turn for turn in turns if turn.is_launch] or turns


def works_unseen(tx: Transaction, agent_id: str) -> bool:
    """Return whether an agent may be at work with no hook to tell of it, as a script may."""
    query = """SELECT machine IS NOT NULL OR coalesce(
                   (SELECT min(NOT wakeable AND (conversation IS NULL OR unguarded)) FROM sessions
                    WHERE agent_id = agents.id AND alive(life)),
                   host = 'shell'
               ) FROM agents WHERE id = ?"""
    return bool(tx.value(query, agent_id))


def add(tx: Transaction, session: Session, seq: int | None) -> None:
    """Interrupt a session, in place of any earlier interrupt of the same turn."""
    tx.run("INSERT OR REPLACE INTO interrupts (session_id, seq) VALUES (?, ?)", session.id, seq)
    tx.notify(session.agent_id)


def pending(tx: Transaction, session_id: int) -> PendingInterrupt | None:
    row = tx.one("SELECT id, seq FROM interrupts WHERE session_id = ?", session_id)
    return PendingInterrupt(*row) if row else None


def remove(tx: Transaction, session_id: int) -> None:
    if tx.run("DELETE FROM interrupts WHERE session_id = ?", session_id):
        tx.notify(TOPIC)
