"""Deadlines and retention. No timer runs them: operations do, in passing."""

from itertools import filterfalse

from tenfour.core import (
    backlogs,
    checkout,
    duties,
    mail,
    messages,
    person,
    requests,
    reservations,
    retention,
    sessions,
    work,
)
from tenfour.core.settings import Settings
from tenfour.errors import Invalid
from tenfour.store.database import Transaction

TIDY_SECONDS = 3_600
TIDY_MESSAGES = 100
TIDY_BYTES = 64 << 10
BATCH = 1_000  # Messages that one tidy looks at, so that no send waits long for it.
BYTES_PER_EVENT = 256  # Of the budget. An event takes about a quarter of that.
SCANNED_ROWS = 500_000
LOOK_AGAIN = 5.0


def next_deadline(tx: Transaction, settings: Settings) -> float:
    [deadlines] = tx.all(
        """SELECT (SELECT min(due) FROM messages WHERE due IS NOT NULL),
                  (SELECT min(expires) FROM reservations WHERE expires IS NOT NULL),
                  (SELECT min(watched) + ? FROM agents WHERE watched IS NOT NULL)""",
        _patience(settings),
    )
    return float(min(filter(None, deadlines), default="inf"))


def _patience(settings: Settings) -> float:
    return float(max(settings["work.stuck_after"], 0.1))  # With none, a waiter would never sleep.


def sweep(tx: Transaction, settings: Settings) -> None:
    reservations.drop(tx, reservations.select(tx, "expires <= ?", tx.now), None, "ran out of time on")
    tx.run("DELETE FROM reservations WHERE expires <= ?", tx.now)  # Those of the dead.
    for header in messages.headers(tx, "due <= ? ORDER BY due", tx.now):
        if header.kind == "request":
            requests.expire(tx, header)
        mail.expire(tx, header)
        # A copy that is being handed over is spared, but its reader may yet die.
        spared = tx.value(
            """SELECT 1 FROM deliveries JOIN agents ON id = agent_id
               WHERE seq = ? AND settled IS NULL AND machine IS NULL""",
            header.seq,
        )
        tx.run(
            "UPDATE messages SET due = ? WHERE seq = ?", tx.now + LOOK_AGAIN if spared else None, header.seq
        )
    work.review_the_silent(tx, _patience(settings))


def is_untidy(tx: Transaction) -> bool:
    return bool(abs(tx.now - tx.value("SELECT tidied FROM machine")) > TIDY_SECONDS)


def tidy_after_post(tx: Transaction, settings: Settings, header: messages.Header, body: str) -> None:
    tidy_after_growth(tx, settings, newest=header.seq, size=len(body))


def tidy_after_growth(tx: Transaction, settings: Settings, *, newest: int, size: int) -> None:
    """Tidy if much mail has come since the last time, or if a full inbox has refused some."""
    is_due = "SELECT tidied_at_seq <= ? OR EXISTS (SELECT 1 FROM full_inboxes WHERE NOT told) FROM machine"
    if size > TIDY_BYTES or tx.value(is_due, newest - TIDY_MESSAGES):
        try:
            settings = settings.afresh()
        except Invalid:  # Then nobody knows what the user wants kept.
            return
        tidy(tx, settings)


def tidy(tx: Transaction, settings: Settings) -> None:
    """Drop what is both finished and past retention. Unread mail and open requests are never dropped."""
    cutoff = tx.now - settings.retention
    budget = settings["retention.megabytes"] << 20
    retention.prune(tx, cutoff=cutoff, budget=budget, batch=BATCH)
    backlogs.set_limit(tx, budget // 2)
    for report in backlogs.take_reports(tx):
        person.notify(tx, settings, report)
    _prune_feed(tx, cutoff, budget // BYTES_PER_EVENT)
    sessions.reap(tx)
    work.recover(tx)
    duties.revive(tx)


def _prune_feed(tx: Transaction, cutoff: float, most: int) -> None:
    """Events are counted too, since one that a wrong clock stamped may never grow old."""
    is_due = "(time < ?1 OR seq < (SELECT max(seq) FROM events) - ?2)"
    if tx.value(f"SELECT {is_due} FROM events ORDER BY seq LIMIT 1", cutoff, most):
        tx.run(
            # The last event stays, or its number would be used again and followers would miss that one.
            f"""DELETE FROM events WHERE {is_due}
                AND seq < min((SELECT max(seq) FROM events), (SELECT min(seq) FROM events) + ?3)""",
            *(cutoff, most, 20 * BATCH),
        )


def forget_the_distant(tx: Transaction, settings: Settings) -> None:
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
        *(cutoff, min(SCANNED_ROWS // rows, BATCH)),
    )
