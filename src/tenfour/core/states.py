"""Every legal move of a receipt and of a request. The code, the tests and the docs read these tables."""

from typing import Literal

from tenfour.errors import Conflict
from tenfour.structs import Struct

MessageKind = Literal["message", "request", "answer", "notice"]
Policy = Literal["accept", "hold", "refuse"]
Presence = Literal["needs_you", "working", "idle", "waiting", "active", "offline"]
LinkPresence = Literal["working", "idle", "waiting", "offline"]
"""These are the states that cross a link. A machine refuses a roster that has any other."""
ActivityKind = Literal["prompt", "tool", "reply", "needs_you", "interrupt"]
ToolAction = Literal["read", "edit", "run", "other"]
ReceiptState = Literal[
    "queued", "forwarded", "held", "delivered", "refused", "unreachable", "expired", "withdrawn"
]
ReceiptReason = Literal[
    "held_policy",
    "held_machine",
    "held_token",
    "released",
    "refused_by_user",
    "policy_refuses",
    "too_many_unread",
    "inbox_too_large",
    "offline",
    "left_channel",
    "not_heard_from",
    "machine_revoked",
    "secret_changed",
    "timed_out",
    "withdrawn_by_sender",
    "request_cancelled",
    "reassigned",
    "task_ended",
    "subagent_ended",
    "launch_failed",
    "worker_ended",
    "in_launch_prompt",
    "cut",
    "awaiting_files",
    "files_unsupported",
    "files_over_quota",
    "files_disk_full",
    "files_gone",
    "other",
]
"""These stored codes say why a receipt is in its state. `mail.receipts` has the sentence for each.

`other` is for a sentence that Tenfour 0.1 stored and that has no code.
"""
AttachmentState = Literal["stored", "remote", "pruned", "damaged", "over_quota", "disk_full", "gone"]
ATTACHMENT_STATES: dict[AttachmentState, str] = {
    "stored": "on this machine",
    "remote": "still on its sender's machine",
    "pruned": "deleted to make room for newer files",
    "damaged": "changed or deleted since it was stored",
    "over_quota": "not fetched: it would pass retention.attachment_megabytes",
    "disk_full": "not fetched: the disk has no room for it",
    "gone": "not fetched: its sender's machine no longer gives it",
}
RequestState = Literal[
    "queued", "accepted", "in_progress", "completed", "failed", "refused", "cancelled", "expired"
]


class StateInfo(Struct):
    meaning: str
    moves: tuple[str, ...] = ()
    """These are the states that it can become. A final state has none."""


class StateTable(dict[str, StateInfo]):
    def is_final(self, state: str) -> bool:
        return not self[state].moves

    def check(self, subject: str, old: str, new: str) -> None:
        """Raise a conflict unless the move is legal."""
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
        "Waiting for the user to release it, or for its files.",
        ("queued", "forwarded", "refused", "expired", "withdrawn"),
    ),
    delivered=StateInfo("Handed to the reader, or put in the model's context."),
    refused=StateInfo(
        "Turned away by the recipient's policy, its full inbox, or the user, or for its files."
    ),
    unreachable=StateInfo(
        "Sent with `--now` to an agent that was offline, or to a remote one that has gone."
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
