"""The limits on unread mail.

Unread mail is never dropped, so a full inbox refuses more. It refuses only the sources that filled it: a
channel, another machine, or an agent here. Mail from any other source still gets in.
"""

from tenfour.config import limits
from tenfour.core.agents import machines
from tenfour.core.common import home_state
from tenfour.core.common.states import ReceiptReason
from tenfour.core.mail.messages import Header
from tenfour.store.database import Transaction

SMALLEST_LIMIT = 1 << 19  # Half of one megabyte. Below it, a send need not look the limit up.

# What one source may have waiting in an inbox that is full.
SOURCE_MESSAGES = 1_000
SOURCE_FRACTION = 64


def refusal(
    tx: Transaction, header: Header, agent_id: str, *, unread: int, unread_bytes: int
) -> ReceiptReason | None:
    """Return why an inbox with this much unread mail refuses the message, or None if it has room."""
    if unread < limits.UNREAD and unread_bytes < SMALLEST_LIMIT:
        return None
    if header.to.channel_id and machines.key_of(agent_id):  # That machine gets the post anyway, and decides.
        return None
    most_bytes = home_state.inbox_bytes(tx)
    if unread < limits.UNREAD and unread_bytes < most_bytes:
        return None
    source = header.to.channel_id or header.origin or header.sender_id
    most_messages = min(SOURCE_MESSAGES, limits.UNREAD)
    count, size = _waiting_from(tx, agent_id, source, most_messages)
    if count < most_messages and size < most_bytes / SOURCE_FRACTION:
        return None
    tx.run("INSERT OR IGNORE INTO full_inboxes (agent_id, source) VALUES (?, ?)", agent_id, source)
    return "too_many_unread" if unread >= limits.UNREAD else "inbox_too_large"


def _waiting_from(tx: Transaction, agent_id: str, source: str | None, most: int) -> tuple[int, float]:
    """Return the number and the size of a source's unread messages, counting no more than `most`."""
    copies = "SELECT octet_length(body) AS size FROM deliveries INDEXED BY {} JOIN messages USING (seq)"
    wanted = "agent_id = ?1 AND coalesce(channel_id, origin, sender_id) = ?2"
    [(count, size)] = tx.all(
        f"""SELECT count(*), total(size) FROM (
                SELECT * FROM ({copies.format("inboxes")} WHERE state = 'queued' AND {wanted}
                               ORDER BY seq DESC LIMIT +?3)
                UNION ALL {copies.format("held_mail")} WHERE state = 'held' AND {wanted}
                LIMIT +?3
            )""",
        agent_id,
        source,
        most,
    )
    return count, size


def has_refused(tx: Transaction, header: Header) -> bool:
    """Return whether a full inbox turned this direct message away."""
    reason = tx.value("SELECT reason FROM deliveries WHERE seq = ? AND state = 'refused'", header.seq)
    return reason in ("too_many_unread", "inbox_too_large")


def set_limit(tx: Transaction, inbox_bytes: int) -> None:
    """Store the size limit, and forget the inboxes that have since been read down to half of it."""
    home_state.set_inbox_bytes(tx, inbox_bytes)
    tx.run(
        """DELETE FROM full_inboxes WHERE told
           AND (SELECT unread * 2 < ? AND unread_bytes * 2 < ? FROM agents WHERE id = agent_id)""",
        limits.UNREAD,
        inbox_bytes,
    )


def take_notices(tx: Transaction) -> list[str]:
    """Return a notice for the user about each refusal that they have not been told of."""
    rows = tx.all(
        """SELECT name, unread, unread_bytes, coalesce(
               (SELECT '#' || name FROM channels WHERE id = source),
               (SELECT 'the machine ' || label FROM machines WHERE key = source),
               (SELECT name FROM agents AS senders WHERE senders.id = source)
           ) FROM full_inboxes JOIN agents ON agents.id = agent_id WHERE NOT told"""
    )
    tx.run("UPDATE full_inboxes SET told = 1 WHERE NOT told")
    return [
        f"The inbox of {name} is full, with {unread:,} unread messages ({size / 2**20:,.1f} MiB), so mail "
        f"from {source} is being refused. Have {name} read its mail, or raise retention.megabytes."
        for name, unread, size, source in rows
    ]
