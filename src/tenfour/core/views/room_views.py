"""What the control room shows of agents and mail: conversations, boards, and what waits for the user.

The user may read everyone's mail. It comes a page at a time, however much there is. This module only reads.
"""

from collections import Counter
from datetime import datetime
from functools import partial
from typing import NamedTuple

from tenfour.core import presence, spellings
from tenfour.core.agents import activity, addresses
from tenfour.core.agents.addresses import Address
from tenfour.core.files import reservations
from tenfour.core.mail import deliveries, history, messages, receipts, wakes
from tenfour.core.mail.messages import Header
from tenfour.core.records import Agent, Event, Message, Receipt, Reservation, Task, to_datetime
from tenfour.core.requests import board, lifecycle
from tenfour.core.states import RequestState
from tenfour.store.database import Transaction
from tenfour.structs import Struct, as_json

PAGE = 50
LONGEST_PAGE = 200
"""A page that the user is reading keeps its first message, and grows up to this length."""
PREVIEW_CHARACTERS = 2_000
NAMED_RECEIPTS = 12
RECENT_MESSAGES = 5_000
"""This is how far back to look for agents that talk to each other. Older mail is found by agent or search."""

_ANSWERABLE = """requests WHERE ended IS NULL AND board IS NULL AND iif(
    state = 'queued',
    EXISTS (SELECT 1 FROM deliveries WHERE seq = requests.seq AND agent_id = ?1
            AND state IN ('queued', 'delivered'))
    AND NOT EXISTS (SELECT 1 FROM declines WHERE seq = requests.seq AND agent_id = ?1),
    EXISTS (SELECT 1 FROM attempts WHERE seq = requests.seq AND agent_id = ?1 AND outcome IS NULL)
)"""
_UNREAD = """deliveries INDEXED BY inboxes JOIN messages USING (seq)
    WHERE agent_id = ?1 AND state = 'queued' AND recipient_id = ?1 AND kind != 'request'"""


class Conversation(Struct):
    parties: list[str]
    """This holds one channel, or two agents."""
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
    """If this is set, `show` has the rest of its body."""
    receipts: list[Receipt]
    """These are the receipts of the first few recipients."""
    tally: dict[str, int]
    """This counts the receipts in each state."""
    unread: bool
    """This is set while it waits in the viewer's own inbox."""
    held_for: str | None
    task: RequestSummary | None
    is_answerable: bool
    """This is set if it is an open request that the viewer may answer."""


class MessageFilter(NamedTuple):
    parties: list[Address]
    thread: Header | None = None
    search: str | None = None
    only_requests: bool = False
    before: int | None = None
    since: int | None = None
    """The page starts at this seq, instead of ending with the latest message."""


class MessagePage(NamedTuple):
    letters: list[MessageView]
    has_earlier: bool
    has_later: bool


class MessageList(Struct):
    count: int
    shown: list[MessageView]


class StuckAgent(Struct):
    agent: Agent
    requests: list[MessageView]
    reservations: list[Reservation]


class PendingDecisions(Struct):
    paused: bool
    held: MessageList
    approvals: MessageList
    """These are the open requests that the user may answer."""
    unread: MessageList
    notices: MessageList
    """These are Tenfour's own messages, which mostly tell of what the other fields hold."""
    stuck: list[StuckAgent]
    stopped_loops: list[list[str]]


# Conversations


def recent_conversations(tx: Transaction) -> list[Conversation]:
    """List every channel by name, and then the pairs of agents that spoke last."""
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
        Conversation(sorted([sender, target]), to_datetime(time)) for sender, target, time, _ in pairs
    ]


def resolve_party(tx: Transaction, label: str) -> Address:
    """Find an agent or a channel as a message names it, or an agent by its id.

    A forgotten agent still has its history.
    """
    found = tx.one("SELECT name, id FROM agents WHERE name = ?1 OR id = ?1", spellings.of_agent(tx, label))
    return Address(*found) if found else addresses.resolve(tx, label)


