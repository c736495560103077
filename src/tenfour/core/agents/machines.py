"""Other machines, and their agents. Such an agent's id is `id@key`, and its name `name@label`."""

from tenfour.config import names
from tenfour.core.common.records import PathKind, Peer, to_datetime
from tenfour.errors import Invalid, NotFound
from tenfour.store.database import Transaction

TOPIC = "machines"
"""Rung when a channel's machines, or their agents, may have changed."""
LABEL_DIGITS = 8  # With 4, a fleet of 300 with one host name would as likely as not have two of one label.
HOST = "[a-z0-9][a-z0-9-]{0,23}"
UNTRUSTED_AGENTS = "SELECT id FROM machines JOIN agents ON machine = key WHERE NOT allowed"


def key_of(agent_id: str | None) -> str | None:
    """The key of the machine that an agent is on, unless it is here."""
    return (agent_id or "").partition("@")[2] or None


def register(tx: Transaction, key: str, host: str) -> str:
    """A machine's label: its host name and the start of its key, so that it means the same everywhere."""
    if known := tx.value("SELECT label FROM machines WHERE key = ?", key):
        return str(known)
    labels = (f"{host}-{key[:length]}" for length in range(LABEL_DIGITS, 65, 4))
    chosen = next(each for each in labels if not tx.value("SELECT 1 FROM machines WHERE label = ?", each))
    tx.run("INSERT INTO machines (key, label) VALUES (?, ?)", key, chosen)
    return chosen


def label(tx: Transaction, key: str) -> str:
    return str(tx.value("SELECT label FROM machines WHERE key = ?", key) or key[:12])


def own_key(tx: Transaction) -> str | None:
    key: str | None = tx.value("SELECT key FROM machines WHERE seed IS NOT NULL")
    return key


def find(tx: Transaction, typed: str) -> str:
    """By its key, its label or, if no other machine has it, its host name."""
    wanted = typed.strip().lower()
    known: dict[str, str] = dict(tx.all("SELECT label, key FROM machines"))
    exact = [each for each, key in known.items() if wanted in (each, key)]
    found = exact or [each for each in known if each.rpartition("-")[0] == wanted]
    if found[1:]:
        raise Invalid(f"Several machines are named {wanted}. Write {' or '.join(sorted(found))}.")
    if not found:
        hint = names.suggestion(wanted, known) or " See the addresses in `tenfour who`."
        raise NotFound(f"There is no machine {typed!r:.80}.{hint}")
    return known[found[0]]


def mark_heard(tx: Transaction, key: str, when: float | None = None) -> None:
    """To the second, which spares a busy link most of these writes."""
    when = tx.now if when is None else min(when, tx.now)
    stale = "heard IS NULL OR heard < ?1 - 1 OR heard > ?2"
    tx.run(f"UPDATE machines SET heard = ?1 WHERE key = ?3 AND ({stale})", when, tx.now, key)


def last_heard(tx: Transaction, key: str) -> float | None:
    when: float | None = tx.value("SELECT heard FROM machines WHERE key = ?", key)
    return when


def is_online(tx: Transaction, key: str) -> bool:
    return bool(tx.value("SELECT heard + patience > ? FROM machines WHERE key = ?", tx.now, key))


def in_channel(tx: Transaction, channel_id: str) -> list[str]:
    """The other machines that have agents in it."""
    return tx.column(
        """SELECT DISTINCT machine FROM members JOIN agents ON id = agent_id
           WHERE channel_id = ? AND machine IS NOT NULL ORDER BY machine""",
        channel_id,
    )


def as_peer(tx: Transaction, channel_id: str, key: str, path: PathKind, rtt_ms: float | None = None) -> Peer:
    backlog = tx.value(
        """SELECT count(DISTINCT seq) FROM agents
           CROSS JOIN deliveries INDEXED BY inboxes ON agent_id = agents.id JOIN messages USING (seq)
           WHERE machine = ? AND state = 'queued' AND via = ?""",
        key,
        channel_id,
    )
    return Peer(
        label(tx, key), path, rtt_ms, backlog, to_datetime(when) if (when := last_heard(tx, key)) else None
    )
