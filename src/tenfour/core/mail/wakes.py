"""When mail may start a model's turn. A turn costs money, so every wake is granted here.

The chain of `watch --exec` commands that led to a message, which tells a loop from busy traffic.

`watch` gives its command the chain of the message in hand, with its own agent added. Whatever the command
sends is stored with that chain. Only in a loop does a chain keep coming back to one agent.
"""

import os
import re
from typing import TYPE_CHECKING, NamedTuple

from tenfour.config.settings import Settings
from tenfour.core.agents import addresses, identity
from tenfour.core.agents.sessions import rearm_wake
from tenfour.core.common import feed
from tenfour.core.mail import deliveries, messages, notices
from tenfour.core.mail.messages import Header
from tenfour.store.database import Transaction

if TYPE_CHECKING:
    from tenfour.core.agents.sessions import Session


class WakeDecision(NamedTuple):
    wake: bool
    warnings: list[str]
    """For the person, about loops that were just stopped."""


def pending_wakers(tx: Transaction, session: "Session") -> dict[str, int]:
    """Who has mail that should wake this session now, each with the number of their latest.

    Notices follow from what an agent did itself, so they count as its own. Those that a home agent
    passes on count as the person's.
    """
    rows = tx.all(
        f"""SELECT coalesce(sender_id, recipient_id) AS caller, max(seq) FROM sessions
            CROSS JOIN deliveries INDEXED BY inboxes USING (agent_id) JOIN messages USING (seq)
            WHERE sessions.id = ? AND wakeable AND NOT working AND NOT (SELECT paused FROM machine)
            AND state = 'queued' AND seq > woken_for AND wake AND {deliveries.UNCLAIMED}
            AND caller NOT IN (SELECT waker_id FROM stopped_loops WHERE agent_id = sessions.agent_id)
            GROUP BY caller""",
        session.id,
    )
    return dict(rows)


def decide(tx: Transaction, session: "Session", settings: Settings) -> WakeDecision:
    """Grant one wake for all that is waiting. The same mail does not wake a session twice."""
    granted, warnings = [], []
    for waker_id, latest in pending_wakers(tx, session).items():
        is_counted = waker_id != identity.user(tx)
        if is_counted and (warning := _count(tx, settings, session.agent_id, waker_id=waker_id, seq=latest)):
            warnings.append(warning)
        else:
            granted.append(latest)
    if granted:
        tx.run("UPDATE sessions SET woken_for = ? WHERE id = ?", max(granted), session.id)
        feed.record(tx, "wake", session.agent_id, "was woken")
    return WakeDecision(bool(granted), warnings)


def decide_for_bot(tx: Transaction, agent_id: str, header: Header, settings: Settings) -> WakeDecision:
    """Grant a run of a `watch --exec` command, for a message that the command's own mail led to."""
    warning = _count(tx, settings, agent_id, waker_id=header.sender_id or agent_id, seq=header.seq)
    return WakeDecision(wake=not warning, warnings=[warning] if warning else [])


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
    warning = _stop_loop(tx, agent_id, waker_id, f"{limit} times within {window / 60:g} minutes")
    notices.send_to_user(tx, settings, warning)
    return warning


def woken_for(tx: Transaction, session: "Session") -> list[Header]:
    """The unread mail that the session has been woken for, oldest first."""
    return messages.headers(
        tx,
        f"""seq IN (
                SELECT seq FROM deliveries INDEXED BY inboxes WHERE agent_id = ?1 AND state = 'queued'
                AND wake AND {deliveries.UNCLAIMED}
                AND seq <= (SELECT woken_for FROM sessions WHERE id = ?2)
            ) AND coalesce(sender_id, recipient_id)
            NOT IN (SELECT waker_id FROM stopped_loops WHERE agent_id = ?1)
            ORDER BY seq""",
        session.agent_id,
        session.id,
    )


def _stop_loop(tx: Transaction, agent_id: str, waker_id: str, how_often: str) -> str:
    tx.run("INSERT OR IGNORE INTO stopped_loops VALUES (?1, ?2), (?2, ?1)", agent_id, waker_id)
    agent, waker = addresses.name_of(tx, agent_id), addresses.name_of(tx, waker_id)
    feed.record(tx, "wake", None, f"stopped a loop between {waker} and {agent}")
    cause = "Its own requests and notices" if agent == waker else waker
    return f"{cause} woke {agent} {how_often}, and no longer will. Mail stays queued. See `tenfour resume`."


def reset_count(tx: Transaction, agent_id: str) -> None:
    """The person typed to this agent, so its exchanges so far were no runaway loop."""
    tx.run("DELETE FROM wakes WHERE ?1 IN (agent_id, waker_id)", agent_id)


def wake_again(tx: Transaction, agent_id: str, header: Header) -> None:
    """For a request that it owns and has not read. Accepting one stops it from waking anybody."""
    tx.run("UPDATE deliveries SET wake = 1 WHERE seq = ? AND agent_id = ?", header.seq, agent_id)
    rearm_wake(tx, agent_id)


def is_paused(tx: Transaction) -> bool:
    return bool(tx.value("SELECT paused FROM machine"))


def pause(tx: Transaction, agent_id: str) -> None:
    if tx.run("UPDATE machine SET paused = 1 WHERE NOT paused"):
        feed.record(tx, "wake", agent_id, "paused all wakes")


def resume(tx: Transaction, agent_id: str) -> None:
    tx.run("UPDATE machine SET paused = 0")
    tx.run("DELETE FROM stopped_loops")
    tx.run("DELETE FROM wakes")
    for sleeper_id in tx.column("SELECT agent_id FROM sessions WHERE wakeable"):
        rearm_wake(tx, sleeper_id)
    tx.notify(*tx.column("SELECT agent_id FROM sessions"))  # Bots wait in sessions that cannot be woken.
    feed.record(tx, "wake", agent_id, "resumed wakes")


CHAIN_VARIABLE = "TENFOUR_CHAIN"
CHAIN_CHARACTERS = 1_000  # The latest 76 agents.


def inherit_chain(tx: Transaction, header: Header) -> None:
    """Store this process's chain, if it has one, with a message that it sends."""
    store_chain(tx, header, os.environ.get(CHAIN_VARIABLE, ""))


def store_chain(tx: Transaction, header: Header, chain: str) -> None:
    if re.fullmatch("[a-z0-9,]+", chain):  # It may be a peer's, and goes into a command's environment.
        tx.run("INSERT OR IGNORE INTO chains VALUES (?, ?)", header.seq, chain[-CHAIN_CHARACTERS:])


def chain_of(tx: Transaction, header: Header) -> str:
    """Give a message's chain. An answer has that of its request."""
    query = """SELECT agents FROM chains JOIN messages USING (seq)
        WHERE id = (SELECT iif(kind = 'answer', reply_to, id) FROM messages WHERE seq = ?)"""
    return str(tx.value(query, header.seq) or "")


def extend_chain(chain: str, agent_id: str) -> str:
    return f"{chain},{agent_id}" if chain else agent_id


def is_loop(chain: str, agent_id: str) -> bool:
    """Coming back once is no loop: that is how a command gets the reply to what it sent."""
    return chain.split(",").count(agent_id) >= 2