def message_page(tx: Transaction, viewer_id: str, wanted: MessageFilter) -> MessagePage:
    """Return a page of the messages that match, oldest first."""
    terms: list[tuple[str, object]] = []
    for party in wanted.parties:
        if party.channel_id:
            terms.append(("channel_id = ?", party.channel_id))
        else:
            terms.append(("? IN (sender_id, recipient_id)", party.agent_id))
    thread = wanted.thread and wanted.thread.thread
    optional = [
        ("? IN (thread, id)", thread),
        ("kind = ?", wanted.only_requests and "request"),
        ("instr(casefold(body), ?)", wanted.search and wanted.search.casefold()),
    ]
    terms += [(term, value) for term, value in optional if value]
    where = " AND ".join(term for term, _ in terms) or "TRUE"
    values = [value for _, value in terms]
    sources = [history.REQUESTS] if wanted.only_requests else []
    sources += history.sources_for(tx, wanted.parties, wanted.thread, wanted.search)
    find = partial(history.find, tx, sources, where, values)
    if wanted.since:
        found = find(beyond=wanted.since - 1, forwards=True, limit=LONGEST_PAGE + 1)
        has_earlier = bool(find(beyond=wanted.since, limit=1))
        return MessagePage(
            _views(tx, viewer_id, found[:LONGEST_PAGE]), has_earlier, len(found) > LONGEST_PAGE
        )
    found = find(beyond=wanted.before or history.NEWEST, limit=PAGE + 1)
    return MessagePage(_views(tx, viewer_id, found[:PAGE]), len(found) > PAGE, bool(wanted.before))


def default_reply(tx: Transaction, viewer_id: str, opened: Header) -> Header:
    """Choose the message that a reply in a thread answers, if the user has picked none.

    That is an open question for them, or else the last that was written to them alone. Otherwise an answer to
    a private message could go to the channel in which its thread began.
    """
    seq = tx.value(
        f"""SELECT seq FROM messages WHERE seq >= ?2 AND ?3 IN (thread, id)
            AND recipient_id = ?1 AND sender_id IS NOT NULL
            ORDER BY seq IN (SELECT seq FROM {_ANSWERABLE}) DESC, seq DESC LIMIT 1""",
        viewer_id,
        opened.seq,
        opened.thread,
    )
    return messages.by_seqs(tx, [seq])[0] if seq else opened


def request_events(tx: Transaction, request_id: str) -> list[Event]:
    """Return a request's history, as far as the feed still has it."""
    rows = tx.all(
        """SELECT seq, time, kind, agent, action, subject FROM events
           WHERE subject = ? AND kind = 'request' ORDER BY seq DESC LIMIT ?""",
        request_id,
        PAGE,
    )
    return [Event(seq, to_datetime(time), *rest) for seq, time, *rest in reversed(rows)]


def _views(tx: Transaction, viewer_id: str, seqs: list[int]) -> list[MessageView]:
    return [message_view(tx, viewer_id, header) for header in messages.by_seqs(tx, sorted(seqs))]


def message_view(tx: Transaction, viewer_id: str, header: Header) -> MessageView:
    message, copies = messages.load(tx, header), receipts.for_message(tx, header)
    task = None
    if header.kind == "request":
        asked = lifecycle.view(tx, viewer_id, header)
        progress = asked.progress and asked.progress[:PREVIEW_CHARACTERS]
        task = RequestSummary(state=asked.state, owner=asked.owner, attempt=asked.attempt, progress=progress)
    return MessageView(
        seq=header.seq,
        message=message._replace(body=message.body[:PREVIEW_CHARACTERS]),
        is_cut=len(message.body) > PREVIEW_CHARACTERS,
        receipts=copies[:NAMED_RECEIPTS],
        tally=dict(Counter(copy.state for copy in copies)),
        unread=deliveries.is_unread(tx, header, viewer_id),
        held_for=deliveries.why_held(tx, header.seq),
        task=task,
        is_answerable=bool(
            task and tx.value(f"SELECT 1 FROM {_ANSWERABLE} AND seq = ?2", viewer_id, header.seq)
        ),
    )


