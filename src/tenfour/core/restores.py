"""Noticing that a home was restored, and suspending what may have been revoked or granted since its backup.

The store notes which file it lives in, and a backup holds a note that fits no file. A store that is opened
in another file has therefore lost some of its history, and cannot know what the user took back in that time.
"""

import shlex

from tenfour.config.settings import Settings
from tenfour.core import tokens
from tenfour.core.agents import chats, machines
from tenfour.core.common import feed
from tenfour.core.mail import deliveries, notices
from tenfour.core.requests import frozen_tasks
from tenfour.store.database import Transaction

MARK_AS_BACKUP = "UPDATE machine SET file_id = 'backup'"
"""The statement to run on the copy."""
LISTED_TASKS = 20


def is_known_file(tx: Transaction, file_id: str) -> bool:
    return bool(tx.value("SELECT file_id = ? FROM machine", file_id))


def adopt_file(tx: Transaction, settings: Settings, file_id: str) -> str | None:
    """Note the file that the store is in. If that shows a restore, act on it and return the notice."""
    earlier = tx.value("SELECT file_id FROM machine")
    tx.run("UPDATE machine SET file_id = ?", file_id)
    if earlier in (None, file_id):
        return None
    tx.run("UPDATE machine SET restored = ?", tx.now)
    feed.record(tx, "agent", None, "found that this home was restored")
    _doubt_unfinished_work(tx)
    tokens.suspend_all(tx)
    _pause_own_links(tx)
    steps = [*_withdraw_permissions(tx), *pending_steps(tx), *_restarted(tx)]
    notice = "\n- ".join(
        [
            "This home was restored from a backup, or copied. What happened since is undone, so unread "
            "mail may have been handled already, and an unfinished run's `once` steps need --rerun.",
            *steps,
        ]
    )
    notices.send_to_user(tx, settings, notice)
    return notice


def latest(tx: Transaction) -> float:
    """Return the time of the latest restore, or 0."""
    return float(tx.value("SELECT coalesce(restored, 0) FROM machine"))


def entries_at_restore(tx: Transaction, run_id: str) -> int | None:
    """Return how many entries a run had at the latest restore, or None if there was none since it began."""
    query = "SELECT entries FROM restored_runs JOIN runs ON run = seq WHERE id = ?"
    entries: int | None = tx.value(query, run_id)
    return entries


def pending_steps(tx: Transaction) -> list[str]:
    """Say what is still suspended, each with the commands by which the user decides."""
    steps = [
        f"Token {token.id}, of {token.agent}, is suspended. Run `tenfour token resume {token.id}` or, "
        f"if you had revoked it, `tenfour token revoke {token.id}`."
        for token in tokens.list_all(tx)
        if token.suspended
    ]
    paused = "SELECT name FROM links JOIN channels ON id = channel_id WHERE paused AND closed IS NULL"
    steps += [paused_link_notice(name) for name in tx.column(paused)]
    if tasks := frozen_tasks.open_ids(tx):
        more = f" and {len(tasks) - LISTED_TASKS} more" if len(tasks) > LISTED_TASKS else ""
        steps.append(
            f"These tasks may have been done, and get no new owner: {', '.join(tasks[:LISTED_TASKS])}{more}. "
            "A linked channel's machines may yet say who has one. Otherwise offer it again with "
            "`tenfour reassign ID`, or have its asker cancel it."
        )
    return steps


def paused_link_notice(name: str) -> str:
    return (
        f"The link of #{name} is paused since a restore. See `tenfour pairing list`, revoke again any "
        f"machine that you had revoked, and run `tenfour pairing resume {name}`."
    )


def _doubt_unfinished_work(tx: Transaction) -> None:
    tx.run("UPDATE deliveries SET takes = 1 WHERE settled IS NULL AND NOT takes AND NOT instr(agent_id, '@')")
    tx.run("REPLACE INTO restored_runs SELECT run, count(*) FROM run_entries GROUP BY run")
    frozen_tasks.freeze_all(tx)


def _pause_own_links(tx: Transaction) -> None:
    """Pause the channels from which this machine can revoke another. The rest follow their owner's list."""
    tx.run("UPDATE links SET paused = 1 WHERE iif(owner IS NULL, created, owner = ?)", machines.own_key(tx))
    tx.run("DELETE FROM codes")  # Each works once, and may have been used.


def _withdraw_permissions(tx: Transaction) -> list[str]:
    """Take back what one command gives again, and say which command that is."""
    steps = []
    for key, label in tx.all("SELECT key, label FROM machines WHERE allowed AND seed IS NULL"):
        deliveries.disallow_machine(tx, None, key)
        steps.append(f"If you still trust the machine {label}, run `tenfour pairing allow {label}`.")
    for file in tx.column("DELETE FROM allowed_flows RETURNING file"):
        steps.append(f"If tools may still start this flow, run `tenfour flow allow {shlex.quote(file)}`.")
    for chat in chats.list_all(tx):
        if chat.name:
            chats.disable(tx, chat.name)
            command = f"tenfour chat add {chat.name} {shlex.quote(chat.key)}"
            steps.append(f"If this chat may still reach your agents, run `{command}`.")
    return steps


def _restarted(tx: Transaction) -> list[str]:
    if tx.value("SELECT 1 FROM schedules UNION SELECT 1 FROM residents"):
        return [
            "Schedules and residents are as they were. See `tenfour schedule list` and `tenfour agent list`."
        ]
    return []
