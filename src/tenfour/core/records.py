"""What operations return. Each has the same fields in Python and in JSON, where `sender` is `from`."""

from dataclasses import dataclass, fields, is_dataclass
from datetime import UTC, datetime
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, cast, get_args, get_origin, get_type_hints

from tenfour.core.states import Kind, Policy, Presence, ReceiptState, RequestState

T = TypeVar("T")


@dataclass(frozen=True)
class Agent:
    id: str
    name: str
    state: Presence
    waiting_on: list[str]
    stuck: bool
    unguarded: bool
    """Its host runs tools where Tenfour cannot follow their edits."""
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
    """For an agent elsewhere, when its machine was last heard."""
    machine: str
    """The label of its machine, unless that is this one."""


@dataclass(frozen=True)
class Message:
    id: str
    kind: Kind
    sender: str
    to: str
    body: str
    time: datetime
    reply_to: str | None
    thread: str
    repeat: bool
    """It was taken before and never confirmed, so its reader may have seen it."""
    schema: dict[str, Any] | None
    """For a request, the JSON Schema that its answer must fit."""


@dataclass(frozen=True)
class Receipt:
    to: str
    state: ReceiptState
    detail: str


@dataclass(frozen=True)
class Sent:
    id: str
    sender: str
    to: str
    receipts: list[Receipt]
    notes: list[str]
    """What the sender should know, such as unread mail from the same peer."""
    body: str | None
    """Only `show` repeats the text."""

    def missed(self) -> str | None:
        """Why nobody will get it, if that is so."""
        if self.receipts and all(each.state in ("refused", "unreachable") for each in self.receipts):
            return f"Nobody will get this message ({self.receipts[0].to}: {self.receipts[0].detail})."
        return None


@dataclass(frozen=True)
class Request(Sent):
    state: RequestState
    owner: str | None
    attempt: int
    progress: str | None
    answer: str | None
    deadline: datetime | None
    schema: dict[str, Any] | None


@dataclass(frozen=True)
class Channel:
    name: str
    members: list[str]
    joined: bool
    linked: bool
    """It spans machines."""


@dataclass(frozen=True)
class Invitation:
    channel: str
    ticket: str


PathKind = Literal["direct", "relayed", "broker", "offline"]


@dataclass(frozen=True)
class Peer:
    machine: str
    path: PathKind
    rtt_ms: float | None
    backlog: int
    """Messages that it is not yet known to have."""
    last_heard: datetime | None


@dataclass(frozen=True)
class LinkStatus:
    channel: str
    note: str
    peers: list[Peer]


@dataclass(frozen=True)
class Reservation:
    path: str
    checkout: str
    holder: str
    shared: bool
    queued: bool
    reason: str
    since: datetime
    expires: datetime | None
    warnings: list[str]
    """From `reserve`: who works on the same files in another checkout."""


@dataclass(frozen=True)
class MergeConflict:
    checkouts: list[str]
    agents: list[list[str]]
    """Those in each of the two checkouts."""
    files: list[str]


@dataclass(frozen=True)
class Chat:
    key: str
    name: str | None
    """Of its agent. With none, Tenfour is off there."""
    title: str
    seen: datetime


@dataclass(frozen=True)
class Event:
    seq: int
    time: datetime
    kind: str
    agent: str
    action: str
    subject: str | None


@dataclass(frozen=True)
class Status:
    name: str
    home: str
    unread: int
    requests: list[Request]
    paused: bool
    stopped_loops: list[list[str]]
    counts: dict[str, dict[str, int]]
    latency_ms: dict[str, float]
    links: list[LinkStatus]


@dataclass(frozen=True)
class Token:
    id: str
    agent: str
    flows: list[str]
    handoff: bool
    time: datetime
    token: str | None
    """Shown once, when it is made."""


def moment(timestamp: float) -> datetime:
    return datetime.fromtimestamp(timestamp, UTC)


def as_json(value: Any) -> Any:
    if is_dataclass(value):
        names = (field.name for field in fields(value))
        return {"from" if name == "sender" else name: as_json(getattr(value, name)) for name in names}
    if isinstance(value, list):
        return [as_json(item) for item in value]
    if isinstance(value, datetime):
        return value.isoformat(timespec="milliseconds")
    return value


def from_json(shape: type[T], value: Any) -> T:
    """The reverse of `as_json`. Fields that a newer server added are passed over."""
    found: Any = value
    if value is not None and get_origin(shape) in (Union, UnionType):
        options = [each for each in get_args(shape) if each is not NoneType]
        fitting = [
            each
            for each in options
            if not is_dataclass(each) or _keys(cast(Any, each)).keys() <= value.keys()
        ]
        found = from_json(max(fitting, key=lambda each: is_dataclass(each) and len(fields(each))), value)
    elif get_origin(shape) is list:
        found = [from_json(get_args(shape)[0], item) for item in value]
    elif is_dataclass(shape):
        found = shape(
            *(from_json(hint, value[key]) for key, hint in _keys(cast(Any, shape)).items() if key in value)
        )
    elif shape is datetime:
        found = datetime.fromisoformat(value)
    return cast(T, found)


@cache
def _keys(record: Any) -> dict[str, Any]:
    return {"from" if name == "sender" else name: hint for name, hint in get_type_hints(record).items()}
