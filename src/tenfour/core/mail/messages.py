"""Stored messages: writing one, finding one, and reading one."""

import json
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tenfour.config import limits, names
from tenfour.core import visibility
from tenfour.core.agents.addresses import Address
from tenfour.core.mail.attached import attachments, shared_code
from tenfour.core.mail.attached.attachments import AttachedFile
from tenfour.core.records import Message, to_datetime
from tenfour.core.states import MessageKind
from tenfour.errors import Conflict, NotFound
from tenfour.store.database import Row, Transaction
from tenfour.structs import Struct

SENDER = f"coalesce((SELECT name FROM agents WHERE id = sender_id), '{names.SYSTEM}')"
TARGET = """coalesce(
    (SELECT name FROM agents WHERE id = recipient_id),
    (SELECT '#' || name FROM channels WHERE id = channel_id)
)"""
COLUMNS = f"""messages.id, kind, {SENDER}, {TARGET}, body, time, reply_to, coalesce(thread, messages.id),
    (SELECT schema FROM requests WHERE seq = messages.seq),
    EXISTS (SELECT 1 FROM user_messages WHERE seq = messages.seq), {attachments.COLUMN}"""
"""These are the columns that `from_row` makes a record of."""


class Route(Struct):
    """A route says how a message travels between machines."""

    via: str
    """This is the id of the linked channel that carries it."""
    origin: str | None
    """This is the machine that it came from, unless that is this one."""
    toward: str | None
    """This is the one machine that it goes to, unless it is a post."""


class Header(NamedTuple):
    """A header is all that the rules need to know of a message, without its body."""

    seq: int
    id: str
    kind: MessageKind
    sender_id: str | None
    thread: str
    to: Address
    route: Route | None = None

    @property
    def origin(self) -> str | None:
        return self.route.origin if self.route else None


# Writing


def store(
    tx: Transaction,
    kind: MessageKind,
    *,
    sender_id: str | None,
    to: Address,
    body: str,
    parent: Header | None = None,
    key: str | None = None,
    lifetime: float | None = None,
    route: Route | None = None,
) -> Header:
    """Store a message that starts on this machine. It is not yet offered to anyone."""
    if route:
        visibility.require_may_send_remote(tx, route.via)
    message_id = names.new_id()
    expires = None if lifetime is None else tx.now + lifetime
    seq = tx.insert(
        """INSERT INTO messages
           (id, kind, sender_id, recipient_id, channel_id, time, reply_to, thread, key, body, expires, due,
            via, toward) VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?11, ?12, ?13)""",
        message_id,
        kind,
        sender_id,
        to.agent_id,
        to.channel_id,
        tx.now,
        parent and parent.id,
        parent and parent.thread,
        key,
        body,
        expires,
        route and route.via,
        route and route.toward,
    )
    if tx.token_id and sender_id:
        tx.run("INSERT INTO token_messages VALUES (?, ?)", seq, tx.token_id)
    if expires is not None and sender_id:
        tx.notify(sender_id)  # Its waiters have a new deadline to sleep until.
    thread = parent.thread if parent else message_id
    return Header(seq=seq, id=message_id, kind=kind, sender_id=sender_id, thread=thread, to=to, route=route)


def store_remote(
    tx: Transaction,
    *,
    message_id: str,
    kind: MessageKind,
    sender_id: str,
    to: Address,
    body: str,
    time: float,
    reply_to: str | None,
    thread: str | None,
    expires: float | None,
    route: Route,
) -> Header:
    """Store a message that came over a link."""
    due = None if kind == "request" and route.origin else expires  # The asker's machine ends a request.
    seq = tx.insert(
        """INSERT INTO messages (id, kind, sender_id, recipient_id, channel_id, time, reply_to, thread,
           expires, due, via, origin, toward, body) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)""",
        message_id,
        kind,
        sender_id,
        to.agent_id,
        to.channel_id,
        time,
        reply_to,
        thread,
        expires,
        due and max(due, 1),
        route.via,
        route.origin,
        route.toward,
        body,
    )
    thread = thread or message_id
    return Header(seq=seq, id=message_id, kind=kind, sender_id=sender_id, thread=thread, to=to, route=route)


