"""Deliveries: one copy of a message for each recipient. An agent's inbox is its queued copies.

A new copy is offered, and is then queued, held or refused. Reading takes three steps: a reader takes a copy,
hands it over, and confirms it. What a dead reader took comes back, marked as a repeat.

A copy is held until the user decides if the recipient's policy says so, or if it came by a machine or a token
that the user has not allowed to reach an unattended agent. Each state may have a reason, which is a code.

A copy that could be read is also held until its files have come from another machine. The user has nothing
to decide then, so it is not listed with the held mail.
"""

import json
from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

from tenfour.config import limits
from tenfour.core import feed, visibility
from tenfour.core.agents import identity, machines, residents, sessions
from tenfour.core.agents.addresses import Address
from tenfour.core.home_wide import daemon_state, desktop_notifications
from tenfour.core.mail import messages, retention
from tenfour.core.mail.attached import attachments, shared_code
from tenfour.core.mail.messages import Header
from tenfour.core.records import Message
from tenfour.core.states import RECEIPTS, AttachmentState, ReceiptReason, ReceiptState
from tenfour.errors import NotFound, Refused
from tenfour.store.database import Transaction

NEW_HELD_SOURCE = "held"
"""A transaction has this topic once it has begun to hold the mail of another machine or token."""
UNCLAIMED = "iif(taken_by IS NULL, 1, NOT alive(taken_by))"
"""This condition on a row of `deliveries` holds unless a live reader is handing it over.

With OR in place of `iif`, SQLite would look for a lock file even for a null, where this is a column.
"""

SourceKind = Literal["machine", "token"]
_HOLD_REASONS: dict[SourceKind, ReceiptReason] = {"machine": "held_machine", "token": "held_token"}
FILE_REASONS: dict[AttachmentState, ReceiptReason] = {
    "over_quota": "files_over_quota",
    "disk_full": "files_disk_full",
    "gone": "files_gone",
}
"""These say why a copy is refused when one of its files could not be fetched."""

# The id of the token, or the key of the machine, that a row of `messages` came by.
_SOURCE = """coalesce(
    (SELECT token_id FROM token_messages WHERE token_messages.seq = messages.seq),
    (SELECT machine FROM agents WHERE agents.id = sender_id)
)"""
# The copies that are held on this machine for the user's decision, for agent ?1 or for any.
_HELD = """state = 'held' AND reason IS NOT 'awaiting_files' AND (?1 IS NULL OR agent_id = ?1)
    AND (SELECT machine IS NULL FROM agents WHERE agents.id = agent_id)"""
_SELECTED = f"""deliveries INDEXED BY inboxes JOIN messages USING (seq)
    WHERE agent_id = ?1 AND state = 'queued' AND (taken_by = ?2 OR {UNCLAIMED})
    AND {visibility.MESSAGE_IN_REACH}
    AND (?3 IS NULL OR ?3 IN (sender_id, channel_id)) AND (?4 IS NULL OR reply_to = ?4)
    AND NOT (?5 AND (
        (SELECT paused FROM machine)
        OR EXISTS (SELECT 1 FROM stopped_loops WHERE stopped_loops.agent_id = ?1 AND waker_id = sender_id)
    ))"""
_QUEUED_COPY = f"""agent_id = ? AND state = 'queued'
    AND seq = (SELECT seq FROM messages WHERE id = ? AND {visibility.MESSAGE_IN_REACH})"""


class Selection(NamedTuple):
    """A selection says which of an agent's queued mail a reader asks for."""

    agent_id: str
    source: Address | None = None
    reply_to: str | None = None
    limit: int = -1
    retaker: str | None = None
    """The reader with this process token also gets what it took earlier and has not confirmed."""
    obeys_pause: bool = False
    """If this is set, nothing is selected during a pause, nor from the other agent of a stopped loop."""


