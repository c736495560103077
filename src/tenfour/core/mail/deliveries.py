"""One delivery for each recipient of a message: whether it is let in, and how its receipt moves.

Reading mail is take, hand over, confirm. What a dead reader took comes back, marked as a repeat.

Mail that is kept from its recipient until the user decides.

The cause is the recipient's policy, or a machine or a token that the user has not allowed to reach an agent
that acts without approvals. `deliveries` holds a copy as it arrives, and stores the cause as a code.
"""

import json
from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

from tenfour.config import limits
from tenfour.core.agents import identity, machines, residents, sessions
from tenfour.core.agents.addresses import Address
from tenfour.core.common import access, feed
from tenfour.core.common.records import Message
from tenfour.core.common.states import RECEIPTS, ReceiptState
from tenfour.core.mail import inbox_limits, messages
from tenfour.core.mail.messages import Header
from tenfour.store.database import Transaction

UNCLAIMED = "(taken_by IS NULL OR NOT alive(taken_by))"
SOURCE = """coalesce(
    (SELECT token_id FROM token_messages WHERE token_messages.seq = messages.seq),
    (SELECT machine FROM agents WHERE agents.id = sender_id)
)"""
"""For a row of `messages`: the id of the token, or the key of the machine, that it came by."""
NEW_HELD_SOURCE = "held"
"""A ring that the hub answers, by telling the user before the transaction commits."""

Hold = Literal["policy", "machine", "token", "released"]
"""Why a copy is held, or that the user has released it."""
HOLD_DETAILS: dict[Hold, str] = {
    "policy": "their policy holds mail until the person releases it with `tenfour held`",
    "machine": "it waits until the person there allows your machine, with `tenfour pairing allow`",
    "token": "it waits until the user releases it with `tenfour held`, or runs `tenfour token allow`",
    "released": "released by the person",
}
OFFLINE = "offline; send without --now, and it waits for them"
REFUSING = "their policy refuses mail"
TOO_LATE = "its time ran out before it was read"
GONE = "they have left the channel"
DETAILS = (
    HOLD_DETAILS["machine"],
    HOLD_DETAILS["policy"],
    OFFLINE,
    REFUSING,
    inbox_limits.TOO_MANY.format(limits.UNREAD),
    inbox_limits.TOO_LARGE,
    TOO_LATE,
    GONE,
)
"""Those that another machine's receipt may carry."""


def offer(tx: Transaction, header: Header, agent_id: str, *, wake: bool, now: bool = False) -> ReceiptState:
    state, detail = _admit(tx, header, agent_id, now=now)
    hold: Hold | None = "policy" if state == "held" else None
    if state == "queued" and (hold := _cause_to_hold(tx, header, agent_id)):
        state, detail = "held", HOLD_DETAILS[hold]
        _note_source(tx, header.seq, hold)
    tx.run(
        """INSERT INTO deliveries (seq, agent_id, state, detail, wake, settled, owed, hold)
           VALUES (?, ?, ?, ?, ?, ?, ?, ?)""",
        header.seq,
        agent_id,
        state,
        detail,
        wake,
        tx.now if RECEIPTS.is_final(state) else None,
        header.origin and True,
        hold,
    )
    tx.notify(agent_id)
    if wake and state == "queued":
        residents.ensure_daemon(tx, agent_id)
    return state


def hold_unallowed(tx: Transaction, agent_id: str) -> None:
    """If nobody watches this agent, hold what waits for it from machines and tokens that are not allowed."""
    for seq, message_id, cause in tx.all(
        f"""SELECT seq, id, {access.UNALLOWED_SOURCE} AS cause
            FROM deliveries INDEXED BY inboxes JOIN messages USING (seq)
            WHERE agent_id = ?1 AND state = 'queued' AND hold IS NOT 'released' AND {UNCLAIMED}
            AND {access.IS_UNATTENDED} AND cause IS NOT NULL""",
        agent_id,
    ):
        move(tx, seq, message_id, agent_id, "queued", "held", HOLD_DETAILS[cause], hold=cause)
        _note_source(tx, seq, cause)


def _cause_to_hold(tx: Transaction, header: Header, agent_id: str) -> Hold | None:
    cause: Hold | None = tx.value(f"SELECT {access.UNALLOWED_SOURCE} FROM messages WHERE seq = ?", header.seq)
    return cause if cause and tx.value(f"SELECT {access.IS_UNATTENDED}", agent_id) else None


