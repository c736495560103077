"""Forgetting old entries. What is forgotten leaves a floor, so that nobody waits for it."""

from tenfour.core import crossing, deliveries, messages, upkeep
from tenfour.core.messages import Header
from tenfour.core.settings import Settings
from tenfour.links import entries, log
from tenfour.store.database import Transaction

BATCH = 2_000
EARLY_SECONDS = 86_400


def prune(tx: Transaction, settings: Settings) -> bool:
    """Entries may fill half of the store's budget. Returns whether there is more to do."""
    tx.run("DELETE FROM early_entries WHERE stored < ?", tx.now - EARLY_SECONDS)
    cutoff, budget = tx.now - settings.retention, settings["retention.megabytes"] << 19
    is_large = upkeep.stored_bytes(tx) > budget
    excess = tx.value("SELECT total(octet_length(data)) FROM entries") - budget if is_large else 0
    old = []
    for position, stored, size, message_id in tx.all(
        """SELECT position, stored, octet_length(data), message_id FROM entries CROSS JOIN streams
           ON id = stream_id WHERE incarnation > ? ORDER BY position LIMIT ?""",
        *(entries.CHARTER, BATCH),
    ):
        if stored >= cutoff and excess <= 0:
            break
        old.append(position)
        excess -= size
        for header in messages.headers(tx, "id = ? AND origin IS NULL", message_id):
            _see_off(tx, header)
    log.forget(tx, old)
    return len(old) == BATCH


def _see_off(tx: Transaction, header: Header) -> None:
    """A direct message that has not arrived is sent anew. A post cannot be, so its receipts say so."""
    waiting = tx.column(
        """SELECT agent_id FROM deliveries JOIN agents ON id = agent_id
           WHERE seq = ? AND state = 'queued' AND machine IS NOT NULL""",
        header.seq,
    )
    is_wanted = """SELECT NOT withdrawn AND ended IS NULL FROM messages LEFT JOIN requests USING (seq)
                   WHERE seq = ?"""
    if waiting and header.route and header.route.toward and tx.value(is_wanted, header.seq):
        crossing.send(tx, "mail", header, wake=True, now=False)
        return
    for agent_id in waiting:
        why = "their machine was not heard from for as long as the channel keeps history"
        deliveries.move(tx, header.seq, header.id, agent_id, "queued", "unreachable", why)
