"""Deleting finished mail, by age and by size.

Mail is counted for each pair of a writer and a destination. When the store is over its size, only the pairs
that hold more than a fair share lose their oldest mail. A flood or a backlog thus costs no other pair its
history or its keys.
"""

from collections.abc import Iterable

from tenfour.core.common import home_state
from tenfour.core.mail import messages
from tenfour.store.database import Transaction

RECENT_SECONDS = 3_600
ALWAYS_KEPT = 200  # The latest small messages are kept even over size, so that they can be replied to.
JUST_SENT = 4  # The very latest are kept whatever their size, since their senders are reading the receipts.
ROW_BYTES = 200  # About what a message takes besides its body.
BYTES_PER_ROW_SCANNED = 100
MOST_ROWS_SCANNED = 20_000

_SIZE = f"bytes + messages * {ROW_BYTES}"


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
    newest = messages.latest_seq(tx)
    # Large posts pay for a longer scan, or they would come faster than the cursor could reach them.
    batch += min(_count_new_mail(tx, newest) // BYTES_PER_ROW_SCANNED, MOST_ROWS_SCANNED)
    excess = _excess_by_pair(tx, budget)
    cursor = 0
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
            is_surplus = pair in excess and seq <= newest - JUST_SENT
            if (time < cutoff or is_surplus) and not _is_needed(tx, seq, newest):
                excess[pair] = excess.get(pair, 0) - _delete(tx, seq, pair)
                if excess[pair] <= 0:
                    del excess[pair]
    home_state.set_prune_position(tx, newest_seq=newest, cursor=cursor)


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
            """SELECT EXISTS (SELECT 1 FROM deliveries WHERE seq = ?1 AND (settled IS NULL OR owed))
                   OR EXISTS (SELECT 1 FROM outbox WHERE seq = ?1)
                   OR EXISTS (SELECT 1 FROM requests WHERE seq = ?1 AND (ended IS NULL OR ended > ?2))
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
