"""The entries that this machine stores for each channel, how much it has of each stream, and their pruning.

An entry's position is its place in this machine's log, in the order of storing. It means nothing elsewhere.

Pruning raises a stream's floor, so that no machine waits for what is gone. An entry for one machine is kept,
by its origin and by every carrier, until that machine has acknowledged it. That covers direct mail, answers,
receipts and the outcomes of requests. Only an entry that is for everyone can be pruned before it has arrived.
"""

import json
from typing import NamedTuple

from tenfour.config.settings import Settings
from tenfour.core.agents import machines
from tenfour.core.mail import deliveries, messages, outbox, retention
from tenfour.core.mail.messages import Header
from tenfour.core.requests import lifecycle
from tenfour.links import membership
from tenfour.links.membership import Link
from tenfour.links.sync import entries, payloads
from tenfour.links.sync.entries import Dropped, LinkEntry, Stream
from tenfour.store.database import Transaction

MAX_STREAMS = 100_000
UNACKNOWLEDGED = 16  # Acknowledgements are themselves acknowledged only when there are this many.

EntryRef = tuple[str, int, int, str | None]
"""An entry's origin, incarnation and number, and the one machine that it is for."""
_STREAM = "channel_id = ? AND machine = ? AND incarnation = ?"
PRUNE_BATCH = 2_000
EARLY_SECONDS = 86_400


class StreamRange(NamedTuple):
    """The part of a stream that a machine has: the numbers above `floor`, up to `head`."""

    machine: str
    incarnation: int
    floor: int
    head: int


def head(tx: Transaction, link: Link, stream: Stream) -> int:
    """Return the number of the last entry that this machine has of a stream, or 0."""
    return int(tx.value(f"SELECT head FROM streams WHERE {_STREAM}", link.channel_id, *stream) or 0)


def last_position(tx: Transaction) -> int:
    return int(tx.value("SELECT coalesce(max(position), 0) FROM entries"))


def _stream_id(tx: Transaction, link: Link, stream: Stream) -> int:
    if known := tx.value(f"SELECT id FROM streams WHERE {_STREAM}", link.channel_id, *stream):
        return int(known)
    if (
        tx.value("SELECT coalesce(max(id), 0) FROM streams") >= MAX_STREAMS
        and tx.value("SELECT count(*) FROM streams WHERE channel_id = ?", link.channel_id) >= MAX_STREAMS
        and not tx.value("SELECT 1 FROM machines WHERE key = ? AND seed IS NOT NULL", stream[0])
    ):
        raise Dropped("too_many_streams")
    insert = "INSERT INTO streams (channel_id, machine, incarnation) VALUES (?, ?, ?)"
    return tx.insert(insert, link.channel_id, *stream)


def append(tx: Transaction, link: Link, entry: LinkEntry, *, applied: bool, is_followed: bool = False) -> int:
    """Store an entry, and return its position.

    If `is_followed`, the entries that this machine writes later are ordered after it.
    """
    stream_id = _stream_id(tx, link, entry.stream)
    if entry.is_latest_only:
        tx.run("DELETE FROM entries WHERE stream_id = ?", stream_id)
    position = tx.insert(
        "INSERT INTO entries (stream_id, number, stored, heeded, data) VALUES (?, ?, ?, ?, ?)",
        stream_id,
        entry.number,
        tx.now,
        applied,
        entry.data,
    )
    tx.run(
        "UPDATE streams SET head = ?, toward = ?, written = iif(?, ?, written) WHERE id = ?",
        entry.number,
        entry.toward,
        is_followed,
        position,
        stream_id,
    )
    return position


def set_message_id(tx: Transaction, position: int, message_id: str) -> None:
    tx.run("UPDATE entries SET message_id = ? WHERE position = ?", message_id, position)


def entry_of_message(tx: Transaction, link: Link, message_id: str | None) -> list[EntryRef]:
    """Return the entry that carried a message, in a list that is empty if it is not stored."""
    return tx.all(
        """SELECT machine, incarnation, number, toward FROM entries CROSS JOIN streams ON id = stream_id
           WHERE message_id = ? AND channel_id = ? LIMIT 1""",
        message_id,
        link.channel_id,
    )


