"""Wakes: when mail may start a model's turn. A turn costs money, so every wake is granted here.

Wakes are counted for each pair of agents. A pair that wakes too often is a loop, which is stopped until the
user resumes it. The user can also pause all wakes.

A `watch --exec` command is woken by every message, so busy traffic has to be told from a loop. `watch` gives
its command the chain of agents that led to the message, with its own agent added, and whatever the command
sends is stored with that chain. Only in a loop does a chain keep coming back to one agent.
"""

import os
import re

from tenfour.config import limits
from tenfour.config.settings import Settings
from tenfour.core import feed
from tenfour.core.agents import addresses, identity, sessions
from tenfour.core.agents.sessions import Session
from tenfour.core.home_wide import home_state
from tenfour.core.mail import deliveries, messages, notices
from tenfour.core.mail.messages import Header
from tenfour.store.database import Transaction
from tenfour.structs import Struct

CHAIN_VARIABLE = "TENFOUR_CHAIN"
CHAIN_CHARACTERS = 1_000  # This is enough for the latest 76 agents.


class WakeDecision(Struct):
    wake: bool
    warnings: list[str]
    """These tell the user of the loops that were just stopped."""


def pending_wakers(tx: Transaction, session: Session) -> dict[str, int]:
    """Return the agents whose mail should wake this session now, each with the number of its latest.

    Notices follow from what an agent did itself, so they count as its own. Those that a home agent
    passes on count as the user's.
    """
    rows = tx.all(
        f"""SELECT coalesce(sender_id, recipient_id) AS waker, max(seq) FROM sessions
            CROSS JOIN deliveries INDEXED BY inboxes USING (agent_id) JOIN messages USING (seq)
            WHERE sessions.id = ? AND wakeable AND NOT working AND NOT (SELECT paused FROM machine)
            AND state = 'queued' AND seq > woken_for AND wake AND {deliveries.UNCLAIMED}
            AND waker NOT IN (SELECT waker_id FROM stopped_loops WHERE agent_id = sessions.agent_id)
            GROUP BY waker""",
        session.id,
    )
    return dict(rows)


def decide(tx: Transaction, session: Session, settings: Settings) -> WakeDecision:
    """Grant one wake for all that is waiting. The same mail does not wake a session twice."""
    granted, warnings = [], []
    for waker_id, latest in pending_wakers(tx, session).items():
        is_counted = waker_id != identity.user(tx)
        if is_counted and (warning := _count(tx, settings, session.agent_id, waker_id=waker_id, seq=latest)):
            warnings.append(warning)
        else:
            granted.append(latest)
    if granted:
        sessions.mark_woken(tx, session.id, max(granted))
        feed.record(tx, "wake", session.agent_id, "was woken")
    return WakeDecision(bool(granted), warnings)


def decide_for_bot(tx: Transaction, agent_id: str, header: Header, settings: Settings) -> WakeDecision:
    """Grant a run of a `watch --exec` command, for a message that the command's own mail led to."""
    warning = _count(tx, settings, agent_id, waker_id=header.sender_id or agent_id, seq=header.seq)
    return WakeDecision(wake=not warning, warnings=[warning] if warning else [])


def woken_for(tx: Transaction, session: Session) -> list[Header]:
    """List the unread mail that a session has been woken for, oldest first."""
    seqs = tx.column(
        f"""SELECT seq FROM deliveries INDEXED BY inboxes JOIN messages USING (seq)
            WHERE agent_id = ?1 AND state = 'queued' AND wake AND {deliveries.UNCLAIMED}
            AND seq <= (SELECT woken_for FROM sessions WHERE id = ?2)
            AND coalesce(sender_id, recipient_id)
                NOT IN (SELECT waker_id FROM stopped_loops WHERE agent_id = ?1)""",
        session.agent_id,
        session.id,
    )
    return messages.by_seqs(tx, seqs)


def wake_again(tx: Transaction, agent_id: str, header: Header) -> None:
    """Wake an agent for a request that it owns and has not read. An accepted request wakes nobody."""
    deliveries.set_wake(tx, header, True, agent_id=agent_id)
    sessions.rearm_wake(tx, agent_id)


# Loops


