"""Waiting for another agent. The wait is visible to others, and fails if it would deadlock."""

from collections.abc import Callable

from tenfour.core import presence
from tenfour.core.actions import messaging
from tenfour.core.agents import addresses
from tenfour.core.caller import Caller
from tenfour.core.mail import deliveries, messages
from tenfour.core.records import Message
from tenfour.core.requests import wait_graph
from tenfour.errors import Deadlock
from tenfour.store.database import Transaction
from tenfour.structs import as_json

QUESTION_CHARACTERS = 4_000


def wait_until(
    caller: Caller, wait_id: int, *, topic: str, is_over: Callable[[Transaction], bool], timeout: float | None
) -> bool:
    """Block, and return whether `is_over` became true in time. The wait lasts until `waits.end`."""
    reported: set[str] = set()

    def look(tx: Transaction) -> bool | list[wait_graph.Wait]:
        if is_over(tx):
            return True
        wait = wait_graph.get(tx, wait_id)
        for blocker_id in wait.blockers if wait else ():
            if blocker_id not in reported and presence.is_stuck(tx, blocker_id):
                reported.add(blocker_id)
                caller.callbacks.tell(f"{addresses.name_of(tx, blocker_id)} seems stuck. Still waiting.")
        return wait_graph.find_deadlock(tx, wait_id)

    caller.with_session()  # An agent that waits is listed as present.
    found = caller.hub.wait(topic, look, timeout, caller.interrupt)
    if found and isinstance(found, list):
        with caller.hub.read() as tx:
            raise _deadlock(tx, caller, found)
    return bool(found)


def _deadlock(tx: Transaction, caller: Caller, cycle: list[wait_graph.Wait]) -> Deadlock:
    """Describe a cycle of waits. The first is the caller's, and the last one waits for the caller."""
    names = [addresses.name_of(tx, wait.agent_id) for wait in cycle]
    requests = [None if wait.seq is None else messages.by_seq(tx, wait.seq) for wait in cycle]
    steps = []
    for name, request, next_name in zip(names, requests, [*names[1:], names[0]], strict=True):
        what = f"an answer ({request.id}) from" if request else "files held by"
        steps.append(f"{name} waits for {what} {next_name}")
    lines = [f"Waiting would deadlock: {'; '.join(steps)}."]
    if own := requests[0]:
        lines.append(f"Your request {own.id} stays open, and its answer will arrive as mail.")
    question = None
    if (last := requests[-1]) is None:
        lines.append(f"Release the files that {names[-1]} is waiting for, or go on without waiting.")
    elif messages.is_visible(tx, caller.agent_id, last.seq):
        question = messages.load(tx, last)
    return Deadlock("\n".join(lines), cycle=names, question=as_json(question))


def take_question(caller: Caller, message_id: str) -> Message:
    """Return the start of the request that the caller must answer to end a deadlock.

    If that is the whole request, it is handed over, so that it does not arrive again as mail.
    """
    with caller.hub.write(durable=False) as tx:
        header = messages.find(tx, caller.agent_id, message_id)
        question = messages.load(tx, header)
        if header.sender_id and len(question.body) <= QUESTION_CHARACTERS:
            from_asker = deliveries.Selection(caller.agent_id, addresses.of_agent(tx, header.sender_id))
            unread = [message for message in deliveries.peek(tx, from_asker) if message.id == question.id]
            messaging.hand_over(tx, caller, unread)
    return question._replace(body=question.body[:QUESTION_CHARACTERS])
