"""Every legal move of a receipt and of a request. The code, the tests and the docs read these tables."""

from typing import Literal, NamedTuple

from tenfour.errors import Conflict

Kind = Literal["message", "request", "answer", "notice"]
Policy = Literal["accept", "hold", "refuse"]
Presence = Literal["working", "idle", "waiting", "offline"]
ReceiptState = Literal[
    "queued", "forwarded", "held", "delivered", "refused", "unreachable", "expired", "withdrawn"
]
RequestState = Literal[
    "queued", "accepted", "in_progress", "completed", "failed", "refused", "cancelled", "expired"
]


class State(NamedTuple):
    meaning: str
    moves: tuple[str, ...] = ()


class Table(dict[str, State]):
    def is_final(self, state: str) -> bool:
        return not self[state].moves

    def check(self, subject: str, old: str, new: str) -> None:
        if new not in self[old].moves:
            raise Conflict(f"{subject} is already {old}, so it cannot become {new}.")


RECEIPTS = Table(
    queued=State(
        "On this disk, waiting for its reader.",
        ("forwarded", "held", "delivered", "refused", "unreachable", "expired", "withdrawn"),
    ),
    forwarded=State(
        "On the recipient's machine, waiting for its reader.",
        ("held", "delivered", "refused", "expired", "withdrawn"),
    ),
    held=State(
        "Waiting for the person to release it.", ("queued", "forwarded", "refused", "expired", "withdrawn")
    ),
    delivered=State("Handed to the reader, or put in the model's context."),
    refused=State("Turned away by the recipient's policy, its full inbox, or the person."),
    unreachable=State("Sent with `--now` to an agent that was offline, or to one elsewhere that has gone."),
    expired=State("Still unread when its time ran out. The sender is told."),
    withdrawn=State("Taken back by the sender while unread."),
)

_ENDS = ("completed", "failed", "refused", "cancelled", "expired")
REQUESTS = Table(
    queued=State("Nobody owns it.", ("accepted", "refused", "cancelled", "expired")),
    accepted=State("One agent owns it, under a numbered attempt.", ("in_progress", "queued", *_ENDS)),
    in_progress=State("Its owner has reported progress.", ("in_progress", "queued", *_ENDS)),
    completed=State("Answered."),
    failed=State("Its owner could not do it."),
    refused=State("Its owner, or everyone who was asked, turned it down."),
    cancelled=State("The asker no longer wants it. The owner is told, not stopped."),
    expired=State("Its deadline passed."),
)