def mark_from_user(tx: Transaction, sender_id: str, *, after: int) -> None:
    """Record that the user typed what this agent has sent since message number `after`."""
    insert = "INSERT INTO user_messages SELECT seq FROM messages WHERE seq > ? AND sender_id = ?"
    tx.run(insert, after, sender_id)


def mark_withdrawn(tx: Transaction, header: Header) -> None:
    tx.run("UPDATE messages SET withdrawn = 1 WHERE seq = ?", header.seq)


def set_due(tx: Transaction, header: Header, due: float | None) -> None:
    """Set when a message must next be checked for expiry."""
    tx.run("UPDATE messages SET due = ? WHERE seq = ?", due, header.seq)


def redirect(tx: Transaction, header: Header, agent_id: str) -> Header:
    """Address a request to one other agent, and return its new header."""
    tx.run("UPDATE messages SET recipient_id = ?, channel_id = NULL WHERE seq = ?", agent_id, header.seq)
    return by_seq(tx, header.seq)


def clear_key(tx: Transaction, header: Header) -> None:
    """Let the sender use this message's key again."""
    tx.run("UPDATE messages SET key = NULL WHERE seq = ?", header.seq)


def clear_keys_of(tx: Transaction, sender_id: str) -> None:
    tx.run("UPDATE messages SET key = NULL WHERE sender_id = ? AND key IS NOT NULL", sender_id)


def move_open_requests(tx: Transaction, old_id: str, new_id: str) -> None:
    """Put another agent in this one's place, as the asker or the recipient of each open request."""
    is_open = "seq IN (SELECT seq FROM requests WHERE ended IS NULL)"
    tx.run(f"UPDATE messages SET recipient_id = ? WHERE recipient_id = ? AND {is_open}", new_id, old_id)
    tx.run(f"UPDATE messages SET sender_id = ?, key = NULL WHERE sender_id = ? AND {is_open}", new_id, old_id)


# Finding


def find(tx: Transaction, viewer_id: str, message_id: str) -> Header:
    """Return a message that the viewer may read. The user may read any."""
    wanted = limits.validate_label(message_id, "id").lower()
    is_user = "(SELECT person FROM agents WHERE agents.id = ?1)"
    has_owned = (
        f"?1 IN (SELECT agent_id FROM attempts WHERE seq = messages.seq) AND {visibility.MESSAGE_IN_REACH}"
    )
    may_read = f"{visibility.MESSAGE_VISIBLE} OR {has_owned} OR {is_user}"
    found = _first(tx, f"id = ?2 AND ({may_read})", viewer_id, wanted)
    if not found:
        raise NotFound(
            f"You have no message {message_id!r:.40}. "
            "Check the id in `tenfour history`, or a task's in `tenfour task list`."
        )
    return found


def find_repeat(
    tx: Transaction,
    kind: MessageKind,
    *,
    sender_id: str,
    to: Address,
    body: str,
    key: str,
    files: Sequence[AttachedFile],
) -> Header | None:
    """Return what this sender already sent under this key. Refuse a different message under the same key."""
    if not (earlier := by_key(tx, sender_id, key)):
        return None
    sent = load(tx, earlier)
    if (earlier.kind, earlier.to, sent.body) != (kind, to, body) or not attachments.are_same(
        sent.attachments, files
    ):
        raise Conflict(f"The key {key!r} was used for a different message, {earlier.id}. Use a new key.")
    return earlier


def by_id(tx: Transaction, message_id: str | None) -> Header | None:
    return _first(tx, "id = ?", message_id)


def by_key(tx: Transaction, sender_id: str | None, key: str) -> Header | None:
    return _first(tx, "sender_id = ? AND key = ?", sender_id, key)


