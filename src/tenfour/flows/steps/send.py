"""Steps that write to agents."""

from typing import TypedDict

from tenfour.core.common.records import why_undeliverable
from tenfour.crews import assignees
from tenfour.errors import TenfourError
from tenfour.flows.step_registry import step
from tenfour.flows.steps.step_context import StepContext
from tenfour.structs import as_json


class Posted(TypedDict):
    id: str
    receipts: list[dict[str, str]]


@step("send")
def send(context: StepContext, to: str, text: str, wake: bool = False) -> Posted:
    """Send a message to an agent, a channel or `person`."""
    sent = assignees.sender(context).send(assignees.address(context, to), text, key=context.key(), wake=wake)
    if missed := why_undeliverable(sent):
        raise TenfourError(missed)
    return Posted(id=sent.id, receipts=as_json(sent.receipts))