def last_written(tx: Transaction, link: Link, toward: str | None) -> list[EntryRef]:
    """Return the entries that a new one must follow, so that readers get them in the order of writing.

    They are the last entry for everyone and, since then, the last for each machine that will read the new
    one.
    """
    last_for_all = """(SELECT coalesce(max(written), 0) FROM streams
                       WHERE channel_id = ?1 AND toward IS NULL AND written IS NOT NULL)"""
    rows = tx.all(
        f"""SELECT machine, incarnation, head, toward, max(written) FROM streams WHERE channel_id = ?1
            AND written >= {last_for_all} AND (?2 IS NULL OR toward IS NULL OR toward = ?2)
            GROUP BY toward ORDER BY toward LIMIT {payloads.MAX_MACHINES}""",
        link.channel_id,
        toward,
    )
    return [row[:4] for row in rows]


def stream_ranges(tx: Transaction, link: Link, since: int | None = None) -> list[StreamRange]:
    """Return the range of every stream, or only of those that have grown since a position."""
    select = "SELECT machine, incarnation, floor, head FROM streams WHERE"
    if since is None:
        rows = tx.all(f"{select} channel_id = ?", link.channel_id)
    else:
        grown = "id IN (SELECT stream_id FROM entries WHERE position > ?) AND +channel_id = ?"
        rows = tx.all(f"{select} {grown}", since, link.channel_id)
    return [StreamRange(*row) for row in rows]


def first_missing(tx: Transaction, link: Link, known: dict[Stream, int]) -> int:
    """Return the position after which lie all the entries that a peer with these heads lacks."""
    firsts = (
        tx.value(
            "SELECT position FROM entries WHERE stream_id = ? AND number > ? ORDER BY number LIMIT 1",
            stream_id,
            known.get((machine, incarnation), 0),
        )
        for stream_id, machine, incarnation, last in tx.all(
            "SELECT id, machine, incarnation, head FROM streams WHERE channel_id = ?", link.channel_id
        )
        if last > known.get((machine, incarnation), 0)
    )
    return int(min(filter(None, firsts), default=last_position(tx) + 1) - 1)


def entries_after(
    tx: Transaction, link: Link, position: int, *, origin: str | None, limit: int
) -> list[tuple[int, str, int, int, float]]:
    """List the entries after a position, of one origin or of all, without their bytes.

    Each row has the position, origin, incarnation, number and time of arrival.
    """
    return tx.all(
        """SELECT position, machine, incarnation, number, stored FROM entries CROSS JOIN streams
           ON id = stream_id WHERE position > ?1 AND channel_id = ?2 AND (?3 IS NULL OR machine = ?3)
           ORDER BY position LIMIT +?4""",
        position,
        link.channel_id,
        origin,
        limit,
    )


def load(tx: Transaction, position: int) -> bytes:
    return bytes(tx.value("SELECT data FROM entries WHERE position = ?", position))


def latest(tx: Transaction, link: Link, stream: Stream) -> bytes:
    """Return the one entry of a roster's or a member list's stream."""
    query = f"SELECT data FROM entries WHERE stream_id = (SELECT id FROM streams WHERE {_STREAM})"
    return bytes(tx.value(query, link.channel_id, *stream))


def raise_floor(tx: Transaction, link: Link, stream: Stream, floor: int, *, own_key: str) -> bool:
    """Stop waiting for entries that another machine has pruned. Return whether any were skipped."""
    if stream[1] <= entries.MEMBER_LIST:
        return False
    if stream[0] != own_key:  # An entry that this machine only carries is pruned once its reader has it.
        tx.run(
            f"UPDATE streams SET acknowledged = ?1 WHERE {_STREAM} AND toward != ? AND acknowledged < ?1",
            floor,
            link.channel_id,
            *stream,
            own_key,
        )
    if floor <= head(tx, link, stream):
        return False
    tx.run(
        "UPDATE streams SET floor = ?1, head = ?1, has_gap = ?2 WHERE id = ?3",
        floor,
        stream[0] != own_key,
        _stream_id(tx, link, stream),
    )
    membership.bump_revision(tx, link)
    return True


