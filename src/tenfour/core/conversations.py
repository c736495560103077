"""Everyone's mail as the person browses it: a page at a time, however much there is."""

from collections import Counter
from datetime import datetime
from typing import NamedTuple

from tenfour.core import addresses, deliveries, held, messages, requests
from tenfour.core.addresses import Address
from tenfour.core.messages import Header
from tenfour.core.records import Event, Message, Receipt, moment
from tenfour.core.states import RequestState
from tenfour.core.structs import Struct
from tenfour.store.database import Transaction

PAGE = 50
PREVIEW_CHARACTERS = 2_000
NAMED_RECEIPTS = 12
RECENT_MESSAGES = 5_000
"""How far back to look for agents that talk to each other. Older talk is found by agent, or by search."""


class Conversation(Struct):
    parties: list[str]
    """A channel, or two agents."""
    time: datetime | None


class Task(Struct):
    state: RequestState
    owner: str | None
    attempt: int
    progress: str | None


class Letter(Struct):
    seq: int
    message: Message
    is_cut: bool
    """`show` has the rest of its body."""
    receipts: list[Receipt]
    """Those of the first few recipients."""
    tally: dict[str, int]
    """How many receipts are in each state."""
    unread: bool
    """It waits in the viewer's own inbox."""
    held_for: str | None
    task: Task | None


class Filter(NamedTuple):
    parties: list[Address]
    thread: Header | None = None
    search: str | None = None
    only_requests: bool = False
    before: int | None = None


def recent(tx: Transaction) -> list[Conversation]:
    """Every channel by name, then the pairs that spoke last."""
    channels = tx.all(
        """SELECT '#' || name,
               (SELECT time FROM messages WHERE channel_id = channels.id ORDER BY seq DESC LIMIT 1)
           FROM channels ORDER BY name"""
    )
    pairs = tx.all(
        f"""SELECT {messages.SENDER}, {messages.TARGET}, time, max(seq) FROM messages
            WHERE seq > (SELECT max(seq) FROM messages) - ?
            AND sender_id IS NOT NULL AND recipient_id IS NOT NULL
            GROUP BY min(sender_id, recipient_id), max(sender_id, recipient_id) ORDER BY 4 DESC LIMIT ?""",
        *(RECENT_MESSAGES, PAGE),
    )
    return [Conversation([name], time and moment(time)) for name, time in channels] + [
        Conversation(sorted(pair), moment(time)) for *pair, time, _ in pairs
    ]


def party(tx: Transaction, label: str) -> Address:
    """As a message names it. An agent that is forgotten, and takes no more mail, still has its history."""
    found = tx.one("SELECT name, id FROM agents WHERE name = ?", label)
    return Address(*found) if found else addresses.resolve(tx, label)


def page(tx: Transaction, viewer_id: str, wanted: Filter) -> list[Letter]:
    """The latest that fit, oldest first."""
    terms: list[tuple[str, object]] = [
        ("channel_id = ?", each.channel_id)
        if each.channel_id
        else ("? IN (sender_id, recipient_id)", each.agent_id)
        for each in wanted.parties
    ]
    thread = wanted.thread and wanted.thread.thread
    optional = [
        ("seq < ?", wanted.before),
        ("? IN (thread, id)", thread),
        ("seq >= coalesce((SELECT seq FROM messages WHERE id = ?), 0)", thread),  # Or all would be scanned.
        ("seq IN (SELECT seq FROM requests WHERE ?)", wanted.only_requests),
        ("instr(casefold(body), ?)", wanted.search and wanted.search.casefold()),
    ]
    terms += [(term, value) for term, value in optional if value]
    where = " AND ".join(term for term, _ in terms) or "1"
    return latest(tx, viewer_id, where, *(value for _, value in terms))


def latest(tx: Transaction, viewer_id: str, where: str, *values: object) -> list[Letter]:
    found = messages.headers(tx, f"{where} ORDER BY seq DESC LIMIT {PAGE}", *values)
    return [_letter(tx, viewer_id, header) for header in reversed(found)]


def _letter(tx: Transaction, viewer_id: str, header: Header) -> Letter:
    message, receipts = messages.load(tx, header), deliveries.receipts(tx, header)
    unread = "SELECT 1 FROM deliveries WHERE seq = ? AND agent_id = ? AND state = 'queued'"
    task = None
    if header.kind == "request":
        asked = requests.view(tx, viewer_id, header)
        progress = asked.progress and asked.progress[:PREVIEW_CHARACTERS]
        task = Task(asked.state, asked.owner, asked.attempt, progress)
    return Letter(
        seq=header.seq,
        message=message._replace(body=message.body[:PREVIEW_CHARACTERS]),
        is_cut=len(message.body) > PREVIEW_CHARACTERS,
        receipts=receipts[:NAMED_RECEIPTS],
        tally=dict(Counter(receipt.state for receipt in receipts)),
        unread=bool(tx.value(unread, header.seq, viewer_id)),
        held_for=held.cause(tx, header.seq),
        task=task,
    )


def moves(tx: Transaction, request_id: str) -> list[Event]:
    """A request's history, as far as the feed still has it."""
    rows = tx.all(
        """SELECT seq, time, kind, agent, action, subject FROM events
           WHERE subject = ? AND kind = 'request' ORDER BY seq DESC LIMIT ?""",
        *(request_id, PAGE),
    )
    return [Event(seq, moment(time), *rest) for seq, time, *rest in reversed(rows)]
