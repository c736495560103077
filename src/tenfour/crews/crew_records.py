from tenfour.flows.results import RunSummary
from tenfour.structs import Struct


class CrewTask(Struct):
    id: str
    state: str
    """As a step's, but one that failed is `blocked`."""
    agent: str | None
    sent_back: int
    commit: str | None
    kept: str | None
    """The branch that holds its unmerged work."""
    note: str | None
    """Why it was last sent back, or is blocked."""


class Crew(RunSummary):
    branch: str | None
    budget: dict[str, float]
    spent: dict[str, float]
    tasks: list[CrewTask]


class CrewPlan(Struct):
    file: str
    plan: str
    """As the person is shown it."""
