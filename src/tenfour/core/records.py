"""The records that operations return.

Each has the same fields in Python and in JSON, except that `sender` is `from` in JSON.
"""
# ruff: noqa: RUF012  Records are never changed, so they can share an empty list.

from datetime import UTC, datetime
from typing import Any, Literal

from tenfour.core.states import (
    ActivityKind,
    AttachmentState,
    MessageKind,
    Policy,
    Presence,
    ReceiptState,
    RequestState,
)
from tenfour.structs import Struct


class Agent(Struct):
    id: str
    name: str
    state: Presence
    waiting_on: list[str]
    stuck: bool
    unguarded: bool
    """This is set if its host runs tools where Tenfour cannot follow their edits."""
    host: str
    folder: str
    branch: str
    model: str
    role: str
    capabilities: list[str]
    status: str
    policy: Policy
    unread: int
    last_seen: datetime | None
    """For a remote agent, this is when its machine was last heard."""
    machine: str
    """This is the label of its machine, unless that is this one."""
    activity: str = ""
    """This is the tool call that it is in, or what it asks. Other agents get only the kind and the path."""
    activity_since: datetime | None = None
    suspended: bool = False
    """This is set while its host's process is stopped, as by Ctrl-Z."""
    is_user: bool = False
    """This is set for the user's own agent."""


class Activity(Struct):
    """One thing that an agent was told, did, said or asked. Secrets are masked."""

    seq: int
    time: datetime
    agent: str
    kind: ActivityKind
    text: str


class Attachment(Struct):
    """A file that a message carries."""

    name: str
    size: int
    sha256: str
    state: AttachmentState
    path: str | None
    """This is where to read it on this machine, once it is stored. For `save`, it is the new copy."""


class Message(Struct):
    id: str
    kind: MessageKind
    sender: str
    to: str
    body: str
    time: datetime
    reply_to: str | None
    thread: str
    repeat: bool
    """It was taken before and never confirmed, so its reader may have seen it."""
    schema: dict[str, Any] | None
    """For a request, this is the JSON Schema that its answer must fit."""
    from_user: bool = False
    """The user typed it: at a terminal, in a slash command or in the control room."""
    attachments: list[Attachment] = []
    worktree: str | None = None
    """For a request that carries code, this is the folder in which its recipient works on that."""
    branch: str | None = None
    """For an answer to such a request, this is the branch with its commits, in the asker's repository."""
    notes: list[str] = []
    """These are Tenfour's words on that code."""
    is_task: bool = False
    """This is set for a request that is a task on a project's board."""


class Receipt(Struct):
    to: str
    state: ReceiptState
    detail: str


class Sent(Struct):
    id: str
    sender: str
    to: str
    receipts: list[Receipt]
    notes: list[str]
    """These say what the sender should know, such as unread mail from the same peer."""
    body: str | None
    """Only `show` repeats the text."""
    from_user: bool = False
    """The user typed it. This is given only with the text."""
    attachments: list[Attachment] = []


class Request(Sent, kw_only=True):
    state: RequestState
    owner: str | None
    attempt: int
    progress: str | None
    answer: str | None
    deadline: datetime | None
    schema: dict[str, Any] | None
    answer_attachments: list[Attachment] = []
    worktree: str | None = None
    """If it carries code, this is the folder in which the viewer works on that."""
    branch: str | None = None
    """This is the branch with its answer's commits, in the asker's repository."""
    answer_from_user: bool = False
    """The user typed the answer."""


class DependencyAnswer(Struct):
    """What a peer answered to a task that another comes after."""

    id: str
    sender: str
    text: str


class Task(Request, kw_only=True):
    """A request on a project's board. A list leaves out its body and all answers."""

    title: str
    """The start of its first line."""
    ready: bool
    """It has no owner, and all that it comes after is completed."""
    after: list[str]
    files: list[str]
    """These are reserved for its owner. They are given from the top of the checkout."""
    held_back_by: str | None
    """The id of a failed or cancelled task that it comes after, at any distance."""
    answers: list[DependencyAnswer]


class Channel(Struct):
    name: str
    members: list[str]
    joined: bool
    linked: bool
    """It spans machines."""