def _note_source(tx: Transaction, seq: int, cause: Hold) -> None:
    if tx.run(
        f"INSERT OR IGNORE INTO held_sources SELECT {SOURCE}, ?, 0 FROM messages WHERE seq = ?", cause, seq
    ):
        tx.notify(NEW_HELD_SOURCE)


def _admit(tx: Transaction, header: Header, agent_id: str, *, now: bool) -> tuple[ReceiptState, str]:
    if header.kind in ("answer", "notice"):  # These only follow from what the recipient itself did.
        return "queued", ""
    [(policy, unread, size)] = tx.all(
        "SELECT policy, unread, unread_bytes FROM agents WHERE id = ?", agent_id
    )
    machine = machines.key_of(agent_id)
    if policy == "refuse" and not machine:
        return "refused", REFUSING
    if why := inbox_limits.refusal(tx, header, agent_id, unread=unread, unread_bytes=size):
        return "refused", why
    if machine:  # The rest is for that machine to settle.
        return "queued", ""
    if now and not identity.is_live(tx, agent_id):
        return "unreachable", OFFLINE
    if policy == "hold":
        return "held", HOLD_DETAILS["policy"]
    return "queued", ""


def move(
    tx: Transaction,
    seq: int,
    message_id: str,
    agent_id: str,
    old: str,
    new: ReceiptState,
    detail: str,
    *,
    hold: Hold | None = None,
) -> None:
    RECEIPTS.check(f"Message {message_id}", old, new)
    tx.run(
        """UPDATE deliveries SET state = ?, detail = ?, hold = ?, settled = ?, taken_by = NULL,
           owed = max(owed, 1) WHERE seq = ? AND agent_id = ?""",
        new,
        detail,
        hold,
        tx.now if RECEIPTS.is_final(new) else None,
        seq,
        agent_id,
    )
    feed.record(tx, "receipt", agent_id, new, message_id)


def is_unread(tx: Transaction, header: Header, agent_id: str) -> bool:
    query = "SELECT state = 'queued' FROM deliveries WHERE seq = ? AND agent_id = ?"
    return bool(tx.value(query, header.seq, agent_id))


def end_unread(
    tx: Transaction, header: Header, state: ReceiptState, detail: str, except_for: str = ""
) -> list[str]:
    """End every unread copy on this machine that is not being handed over, and say whose they were."""
    unread = tx.all(
        f"""SELECT agent_id, state, name FROM deliveries JOIN agents ON agents.id = agent_id
            WHERE seq = ? AND agent_id != ? AND settled IS NULL AND machine IS NULL AND {UNCLAIMED}""",
        header.seq,
        except_for,
    )
    for agent_id, old, _ in unread:
        move(tx, header.seq, header.id, agent_id, old, state, detail)
    return [name for *_, name in unread]


class Selection(NamedTuple):
    """Which of an agent's queued mail is wanted."""

    agent_id: str
    source: Address | None = None
    reply_to: str | None = None
    limit: int = -1
    retaker: str | None = None
    """A reader whose own unconfirmed takes are wanted again."""
    obeys_pause: bool = False
    """Nothing is wanted during a pause, nor anything from the other agent of a stopped loop."""


_SELECTED = f"""deliveries INDEXED BY inboxes JOIN messages USING (seq)
    WHERE agent_id = ?1 AND state = 'queued' AND (taken_by = ?2 OR {UNCLAIMED})
    AND {access.MESSAGE_IN_REACH}
    AND (?3 IS NULL OR ?3 IN (sender_id, channel_id)) AND (?4 IS NULL OR reply_to = ?4)
    AND NOT (?5 AND (
        (SELECT paused FROM machine)
        OR EXISTS (SELECT 1 FROM stopped_loops WHERE stopped_loops.agent_id = ?1 AND waker_id = sender_id)
    ))"""


def _values(wanted: Selection) -> tuple[str | bool | None, ...]:
    source = wanted.source and (wanted.source.agent_id or wanted.source.channel_id)
    return wanted.agent_id, wanted.retaker, source, wanted.reply_to, wanted.obeys_pause


def count_unread(tx: Transaction, wanted: Selection) -> int:
    # The + keeps SQLite from planning the query again for each limit.
    query = f"SELECT count(*) FROM (SELECT 1 FROM {_SELECTED} LIMIT +?6)"
    return int(tx.value(query, *_values(wanted), wanted.limit))


