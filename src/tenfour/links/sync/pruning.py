"""Deletes old entries. Each stream's floor rises past them, so that no machine waits for them.

An entry for one machine is kept, by its origin and by every carrier, until that machine has acknowledged it.
That covers direct mail, answers, receipts and the outcomes of requests. Only an entry that is for everyone
can be pruned before it has arrived.
"""

from tenfour.config.settings import Settings
from tenfour.core.agents import machines
from tenfour.core.mail import deliveries, messages, outbox, retention
from tenfour.core.mail.messages import Header
from tenfour.core.requests import lifecycle
from tenfour.links.sync import entries, entry_log
from tenfour.store.database import Transaction

BATCH = 2_000
EARLY_SECONDS = 86_400

# The entries that may be pruned, where ?1 is this machine's key.
_PRUNABLE = f"""entries CROSS JOIN streams ON id = stream_id WHERE incarnation > {entries.MEMBER_LIST} AND (
    toward IS NULL OR toward = ?1 OR number <= acknowledged OR NOT heeded OR EXISTS (
        SELECT 1 FROM admissions
        WHERE channel_id = streams.channel_id AND admissions.machine = toward AND state = 'revoked'
    )
)"""


def prune(tx: Transaction, settings: Settings) -> bool:
    """Delete a batch of old entries, and return whether more are due. Entries may fill half of the store."""
    tx.run("DELETE FROM early_entries WHERE stored < ?", tx.now - EARLY_SECONDS)
    chosen = _too_old(tx, tx.now - settings.retention)
    if len(chosen) < BATCH:
        chosen |= _over_share(tx, (settings["retention.megabytes"] << 20) // 2)
    for _, message_id in sorted(chosen.items()):
        header = messages.by_id(tx, message_id) if message_id else None
        if header and not header.origin:
            _resend_or_give_up(tx, header)
    entry_log.delete(tx, list(chosen))
    return len(chosen) >= BATCH


def _too_old(tx: Transaction, cutoff: float) -> dict[int, str | None]:
    """Return the position of each entry stored before the cutoff, with the id of its message."""
    first_recent = tx.value(
        "SELECT position FROM entries WHERE stored >= ? ORDER BY position LIMIT 1", cutoff
    )
    query = f"SELECT position, message_id FROM {_PRUNABLE} AND position < ?2 ORDER BY position LIMIT ?3"
    return dict(tx.all(query, machines.own_key(tx), first_recent or entry_log.last_position(tx) + 1, BATCH))


def _over_share(tx: Transaction, budget: int) -> dict[int, str | None]:
    """Return the oldest entries of each machine that has more than a fair share in a channel."""
    if retention.stored_bytes(tx) <= budget:
        return {}
    own_key = machines.own_key(tx)
    usage = tx.all(
        f"SELECT channel_id, machine, total(octet_length(data)) FROM {_PRUNABLE} GROUP BY 1, 2", own_key
    )
    share = retention.fair_share([size for _, _, size in usage], budget)
    chosen: dict[int, str | None] = {}
    for channel_id, machine, size in usage:
        if size <= share or len(chosen) >= BATCH:
            continue
        for position, message_id, entry_size in tx.all(
            f"""SELECT position, message_id, octet_length(data) FROM {_PRUNABLE}
                AND channel_id = ?2 AND machine = ?3 ORDER BY position LIMIT ?4""",
            own_key,
            channel_id,
            machine,
            BATCH,
        ):
            chosen[position] = message_id
            size -= entry_size
            if size <= share:
                break
    return chosen


def _resend_or_give_up(tx: Transaction, header: Header) -> None:
    """Send a direct message or an open task again if it has not arrived. Mark a post as unreachable."""
    waiting = tx.column(
        """SELECT agent_id FROM deliveries JOIN agents ON id = agent_id
           WHERE seq = ? AND state = 'queued' AND machine IS NOT NULL""",
        header.seq,
    )
    if not waiting or not header.route:
        return
    if header.kind == "request":
        status = lifecycle.status_of(tx, header)
        must_resend = not status.has_ended if header.route.toward else status.state == "queued"
    else:
        is_withdrawn = tx.value("SELECT withdrawn FROM messages WHERE seq = ?", header.seq)
        must_resend = bool(header.route.toward) and not is_withdrawn
    if must_resend:
        outbox.add(tx, "mail", header, wake=True, now=False)
        if header.kind == "request":
            outbox.add(tx, "standing", header)
        return
    for agent_id in waiting:
        deliveries.move(tx, header, agent_id, old="queued", new="unreachable", reason="not_heard_from")