class Invitation(Struct):
    channel: str
    ticket: str


PathKind = Literal["direct", "relayed", "broker", "offline"]


class Peer(Struct):
    machine: str
    path: PathKind
    rtt_ms: float | None
    backlog: int
    """This counts the messages that it is not yet known to have."""
    last_heard: datetime | None


class LinkStatus(Struct):
    channel: str
    note: str
    peers: list[Peer]


class Machine(Struct):
    label: str
    key: str
    this: bool
    allowed: bool
    """Its mail reaches residents, and sessions that skip approvals."""
    channels: list[str]
    pending: list[str]
    """These are the channels in which it waits for approval."""
    revoked: list[str]
    last_heard: datetime | None


class Reservation(Struct):
    path: str
    checkout: str | None
    holder: str
    shared: bool
    queued: bool
    reason: str
    since: datetime
    expires: datetime | None
    warnings: list[str]
    """In the result of `reserve`, these say who works on the same files in another checkout."""


class Overwrite(Struct):
    """A change to a file that an agent has reserved or changed. Both versions are kept."""

    id: str
    """The changes that one command made share it."""
    path: str
    checkout: str | None
    owner: str
    by: str | None
    """The agent whose call was running, if there was exactly one."""
    time: datetime
    cause: str
    """It is `command`, `background`, `overlap` (of several agents' calls), `recovery`, `own` or `unknown`."""
    undone: bool
    undo_id: str | None
    """In the result of `recover`, this is the id that brings back what was replaced."""


class MergeConflict(Struct):
    checkouts: list[str]
    agents: list[list[str]]
    """These are the agents in each of the two checkouts."""
    files: list[str]


class Chat(Struct):
    key: str
    name: str | None
    """This is the name of its agent. With none, Tenfour is off there."""
    title: str
    last_seen: datetime


class Event(Struct):
    seq: int
    time: datetime
    kind: str
    agent: str
    action: str
    subject: str | None


class Status(Struct):
    name: str
    home: str
    unread: int
    requests: list[Request]
    paused: bool
    stopped_loops: list[list[str]]
    counts: dict[str, dict[str, int]]
    latency_ms: dict[str, float]
    links: list[LinkStatus]


class Token(Struct):
    id: str
    agent: str
    flows: list[str]
    handoff: bool
    time: datetime
    token: str | None
    """The secret is shown only once, when the token is made."""
    channels: list[str]
    allowed: bool
    """Its mail reaches residents, sessions that skip approvals, and other machines."""
    suspended: bool
    """It is refused, since the home was restored."""
    revoked: bool = False
    """This is true in the result of revoking it. A revoked token is not listed."""


class Note(Struct):
    """One version of a project's note. Its text is a peer's."""

    key: str
    text: str | None
    """This is None for a removal, and in a list of notes that together hold over 1 MiB."""
    version: int
    author: str
    time: datetime
    size: int
    """The length of its text, in bytes."""
    removed: bool


class Trust(Struct):
    """A project's settings file, and the commands in it that the user has approved."""

    file: str
    commands: dict[str, str]
    """Each command, under the name of its setting: `setup` or `check`."""
    trusted: bool


class Landing(Struct):
    """What came of `land`. A landing that fails is an error, whose details have another `state`."""

    state: Literal["landed", "nothing_to_land"]
    commit: str
    """The commit that the target points to."""
    branch: str
    onto: str
    checked: bool
    """Whether the project's check ran on that commit."""
    notes: list[str]


SpawnPlace = Literal["tmux", "terminal"]


class Spawned(Struct):
    """An agent that `spawn` has started, or has made ready to start."""

    name: str
    folder: str
    opened: SpawnPlace | None
    """What was opened for it. If that is None, `command` still has to be run in a terminal."""
    command: str


def why_undeliverable(sent: Sent) -> str | None:
    """Return why nobody will get a message, if that is so."""
    if sent.receipts and all(each.state in ("refused", "unreachable") for each in sent.receipts):
        return f"Nobody will get this message ({sent.receipts[0].to}: {sent.receipts[0].detail})."
    return None


def to_datetime(timestamp: float) -> datetime:
    return datetime.fromtimestamp(timestamp, UTC)
