"""The limits on stored mail: deleting finished mail by age and size, and refusing more in a full inbox.

Mail is counted for each pair of a writer and a destination. When the store is over its size, only the pairs
that hold more than a fair share lose their oldest mail. A flood or a backlog thus costs no other pair its
history or its keys.

Unread mail is never deleted, so a full inbox refuses more. It refuses only the sources that filled it: a
channel, another machine, or an agent here. Mail from any other source still gets in.
"""

from collections.abc import Iterable

from tenfour.config import limits
from tenfour.core.agents import machines
from tenfour.core.home_wide import home_state
from tenfour.core.mail import messages
from tenfour.core.mail.attached import attachments
from tenfour.core.mail.messages import Header
from tenfour.core.states import ReceiptReason
from tenfour.store.database import Transaction

RECENT_SECONDS = 3_600
ALWAYS_KEPT = 200  # The latest small messages are kept even over size, so that they can be replied to.
JUST_SENT = 4  # The very latest are kept whatever their size, since their senders are reading the receipts.
ROW_BYTES = 200  # About what a message takes besides its body.
BYTES_PER_ROW_SCANNED = 100
MOST_ROWS_SCANNED = 20_000

SMALLEST_INBOX_LIMIT = 1 << 19  # Half of one megabyte. Below it, a send need not look the limit up.

# What one source may have waiting in an inbox that is full.
SOURCE_MESSAGES = 1_000
SOURCE_FRACTION = 64

_SIZE = f"bytes + messages * {ROW_BYTES}"
# These are conditions on a row of `messages`. A flow or a schedule takes a held answer from its request, once
# the user accepts it.
_HAS_HELD_ANSWER = """(kind = 'request' AND EXISTS (
    SELECT 1 FROM deliveries INDEXED BY inboxes JOIN messages AS answer USING (seq)
    WHERE agent_id = messages.sender_id AND state = 'held'
    AND answer.kind = 'answer' AND answer.reply_to = messages.id
))"""
# A request has a copy of its answer's text, which only the record of the refusal keeps from the asker.
_IS_REFUSED_ANSWER = """(kind = 'answer'
    AND EXISTS (SELECT 1 FROM deliveries WHERE seq = messages.seq AND state = 'refused')
    AND EXISTS (SELECT 1 FROM messages AS request WHERE request.id = messages.reply_to))"""


# Deleting finished mail


def stored_bytes(tx: Transaction) -> int:
    """Return the size of the store. Runs are left out, or a large one would push out the mail."""
    pages = tx.value("PRAGMA page_count") - tx.value("PRAGMA freelist_count")
    return int(pages * tx.value("PRAGMA page_size") - tx.value("SELECT total(bytes) FROM runs"))


def fair_share(sizes: Iterable[float], room: float) -> float:
    """Return the largest cap on each size with which they all fit in `room`, or infinity if they fit now."""
    ascending = sorted(sizes)
    for index, size in enumerate(ascending):
        share = room / (len(ascending) - index)
        if size > share:
            return share
        room -= size
    return float("inf")


