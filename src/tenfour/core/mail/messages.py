"""Stored messages: writing one, finding one, and who may see it."""

import json
from typing import NamedTuple

from tenfour.config import limits, names
from tenfour.core.agents.addresses import Address
from tenfour.core.common import access
from tenfour.core.common.access import MESSAGE_VISIBLE
from tenfour.core.common.records import Message, to_datetime
from tenfour.core.common.states import MessageKind
from tenfour.errors import Conflict, NotFound
from tenfour.store.database import Row, Transaction

SENDER = f"coalesce((SELECT name FROM agents WHERE id = sender_id), '{names.SYSTEM}')"
TARGET = """coalesce(
    (SELECT name FROM agents WHERE id = recipient_id),
    (SELECT '#' || name FROM channels WHERE id = channel_id)
)"""
COLUMNS = f"""messages.id, kind, {SENDER}, {TARGET}, body, time, reply_to, coalesce(thread, messages.id),
    (SELECT schema FROM requests WHERE seq = messages.seq)"""


class Route(NamedTuple):
    """How a message crosses between machines."""

    via: str
    """The id of the linked channel that carries it."""
    origin: str | None
    """The machine that it came from, unless that is this one."""
    toward: str | None
    """The one machine that it goes to, unless it is a post."""


class Header(NamedTuple):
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


def store(
    tx: Transaction,
    kind: MessageKind,
    sender_id: str | None,
    to: Address,
    body: str,
    *,
    parent: Header | None = None,
    key: str | None = None,
    lifetime: float | None = None,
    route: Route | None = None,
) -> Header:
    if route:
        access.require_may_send_remote(tx, route.via)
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
    return Header(seq, message_id, kind, sender_id, parent.thread if parent else message_id, to, route)


def headers(tx: Transaction, where: str, *values: object) -> list[Header]:
    rows = tx.all(
        f"""SELECT seq, id, kind, sender_id, coalesce(thread, id), {TARGET}, recipient_id, channel_id,
            via, origin, toward FROM messages WHERE {where}""",
        *values,
    )
    return [Header._make((*row[:5], Address(*row[5:8]), row[8] and Route(*row[8:]))) for row in rows]


def find(tx: Transaction, viewer_id: str, message_id: str) -> Header:
    """A message that the viewer may read. The person may read any."""
    wanted = limits.validate_label(message_id, "id").lower()
    is_person = "(SELECT person FROM agents WHERE agents.id = ?1)"
    has_owned = (
        f"?1 IN (SELECT agent_id FROM attempts WHERE seq = messages.seq) AND {access.MESSAGE_IN_REACH}"
    )
    found = headers(tx, f"id = ?2 AND ({MESSAGE_VISIBLE} OR {has_owned} OR {is_person})", viewer_id, wanted)
    if not found:
        raise NotFound(f"You have no message {message_id!r:.40}. Check the id in `tenfour history`.")
    return found[0]


def find_repeat(
    tx: Transaction, kind: MessageKind, sender_id: str, to: Address, body: str, key: str
) -> Header | None:
    """What this sender already sent under this key."""
    for earlier in headers(tx, "sender_id = ? AND key = ?", sender_id, key):
        if (earlier.kind, earlier.to, load(tx, earlier).body) != (kind, to, body):
            raise Conflict(f"The key {key!r} was used for a different message, {earlier.id}. Use a new key.")
        return earlier
    return None


def load(tx: Transaction, header: Header) -> Message:
    return from_row(tx.all(f"SELECT {COLUMNS} FROM messages WHERE seq = ?", header.seq)[0])


def from_row(row: Row, *, repeat: bool = False) -> Message:
    message_id, kind, sender, to, body, time, reply_to, thread, schema = row
    return Message(
        message_id,
        kind,
        sender,
        to,
        body,
        to_datetime(time),
        reply_to,
        thread,
        repeat,
        schema and json.loads(schema),
    )


def history(
    tx: Transaction,
    viewer_id: str,
    *,
    peer: Address | None,
    thread: Header | None,
    search: str | None,
    everyone: bool,
    limit: int,
) -> list[Message]:
    """The latest messages that fit, oldest first. Reading history delivers nothing."""
    if everyone:
        scope = "?2 IS NULL OR ?2 IN (sender_id, recipient_id, channel_id)"
    elif peer and peer.agent_id:
        scope = "(sender_id, recipient_id) IN (VALUES (?1, ?2), (?2, ?1))"
    elif peer or thread:
        scope = "?2 IS NULL OR channel_id = ?2"
    else:
        scope = """?1 IN (sender_id, recipient_id)
                   OR channel_id IN (SELECT channel_id FROM members WHERE agent_id = ?1)"""
    rows = tx.all(
        f"""SELECT {COLUMNS} FROM messages WHERE ({scope}) AND (?3 OR {MESSAGE_VISIBLE})
            AND (?4 IS NULL OR ?4 IN (thread, id)) AND (?5 IS NULL OR instr(casefold(body), ?5))
            ORDER BY seq DESC LIMIT ?6""",
        viewer_id,
        peer and (peer.agent_id or peer.channel_id),
        everyone,
        thread and thread.thread,
        search and search.casefold(),
        limit,
    )
    return [from_row(row) for row in reversed(rows)]
