"""What operations on flows return. Each has the same fields in Python and in JSON."""

from datetime import datetime
from typing import Any

from tenfour.core.structs import Struct


class Attempt(Struct):
    state: str
    time: datetime
    seconds: float
    arguments: Any
    error: str | None
    details: dict[str, Any]
    """What its kind of step adds, such as each prompt and reply."""


class StepRun(Struct):
    number: int
    id: str
    uses: str
    state: str
    reused: bool
    seconds: float
    tokens: int
    cost: float
    """In dollars, as far as launched hosts tell."""
    output: Any
    reason: str | None
    """Why it failed, or was skipped."""
    attempts: list[Attempt] | None
    """Only a closer inspection lists them."""


class RunSummary(Struct):
    id: str
    flow: str
    state: str
    time: datetime
    parent: str | None


class Run(RunSummary):
    input: Any
    output: Any
    reason: str | None
    """Why it did not complete. In JSON, a failed call has its `error` beside this."""
    warnings: list[str]
    steps: list[StepRun]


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


class Difference(Struct):
    step: str
    """Empty for the run as a whole."""
    field: str
    a: Any
    b: Any
    text: str


class FlowFile(Struct):
    name: str
    version: str
    description: str
    file: str
    error: str | None


class FlowDefinition(Struct):
    file: str
    definition: dict[str, Any]


class Validation(Struct):
    valid: bool
    warnings: list[str]


class GraphStep(Struct):
    id: str
    uses: str
    depends_on: list[str]


class AllowedFlow(Struct):
    name: str
    file: str


class Export(Struct):
    file: str


class CrewPlan(Struct):
    file: str
    plan: str
    """As the person is shown it."""


class RunEvent(Struct):
    id: str
    """Give it back to go on from here."""
    type: str
    """`model.token`; or `run.` or `step.`, then `started` or the state that it ended in."""
    step: str | None
    time: datetime
    text: str | None
    """What a model wrote."""
    output: Any
    reason: str | None
    masked: list[str] | None = None
    """When a run completes: the secrets that its output has masks for, if there are any."""


class RunEvents(Struct):
    events: list[RunEvent]
    more: bool
    """False once the run has stopped, and these are its last."""


class Offer(Struct):
    """A flow, as those who call it from elsewhere see it."""

    name: str
    version: str
    description: str
    input: dict[str, Any] | None
    output: dict[str, Any] | None
    once: bool
    """It has a step that must not be started twice."""
    digest: str
    """Of its definition, and those of the flows that it calls."""


class Hello(Struct):
    protocol: int
    version: str
    agent: str
    flows: list[Offer]
    handoff: bool
    """Whether you may hand it runs of them."""