class OwedReceipt(NamedTuple):
    """This is the state of a copy that the sender's machine has yet to hear of."""

    origin: str
    message_id: str
    agent_id: str
    name: str
    state: ReceiptState
    reason: ReceiptReason | None


# Offering a new copy


def offer(tx: Transaction, header: Header, agent_id: str, *, wake: bool, now: bool = False) -> ReceiptState:
    """Make an agent's copy of a message, and return the state that it starts in."""
    state, reason = _admit(tx, header, agent_id, now=now)
    if state == "queued" and (source := _unallowed_source(tx, header, agent_id)):
        state, reason = "held", _HOLD_REASONS[source]
        _record_held_source(tx, header.seq, source)
    if state == "queued" and machines.key_of(header.sender_id) and attachments.try_again(tx, header.seq):
        state, reason = "held", "awaiting_files"
    elif state == "queued" and header.kind in ("request", "answer") and shared_code.is_packed(tx, header.seq):
        state, reason = "held", "awaiting_files"
        is_packed_here = header.kind == "answer" or shared_code.sent_with(tx, header.id)
        if machines.key_of(header.sender_id) or tx.token_id or not is_packed_here:
            # Any other sender unpacks its own bundle.
            daemon_state.request(tx)
    tx.run(
        """INSERT INTO deliveries (seq, agent_id, state, reason, wake, settled, owed)
           VALUES (?, ?, ?, ?, ?, ?, ?)""",
        header.seq,
        agent_id,
        state,
        reason,
        wake,
        tx.now if RECEIPTS.is_final(state) else None,
        True if header.origin else None,
    )
    tx.notify(agent_id)
    if header.kind == "request" and agent_id == identity.user(tx):
        tx.notify(desktop_notifications.TOPIC)
    if wake and state == "queued":
        residents.ensure_daemon(tx, agent_id)
    return state


def offer_again(tx: Transaction, header: Header, agent_id: str) -> None:
    """Give an agent a new copy of a request that was reassigned to it, unless it has an unread one."""
    tx.run("DELETE FROM deliveries WHERE seq = ? AND agent_id = ? AND settled", header.seq, agent_id)
    if not state_of(tx, header, agent_id):
        offer(tx, header, agent_id, wake=True)
        _have_unpacked(tx, header.seq)


def _admit(
    tx: Transaction, header: Header, agent_id: str, *, now: bool
) -> tuple[ReceiptState, ReceiptReason | None]:
    if header.kind in ("answer", "notice"):  # These only follow from what the recipient itself did.
        return "queued", None
    query = "SELECT policy, unread, unread_bytes FROM agents WHERE id = ?"
    [(policy, unread, size)] = tx.all(query, agent_id)
    is_remote = bool(machines.key_of(agent_id))
    if policy == "refuse" and not is_remote:
        return "refused", "policy_refuses"
    if reason := retention.full_inbox_reason(tx, header, agent_id, unread=unread, unread_bytes=size):
        return "refused", reason
    if is_remote and header.to.agent_id and _cannot_take_files(tx, header, agent_id):
        return "refused", "files_unsupported"
    if is_remote:  # Its own machine decides the rest.
        return "queued", None
    if now and not (identity.is_live(tx, agent_id) or sessions.is_active_in_shell(tx, agent_id)):
        return "unreachable", "offline"
    if policy == "hold":
        return "held", "held_policy"
    return "queued", None


def _cannot_take_files(tx: Transaction, header: Header, agent_id: str) -> bool:
    has_files = bool(attachments.of_message(tx, header.seq))
    return has_files and not machines.supports(tx, str(machines.key_of(agent_id)), "attachments")


# Changing a copy


def state_of(tx: Transaction, header: Header, agent_id: str | None) -> ReceiptState | None:
    query = "SELECT state FROM deliveries WHERE seq = ? AND agent_id = ?"
    state: ReceiptState | None = tx.value(query, header.seq, agent_id)
    return state


