"""Deadlines and pruning. No timer runs either of them.

What is overdue is ended at the start of each write, and by `Hub.expire_and_read`. Mail is pruned after a send
that made it grow. `api.housekeeping` prunes everything once an hour.

Every command imports this module, so what only expiry or pruning needs is imported where it is used.
"""

from tenfour.config.settings import Settings
from tenfour.core import feed
from tenfour.core.agents import identity
from tenfour.core.home_wide import home_state
from tenfour.core.mail import channels, messages, notices, retention, sending
from tenfour.core.mail.attached import attachments
from tenfour.core.mail.messages import Header
from tenfour.errors import Invalid
from tenfour.store.database import Transaction

PRUNE_SECONDS = 3_600
PRUNE_MESSAGES = 100
PRUNE_BYTES = 64 << 10
BATCH = 1_000  # One pruning looks at this many messages, so that no send waits long for it.
BYTES_PER_EVENT = 256  # The feed may hold one event for this much of the budget. One takes about a quarter.
INDEX_BYTES = 4 << 10  # Larger mail is indexed at once, or it would come faster than pruning indexes it.


# Deadlines


def next_deadline(tx: Transaction, settings: Settings) -> float:
    """Return the next time at which a message or a reservation expires, or an agent may be stuck."""
    [deadlines] = tx.all(
        """SELECT (SELECT min(due) FROM messages WHERE due IS NOT NULL),
                  (SELECT min(expires) FROM reservations WHERE expires IS NOT NULL),
                  (SELECT min(watched) + ? FROM agents WHERE watched IS NOT NULL)""",
        _stuck_after(settings),
    )
    return float(min(filter(None, deadlines), default="inf"))


def is_overdue(tx: Transaction, settings: Settings) -> bool:
    return next_deadline(tx, settings) <= tx.now


def expire_overdue(tx: Transaction, settings: Settings) -> None:
    """End the reservations, requests and mail whose time has run out, and flag the agents that are stuck."""
    from tenfour.core import presence
    from tenfour.core.files import reservations
    from tenfour.core.requests import lifecycle

    reservations.expire_overdue(tx)
    for header in messages.overdue(tx):
        if header.kind == "request":
            lifecycle.expire(tx, header)
        sending.expire(tx, header)
    presence.flag_stuck_agents(tx, _stuck_after(settings))


def _stuck_after(settings: Settings) -> float:
    return float(max(settings["work.stuck_after"], 0.1))  # With zero, a waiter would never sleep.


# Pruning


def is_prune_due(tx: Transaction) -> bool:
    """Return whether the hourly pruning is due. It also is after the clock was set back."""
    return abs(tx.now - home_state.last_pruned(tx)) > PRUNE_SECONDS


def prune_after_send(tx: Transaction, settings: Settings, header: Header, body: str) -> None:
    prune_after_growth(tx, settings, newest=header.seq, size=len(body))


def prune_after_growth(tx: Transaction, settings: Settings, *, newest: int, size: int) -> None:
    """Prune and index if much mail has come since the last time, or if a full inbox has refused some."""
    is_due = "SELECT tidied_at_seq <= ? OR EXISTS (SELECT 1 FROM full_inboxes WHERE NOT told) FROM machine"
    if size > PRUNE_BYTES or tx.value(is_due, newest - PRUNE_MESSAGES):
        try:
            settings = settings.reloaded()
        except Invalid:  # With broken settings, it is not known how much the user would keep.
            return
        prune(tx, settings)
    elif size > INDEX_BYTES:
        from tenfour.core.mail import search_index

        search_index.extend(tx)


def prune(tx: Transaction, settings: Settings) -> None:
    """Delete finished mail and events that are past retention, and clean up after dead processes.

    Unread mail and open requests are never deleted. New mail is added to the search index.
    """
    from tenfour.core import agent_lifecycle
    from tenfour.core.mail import search_index
    from tenfour.core.requests import request_owners

    cutoff = tx.now - settings.retention
    budget = settings["retention.megabytes"] << 20
    retention.prune(tx, cutoff=cutoff, budget=budget, batch=BATCH)
    search_index.extend(tx)
    attachments.prune(tx)
    retention.set_inbox_limit(tx, budget // 2)
    for text in retention.take_full_inbox_notices(tx):
        notices.send_to_user(tx, settings, text)
    feed.prune(tx, cutoff=cutoff, keep=budget // BYTES_PER_EVENT, batch=20 * BATCH)
    agent_lifecycle.end_dead_sessions(tx)
    request_owners.requeue_orphans(tx)


def prune_old_records(tx: Transaction, settings: Settings) -> None:
    """Do the core's hourly pruning: old activity, edits and copies, and what is no longer in use."""
    from tenfour.core.agents import activity, sessions, spawns
    from tenfour.core.files import edits, overwrites
    from tenfour.core.projects import checkouts, git_authors, notes, project_lookup

    cutoff = tx.now - settings.retention
    home_state.mark_pruned(tx)
    activity.prune(tx, cutoff)
    edits.prune(tx, cutoff)
    overwrites.prune(tx, cutoff=cutoff, budget=settings["retention.megabytes"] << 20)
    checkouts.prune(tx)
    notes.prune(tx, cutoff)
    channels.prune(tx)
    project_lookup.prune(tx)
    git_authors.prune(tx, cutoff)
    spawns.prune(tx)
    attachments.prune_leftovers(tx, settings.attachment_quota)
    sessions.prune_conversations(tx, cutoff)
    identity.prune(tx, cutoff, limit=BATCH)
