"""Noticing that a home was restored, and suspending what may have been revoked or granted since its backup.

The store notes which file it lives in, and a backup holds a note that fits no file. A store that is opened
in another file has therefore lost some of its history, and cannot know what the user took back in that time.

This module is the core's part. `api.housekeeping` calls it, adds the parts of flows and links, and tells the
user.
"""

import shlex

from tenfour.core import tokens
from tenfour.core.agents import chats
from tenfour.core.common import feed, home_state
from tenfour.core.mail import deliveries
from tenfour.core.requests import frozen_tasks
from tenfour.store.database import Transaction

LISTED_TASKS = 20


def adopt_file(tx: Transaction, file_id: str) -> bool:
    """Record the file that the store is in, and return whether that shows a restore."""
    earlier = home_state.file_id(tx)
    home_state.set_file_id(tx, file_id)
    if earlier in (None, file_id):
        return False
    home_state.mark_restored(tx)
    feed.record(tx, "agent", None, "found that this home was restored")
    return True


def latest(tx: Transaction) -> float:
    """Return the time of the latest restore, or 0."""
    return home_state.last_restored(tx)


def suspend(tx: Transaction) -> None:
    """Mark unread mail as a repeat, freeze the open tasks, and suspend every token."""
    deliveries.mark_unread_as_repeats(tx)
    frozen_tasks.freeze_all(tx)
    tokens.suspend_all(tx)


def withdraw_permissions(tx: Transaction) -> list[str]:
    """Stop allowing machines and chats. Return a sentence for each, with the command that allows it again."""
    steps = []
    for key, label in tx.all("SELECT key, label FROM machines WHERE allowed AND seed IS NULL"):
        deliveries.disallow_machine(tx, None, key)
        steps.append(f"If you still trust the machine {label}, run `tenfour pairing allow {label}`.")
    for chat in chats.list_all(tx):
        if chat.name:
            chats.disable(tx, chat.name)
            command = f"tenfour chat add {chat.name} {shlex.quote(chat.key)}"
            steps.append(f"If this chat may still reach your agents, run `{command}`.")
    return steps


def pending_steps(tx: Transaction) -> list[str]:
    """Say which tokens and tasks are still suspended, each with the commands by which the user decides."""
    steps = [
        f"Token {token.id}, of {token.agent}, is suspended. Run `tenfour token resume {token.id}` or, "
        f"if you had revoked it, `tenfour token revoke {token.id}`."
        for token in tokens.list_all(tx)
        if token.suspended
    ]
    if tasks := frozen_tasks.open_ids(tx):
        more = f" and {len(tasks) - LISTED_TASKS} more" if len(tasks) > LISTED_TASKS else ""
        steps.append(
            f"These tasks may have been done, and get no new owner: {', '.join(tasks[:LISTED_TASKS])}{more}. "
            "A linked channel's machines may yet say who has one. Otherwise offer it again with "
            "`tenfour reassign ID`, or have its asker cancel it."
        )
    return steps