def is_unread(tx: Transaction, header: Header, agent_id: str) -> bool:
    return state_of(tx, header, agent_id) == "queued"


def move(
    tx: Transaction,
    header: Header,
    agent_id: str,
    *,
    old: str,
    new: ReceiptState,
    reason: ReceiptReason | None = None,
) -> None:
    """Move a copy to a new state, if the table of receipts allows that."""
    _move(tx, header.seq, header.id, agent_id, old=old, new=new, reason=reason)


def _move(
    tx: Transaction,
    seq: int,
    message_id: str,
    agent_id: str,
    *,
    old: str,
    new: ReceiptState,
    reason: ReceiptReason | None = None,
    value: str = "",
) -> None:
    RECEIPTS.check(f"Message {message_id}", old, new)
    tx.run(
        """UPDATE deliveries SET state = ?, reason = ?, reason_value = ?, settled = ?, taken_by = NULL,
           owed = max(owed, 1) WHERE seq = ? AND agent_id = ?""",
        new,
        reason,
        value,
        tx.now if RECEIPTS.is_final(new) else None,
        seq,
        agent_id,
    )
    feed.record(tx, "receipt", agent_id, new, message_id)


def end_unread(
    tx: Transaction,
    header: Header,
    state: ReceiptState,
    reason: ReceiptReason | None = None,
    *,
    except_for: str = "",
    value: str = "",
) -> list[str]:
    """End every unread copy on this machine that is not being handed over, and return their agents' names.

    `value` is what the reason's sentence mentions, such as the agent that a request was reassigned to.
    """
    unread = tx.all(
        f"""SELECT agent_id, state, name FROM deliveries JOIN agents ON agents.id = agent_id
            WHERE seq = ? AND agent_id != ? AND settled IS NULL AND machine IS NULL AND {UNCLAIMED}""",
        header.seq,
        except_for,
    )
    for agent_id, old, _ in unread:
        _move(tx, header.seq, header.id, agent_id, old=old, new=state, reason=reason, value=value)
    return [name for _, _, name in unread]


def has_unread_copy(tx: Transaction, header: Header, *, remote: bool) -> bool:
    """Return whether a message is still unread on other machines or, without `remote`, on this one."""
    query = """SELECT 1 FROM deliveries JOIN agents ON id = agent_id
               WHERE seq = ? AND settled IS NULL AND (machine IS NOT NULL) = ?"""
    return bool(tx.value(query, header.seq, remote))


def set_wake(tx: Transaction, header: Header, wake: bool, *, agent_id: str | None = None) -> None:
    """Set whether a message wakes its recipients, or only whether it wakes one of them."""
    update = "UPDATE deliveries SET wake = ?1 WHERE seq = ?2 AND (?3 IS NULL OR agent_id = ?3)"
    tx.run(update, wake, header.seq, agent_id)


def move_to_parent(tx: Transaction, child_id: str, parent_id: str) -> None:
    """Give a subagent's unread copies, and its copies of open requests, to its parent."""
    tx.run(
        """UPDATE OR IGNORE deliveries SET agent_id = ?, taken_by = NULL WHERE agent_id = ?
           AND (settled IS NULL OR seq IN (SELECT seq FROM requests WHERE ended IS NULL))""",
        parent_id,
        child_id,
    )
    # The parent has its own copy of whatever is left.
    for seq, message_id, state in tx.all(
        """SELECT seq, id, state FROM deliveries JOIN messages USING (seq)
           WHERE agent_id = ? AND settled IS NULL""",
        child_id,
    ):
        _move(tx, seq, message_id, child_id, old=state, new="withdrawn", reason="subagent_ended")
    identity.recount_unread(tx, parent_id)
    identity.recount_unread(tx, child_id)


def mark_unread_as_repeats(tx: Transaction) -> None:
    """Mark all unread mail on this machine as a repeat, since it may have been read before a restore."""
    tx.run("UPDATE deliveries SET takes = 1 WHERE settled IS NULL AND NOT takes AND NOT instr(agent_id, '@')")


