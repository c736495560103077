"""The payloads that one machine can send another. A payload that does not fit these models is dropped.

The field names and the values of `kind` are the wire format. A reader ignores fields that it does not know.
"""

from contextlib import suppress
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

from tenfour.config import limits, names
from tenfour.core.agents import machines
from tenfour.core.files import patterns
from tenfour.core.mail import commit_queries, wakes
from tenfour.core.states import LinkPresence, Policy, ReceiptReason, RequestState
from tenfour.errors import Invalid

MAX_MACHINES = 1_024
MAX_RECEIPTS = 1_000
MAX_ACKNOWLEDGEMENTS = 1_000

MachineKey = Annotated[str, Field(pattern=f"^{names.MACHINE_KEY.pattern}$")]
Id = Annotated[str, Field(pattern="^[0-9a-z]{12}$")]
Name = Annotated[str, Field(pattern=f"^{names.ASCII_ADDRESS}$")]
ShortText = Annotated[str, Field(max_length=limits.LABEL_CHARACTERS)]
Count = Annotated[int, Field(ge=0, lt=1 << 63)]
Time = Annotated[float, Field(ge=0, le=1e11)]
Hex = Annotated[str, Field(pattern="^(?:[0-9a-f]{2})*$")]
Sha256 = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
Files = Annotated[
    list[tuple[ShortText, Annotated[int, Field(ge=0, le=limits.ATTACHMENT_BYTES)], Sha256]],
    Field(max_length=limits.ATTACHMENTS),
]
"""The name, size and SHA-256 of each attachment. The reader fetches their bytes from the entry's origin."""


class WireModel(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True)


class EntryEnvelope(WireModel):
    """The part of an entry that every member can read."""

    host: Annotated[str, Field(pattern=f"^{machines.HOST}$")]
    time: Time
    after: Annotated[
        list[tuple[MachineKey, Count, Count, MachineKey | None]], Field(max_length=MAX_MACHINES + 1)
    ]
    """The entries that come first: machine, incarnation, number, and the one machine that each is for."""
    joined: Time | None = None
    """When the entry's origin linked the channel."""
    acknowledges: Annotated[list[tuple[Count, Count]], Field(max_length=MAX_ACKNOWLEDGEMENTS)] = []
    """The incarnation and head of each stream that the entry's reader has written for its origin."""


class AgentRef(WireModel):
    """An agent, by the id and the name that it has on its own machine."""

    id: Id
    name: Name
    """The name in ASCII, since 0.1.0 drops a payload that has any other."""
    unicode_name: ShortText = ""
    """The name itself, if it is not ASCII."""

    @staticmethod
    def of(agent_id: str, name: str) -> "AgentRef":
        return AgentRef(id=agent_id, name=names.as_ascii(name), unicode_name="" if name.isascii() else name)

    @property
    def shown_name(self) -> str:
        """Return the name itself or, if this machine would refuse that, its form in ASCII."""
        if self.unicode_name:
            with suppress(Invalid):
                name = names.validate(self.unicode_name, "", subagent=True)
                if names.as_ascii(name) == self.name and not names.mixes_scripts(name):
                    return name
        return self.name


class MailPayload(WireModel):
    """A message or a request. Its body is the entry's text."""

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
    files: Files = []


class WithdrawalPayload(WireModel):
    """Says that the sender has taken a message back."""

    kind: Literal["withdrawal"] = "withdrawal"
    id: Id


ReportedState = Literal["forwarded", "held", "delivered", "refused", "unreachable", "expired", "withdrawn"]

SHARED_REASONS: dict[ReceiptReason, str] = {
    "held_machine": "it waits until the person there allows your machine, with `tenfour pairing allow`",
    "held_policy": "their policy holds mail until the person releases it with `tenfour held`",
    "offline": "offline; send without --now, and it waits for them",
    "policy_refuses": "their policy refuses mail",
    "too_many_unread": "their inbox is at the limit of 100,000 unread; try again once they read",
    "inbox_too_large": "",
    "timed_out": "its time ran out before it was read",
    "left_channel": "they have left the channel",
    "awaiting_files": "",
    "files_over_quota": "",
    "files_disk_full": "",
    "files_gone": "",
}
"""The reasons that a receipt may give another machine, each with the sentence that stands for it in 0.1.0.

The sentences are part of the wire format. They are never shown, and must not be reworded.
"""


