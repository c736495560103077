"""Steps that write to agents."""

from typing import Any, TypedDict

from tenfour.core.records import why_missed
from tenfour.core.structs import as_json
from tenfour.errors import TenfourError
from tenfour.flows import values
from tenfour.flows.context import Context
from tenfour.flows.crews import hands
from tenfour.flows.crews.task import Task, Terms
from tenfour.flows.registry import step


class Posted(TypedDict):
    id: str
    receipts: list[dict[str, str]]


@step("send")
def send(context: Context, to: str, text: str, wake: bool = False) -> Posted:
    """Send a message to an agent, a channel or `person`."""
    sent = hands.sender(context).send(hands.address(context, to), text, key=context.key(), wake=wake)
    if missed := why_missed(sent):
        raise TenfourError(missed)
    return Posted(id=sent.id, receipts=as_json(sent.receipts))


@step("goal")
def goal(
    context: Context,
    agent: str,
    goal: str,
    results: dict[str, Any] | None = None,
    files: list[str] | None = None,
    check: list[Any] | str | None = None,
    review: str | None = None,
    attempts: int = 3,
) -> Any:
    """Have an agent or a launched worker do it, and give the answer: as text or, under a schema, as JSON."""
    readable = values.with_texts(results or {}, values.escaped)  # They follow the goal unasked.
    return Task(context, Terms(agent, goal, readable, files, check, review, attempts)).perform()
