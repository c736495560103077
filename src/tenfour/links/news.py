"""Everything that one machine can say to another. What does not fit these shapes is dropped."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

from tenfour.core import chains, limits, machines, names, patterns
from tenfour.core.states import Policy, Presence, RequestState

MACHINES = 1_024
RECEIPTS = 1_000
ACKNOWLEDGEMENTS = 1_000

Key = Annotated[str, Field(pattern=f"^{machines.KEY.pattern}$")]
Id = Annotated[str, Field(pattern="^[0-9a-z]{12}$")]
Name = Annotated[str, Field(pattern=f"^{names.ADDRESS.pattern}$")]
Line = Annotated[str, Field(max_length=limits.LABEL_CHARACTERS)]
Count = Annotated[int, Field(ge=0, lt=1 << 63)]
Time = Annotated[float, Field(ge=0, le=1e11)]
Hex = Annotated[str, Field(pattern="^(?:[0-9a-f]{2})*$")]


class Shape(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True)


class Envelope(Shape):
    """What every member can read of an entry."""

    host: Annotated[str, Field(pattern=f"^{machines.HOST}$")]
    time: Time
    after: Annotated[list[tuple[Key, Count, Count, Key | None]], Field(max_length=MACHINES + 1)]
    """The entries that come first: machine, incarnation, number, and the one machine that each is for."""
    joined: Time | None = None
    """When its origin linked the channel."""
    acknowledges: Annotated[list[tuple[Count, Count]], Field(max_length=ACKNOWLEDGEMENTS)] = []
    """How far its origin has the streams that its one reader wrote for it: incarnation and number."""


class Who(Shape):
    id: Id
    name: Name


class Mail(Shape):
    kind: Literal["message", "request"]
    id: Id
    sender: Who
    to: Who | None
    time: Time
    reply_to: Id | None
    thread: Id | None
    expires: Time | None
    wake: bool
    now: bool
    answer_schema: Annotated[str, Field(max_length=limits.SCHEMA_CHARACTERS)] | None
    chain: Annotated[str, Field(max_length=chains.CHARACTERS)] = ""


class Withdrawal(Shape):
    kind: Literal["withdrawal"] = "withdrawal"
    id: Id


Fate = Literal["forwarded", "held", "delivered", "refused", "unreachable", "expired", "withdrawn"]


class Receipts(Shape):
    kind: Literal["receipts"] = "receipts"
    receipts: Annotated[list[tuple[Id, Who, Fate, Line]], Field(max_length=RECEIPTS)]
    open_after_gap: Annotated[list[tuple[Id, Count]], Field(max_length=RECEIPTS)] | None = None
    """If it has skipped entries of its reader: the id and attempt of its requests that are open here."""


class Response(Shape):
    kind: Literal["response"] = "response"
    id: Id
    agent: Who
    response: Literal["accepted", "in_progress", "completed", "failed", "refused", "died"]
    attempt: Count | None


class Standing(Shape):
    kind: Literal["standing"] = "standing"
    id: Id
    state: RequestState
    attempt: Count
    owner: tuple[Key, Who] | None
    to: tuple[Key, Who] | None


class Rejection(Shape):
    kind: Literal["rejection"] = "rejection"
    id: Id
    agent: Id


class Member(Who):
    state: Presence
    host: Line
    model: Line
    role: Line
    capabilities: Annotated[list[Line], Field(max_length=limits.CAPABILITIES)]
    status: Line
    policy: Policy


class Roster(Shape):
    kind: Literal["presence"] = "presence"
    members: Annotated[list[Member], Field(max_length=limits.MEMBERS)]
    reservations: Annotated[
        list[tuple[Id, Annotated[str, Field(max_length=patterns.MAX_LENGTH)]]], Field(max_length=limits.PATHS)
    ]
    patience: Annotated[float, Field(gt=0, le=86_400)]


class Charter(Shape):
    kind: Literal["charter"] = "charter"
    members: Annotated[dict[Key, Hex], Field(max_length=MACHINES)]
    """The current key, sealed to each."""
    keys: Hex
    """Every key so far, under the current one."""
    codes: Annotated[dict[Key, Hex], Field(max_length=MACHINES)]
    revoked: Annotated[list[Key], Field(max_length=MACHINES)]


News = Mail | Withdrawal | Receipts | Response | Standing | Rejection | Roster | Charter
NEWS: TypeAdapter[News] = TypeAdapter(Annotated[News, Field(discriminator="kind")])
