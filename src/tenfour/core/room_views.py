"""Everyone's mail as the person browses it: a page at a time, however much there is.

What waits for the person's decision, and whether anything has changed since they last looked.
"""

import zlib
from collections import Counter
from datetime import datetime
from typing import NamedTuple

from tenfour.core import presence, status
from tenfour.core.agents import addresses
from tenfour.core.agents.addresses import Address
from tenfour.core.common.records import Agent, Event, Message, Receipt, Reservation, to_datetime
from tenfour.core.common.states import RequestState
from tenfour.core.files import reservations
from tenfour.core.mail import deliveries, messages, wakes
from tenfour.core.mail import receipts as mail_receipts
from tenfour.core.mail.messages import Header
from tenfour.core.requests import lifecycle
from tenfour.store.database import Transaction
from tenfour.structs import Struct

PAGE = 50
PREVIEW_CHARACTERS = 2_000
NAMED_RECEIPTS = 12
RECENT_MESSAGES = 5_000
"""How far back to look for agents that talk to each other. Older talk is found by agent, or by search."""


class Conversation(Struct):
    parties: list[str]
    """A channel, or two agents."""
    time: datetime | None


class RequestSummary(Struct):
    state: RequestState
    owner: str | None
    attempt: int
    progress: str | None


class MessageView(Struct):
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
    task: RequestSummary | None


class MessageFilter(NamedTuple):
    parties: list[Address]
    thread: Header | None = None
    search: str | None = None
    only_requests: bool = False
    before: int | None = None


def recent_conversations(tx: Transaction) -> list[Conversation]:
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
        RECENT_MESSAGES,
        PAGE,
    )
    return [Conversation([name], time and to_datetime(time)) for name, time in channels] + [
        Conversation(sorted(pair), to_datetime(time)) for *pair, time, _ in pairs
    ]


def resolve_party(tx: Transaction, label: str) -> Address:
    """As a message names it. An agent that is forgotten, and takes no more mail, still has its history."""
    found = tx.one("SELECT name, id FROM agents WHERE name = ?", label)
    return Address(*found) if found else addresses.resolve(tx, label)


def message_page(tx: Transaction, viewer_id: str, wanted: MessageFilter) -> list[MessageView]:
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
    return _latest(tx, viewer_id, where, *(value for _, value in terms))


def _latest(tx: Transaction, viewer_id: str, where: str, *values: object) -> list[MessageView]:
    found = messages.headers(tx, f"{where} ORDER BY seq DESC LIMIT {PAGE}", *values)
    return [_view(tx, viewer_id, header) for header in reversed(found)]


def _view(tx: Transaction, viewer_id: str, header: Header) -> MessageView:
    message, receipts = messages.load(tx, header), mail_receipts.for_message(tx, header)
    unread = "SELECT 1 FROM deliveries WHERE seq = ? AND agent_id = ? AND state = 'queued'"
    task = None
    if header.kind == "request":
        asked = lifecycle.view(tx, viewer_id, header)
        progress = asked.progress and asked.progress[:PREVIEW_CHARACTERS]
        task = RequestSummary(asked.state, asked.owner, asked.attempt, progress)
    return MessageView(
        seq=header.seq,
        message=message._replace(body=message.body[:PREVIEW_CHARACTERS]),
        is_cut=len(message.body) > PREVIEW_CHARACTERS,
        receipts=receipts[:NAMED_RECEIPTS],
        tally=dict(Counter(receipt.state for receipt in receipts)),
        unread=bool(tx.value(unread, header.seq, viewer_id)),
        held_for=deliveries.why_held(tx, header.seq),
        task=task,
    )


def request_events(tx: Transaction, request_id: str) -> list[Event]:
    """A request's history, as far as the feed still has it."""
    rows = tx.all(
        """SELECT seq, time, kind, agent, action, subject FROM events
           WHERE subject = ? AND kind = 'request' ORDER BY seq DESC LIMIT ?""",
        request_id,
        PAGE,
    )
    return [Event(seq, to_datetime(time), *rest) for seq, time, *rest in reversed(rows)]


_FOR_ME = """SELECT seq FROM requests WHERE ended IS NULL AND iif(
    state = 'queued',
    EXISTS (SELECT 1 FROM deliveries WHERE seq = requests.seq AND agent_id = ?1
            AND state IN ('queued', 'delivered'))
    AND NOT EXISTS (SELECT 1 FROM declines WHERE seq = requests.seq AND agent_id = ?1),
    EXISTS (SELECT 1 FROM attempts WHERE seq = requests.seq AND agent_id = ?1 AND outcome IS NULL)
)"""
_UNREAD = """SELECT seq FROM deliveries INDEXED BY inboxes JOIN messages USING (seq)
    WHERE agent_id = ?1 AND state = 'queued' AND recipient_id = ?1 AND kind != 'request'"""


class MessageList(Struct):
    count: int
    latest: list[MessageView]


class StuckAgent(Struct):
    agent: Agent
    requests: list[MessageView]
    reservations: list[Reservation]


class PendingDecisions(Struct):
    paused: bool
    held: MessageList
    approvals: MessageList
    """Open requests that the person may answer."""
    unread: MessageList
    notices: MessageList
    """Tenfour's own, which mostly tell of what the other fields hold."""
    stuck: list[StuckAgent]
    stopped_loops: list[list[str]]


def pending_decisions(tx: Transaction, user_id: str) -> PendingDecisions:
    def pile(query: str, *values: object) -> MessageList:
        count = tx.value(f"SELECT count(DISTINCT seq) FROM ({query})", *values)
        return MessageList(count, _latest(tx, user_id, f"seq IN ({query})", *values))

    owned = "seq IN (SELECT seq FROM attempts INDEXED BY one_owner WHERE outcome IS NULL AND agent_id = ?)"
    stuck = [
        StuckAgent(
            presence.view(tx, agent_id),
            _latest(tx, user_id, owned, agent_id),
            [
                reservations.as_record(tx, reservation)
                for reservation in reservations.select(tx, "agent_id = ? AND wait_id IS NULL", agent_id)
            ][:PAGE],
        )
        for agent_id in tx.column("SELECT id FROM agents WHERE stuck ORDER BY name")
        if presence.is_stuck(tx, agent_id)
    ]
    return PendingDecisions(
        paused=wakes.is_paused(tx),
        held=pile(deliveries.HELD, None),
        approvals=pile(_FOR_ME, user_id),
        unread=pile(f"{_UNREAD} AND sender_id IS NOT NULL", user_id),
        notices=pile(f"{_UNREAD} AND sender_id IS NULL", user_id),
        stuck=stuck,
        stopped_loops=status.stopped_loops(tx),
    )


def change_stamp(tx: Transaction) -> str:
    """It differs once there is news. The feed alone would miss turns, steps, status lines and deaths."""
    parts = [
        "SELECT max(seq) FROM events",
        "SELECT max(seq) FROM messages",
        "SELECT max(seq) FROM run_entries",
        "SELECT seq, alive(life) FROM runs WHERE life IS NOT NULL",
        "SELECT count(*) FROM runs WHERE stopping",
        "SELECT id FROM errands",
        "SELECT id, working FROM sessions WHERE alive(life)",
        "SELECT id FROM waits",
        "SELECT name, role, status, policy, stuck, reported FROM agents",
        "SELECT allowed, heard + patience > unixepoch() FROM machines",
        "SELECT state, time FROM admissions",
        "SELECT time FROM codes",
    ]
    return f"{zlib.crc32(repr([tx.all(part) for part in parts]).encode()):08x}"
