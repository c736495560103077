"""Blocking on another agent: in plain sight, told when they seem stuck, and never in a ring."""

from collections.abc import Callable

from tenfour.core import presence
from tenfour.core.agents import addresses
from tenfour.core.caller import Caller
from tenfour.core.common import access
from tenfour.core.mail import deliveries, messages
from tenfour.core.requests import waits
from tenfour.errors import Deadlock
from tenfour.render import record_text
from tenfour.store.database import Transaction
from tenfour.structs import as_json

QUESTION_CHARACTERS = 4_000


def wait_until(
    caller: Caller, wait_id: int, topic: str, is_over: Callable[[Transaction], bool], timeout: float | None
) -> bool:
    """Returns whether it is over. The wait stays in the graph until the caller ends it."""
    told: set[str] = set()

    def look(tx: Transaction) -> bool | list[waits.Wait]:
        if is_over(tx):
            return True
        for wait in waits.current(tx, "id = ?", wait_id):
            for stuck_id in {each for each in wait.blockers if presence.is_stuck(tx, each)} - told:
                told.add(stuck_id)
                caller.tell(f"{addresses.name_of(tx, stuck_id)} seems stuck. Still waiting.")
        return waits.find_deadlock(tx, wait_id)

    caller.attend()
    found = caller.hub.wait(topic, look, timeout, caller.interrupt)
    if found and isinstance(found, list):
        with caller.hub.write(durable=False) as tx:
            deadlock = _deadlock(tx, caller, found)
        raise deadlock
    return bool(found)


def _deadlock(tx: Transaction, caller: Caller, ring: list[waits.Wait]) -> Deadlock:
    names = [addresses.name_of(tx, wait.agent_id) for wait in ring]
    asked = [messages.headers(tx, "seq = ?", wait.seq) for wait in ring]
    steps = [
        f"{name} waits for {f'an answer ({request[0].id}) from' if request else 'files held by'} {other}"
        for name, other, request in zip(names, [*names[1:], names[0]], asked, strict=True)
    ]
    lines = [f"Waiting would deadlock: {'; '.join(steps)}."]
    lines += [
        f"Your request {request.id} stays open, and its answer will arrive as mail." for request in asked[0]
    ]
    question = None
    if asked[-1] and (
        found := messages.headers(tx, f"seq = ?2 AND {access.MESSAGE_VISIBLE}", caller.agent_id, ring[-1].seq)
    ):
        question = messages.load(tx, found[0])
        if len(question.body) <= QUESTION_CHARACTERS:
            unread = deliveries.peek(
                tx, deliveries.Selection(caller.agent_id, addresses.of_agent(tx, ring[-1].agent_id))
            )
            caller.hand_over(tx, [message for message in unread if message.id == question.id])
        lines += [
            "Answer this first:",
            record_text.format_message(question._replace(body=question.body[:QUESTION_CHARACTERS])),
        ]
    elif not asked[-1]:
        lines.append(f"Release the files that {names[-1]} is waiting for, or go on without waiting.")
    return Deadlock("\n".join(lines), cycle=names, question=as_json(question))