# What waits for the user


def pending_decisions(tx: Transaction, user_id: str, limit: int = PAGE) -> PendingDecisions:
    """Return what waits for the user, with at most `limit` messages of each kind."""

    def oldest(seqs: list[int]) -> MessageList:
        return MessageList(len(seqs), _views(tx, user_id, sorted(seqs)[:limit]))

    def newest(seqs: list[int]) -> MessageList:
        return MessageList(len(seqs), _views(tx, user_id, sorted(seqs)[-limit:]))

    stuck = [
        StuckAgent(
            agent=presence.view(tx, agent_id, for_user=True),
            requests=_views(tx, user_id, [header.seq for header in lifecycle.owned_by(tx, agent_id)[:PAGE]]),
            reservations=[
                reservations.as_record(tx, each) for each in reservations.held_by(tx, agent_id)[:PAGE]
            ],
        )
        for agent_id in presence.stuck_agents(tx)
    ]
    return PendingDecisions(
        paused=wakes.is_paused(tx),
        held=oldest(deliveries.held_seqs(tx, None)),
        approvals=oldest(tx.column(f"SELECT seq FROM {_ANSWERABLE}", user_id)),
        unread=newest(tx.column(f"SELECT seq FROM {_UNREAD} AND sender_id IS NOT NULL", user_id)),
        notices=newest(tx.column(f"SELECT seq FROM {_UNREAD} AND sender_id IS NULL", user_id)),
        stuck=stuck,
        stopped_loops=wakes.stopped_loops(tx),
    )


def latest_questions(tx: Transaction, user_id: str) -> list[Message]:
    """Return the latest of the open requests that the user may answer."""
    seqs = sorted(tx.column(f"SELECT seq FROM {_ANSWERABLE}", user_id))[-PAGE:]
    return [messages.load(tx, header) for header in messages.by_seqs(tx, seqs)]


# Agents and boards


def edits_by(tx: Transaction, agent_id: str, limit: int) -> list[dict[str, str]]:
    """Return what one agent has changed, newest first."""
    query = "SELECT path, root, time FROM edits WHERE agent_id = ? AND certain ORDER BY time DESC LIMIT ?"
    return [
        {"path": path, "checkout": root, "time": as_json(to_datetime(time))}
        for path, root, time in tx.all(query, agent_id, limit)
    ]


def latest_board(tx: Transaction) -> str | None:
    """Return the id of the project that was last given a task."""
    query = "SELECT board, max(seq) FROM requests INDEXED BY board_tasks WHERE board IS NOT NULL"
    project_id: str | None = tx.value(query)
    return project_id


def completed_tasks(tx: Transaction, viewer_id: str, project_id: str, limit: int) -> list[Task]:
    """Return the tasks on a project's board that were completed last, newest first and without their text."""
    query = "SELECT seq FROM requests WHERE board = ? AND state = 'completed' ORDER BY ended DESC LIMIT ?"
    headers = [messages.by_seqs(tx, [seq])[0] for seq in tx.column(query, project_id, limit)]
    return [board.view(tx, viewer_id, each)._replace(body=None, answer=None, answers=[]) for each in headers]


def change_marker(tx: Transaction) -> list[object]:
    """Return a value that changes whenever agents or mail do. The feed alone would miss turns and deaths."""
    queries = [
        "SELECT max(seq) FROM events",
        "SELECT max(seq) FROM messages",
        "SELECT id, working FROM sessions WHERE alive(life)",
        "SELECT id FROM waits",
        "SELECT max(time) FROM edits",
        "SELECT count(*), total(version) FROM notes",
        "SELECT name, role, status, policy, stuck, reported FROM agents",
        "SELECT allowed, heard + patience > unixepoch() FROM machines",
    ]
    return [activity.change_marker(tx), *(tx.all(query) for query in queries)]
