"""One delivery for each recipient of a message: whether it is let in, and how its receipt moves."""

from typing import Literal

from tenfour.core import access, agents, backlogs, feed, limits, machines, messages, residents
from tenfour.core.addresses import Address
from tenfour.core.messages import Header
from tenfour.core.records import Receipt
from tenfour.core.states import RECEIPTS, ReceiptState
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
    backlogs.TOO_MANY.format(limits.UNREAD),
    backlogs.TOO_LARGE,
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
        *(header.seq, agent_id, state, detail, wake, tx.now if RECEIPTS.is_final(state) else None),
        header.origin and True,
        hold,
    )
    tx.rings.add(agent_id)
    if wake and state == "queued":
        residents.rouse(tx, agent_id)
    return state


def hold_unallowed(tx: Transaction, agent_id: str) -> None:
    """If nobody watches this agent, hold what waits for it from machines and tokens that are not allowed."""
    for seq, message_id, cause in tx.all(
        f"""SELECT seq, id, {access.UNALLOWED_SOURCE} AS cause
            FROM deliveries INDEXED BY inboxes JOIN messages USING (seq)
            WHERE agent_id = ?1 AND state = 'queued' AND hold IS NOT 'released' AND {UNCLAIMED}
            AND {machines.UNWATCHED} AND cause IS NOT NULL""",
        agent_id,
    ):
        move(tx, seq, message_id, agent_id, "queued", "held", HOLD_DETAILS[cause], hold=cause)
        _note_source(tx, seq, cause)


def _cause_to_hold(tx: Transaction, header: Header, agent_id: str) -> Hold | None:
    cause: Hold | None = tx.value(f"SELECT {access.UNALLOWED_SOURCE} FROM messages WHERE seq = ?", header.seq)
    return cause if cause and tx.value(f"SELECT {machines.UNWATCHED}", agent_id) else None


def _note_source(tx: Transaction, seq: int, cause: Hold) -> None:
    if tx.run(
        f"INSERT OR IGNORE INTO held_sources SELECT {SOURCE}, ?, 0 FROM messages WHERE seq = ?", cause, seq
    ):
        tx.rings.add(NEW_HELD_SOURCE)


def _admit(tx: Transaction, header: Header, agent_id: str, *, now: bool) -> tuple[ReceiptState, str]:
    if header.kind in ("answer", "notice"):  # These only follow from what the recipient itself did.
        return "queued", ""
    [(policy, unread, size)] = tx.all(
        "SELECT policy, unread, unread_bytes FROM agents WHERE id = ?", agent_id
    )
    machine = machines.of(agent_id)
    if policy == "refuse" and not machine:
        return "refused", REFUSING
    if why := backlogs.refusal(tx, header, agent_id, unread=unread, unread_bytes=size):
        return "refused", why
    if machine:  # The rest is for that machine to settle.
        return "queued", ""
    if now and not agents.is_live(tx, agent_id):
        return "unreachable", OFFLINE
    if policy == "hold":
        return "held", HOLD_DETAILS["policy"]
    return "queued", ""


def notify(
    tx: Transaction, agent_id: str, text: str, *, about: Header | None = None, wake: bool = False
) -> Header:
    """A notice from Tenfour itself. An agent elsewhere gets none: its own machine tells it."""
    notice = messages.store(tx, "notice", None, Address("", agent_id), text, parent=about)
    if not machines.of(agent_id):
        offer(tx, notice, agent_id, wake=wake)
    return notice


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


def recall(tx: Transaction, header: Header, state: ReceiptState, detail: str, sparing: str = "") -> list[str]:
    """End every unread copy on this machine that is not being handed over, and say whose they were."""
    unread = tx.all(
        f"""SELECT agent_id, state, name FROM deliveries JOIN agents ON agents.id = agent_id
            WHERE seq = ? AND agent_id != ? AND settled IS NULL AND machine IS NULL AND {UNCLAIMED}""",
        *(header.seq, sparing),
    )
    for agent_id, old, _ in unread:
        move(tx, header.seq, header.id, agent_id, old, state, detail)
    return [name for *_, name in unread]


def receipts(tx: Transaction, header: Header) -> list[Receipt]:
    found = []
    for agent_id, name, state, detail, wake, unclaimed in tx.all(
        f"""SELECT agent_id, name, state, detail, wake, {UNCLAIMED}
            FROM deliveries JOIN agents ON agents.id = agent_id WHERE seq = ? ORDER BY name""",
        header.seq,
    ):
        if state == "queued" and (machine := machines.of(agent_id)):
            detail = _way_to(tx, header, machine)
        elif state == "queued":
            detail = (
                _outlook(tx, agent_id, header.sender_id, header.seq, wake=wake)
                if unclaimed
                else "being handed over"
            )
        found.append(Receipt(name, state, detail))
    return found


def _way_to(tx: Transaction, header: Header, machine: str) -> str:
    label = machines.label(tx, machine)
    if tx.value("SELECT closed FROM links WHERE channel_id = ?", header.route and header.route.via):
        return f"not known to have reached {label}; it waits until its channel is linked again"
    if tx.value("SELECT paused FROM links WHERE channel_id = ?", header.route and header.route.via):
        return "its channel's link is paused since a restore; it waits for `tenfour pairing resume`"
    if machines.is_present(tx, machine):
        return f"on its way to {label}"
    return f"{label} is silent; it waits until that is back"


def _outlook(tx: Transaction, agent_id: str, sender_id: str | None, seq: int, *, wake: bool) -> str:
    """When a queued message can be delivered."""
    session = tx.one(
        """SELECT conversation, working, wakeable, woken_for FROM sessions WHERE agent_id = ? AND alive(life)
           ORDER BY conversation IS NULL, NOT wakeable LIMIT 1""",
        agent_id,
    )
    if session is None:
        is_resident = wake and residents.is_resident(tx, agent_id)
        return "a resident; being started now" if is_resident else "offline; it waits until they are back"
    conversation, working, wakeable, woken_for = session
    if conversation is None and not wakeable:
        return "connected; it arrives when they next read"
    if working:
        return "working; it arrives after their current tool call or turn"
    if not wake:
        return "idle, and not woken by this; it arrives with their next turn"
    if not wakeable:
        return "idle, and their host cannot be woken; it arrives with their next turn or read"
    if tx.value("SELECT paused FROM machine"):
        return "wakes are paused; it arrives with their next turn, or after `tenfour resume`"
    if tx.value("SELECT 1 FROM stopped_loops WHERE agent_id = ? AND waker_id = ?", agent_id, sender_id):
        return "woken too often; it arrives with their next turn, or after `tenfour resume`"
    return (
        "idle; being woken now" if seq > woken_for else "idle; a wake was sent, and no turn has read it yet"
    )