# Reading


def count_unread(tx: Transaction, wanted: Selection) -> int:
    # The + keeps SQLite from planning the query again for each limit.
    return int(tx.value(f"SELECT count(*) FROM (SELECT 1 FROM {_SELECTED} LIMIT +?6)", *_parameters(wanted)))


def peek(tx: Transaction, wanted: Selection) -> list[Message]:
    """Return the selected mail, oldest first, and leave it unread."""
    query = f"SELECT {messages.COLUMNS}, takes FROM {_SELECTED} ORDER BY seq LIMIT +?6"
    return [
        messages.from_row(tx, row[:-1], repeat=row[-1] > 0) for row in tx.all(query, *_parameters(wanted))
    ]


def _parameters(wanted: Selection) -> tuple[str | int | None, ...]:
    source = wanted.source and (wanted.source.agent_id or wanted.source.channel_id)
    return wanted.agent_id, wanted.retaker, source, wanted.reply_to, wanted.obeys_pause, wanted.limit


def take(tx: Transaction, agent_id: str, process_token: str, mail: Iterable[Message]) -> None:
    """Keep other readers from this mail for as long as the taker's process lives."""
    update = f"UPDATE deliveries SET taken_by = ?, takes = takes + 1 WHERE {_QUEUED_COPY}"
    for message in mail:
        tx.run(update, process_token, agent_id, message.id)


def confirm(
    tx: Transaction,
    agent_id: str,
    message_ids: Iterable[str],
    *,
    reason: ReceiptReason | None = None,
    cut: Mapping[str, int] | None = None,
) -> list[str]:
    """Mark messages as delivered, and return the ids of those that were unread. A repeat does no harm.

    For each message that was handed over only in part, `cut` has the number of characters that were shown.
    """
    confirmed = []
    for message_id in message_ids:
        if seq := tx.value(f"SELECT seq FROM deliveries WHERE {_QUEUED_COPY}", agent_id, message_id):
            if cut and message_id in cut:
                shown = str(cut[message_id])
                _move(tx, seq, message_id, agent_id, old="queued", new="delivered", reason="cut", value=shown)
            else:
                _move(tx, seq, message_id, agent_id, old="queued", new="delivered", reason=reason)
            confirmed.append(message_id)
    return confirmed


def release(tx: Transaction, agent_id: str, process_token: str, only: Iterable[str] | None = None) -> None:
    """Let others read all that this reader took, or only the messages with these ids."""
    if tx.run(
        """UPDATE deliveries SET taken_by = NULL WHERE agent_id = ?1 AND state = 'queued' AND taken_by = ?2
           AND (?3 IS NULL OR seq IN (SELECT seq FROM json_each(?3) JOIN messages ON messages.id = value))""",
        agent_id,
        process_token,
        None if only is None else json.dumps(list(only)),
    ):
        tx.notify(agent_id)


# Held mail


def held_seqs(tx: Transaction, agent_id: str | None) -> list[int]:
    """List the numbers of the messages that are held for one agent, or for any, oldest first."""
    return tx.column(f"SELECT DISTINCT seq FROM deliveries WHERE {_HELD} ORDER BY seq", agent_id)


def list_held(tx: Transaction, agent_id: str | None) -> list[Message]:
    """List the messages that are held for one agent, or for any, oldest first."""
    held = f"SELECT seq FROM deliveries WHERE {_HELD}"
    query = f"SELECT {messages.COLUMNS} FROM messages WHERE seq IN ({held}) ORDER BY seq"
    return [messages.from_row(tx, row) for row in tx.all(query, agent_id)]


def latest_held(tx: Transaction, agent_id: str) -> int:
    """Return the number of the latest message that is held for an agent, or 0."""
    return int(tx.value(f"SELECT coalesce(max(seq), 0) FROM deliveries WHERE {_HELD}", agent_id))