def take_gaps(tx: Transaction, link: Link) -> set[str]:
    """Return the machines of whose entries this one has skipped some since the last call."""
    update = "UPDATE streams SET has_gap = 0 WHERE has_gap AND channel_id = ? RETURNING machine"
    return set(tx.column(update, link.channel_id))


def mark_received(tx: Transaction, link: Link, entry: LinkEntry, *, is_acknowledgement: bool) -> None:
    """Remember to acknowledge an entry that was written for this machine alone."""
    tx.run(
        f"""UPDATE streams SET needs_acknowledging = 1
            WHERE {_STREAM} AND NOT needs_acknowledging AND head - acknowledged >= ?""",
        link.channel_id,
        *entry.stream,
        UNACKNOWLEDGED if is_acknowledgement else 1,
    )


def take_owed_acknowledgements(tx: Transaction, link: Link, own_key: str) -> dict[str, list[tuple[int, int]]]:
    """Return the incarnation and head of each stream that is due to be acknowledged, by its origin."""
    owed: dict[str, list[tuple[int, int]]] = {}
    for machine, incarnation, number in tx.all(
        """UPDATE streams SET acknowledged = head, needs_acknowledging = 0
           WHERE channel_id = ?1 AND toward = ?2 AND (needs_acknowledging OR head > acknowledged)
           AND machine IN (SELECT machine FROM streams WHERE channel_id = ?1 AND needs_acknowledging)
           RETURNING machine, incarnation, head""",
        link.channel_id,
        own_key,
    ):
        owed.setdefault(machine, []).append((incarnation, number))
    return owed


def mark_acknowledged(tx: Transaction, link: Link, stream: Stream, *, reader: str, number: int) -> None:
    """Record how much of a stream its reader has. A carrier may learn that before it has the stream."""
    tx.run(
        "UPDATE streams SET acknowledged = max(acknowledged, ?1) WHERE id = ?2 AND coalesce(toward, ?3) = ?3",
        number,
        _stream_id(tx, link, stream),
        reader,
    )


def delete(tx: Transaction, positions: list[int]) -> None:
    """Delete entries, which must be the oldest of their streams, and raise those streams' floors."""
    chosen = "position IN (SELECT value FROM json_each(?))"
    for stream_id, number in tx.all(
        f"SELECT stream_id, max(number) FROM entries WHERE {chosen} GROUP BY 1", json.dumps(positions)
    ):
        tx.run("UPDATE streams SET floor = max(floor, ?) WHERE id = ?", number, stream_id)
    if tx.run(f"DELETE FROM entries WHERE {chosen}", json.dumps(positions)):
        tx.run("UPDATE links SET revision = revision + 1")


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
    if len(chosen) < PRUNE_BATCH:
        chosen |= _over_share(tx, (settings["retention.megabytes"] << 20) // 2)
    for _, message_id in sorted(chosen.items()):
        header = messages.by_id(tx, message_id) if message_id else None
        if header and not header.origin:
            _resend_or_give_up(tx, header)
    delete(tx, list(chosen))
    return len(chosen) >= PRUNE_BATCH


def _too_old(tx: Transaction, cutoff: float) -> dict[int, str | None]:
    """Return the position of each entry stored before the cutoff, with the id of its message."""
    first_recent = tx.value(
        "SELECT position FROM entries WHERE stored >= ? ORDER BY position LIMIT 1", cutoff
    )
    query = f"SELECT position, message_id FROM {_PRUNABLE} AND position < ?2 ORDER BY position LIMIT ?3"
    return dict(tx.all(query, machines.own_key(tx), first_recent or last_position(tx) + 1, PRUNE_BATCH))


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
        if size <= share or len(chosen) >= PRUNE_BATCH:
            continue
        for position, message_id, entry_size in tx.all(
            f"""SELECT position, message_id, octet_length(data) FROM {_PRUNABLE}
                AND channel_id = ?2 AND machine = ?3 ORDER BY position LIMIT ?4""",
            own_key,
            channel_id,
            machine,
            PRUNE_BATCH,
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