def by_route(tx: Transaction, message_id: str, *, via: str, origin: str | None) -> Header | None:
    """Return a message only if this linked channel carries it, and it started on that machine."""
    return _first(tx, "id = ? AND via = ? AND origin IS ?", message_id, via, origin)


def by_seq(tx: Transaction, seq: int) -> Header:
    [header] = _headers(tx, "seq = ?", seq)
    return header


def by_seqs(tx: Transaction, seqs: Iterable[int]) -> list[Header]:
    """Return the messages with these numbers, oldest first."""
    if not (wanted := list(seqs)):
        return []
    return _headers(tx, "seq IN (SELECT value FROM json_each(?)) ORDER BY seq", json.dumps(wanted))


def overdue(tx: Transaction) -> list[Header]:
    """List the messages whose time has run out, the earliest first."""
    return _headers(tx, "due <= ? ORDER BY due", tx.now)


def latest_seq(tx: Transaction) -> int:
    return int(tx.value("SELECT coalesce(max(seq), 0) FROM messages"))


def is_visible(tx: Transaction, viewer_id: str, seq: int | None) -> bool:
    return bool(
        tx.value(f"SELECT 1 FROM messages WHERE seq = ?2 AND {visibility.MESSAGE_VISIBLE}", viewer_id, seq)
    )


def is_withdrawn(tx: Transaction, header: Header) -> bool:
    return bool(tx.value("SELECT withdrawn FROM messages WHERE seq = ?", header.seq))


def _first(tx: Transaction, where: str, *values: object) -> Header | None:
    return next(iter(_headers(tx, where, *values)), None)


def _headers(tx: Transaction, where: str, *values: object) -> list[Header]:
    rows = tx.all(
        f"""SELECT seq, id, kind, sender_id, coalesce(thread, id), {TARGET}, recipient_id, channel_id,
            via, origin, toward FROM messages WHERE {where}""",
        *values,
    )
    return [_header(row) for row in rows]


def _header(row: Row) -> Header:
    seq, message_id, kind, sender_id, thread, target, recipient_id, channel_id, via, origin, toward = row
    return Header(
        seq=seq,
        id=message_id,
        kind=kind,
        sender_id=sender_id,
        thread=thread,
        to=Address(target, recipient_id, channel_id),
        route=Route(via, origin, toward) if via else None,
    )


# Reading


def load(tx: Transaction, header: Header) -> Message:
    row = tx.one(f"SELECT {COLUMNS} FROM messages WHERE seq = ?", header.seq)
    if not row:
        raise no_longer_kept(header)
    return from_row(tx, row)


def no_longer_kept(header: Header) -> NotFound:
    """Return the error for a message that was pruned after an earlier transaction had found it."""
    return NotFound(f"Message {header.id} was finished, and is no longer kept. See `tenfour history`.")


def _is_task(tx: Transaction, message_id: str) -> bool:
    query = "SELECT 1 FROM messages JOIN requests USING (seq) WHERE id = ? AND board IS NOT NULL"
    return bool(tx.value(query, message_id))


def from_row(tx: Transaction, row: Row, *, repeat: bool = False) -> Message:
    message_id, kind, sender, to, body, time, reply_to, thread, schema, from_user, files = row
    message = Message(
        id=message_id,
        kind=kind,
        sender=sender,
        to=to,
        body=body,
        time=to_datetime(time),
        reply_to=reply_to,
        thread=thread,
        repeat=repeat,
        schema=schema and json.loads(schema),
        from_user=bool(from_user),
        attachments=attachments.from_column(tx, files),
        is_task=kind == "request" and _is_task(tx, message_id),
    )
    if shared_code.bundle_among(message.attachments):
        code = shared_code.view_of_message(tx, message_id)
        return message._replace(worktree=code.worktree, branch=code.branch, notes=code.notes)
    return message