def why_held(tx: Transaction, seq: int) -> str | None:
    """Return `machine`, `token` or `policy` if a message is held on this machine."""
    query = f"SELECT reason FROM deliveries WHERE {_HELD} AND seq = ?2 ORDER BY reason = 'held_policy'"
    reason: str | None = tx.value(query, None, seq)
    return reason and reason.removeprefix("held_")


def settle_held(tx: Transaction, agent_id: str | None, message_id: str, *, accept: bool) -> Header:
    """Release or refuse the held copies of a message, for one agent or for all."""
    header = messages.by_id(tx, limits.validate_label(message_id, "id").lower())
    query = f"SELECT agent_id FROM deliveries WHERE {_HELD} AND seq = ?2"
    if not header or not (recipients := tx.column(query, agent_id, header.seq)):
        raise NotFound(f"No message {message_id!r:.40} is being held. `tenfour held` lists those that are.")
    for recipient_id in recipients:
        if accept:
            _release(tx, header.seq, header.id, recipient_id, reason="released")
        else:
            move(tx, header, recipient_id, old="held", new="refused", reason="refused_by_user")
    return header


def _release(
    tx: Transaction, seq: int, message_id: str, agent_id: str, *, reason: ReceiptReason | None = None
) -> None:
    """Queue a held copy or, if its files are on another machine, have it wait for them."""
    if attachments.try_again(tx, seq) or _have_unpacked(tx, seq):
        # The value is the reason that it will have once it is queued.
        update = """UPDATE deliveries SET reason = 'awaiting_files', reason_value = ?, owed = max(owed, 1)
                    WHERE seq = ? AND agent_id = ?"""
        tx.run(update, reason or "", seq, agent_id)
        feed.record(tx, "receipt", agent_id, "released", message_id)
    else:
        _move(tx, seq, message_id, agent_id, old="held", new="queued", reason=reason)
        sessions.rearm_wake(tx, agent_id)


def hold_unallowed(tx: Transaction, agent_id: str) -> None:
    """Hold the queued mail from unallowed machines and tokens that an agent would read unattended."""
    for seq, message_id, source in tx.all(
        f"""SELECT seq, id, {visibility.UNALLOWED_SOURCE} AS source
            FROM deliveries INDEXED BY inboxes JOIN messages USING (seq)
            WHERE agent_id = ?1 AND state = 'queued' AND reason IS NOT 'released' AND {UNCLAIMED}
            AND source IS NOT NULL AND {visibility.IS_READ_UNATTENDED}""",
        agent_id,
    ):
        _move(tx, seq, message_id, agent_id, old="queued", new="held", reason=_HOLD_REASONS[source])
        _record_held_source(tx, seq, source)


def hold_all_unallowed(tx: Transaction) -> None:
    """Hold the unread mail of a machine or a token that is no longer allowed, as its new mail would be."""
    for agent_id in tx.column("SELECT id FROM agents WHERE unread AND machine IS NULL"):
        hold_unallowed(tx, agent_id)


def release_from(tx: Transaction, source: str) -> None:
    """Release the mail that was held because it came by a machine or a token, given its key or its id."""
    tx.run("DELETE FROM held_sources WHERE source = ?", source)
    for seq, message_id, agent_id in tx.all(
        f"""SELECT seq, id, agent_id FROM deliveries INDEXED BY held_mail JOIN messages USING (seq)
            WHERE {_HELD} AND reason IN ('held_machine', 'held_token') AND {_SOURCE} = ?2""",
        None,
        source,
    ):
        _release(tx, seq, message_id, agent_id)


def allow_machine(tx: Transaction, by: str, key: str) -> None:
    """Let a machine's mail reach unattended agents, starting with what was held."""
    if machines.set_allowed(tx, key, True):
        feed.record(tx, "agent", by, f"allowed the machine {machines.label(tx, key)}")
    release_from(tx, key)


