"""Receipts: the state of each copy of a message as its sender sees it, with a sentence that says why.

The store holds only codes. The sentences here are for display, and nothing may decide on their wording.
"""

from tenfour.config import limits
from tenfour.core.agents import machines, residents, sessions
from tenfour.core.home_wide import home_state
from tenfour.core.mail import deliveries
from tenfour.core.mail.messages import Header
from tenfour.core.records import Receipt
from tenfour.core.states import ReceiptReason
from tenfour.store.database import Transaction

_SENTENCES: dict[ReceiptReason, str] = {
    "held_policy": "their policy holds mail until the user releases it with `tenfour held`",
    "held_machine": "it waits until the user there allows your machine, with `tenfour pairing allow`",
    "held_token": "it waits until the user releases it with `tenfour held`, or runs `tenfour token allow`",
    "released": "released by the user",
    "refused_by_user": "refused by the user",
    "policy_refuses": "their policy refuses mail",
    "too_many_unread": "their inbox is at the limit of {unread_limit:,} unread; try again once they read",
    "inbox_too_large": "their inbox is at its size limit; try again once they read",
    "offline": "offline; send without --now, and it waits for them",
    "left_channel": "they have left the channel",
    "not_heard_from": "their machine was not heard from for as long as the channel keeps history",
    "machine_revoked": "their machine was revoked",
    "secret_changed": "its channel was given another secret",
    "timed_out": "its time ran out before it was read",
    "withdrawn_by_sender": "taken back by its sender",
    "request_cancelled": "the request was cancelled",
    "reassigned": "reassigned",
    "task_ended": "the task has ended",
    "subagent_ended": "it ended, and its parent has a copy",
    "launch_failed": "its launch failed",
    "worker_ended": "its worker has ended",
    "in_launch_prompt": "in the prompt of its launch",
    "cut": "its first {value} characters, with the call that fetches the rest",
    "awaiting_files": "its files are being fetched, which needs both machines online",
    "files_unsupported": "their machine's Tenfour is too old to take files; upgrade it, or send only text",
    "files_over_quota": "its files would pass retention.attachment_megabytes on their machine",
    "files_disk_full": "their machine's disk has no room for its files",
    "files_gone": "its files could no longer be fetched from the sender's machine; send it again",
    "other": "{value}",
}


def explain(reason: ReceiptReason | None, value: str = "") -> str:
    """Return the sentence for a reason. `value` is the name or the number that was stored with it."""
    if reason is None:
        return ""
    if reason == "reassigned" and value:
        return f"reassigned to {value}"
    if reason == "cut":
        value = f"{int(value):,}"
    return _SENTENCES[reason].format(value=value, unread_limit=limits.UNREAD)


def for_message(tx: Transaction, header: Header) -> list[Receipt]:
    """List a message's receipts by name. That of a queued copy says when it can be delivered."""
    found = []
    for agent_id, name, state, reason, value, wake, is_unclaimed in tx.all(
        f"""SELECT agent_id, name, state, reason, reason_value, wake, {deliveries.UNCLAIMED}
            FROM deliveries JOIN agents ON agents.id = agent_id WHERE seq = ? ORDER BY name""",
        header.seq,
    ):
        if state != "queued":
            detail = explain(reason, value)
        elif machine := machines.key_of(agent_id):
            detail = _remote_outlook(tx, header, machine)
        elif is_unclaimed:
            detail = _local_outlook(tx, header, agent_id, wake=wake)
        else:
            detail = "being handed over"
        found.append(Receipt(name, state, detail))
    return found


def _remote_outlook(tx: Transaction, header: Header, machine: str) -> str:
    label = machines.label(tx, machine)
    query = "SELECT closed, paused FROM linked_channels WHERE channel_id = ?"
    link = tx.one(query, header.route and header.route.via)
    is_closed, is_paused = link or (False, False)
    if is_closed:
        return f"not known to have reached {label}; it waits until its channel is linked again"
    if is_paused:
        return "its channel's link is paused since a restore; it waits for `tenfour pairing resume`"
    if machines.is_online(tx, machine):
        return f"on its way to {label}"
    return f"{label} is silent; it waits until that is back"


def _local_outlook(tx: Transaction, header: Header, agent_id: str, *, wake: bool) -> str:
    session = tx.one(
        """SELECT conversation, working, wakeable, woken_for FROM sessions WHERE agent_id = ? AND alive(life)
           ORDER BY conversation IS NULL, NOT wakeable LIMIT 1""",
        agent_id,
    )
    if session is None:
        return _outlook_without_session(tx, agent_id, wake=wake)
    conversation, working, wakeable, woken_for = session
    if conversation is None and not wakeable:
        return "connected; it arrives when they next read"
    if sessions.is_suspended(tx, agent_id):
        return "suspended; it arrives once their host is continued"
    if working:
        return "working; it arrives after their current tool call or turn"
    if not wake:
        return "idle, and not woken by this; it arrives with their next turn"
    if not wakeable:
        return "idle, and their host cannot be woken; it arrives with their next turn or read"
    if home_state.is_paused(tx):
        return "wakes are paused; it arrives with their next turn, or after `tenfour resume`"
    if tx.value(
        "SELECT 1 FROM stopped_loops WHERE agent_id = ? AND waker_id = ?", agent_id, header.sender_id
    ):
        return "woken too often; it arrives with their next turn, or after `tenfour resume`"
    if header.seq > woken_for:
        return "idle; being woken now"
    return "idle; a wake was sent, and no turn has read it yet"


def _outlook_without_session(tx: Transaction, agent_id: str, *, wake: bool) -> str:
    if wake and residents.is_resident(tx, agent_id):
        return "a resident; being started now"
    if sessions.is_active_in_shell(tx, agent_id):
        return "active in a shell; it arrives when they next read"
    return "offline; it waits until they are back"