def _count(tx: Transaction, settings: Settings, agent_id: str, *, waker_id: str, seq: int) -> str | None:
    """Count one wake. Past the limit, stop the loop instead, and return the warning that the user is sent."""
    limit, window = settings["wake.limit"], settings["wake.window"]
    tx.run("DELETE FROM wakes WHERE agent_id = ? AND time <= ?", agent_id, tx.now - window)
    counted = tx.column("SELECT seq FROM wakes WHERE agent_id = ? AND waker_id = ?", agent_id, waker_id)
    if seq in counted:  # A backlog that takes several turns to read is one wake.
        return None
    if len(counted) < limit:
        tx.run("INSERT INTO wakes VALUES (?, ?, ?, ?)", agent_id, waker_id, tx.now, seq)
        return None
    period = "1 minute" if window == 60 else f"{window / 60:g} minutes"
    how_often = f"{limits.counted(limit, 'time')} within {period}"
    warning = _stop_loop(tx, agent_id, waker_id, how_often)
    notices.send_to_user(tx, settings, warning)
    return warning


def _stop_loop(tx: Transaction, agent_id: str, waker_id: str, how_often: str) -> str:
    tx.run("INSERT OR IGNORE INTO stopped_loops VALUES (?1, ?2), (?2, ?1)", agent_id, waker_id)
    agent, waker = addresses.name_of(tx, agent_id), addresses.name_of(tx, waker_id)
    feed.record(tx, "wake", None, f"stopped a loop between {waker} and {agent}")
    cause = "Its own requests and notices" if agent == waker else waker
    return f"{cause} woke {agent} {how_often}, and no longer will. Mail stays queued. See `tenfour resume`."


def stopped_loops(tx: Transaction) -> list[list[str]]:
    """List the names of the two agents in each stopped loop."""
    loops = tx.all("SELECT agent_id, waker_id FROM stopped_loops WHERE agent_id <= waker_id")
    return [sorted(addresses.name_of(tx, member) for member in pair) for pair in loops]


def reset_count(tx: Transaction, agent_id: str) -> None:
    """Forget an agent's wakes so far. They were no runaway loop, for example because the user typed to it."""
    tx.run("DELETE FROM wakes WHERE ?1 IN (agent_id, waker_id)", agent_id)


# Pausing


def is_paused(tx: Transaction) -> bool:
    return home_state.is_paused(tx)


def pause(tx: Transaction, agent_id: str) -> None:
    if home_state.set_paused(tx, True):
        feed.record(tx, "wake", agent_id, "paused all wakes")


def resume(tx: Transaction, agent_id: str) -> None:
    """End a pause, and let the agents of every stopped loop wake each other again."""
    home_state.set_paused(tx, False)
    tx.run("DELETE FROM stopped_loops")
    tx.run("DELETE FROM wakes")
    for sleeper_id in tx.column("SELECT agent_id FROM sessions WHERE wakeable"):
        sessions.rearm_wake(tx, sleeper_id)
    tx.notify(*tx.column("SELECT agent_id FROM sessions"))  # Bots wait in sessions that cannot be woken.
    feed.record(tx, "wake", agent_id, "resumed wakes")


# Chains


def inherit_chain(tx: Transaction, header: Header) -> None:
    """Store this process's chain, if it has one, with a message that it sends."""
    if chain := os.environ.get(CHAIN_VARIABLE):
        store_chain(tx, header, chain)


def store_chain(tx: Transaction, header: Header, chain: str) -> None:
    if re.fullmatch("[a-z0-9,]+", chain):  # It may be a peer's, and goes into a command's environment.
        tx.run("INSERT OR IGNORE INTO chains VALUES (?, ?)", header.seq, chain[-CHAIN_CHARACTERS:])


def chain_of(tx: Transaction, header: Header) -> str:
    """Return a message's chain. An answer has that of its request."""
    query = """SELECT agents FROM chains JOIN messages USING (seq)
        WHERE id = (SELECT iif(kind = 'answer', reply_to, id) FROM messages WHERE seq = ?)"""
    return str(tx.value(query, header.seq) or "")


def extend_chain(chain: str, agent_id: str) -> str:
    return f"{chain},{agent_id}" if chain else agent_id


def is_loop(chain: str, agent_id: str) -> bool:
    """Return whether a chain has come back to an agent twice. Once is how a command gets a reply."""
    return chain.split(",").count(agent_id) >= 2
