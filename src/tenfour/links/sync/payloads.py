"""Everything that one machine can say to another. What does not fit these shapes is dropped."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

from tenfour.config import limits, names
from tenfour.core.agents import machines
from tenfour.core.common.states import Policy, Presence, RequestState
from tenfour.core.files import patterns
from tenfour.core.mail import wakes

MAX_MACHINES = 1_024
MAX_RECEIPTS = 1_000
MAX_ACKNOWLEDGEMENTS = 1_000

Key = Annotated[str, Field(pattern=f"^{names.MACHINE_KEY.pattern}$")]
Id = Annotated[str, Field(pattern="^[0-9a-z]{12}$")]
Name = Annotated[str, Field(pattern=f"^{names.ADDRESS.pattern}$")]
ShortText = Annotated[str, Field(max_length=limits.LABEL_CHARACTERS)]
Count = Annotated[int, Field(ge=0, lt=1 << 63)]
Time = Annotated[float, Field(ge=0, le=1e11)]
Hex = Annotated[str, Field(pattern="^(?:[0-9a-f]{2})*$")]


class WireModel(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True)


class EntryEnvelope(WireModel):
    """What every member can read of an entry."""

    host: Annotated[str, Field(pattern=f"^{machines.HOST}$")]
    time: Time
    after: Annotated[list[tuple[Key, Count, Count, Key | None]], Field(max_length=MAX_MACHINES + 1)]
    """The entries that come first: machine, incarnation, number, and the one machine that each is for."""
    joined: Time | None = None
    """When its origin linked the channel."""
    acknowledges: Annotated[list[tuple[Count, Count]], Field(max_length=MAX_ACKNOWLEDGEMENTS)] = []
    """How far its origin has the streams that its one reader wrote for it: incarnation and number."""


class AgentRef(WireModel):
    id: Id
    name: Name


class MailPayload(WireModel):
    kind: Literal["message", "request"]
    id: Id
    sender: AgentRef
    to: AgentRef | None
    time: Time
    reply_to: Id | None
    thread: Id | None
    expires: Time | None
    wake: bool
    now: bool
    answer_schema: Annotated[str, Field(max_length=limits.SCHEMA_CHARACTERS)] | None
    chain: Annotated[str, Field(max_length=wakes.CHAIN_CHARACTERS)] = ""


class WithdrawalPayload(WireModel):
    kind: Literal["withdrawal"] = "withdrawal"
    id: Id


ReportedState = Literal["forwarded", "held", "delivered", "refused", "unreachable", "expired", "withdrawn"]


class ReceiptsPayload(WireModel):
    kind: Literal["receipts"] = "receipts"
    receipts: Annotated[list[tuple[Id, AgentRef, ReportedState, ShortText]], Field(max_length=MAX_RECEIPTS)]
    open_after_gap: Annotated[list[tuple[Id, Count]], Field(max_length=MAX_RECEIPTS)] | None = None
    """If it has skipped entries of its reader: the id and attempt of its requests that are open here."""


class ResponsePayload(WireModel):
    kind: Literal["response"] = "response"
    id: Id
    agent: AgentRef
    response: Literal["accepted", "in_progress", "completed", "failed", "refused", "died"]
    attempt: Count | None


class StatusPayload(WireModel):
    kind: Literal["standing"] = "standing"
    id: Id
    state: RequestState
    attempt: Count
    owner: tuple[Key, AgentRef] | None
    to: tuple[Key, AgentRef] | None


class RejectionPayload(WireModel):
    kind: Literal["rejection"] = "rejection"
    id: Id
    agent: Id


class RosterAgent(AgentRef):
    state: Presence
    host: ShortText
    model: ShortText
    role: ShortText
    capabilities: Annotated[list[ShortText], Field(max_length=limits.CAPABILITIES)]
    status: ShortText
    policy: Policy


class RosterPayload(WireModel):
    kind: Literal["presence"] = "presence"
    members: Annotated[list[RosterAgent], Field(max_length=limits.MEMBERS)]
    reservations: Annotated[
        list[tuple[Id, Annotated[str, Field(max_length=patterns.MAX_LENGTH)]]], Field(max_length=limits.PATHS)
    ]
    patience: Annotated[float, Field(gt=0, le=86_400)]


class MemberListPayload(WireModel):
    kind: Literal["charter"] = "charter"
    members: Annotated[dict[Key, Hex], Field(max_length=MAX_MACHINES)]
    """The current key, sealed to each."""
    keys: Hex
    """Every key so far, under the current one."""
    codes: Annotated[dict[Key, Hex], Field(max_length=MAX_MACHINES)]
    revoked: Annotated[list[Key], Field(max_length=MAX_MACHINES)]


Payload = (
    MailPayload
    | WithdrawalPayload
    | ReceiptsPayload
    | ResponsePayload
    | StatusPayload
    | RejectionPayload
    | RosterPayload
    | MemberListPayload
)
PAYLOAD: TypeAdapter[Payload] = TypeAdapter(Annotated[Payload, Field(discriminator="kind")])
