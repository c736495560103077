"""Carries out a model's call of a tool, for every surface that offers the tools."""

from collections.abc import Mapping
from typing import Any

from tenfour.api.declare import Operation
from tenfour.api.envelope import Envelope
from tenfour.api.tools import TOOLS, Tools
from tenfour.core.caller import Caller
from tenfour.core.mail import deliveries
from tenfour.errors import Invalid, TenfourError
from tenfour.render import text


def find(name: str) -> Operation:
    if name not in TOOLS:
        raise Invalid(f"There is no tool {name!r:.40}. The tools are {', '.join(TOOLS)}.")
    return TOOLS[name]


def call(tool: Operation, receiver: Tools, arguments: Mapping[str, Any], envelope: Envelope) -> str:
    """Return the tool's result. Peers' words go in the receiver's envelope, also those in a failure."""
    try:
        return str(tool.call(receiver, arguments))
    except TenfourError as error:
        if not error.details:
            raise
        envelope.add_quotation(text.sanitize(str(error)))  # It quotes a holder's reason, or a question.
        return f"Not done ({error.code})."


def unread_note(caller: Caller) -> str:
    """Return the line to add to a result, if the model has to fetch its mail and some is unread."""
    with caller.hub.expire_and_read() as tx:
        unread = deliveries.count_unread(tx, deliveries.Selection(caller.agent_id, limit=99))
    return f"\nYou have {unread} unread: call peer_read_inbox." if unread else ""
