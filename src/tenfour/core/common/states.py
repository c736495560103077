"""Every legal move of a receipt and of a request. The code, the tests and the docs read these tables."""

from typing import Literal, NamedTuple

from tenfour.errors import Conflict

MessageKind = Literal["message", "request", "answer", "notice"]
Policy = Literal["accept", "hold", "refuse"]
Presence = Literal["working", "idle", "waiting", "offline"]
ReceiptState = Literal[
    "queued", "forwarded", "held", "delivered", "refused", "unreachable", "expired", "withdrawn"
]
RequestState = Literal[
    "queued", "accepted", "in_progress", "completed", "failed", "refused", "cancelled", "expired"
]


class StateInfo(NamedTuple):
    meaning: str
    moves: tuple[str, ...] = ()


class StateTable(dict[str, StateInfo]):
    def is_final(self, state: str) -> bool:
        return not self[state].moves

    def check(self, subject: str, old: str, new: str) -> None:
        if new not in self[old].moves:
            raise Conflict(f"{subject} is already {old}, so it cannot become {new}.")


RECEIPTS = StateTable(
    queued=StateInfo(
        "On this disk, waiting for its reader.",
        ("forwarded", "held", "delivered", "refused", "unreachable", "expired", "withdrawn"),
    ),
    forwarded=StateInfo(
        "On the recipient's machine, waiting for its reader.",
        ("held", "delivered", "refused", "expired", "withdrawn"),
    ),
    held=StateInfo(
        "Waiting for the person to release it.", ("queued", "forwarded", "refused", "expired", "withdrawn")
    ),
    delivered=StateInfo("Handed to the reader, or put in the model's context."),
    refused=StateInfo("Turned away by the recipient's policy, its full inbox, or the person."),
    unreachable=StateInfo(
        "Sent with `--now` to an agent that was offline, or to one elsewhere that has gone."
    ),
    expired=StateInfo("Still unread when its time ran out. The sender is told."),
    withdrawn=StateInfo("Taken back by the sender while unread."),
)

_ENDS = ("completed", "failed", "refused", "cancelled", "expired")
REQUESTS = StateTable(
    queued=StateInfo("Nobody owns it.", ("accepted", "refused", "cancelled", "expired")),
    accepted=StateInfo("One agent owns it, under a numbered attempt.", ("in_progress", "queued", *_ENDS)),
    in_progress=StateInfo("Its owner has reported progress.", ("in_progress", "queued", *_ENDS)),
    completed=StateInfo("Answered."),
    failed=StateInfo("Its owner could not do it."),
    refused=StateInfo("Its owner, or everyone who was asked, turned it down."),
    cancelled=StateInfo("The asker no longer wants it. The owner is told, not stopped."),
    expired=StateInfo("Its deadline passed."),
)
