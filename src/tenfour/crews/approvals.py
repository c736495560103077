"""Approvals: the goals that only put a question to the user."""

import re
from typing import Any

from tenfour.errors import TenfourError
from tenfour.flows.definition.flow_graph import Flow, Step

_NO = re.compile(r"\s*(?:no|n|nope|false|reject(?:ed)?|den(?:y|ied)|refused?)\s*(?:[.,;:!]|$)", re.I | re.M)


def is_approval(step: Step) -> bool:
    """Say whether all that a step does is to wait for the user."""
    agent = step.arguments.get("agent")
    is_only_asked = not step.arguments.keys() & {"check", "review"}
    return step.uses == "goal" and isinstance(agent, str) and agent.lower() == "person" and is_only_asked


def require_not_ignored(flow: Flow, step: Step, answer: Any) -> None:
    """Fail an approval whose answer is no, if the steps after it would go on without looking at that."""
    if not (answer is False or (isinstance(answer, str) and _NO.match(answer))):
        return
    later = [each for each in flow.order if step.id in each.needs]
    is_read = any(
        place[2] != "depends_on" and reference[:2] == ("steps", step.id)
        for each in later
        for place, reference in each.mentions
    )
    if later and not is_read:
        raise TenfourError(
            "The answer was no, so the steps after it did not run. To ask again, resume the run."
        )