class ReceiptsPayload(WireModel):
    """Tells the sender's machine what has become of its messages."""

    kind: Literal["receipts"] = "receipts"
    receipts: Annotated[list[tuple[Id, AgentRef, ReportedState, ShortText]], Field(max_length=MAX_RECEIPTS)]
    """The message, the recipient, the state, and the reason in the form that 0.1.0 reads."""
    reasons: Annotated[list[ShortText | None], Field(max_length=MAX_RECEIPTS)] | None = None
    """The code of each receipt's reason. 0.1.0 does not write this."""
    open_after_gap: Annotated[list[tuple[Id, Count]], Field(max_length=MAX_RECEIPTS)] | None = None
    """If the origin has skipped entries of the reader: the id and attempt of the reader's open requests."""


class ResponsePayload(WireModel):
    """An agent's response to a request, for the asker's machine to grant or reject."""

    kind: Literal["response"] = "response"
    id: Id
    agent: AgentRef
    response: Literal["accepted", "in_progress", "completed", "failed", "refused", "died"]
    attempt: Count | None
    files: Files = []


class StatusPayload(WireModel):
    """A request's state, attempt and owner, as the asker's machine has decided them."""

    kind: Literal["standing"] = "standing"
    id: Id
    state: RequestState
    attempt: Count
    owner: tuple[MachineKey, AgentRef] | None
    to: tuple[MachineKey, AgentRef] | None


class RejectionPayload(WireModel):
    """Says that a response was not granted. The entry's text says why."""

    kind: Literal["rejection"] = "rejection"
    id: Id
    agent: Id


class CommitsPayload(WireModel):
    """Asks which of these commits the reader has or, as the reply, lists those that its origin has."""

    kind: Literal["commits"] = "commits"
    id: Id
    is_reply: bool
    repository: ShortText
    commits: Annotated[
        list[Annotated[str, Field(pattern="^[0-9a-f]{40}(?:[0-9a-f]{24})?$")]],
        Field(max_length=commit_queries.MOST_COMMITS),
    ]


class RosterAgent(AgentRef):
    state: LinkPresence
    host: ShortText
    model: ShortText
    role: ShortText
    capabilities: Annotated[list[ShortText], Field(max_length=limits.CAPABILITIES)]
    status: ShortText
    policy: Policy


class RosterPayload(WireModel):
    """A machine's agents in the channel, and their reservations."""

    kind: Literal["presence"] = "presence"
    members: Annotated[list[RosterAgent], Field(max_length=limits.MEMBERS)]
    reservations: Annotated[
        list[tuple[Id, Annotated[str, Field(max_length=patterns.MAX_LENGTH)]]], Field(max_length=limits.PATHS)
    ]
    patience: Annotated[float, Field(gt=0, le=86_400)]
    """The seconds of silence after which the machine counts as offline."""
    features: Annotated[list[ShortText], Field(max_length=limits.CAPABILITIES)] = []
    """What the machine can do that 0.1.0 cannot."""


class MemberListPayload(WireModel):
    """The owner's list of the machines that are admitted, waiting and revoked."""

    kind: Literal["charter"] = "charter"
    members: Annotated[dict[MachineKey, Hex], Field(max_length=MAX_MACHINES)]
    """The current channel key, sealed to each admitted machine."""
    keys: Hex
    """Every channel key so far, encrypted with the current one."""
    codes: Annotated[dict[MachineKey, Hex], Field(max_length=MAX_MACHINES)]
    revoked: Annotated[list[MachineKey], Field(max_length=MAX_MACHINES)]


Payload = (
    MailPayload
    | WithdrawalPayload
    | ReceiptsPayload
    | ResponsePayload
    | StatusPayload
    | RejectionPayload
    | CommitsPayload
    | RosterPayload
    | MemberListPayload
)
PAYLOAD: TypeAdapter[Payload] = TypeAdapter(Annotated[Payload, Field(discriminator="kind")])
