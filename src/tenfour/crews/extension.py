from typing import Any

from tenfour.crews.tasks import TaskRunner, TaskSpec
from tenfour.flows import values
from tenfour.flows.step_registry import step
from tenfour.flows.steps.step_context import StepContext


@step("goal")
def goal(
    context: StepContext,
    agent: str,
    goal: str,
    results: dict[str, Any] | None = None,
    files: list[str] | None = None,
    check: list[Any] | str | None = None,
    review: str | None = None,
    attempts: int = 3,
) -> Any:
    """Have an agent or a launched worker do it, and give the answer: as text or, under a schema, as JSON."""
    readable = values.map_strings(results or {}, values.escape_surrogates)  # They follow the goal unasked.
    return TaskRunner(context, TaskSpec(agent, goal, readable, files, check, review, attempts)).perform()
