"""Channel tasks that were open when this home was restored.

The home may have granted such a task in the time that the restore undid, so it grants it to nobody until
the user reassigns it. An owner that it knows of, or hears of again from another machine, can still answer.
"""

from tenfour.core.agents import machines
from tenfour.core.mail import deliveries, messages, outbox
from tenfour.core.mail.messages import Header
from tenfour.errors import Conflict
from tenfour.store.database import Transaction

_OPEN_TASKS = """SELECT seq FROM requests CROSS JOIN messages USING (seq)
    WHERE ended IS NULL AND channel_id IS NOT NULL AND origin IS NULL"""


def freeze_all(tx: Transaction) -> None:
    """Freeze each open task that this home decides. Its owner keeps it, although its session is gone."""
    tx.run(f"INSERT OR IGNORE INTO frozen_tasks {_OPEN_TASKS}")
    tx.run(f"UPDATE attempts SET session_id = NULL WHERE outcome IS NULL AND seq IN ({_OPEN_TASKS})")
    for header in messages.by_seqs(tx, tx.column(_OPEN_TASKS)):
        deliveries.set_wake(tx, header, False)


def freeze(tx: Transaction, header: Header) -> None:
    """Freeze a task that this home asked after its backup was made, and has got back from another machine."""
    tx.run("INSERT INTO frozen_tasks VALUES (?)", header.seq)
    deliveries.set_wake(tx, header, False)


def is_frozen(tx: Transaction, header: Header) -> bool:
    return bool(header.to.channel_id and tx.value("SELECT 1 FROM frozen_tasks WHERE seq = ?", header.seq))


def open_ids(tx: Transaction) -> list[str]:
    frozen = tx.column(f"SELECT seq FROM frozen_tasks INTERSECT {_OPEN_TASKS}")
    return [header.id for header in messages.by_seqs(tx, frozen)]


def explanation(header: Header) -> str:
    return (
        f"Task {header.id} was open when this home was restored from a backup, and may have been done since. "
        f"It gets no new owner until the user runs `tenfour reassign {header.id}`."
    )


def defer(tx: Transaction, header: Header, *, agent_id: str, response: str, text: str | None) -> None:
    """Keep the response of a remote agent, which may prove to be the owner. Refuse that of a local one."""
    if not machines.key_of(agent_id):
        raise Conflict(explanation(header))
    tx.run("REPLACE INTO deferred_responses VALUES (?, ?, ?, ?)", header.seq, agent_id, response, text)


def take_deferred(tx: Transaction, header: Header, agent_id: str) -> tuple[str, str | None] | None:
    """Remove and return the response that was kept for an agent, with its text."""
    query = "DELETE FROM deferred_responses WHERE seq = ? AND agent_id = ? RETURNING response, text"
    row = tx.one(query, header.seq, agent_id)
    return (row[0], row[1]) if row else None


def unfreeze(tx: Transaction, header: Header) -> None:
    """Let a task be granted again. Those whose responses were kept are told to respond anew."""
    for agent_id in tx.column("SELECT agent_id FROM deferred_responses WHERE seq = ?", header.seq):
        why = "The asker's home was restored from a backup. To take the task, accept it again."
        outbox.add(tx, "rejection", header, agent_id=agent_id, why=why)
    if tx.run("DELETE FROM frozen_tasks WHERE seq = ?", header.seq):
        deliveries.set_wake(tx, header, True)
