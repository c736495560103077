"""The `send` step, and the agent in whose name a flow sends its mail."""

from typing import TypedDict

from tenfour.config import names
from tenfour.core.actions import messaging
from tenfour.core.agents import addresses, identity
from tenfour.core.caller import Caller
from tenfour.core.hub import Interrupt
from tenfour.core.projects import project_lookup
from tenfour.core.records import why_undeliverable
from tenfour.errors import TenfourError
from tenfour.flows.step_registry import step
from tenfour.flows.steps.step_context import StepContext
from tenfour.structs import as_json

USER = "person"
"""How a flow file addresses the user."""


class Posted(TypedDict):
    id: str
    receipts: list[dict[str, str]]


def sender(context: StepContext) -> Caller:
    """Return the agent `flow.NAME` as a caller, whose waits end when the step is stopped."""
    interrupt = Interrupt()
    context.on_stop(interrupt.set)
    with context.hub.write(durable=False) as tx:
        agent_id = identity.register(tx, names.FLOW_PREFIX + context.flow)
    return Caller(
        context.hub,
        agent_id,
        fixed_folder=str(context.environment.folder),
        is_user=False,
        interrupt=interrupt,
    )


def address(context: StepContext, to: str) -> str:
    """Return the address that `to` means in the flow's project. `person` stands for the user."""
    if to.lower() == USER:
        with context.hub.write(durable=False) as tx:
            return f"@{addresses.name_of(tx, identity.user(tx))}"
    if not names.is_address(to.lstrip("@#")):  # A capability, or an agent on another machine.
        return to
    caller = sender(context)
    project_lookup.of_folder(context.hub.store, caller.folder)
    with context.hub.read() as tx:
        return addresses.exact(tx, to, by=caller)


@step("send")
def send(context: StepContext, to: str, text: str, wake: bool = False) -> Posted:
    """Send a message to an agent, a channel or `person`."""
    sent = messaging.send(sender(context), address(context, to), text, key=context.key(), wake=wake)
    if missed := why_undeliverable(sent):
        raise TenfourError(missed)
    return Posted(id=sent.id, receipts=as_json(sent.receipts))