def peek(tx: Transaction, wanted: Selection) -> list[Message]:
    query = f"SELECT {messages.COLUMNS}, takes FROM {_SELECTED} ORDER BY seq LIMIT +?6"
    return [
        messages.from_row(row[:-1], repeat=row[-1] > 0)
        for row in tx.all(query, *_values(wanted), wanted.limit)
    ]


_COPY = f"""agent_id = ? AND state = 'queued'
    AND seq = (SELECT seq FROM messages WHERE id = ? AND {access.MESSAGE_IN_REACH})"""


def take(tx: Transaction, agent_id: str, life: str, mail: Iterable[Message]) -> None:
    """Keep other readers off this mail for as long as the taker lives."""
    for message in mail:
        tx.run(
            f"UPDATE deliveries SET taken_by = ?, takes = takes + 1 WHERE {_COPY}", life, agent_id, message.id
        )


def confirm(tx: Transaction, agent_id: str, details: Mapping[str, str]) -> list[str]:
    """Mark messages as delivered, each with a detail for its receipt. Confirming twice does no harm."""
    confirmed = []
    for message_id, detail in details.items():
        if seq := tx.value(f"SELECT seq FROM deliveries WHERE {_COPY}", agent_id, message_id):
            move(tx, seq, message_id, agent_id, "queued", "delivered", detail)
            confirmed.append(message_id)
    return confirmed


def release(tx: Transaction, agent_id: str, life: str, only: Iterable[str] | None = None) -> None:
    """All that this reader took, or the messages with these ids."""
    ids = None if only is None else json.dumps(list(only))
    if tx.run(
        """UPDATE deliveries SET taken_by = NULL WHERE agent_id = ?1 AND state = 'queued' AND taken_by = ?2
           AND (?3 IS NULL OR seq IN (SELECT seq FROM json_each(?3) JOIN messages ON messages.id = value))""",
        agent_id,
        life,
        ids,
    ):
        tx.notify(agent_id)


_COPIES = """deliveries WHERE state = 'held' AND (?1 IS NULL OR agent_id = ?1)
    AND (SELECT machine IS NULL FROM agents WHERE id = agent_id)"""
HELD = f"SELECT seq FROM {_COPIES}"


def list_held(tx: Transaction, agent_id: str | None) -> list[Message]:
    """What is held for one agent, or for any."""
    query = f"SELECT {messages.COLUMNS} FROM messages WHERE seq IN ({HELD}) ORDER BY seq"
    return [messages.from_row(row) for row in tx.all(query, agent_id)]


def latest_held(tx: Transaction, agent_id: str) -> int:
    seq: int = tx.value(f"SELECT coalesce(max(seq), 0) FROM ({HELD})", agent_id)
    return seq


def why_held(tx: Transaction, seq: int) -> Hold | None:
    """Why a message is held on this machine, if it is."""
    query = f"SELECT hold FROM {_COPIES} AND seq = ?2 ORDER BY hold = 'policy'"
    code: Hold | None = tx.value(query, None, seq)
    return code


def allow_machine(tx: Transaction, by: str, key: str) -> None:
    """Let a machine's mail reach agents that nobody watches, starting with what was held."""
    if tx.run("UPDATE machines SET allowed = 1 WHERE key = ? AND NOT allowed", key):
        feed.record(tx, "agent", by, f"allowed the machine {machines.label(tx, key)}")
    release_from(tx, key)


def disallow_machine(tx: Transaction, by: str | None, key: str) -> None:
    if tx.run("UPDATE machines SET allowed = 0 WHERE key = ? AND allowed", key):
        feed.record(tx, "agent", by, f"stopped allowing the machine {machines.label(tx, key)}")
        hold_all_unallowed(tx)


def release_from(tx: Transaction, source: str) -> None:
    """Release what was held for coming by a machine or a token, given its key or its id."""
    tx.run("DELETE FROM held_sources WHERE source = ?", source)
    for seq, message_id, agent_id in tx.all(
        f"""SELECT seq, id, agent_id FROM deliveries INDEXED BY held_mail JOIN messages USING (seq)
            WHERE state = 'held' AND hold IN ('machine', 'token') AND {SOURCE} = ?""",
        source,
    ):
        move(tx, seq, message_id, agent_id, "held", "queued", "")
        sessions.rearm_wake(tx, agent_id)


def hold_all_unallowed(tx: Transaction) -> None:
    """Hold the unread mail of a machine or a token that is no longer allowed, as its new mail would be."""
    for agent_id in tx.column("SELECT id FROM agents WHERE unread AND machine IS NULL"):
        hold_unallowed(tx, agent_id)