def disallow_machine(tx: Transaction, by: str | None, key: str) -> None:
    if machines.set_allowed(tx, key, False):
        feed.record(tx, "agent", by, f"stopped allowing the machine {machines.label(tx, key)}")
        hold_all_unallowed(tx)


def take_new_held_sources(tx: Transaction) -> list[tuple[str, SourceKind]]:
    """Return each machine and token whose mail has begun to be held. Each is returned only once."""
    rows = tx.all("UPDATE held_sources SET told = 1 WHERE NOT told RETURNING source, cause")
    return [(source, kind) for source, kind in rows]


def _unallowed_source(tx: Transaction, header: Header, agent_id: str) -> SourceKind | None:
    query = f"SELECT {visibility.UNALLOWED_SOURCE} FROM messages WHERE seq = ?"
    source: SourceKind | None = tx.value(query, header.seq)
    is_unattended = f"SELECT {visibility.IS_READ_UNATTENDED} FROM messages WHERE seq = ?2"
    return source if source and tx.value(is_unattended, agent_id, header.seq) else None


def _record_held_source(tx: Transaction, seq: int, kind: SourceKind) -> None:
    insert = f"INSERT OR IGNORE INTO held_sources SELECT {_SOURCE}, ?, 0 FROM messages WHERE seq = ?"
    if tx.run(insert, kind, seq):
        tx.notify(NEW_HELD_SOURCE)


# Copies that wait for their files


def fetch_files(tx: Transaction, header: Header, part: attachments.Part) -> bool:
    """Have a message's files fetched, and return whether any has to be. Those of held mail are refused."""
    seq = header.seq
    if part == "answer":
        query = "SELECT seq FROM messages WHERE seq > ? AND reply_to = ? AND kind = 'answer'"
        seq = tx.value(query, header.seq, header.id)
    is_let_in = """SELECT 1 FROM deliveries
                   WHERE seq = ? AND (state IN ('queued', 'delivered') OR reason = 'awaiting_files')"""
    if why_held(tx, seq) and not tx.value(is_let_in, seq):
        raise Refused(f"The files of {header.id} are not fetched while it is held. See `tenfour held`.")
    if is_fetching := attachments.try_again(tx, header.seq, part, is_wanted=True):
        daemon_state.request(tx)
    return is_fetching


def settle_fetch(
    tx: Transaction, file: attachments.WantedFile, state: AttachmentState, *, is_withdrawn: bool = False
) -> None:
    """Record what came of fetching a file, and queue or end the copies that waited for it.

    A response is delivered even without its files, since its request has already moved on.
    """
    for header in messages.by_seqs(tx, attachments.end_fetch(tx, file, state)):
        for agent_id, reason in tx.all(
            """SELECT agent_id, nullif(reason_value, '') FROM deliveries
               WHERE seq = ? AND state = 'held' AND reason = 'awaiting_files'""",
            header.seq,
        ):
            if is_withdrawn:
                move(tx, header, agent_id, old="held", new="withdrawn", reason="withdrawn_by_sender")
            elif state != "stored" and header.origin:
                move(tx, header, agent_id, old="held", new="refused", reason=FILE_REASONS[state])
            elif not attachments.is_incomplete(tx, header.seq) and not _have_unpacked(tx, header.seq):
                move(tx, header, agent_id, old="held", new="queued", reason=reason)
                hold_unallowed(tx, agent_id)  # It may have begun to skip approvals meanwhile.
                sessions.rearm_wake(tx, agent_id)


def _have_unpacked(tx: Transaction, seq: int) -> bool:
    """Have the daemon unpack a message's code, and return whether there is any that needs it."""
    if is_packed := shared_code.is_packed(tx, seq):
        daemon_state.request(tx)
    return is_packed


