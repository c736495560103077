"""What the crew operations return."""

from tenfour.flows.results import RunSummary
from tenfour.structs import Struct


class CrewTask(Struct):
    id: str
    state: str
    """Its step's state, except that a failed one is `blocked`."""
    agent: str | None
    sent_back: int
    commit: str | None
    kept: str | None
    """The branch that holds its unmerged work."""
    note: str | None
    """Why it was last sent back, or is blocked."""
    error_code: str | None = None
    """Why it is blocked, as a code, such as `budget_spent`."""


class Crew(RunSummary):
    branch: str | None
    budget: dict[str, float]
    spent: dict[str, float]
    tasks: list[CrewTask]


class CrewPlan(Struct):
    file: str
    plan: str
    """The plan as the user is shown it."""
