"""Deadlines and retention. No timer runs them: operations do, in passing."""

from itertools import filterfalse

from tenfour.config.settings import Settings
from tenfour.core import presence, session_lifecycle
from tenfour.core.common import daemon_state
from tenfour.core.files import reservations
from tenfour.core.mail import inbox_limits, messages, notices, retention, sending
from tenfour.core.requests import attempts, lifecycle
from tenfour.errors import Invalid
from tenfour.git import checkout
from tenfour.store.database import Transaction

PRUNE_SECONDS = 3_600
PRUNE_MESSAGES = 100
PRUNE_BYTES = 64 << 10
BATCH = 1_000  # Messages that one tidy looks at, so that no send waits long for it.
BYTES_PER_EVENT = 256  # Of the budget. An event takes about a quarter of that.
SCANNED_ROWS = 500_000
LOOK_AGAIN = 5.0


def next_deadline(tx: Transaction, settings: Settings) -> float:
    [deadlines] = tx.all(
        """SELECT (SELECT min(due) FROM messages WHERE due IS NOT NULL),
                  (SELECT min(expires) FROM reservations WHERE expires IS NOT NULL),
                  (SELECT min(watched) + ? FROM agents WHERE watched IS NOT NULL)""",
        _stuck_after(settings),
    )
    return float(min(filter(None, deadlines), default="inf"))


def _stuck_after(settings: Settings) -> float:
    return float(max(settings["work.stuck_after"], 0.1))  # With none, a waiter would never sleep.


def expire_overdue(tx: Transaction, settings: Settings) -> None:
    reservations.release(tx, reservations.select(tx, "expires <= ?", tx.now), None, "ran out of time on")
    tx.run("DELETE FROM reservations WHERE expires <= ?", tx.now)  # Those of the dead.
    for header in messages.headers(tx, "due <= ? ORDER BY due", tx.now):
        if header.kind == "request":
            lifecycle.expire(tx, header)
        sending.expire(tx, header)
        # A copy that is being handed over is spared, but its reader may yet die.
        spared = tx.value(
            """SELECT 1 FROM deliveries JOIN agents ON id = agent_id
               WHERE seq = ? AND settled IS NULL AND machine IS NULL""",
            header.seq,
        )
        tx.run(
            "UPDATE messages SET due = ? WHERE seq = ?", tx.now + LOOK_AGAIN if spared else None, header.seq
        )
    presence.flag_stuck_agents(tx, _stuck_after(settings))


def is_prune_due(tx: Transaction) -> bool:
    return bool(abs(tx.now - tx.value("SELECT tidied FROM machine")) > PRUNE_SECONDS)


def prune_after_send(tx: Transaction, settings: Settings, header: messages.Header, body: str) -> None:
    prune_after_growth(tx, settings, newest=header.seq, size=len(body))


def prune_after_growth(tx: Transaction, settings: Settings, *, newest: int, size: int) -> None:
    """Tidy if much mail has come since the last time, or if a full inbox has refused some."""
    is_due = "SELECT tidied_at_seq <= ? OR EXISTS (SELECT 1 FROM full_inboxes WHERE NOT told) FROM machine"
    if size > PRUNE_BYTES or tx.value(is_due, newest - PRUNE_MESSAGES):
        try:
            settings = settings.reloaded()
        except Invalid:  # Then nobody knows what the user wants kept.
            return
        prune(tx, settings)


def prune(tx: Transaction, settings: Settings) -> None:
    """Drop what is both finished and past retention. Unread mail and open requests are never dropped."""
    cutoff = tx.now - settings.retention
    budget = settings["retention.megabytes"] << 20
    retention.prune(tx, cutoff=cutoff, budget=budget, batch=BATCH)
    inbox_limits.set_limit(tx, budget // 2)
    for report in inbox_limits.take_notices(tx):
        notices.send_to_user(tx, settings, report)
    _prune_feed(tx, cutoff, budget // BYTES_PER_EVENT)
    session_lifecycle.end_dead(tx)
    attempts.requeue_orphans(tx)
    daemon_state.revive(tx)


def _prune_feed(tx: Transaction, cutoff: float, most: int) -> None:
    """Events are counted too, since one that a wrong clock stamped may never grow old."""
    is_due = "(time < ?1 OR seq < (SELECT max(seq) FROM events) - ?2)"
    if tx.value(f"SELECT {is_due} FROM events ORDER BY seq LIMIT 1", cutoff, most):
        tx.run(
            # The last event stays, or its number would be used again and followers would miss that one.
            f"""DELETE FROM events WHERE {is_due}
                AND seq < min((SELECT max(seq) FROM events), (SELECT min(seq) FROM events) + ?3)""",
            cutoff,
            most,
            20 * BATCH,
        )


def prune_old_records(tx: Transaction, settings: Settings) -> None:
    """Delete old edits and runs, and a few long-gone agents that were never named and have no history."""
    cutoff = tx.now - settings.retention
    tx.run("UPDATE machine SET tidied = ?", tx.now)
    for table in ("edits", "warnings"):
        tx.run(f"DELETE FROM {table} WHERE time < ?", cutoff)
    tx.run("DELETE FROM runs WHERE state IN ('completed', 'failed', 'handed_off') AND ended < ?", cutoff)
    for root in filterfalse(checkout.is_git, tx.column("SELECT root FROM checkouts")):
        tx.run("DELETE FROM checkouts WHERE root = ?", root)
    # Each agent costs a scan of all mail, under the lock. So in a very full store they wait until it shrinks.
    rows = tx.value("SELECT 1 + (SELECT count(*) FROM messages) + (SELECT count(*) FROM deliveries)")
    tx.run(
        """DELETE FROM agents WHERE id IN (
               SELECT id FROM agents WHERE NOT named AND seen < ?
               AND id NOT IN (SELECT agent_id FROM sessions)
               AND id NOT IN (SELECT agent_id FROM deliveries UNION SELECT agent_id FROM attempts)
               AND id NOT IN (SELECT agent_id FROM declines)
               AND id NOT IN (SELECT recipient_id FROM messages WHERE recipient_id IS NOT NULL)
               AND id NOT IN (SELECT sender_id FROM messages WHERE sender_id IS NOT NULL) LIMIT ?
           )""",
        cutoff,
        min(SCANNED_ROWS // rows, BATCH),
    )