def prune(tx: Transaction, *, cutoff: float, budget: int, batch: int) -> None:
    """Look at about `batch` messages, and delete those that are finished and too old or over their share.

    A cursor steps over the mail that must stay, however much of it there is.
    """
    from tenfour.core.mail import search_index  # Most sends need not load it.

    newest = messages.latest_seq(tx)
    # Large posts pay for a longer scan, or they would come faster than the cursor could reach them.
    batch += min(_count_new_mail(tx, newest) // BYTES_PER_ROW_SCANNED, MOST_ROWS_SCANNED)
    excess = _excess_by_pair(tx, budget)
    cursor, deleted = 0, []
    if excess or tx.value("SELECT time < ? FROM messages ORDER BY seq LIMIT 1", cutoff):
        rows = tx.all(
            """SELECT seq, time, pair FROM messages
               WHERE seq > (SELECT prune_cursor FROM machine) AND seq < ? ORDER BY seq LIMIT +?""",
            newest,
            batch,
        )
        cursor = rows[-1][0] if len(rows) == batch else 0
        for seq, time, pair in rows:
            if time >= cutoff and not excess:
                cursor = 0
                break
            is_surplus = pair in excess and seq <= newest - JUST_SENT and not attachments.is_wanted(tx, seq)
            if (time < cutoff or is_surplus) and not _is_needed(tx, seq, newest):
                excess[pair] = excess.get(pair, 0) - _delete(tx, seq, pair)
                deleted.append(seq)
                if excess[pair] <= 0:
                    del excess[pair]
    home_state.set_prune_position(tx, newest_seq=newest, cursor=cursor)
    search_index.remove(tx, deleted)  # All at once, since other statements in between would each flush it.


def _count_new_mail(tx: Transaction, newest: int) -> int:
    """Add the mail since the last pruning to the usage of its pairs, and return its size."""
    added = tx.all(
        """SELECT pair, count(*), sum(octet_length(body)) FROM messages
           WHERE seq > (SELECT tidied_at_seq FROM machine) AND seq <= ? GROUP BY pair""",
        newest,
    )
    for pair, count, size in added:
        tx.run(
            """INSERT INTO mail_usage VALUES (?1, ?2, ?3)
               ON CONFLICT DO UPDATE SET messages = messages + ?2, bytes = bytes + ?3""",
            pair,
            count,
            size,
        )
    return sum(size for _, _, size in added)


def _excess_by_pair(tx: Transaction, budget: int) -> dict[str, float]:
    """Return how many bytes each pair has to give up. There are none while the store is within its size."""
    overshoot = stored_bytes(tx) - budget
    if overshoot <= 0:
        return {}
    sizes: dict[str, int] = dict(tx.all(f"SELECT pair, {_SIZE} FROM mail_usage"))
    # Mail keeps a quarter of the budget, whatever the feed and the links take.
    share = fair_share(sizes.values(), max(sum(sizes.values()) - overshoot, budget / 4))
    return {pair: size - share for pair, size in sizes.items() if size > share}


def _is_needed(tx: Transaction, seq: int, newest: int) -> bool:
    return bool(
        tx.value(
            f"""SELECT EXISTS (SELECT 1 FROM deliveries WHERE seq = ?1 AND (settled IS NULL OR owed))
                   OR EXISTS (SELECT 1 FROM outbox WHERE seq = ?1)
                   OR EXISTS (SELECT 1 FROM requests WHERE seq = ?1 AND (ended IS NULL OR ended > ?2))
                   OR EXISTS (SELECT 1 FROM task_dependencies JOIN requests USING (seq)
                              WHERE needs = ?1 AND state != 'completed')
                   OR {_HAS_HELD_ANSWER} OR {_IS_REFUSED_ANSWER}
                   OR seq > ?3 AND time > ?2 AND octet_length(body) < 4096
               FROM messages WHERE seq = ?1""",
            seq,
            tx.now - RECENT_SECONDS,
            newest - ALWAYS_KEPT,
        )
    )


def _delete(tx: Transaction, seq: int, pair: str) -> int:
    """Delete a message, and return the room that this frees."""
    size: int = tx.value("SELECT octet_length(body) FROM messages WHERE seq = ?", seq)
    tx.run("DELETE FROM messages WHERE seq = ?", seq)
    tx.run("UPDATE mail_usage SET messages = messages - 1, bytes = bytes - ? WHERE pair = ?", size, pair)
    tx.run("DELETE FROM mail_usage WHERE pair = ? AND messages <= 0", pair)
    return size + ROW_BYTES


# Full inboxes


def full_inbox_reason(
    tx: Transaction, header: Header, agent_id: str, *, unread: int, unread_bytes: int
) -> ReceiptReason | None:
    """Return why an inbox with this much unread mail refuses the message, or None if it has room."""
    if unread < limits.UNREAD and unread_bytes < SMALLEST_INBOX_LIMIT:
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


def was_refused_as_full(tx: Transaction, header: Header) -> bool:
    """Return whether a full inbox turned this direct message away."""
    reason = tx.value("SELECT reason FROM deliveries WHERE seq = ? AND state = 'refused'", header.seq)
    return reason in ("too_many_unread", "inbox_too_large")


def set_inbox_limit(tx: Transaction, inbox_bytes: int) -> None:
    """Store the size limit, and forget the inboxes that have since been read down to half of it."""
    home_state.set_inbox_bytes(tx, inbox_bytes)
    tx.run(
        """DELETE FROM full_inboxes WHERE told
           AND (SELECT unread * 2 < ? AND unread_bytes * 2 < ? FROM agents WHERE id = agent_id)""",
        limits.UNREAD,
        inbox_bytes,
    )


def take_full_inbox_notices(tx: Transaction) -> list[str]:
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
