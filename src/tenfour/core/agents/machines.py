"""Machines: this one and those that it is linked to. Each is known by its public key, and shown by a label.

A remote agent's id is `id@key`, and its name is `name@label`.
"""

import json
from collections.abc import Iterable

from tenfour.config import names
from tenfour.core.records import PathKind, Peer, to_datetime
from tenfour.errors import Invalid, NotFound
from tenfour.store.database import Transaction

TOPIC = "machines"
"""This is notified when a channel's machines, or their agents, may have changed."""
LABEL_DIGITS = 8  # With 4, a fleet of 300 with one host name would as likely as not have two of one label.
HOST = "[a-z0-9][a-z0-9-]{0,23}"
FEATURES = ("attachments",)
"""This is what this version can do and 0.1.0 cannot. Each machine lists its own in its rosters."""


def key_of(agent_id: str | None) -> str | None:
    """Return the key of the machine that an agent is on, unless it is here."""
    return (agent_id or "").partition("@")[2] or None


def register(tx: Transaction, key: str, host: str) -> str:
    """Add a machine if it is new, and return its label.

    That is its host name and the start of its key, so that it means the same everywhere.
    """
    if known := tx.value("SELECT label FROM machines WHERE key = ?", key):
        return str(known)
    labels = (f"{host}-{key[:length]}" for length in range(LABEL_DIGITS, 65, 4))
    chosen = next(each for each in labels if not tx.value("SELECT 1 FROM machines WHERE label = ?", each))
    tx.run("INSERT INTO machines (key, label, features) VALUES (?, ?, 'null')", key, chosen)
    return chosen


def label(tx: Transaction, key: str) -> str:
    return str(tx.value("SELECT label FROM machines WHERE key = ?", key) or key[:12])


def own_key(tx: Transaction) -> str | None:
    key: str | None = tx.value("SELECT key FROM machines WHERE seed IS NOT NULL")
    return key


def set_own(tx: Transaction, key: str, seed: bytes) -> None:
    """Mark a registered machine as this one, and store its private key."""
    tx.run("UPDATE machines SET seed = ?, allowed = 1 WHERE key = ?", seed, key)


def is_allowed(tx: Transaction, key: str) -> bool:
    """Return whether the user lets this machine's mail reach unattended agents."""
    return bool(tx.value("SELECT allowed FROM machines WHERE key = ?", key))


def set_allowed(tx: Transaction, key: str, allowed: bool) -> bool:
    """Store whether a machine is allowed, and return whether that is a change. No mail is moved."""
    return bool(tx.run("UPDATE machines SET allowed = ?1 WHERE key = ?2 AND allowed != ?1", allowed, key))


def set_offline_after(tx: Transaction, key: str, seconds: float) -> None:
    """Store the silence after which a machine's agents count as offline."""
    tx.run("UPDATE machines SET patience = ? WHERE key = ?", seconds, key)


def set_features(tx: Transaction, key: str, features: Iterable[str]) -> None:
    update = "UPDATE machines SET features = ?1 WHERE key = ?2 AND features != ?1"
    tx.run(update, json.dumps(sorted(features)), key)


def supports(tx: Transaction, key: str, feature: str) -> bool:
    """Return whether another machine has one of the `FEATURES`. That is assumed until its first roster."""
    query = """SELECT 1 FROM machines, json_each(features)
               WHERE machines.key = ? AND (value = ? OR features = 'null')"""
    return bool(tx.value(query, key, feature))


def set_clock_offset(tx: Transaction, key: str, offset: float, *, tolerance: float) -> None:
    """Store how far this machine's clock is ahead of another's, unless the change is within the tolerance."""
    tx.run(
        """UPDATE machines SET clock_offset = ?1
           WHERE key = ?2 AND (clock_offset IS NULL OR abs(clock_offset - ?1) >= ?3)""",
        offset,
        key,
        tolerance,
    )


def find(tx: Transaction, typed: str) -> str:
    """Return a machine's key, given the key, its label or, if no other machine has it, its host name."""
    wanted = typed.strip().lower()
    known: dict[str, str] = dict(tx.all("SELECT label, key FROM machines"))
    exact = [each for each, key in known.items() if wanted in (each, key)]
    found = exact or [each for each in known if each.rpartition("-")[0] == wanted]
    if len(found) > 1:
        raise Invalid(f"Several machines are named {wanted}. Write {' or '.join(sorted(found))}.")
    if not found:
        hint = names.suggestion(wanted, known) or " See the addresses in `tenfour who`."
        raise NotFound(f"There is no machine {typed!r:.80}.{hint}")
    return known[found[0]]


def mark_heard(tx: Transaction, key: str, when: float | None = None) -> None:
    """Record when a machine was heard. This is kept to the second, which saves a busy link most writes."""
    when = tx.now if when is None else min(when, tx.now)
    stale = "heard IS NULL OR heard < ?1 - 1 OR heard > ?2"
    tx.run(f"UPDATE machines SET heard = ?1 WHERE key = ?3 AND ({stale})", when, tx.now, key)


def last_heard(tx: Transaction, key: str) -> float | None:
    when: float | None = tx.value("SELECT heard FROM machines WHERE key = ?", key)
    return when


def is_online(tx: Transaction, key: str) -> bool:
    return bool(tx.value("SELECT heard + patience > ? FROM machines WHERE key = ?", tx.now, key))


def in_channel(tx: Transaction, channel_id: str) -> list[str]:
    """List the other machines that have agents in a channel."""
    return tx.column(
        """SELECT DISTINCT machine FROM members JOIN agents ON id = agent_id
           WHERE channel_id = ? AND machine IS NOT NULL ORDER BY machine""",
        channel_id,
    )


def as_peer(tx: Transaction, channel_id: str, key: str, path: PathKind, rtt_ms: float | None = None) -> Peer:
    """Describe a machine as a peer in one channel, with how many messages it is not yet known to have."""
    backlog = tx.value(
        """SELECT count(DISTINCT seq) FROM agents
           CROSS JOIN deliveries INDEXED BY inboxes ON agent_id = agents.id JOIN messages USING (seq)
           WHERE machine = ? AND state = 'queued' AND via = ?""",
        key,
        channel_id,
    )
    heard = last_heard(tx, key)
    return Peer(
        machine=label(tx, key),
        path=path,
        rtt_ms=rtt_ms,
        backlog=backlog,
        last_heard=to_datetime(heard) if heard else None,
    )