def release_unpacked(tx: Transaction, header: Header) -> None:
    """Queue the copy that waited for a message's code to be unpacked."""
    for agent_id, reason in tx.all(
        """SELECT agent_id, nullif(reason_value, '') FROM deliveries
           WHERE seq = ? AND agent_id = ? AND state = 'held' AND reason = 'awaiting_files'""",
        header.seq,
        header.to.agent_id,
    ):
        move(tx, header, agent_id, old="held", new="queued", reason=reason)
        hold_unallowed(tx, agent_id)
        sessions.rearm_wake(tx, agent_id)
        residents.ensure_daemon(tx, agent_id)


# Copies of mail between machines


def set_remote_reason(tx: Transaction, header: Header, agent_id: str, reason: ReceiptReason | None) -> None:
    """Store a new reason for a remote agent's copy, whose state is as it was."""
    tx.run("UPDATE deliveries SET reason = ? WHERE seq = ? AND agent_id = ?", reason, header.seq, agent_id)


def track_remote(tx: Transaction, header: Header, agent_id: str) -> ReceiptState:
    """Return the state of a remote agent's copy, and create the copy if it is not known here.

    A post also reaches members that were not known when it was sent. A copy that was given up on starts
    again, because it did arrive and only its receipt was late.
    """
    tx.run(
        """DELETE FROM deliveries WHERE seq = ? AND agent_id = ?
           AND state = 'unreachable' AND reason = 'not_heard_from'""",
        header.seq,
        agent_id,
    )
    insert = "INSERT OR IGNORE INTO deliveries (seq, agent_id, state, wake) VALUES (?, ?, 'queued', 0)"
    tx.run(insert, header.seq, agent_id)
    return state_of(tx, header, agent_id) or "queued"


def owe_receipts(tx: Transaction, header: Header) -> None:
    """Have the state of each copy sent to the sender's machine again."""
    tx.run("UPDATE deliveries SET owed = 1 WHERE seq = ?", header.seq)


def take_owed_receipts(tx: Transaction, channel_id: str) -> list[OwedReceipt]:
    """Return the receipts that have to be sent through a linked channel, and mark them as sent."""
    receipts = []
    for seq, *fields in tx.all(
        """SELECT seq, origin, messages.id, agent_id, name, state, reason
           FROM deliveries INDEXED BY owed_receipts CROSS JOIN messages USING (seq)
           JOIN agents ON agents.id = agent_id WHERE owed AND via = ?""",
        channel_id,
    ):
        receipt = OwedReceipt(*fields)
        tx.run("UPDATE deliveries SET owed = 0 WHERE seq = ? AND agent_id = ?", seq, receipt.agent_id)
        receipts.append(receipt)
    return receipts


def trim_history(tx: Transaction, header: Header, *, since: float) -> None:
    """Keep only the latest posts from before `since` as unread, as for a newcomer on one machine.

    `header` is the old post that has just arrived. Its sender is owed no receipt until it is read.
    """
    tx.run("UPDATE deliveries SET owed = 0 WHERE seq = ? AND owed AND state = 'queued'", header.seq)
    tx.run(
        """DELETE FROM deliveries WHERE settled IS NULL AND NOT takes AND owed IS NOT NULL AND seq = (
               SELECT seq FROM messages WHERE channel_id = ? AND origin IS NOT NULL AND time < ?
               ORDER BY seq DESC LIMIT 1 OFFSET ?
           )""",
        header.to.channel_id,
        since,
        limits.BACKLOG_POSTS,
    )


def drop_queued_posts(tx: Transaction, agent_id: str, channel_id: str) -> list[Header]:
    """Delete a remote agent's copies of the posts that were on their way when it left, and return those."""
    dropped = tx.column(
        """DELETE FROM deliveries WHERE agent_id = ? AND state = 'queued'
           AND (SELECT channel_id FROM messages WHERE seq = deliveries.seq) = ? RETURNING seq""",
        agent_id,
        channel_id,
    )
    return messages.by_seqs(tx, dropped)
