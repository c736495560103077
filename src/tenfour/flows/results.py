"""What operations on flows return. Each has the same fields in Python and in JSON."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any


@dataclass(frozen=True)
class Attempt:
    state: str
    time: datetime
    seconds: float
    arguments: Any
    error: str | None
    details: dict[str, Any]
    """What its kind of step adds, such as each prompt and reply."""


@dataclass(frozen=True)
class StepRun:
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
    error: str | None
    """Why it failed, or was skipped."""
    attempts: list[Attempt] | None
    """Only a closer inspection lists them."""


@dataclass(frozen=True)
class RunSummary:
    id: str
    flow: str
    state: str
    time: datetime
    parent: str | None


@dataclass(frozen=True)
class Run(RunSummary):
    input: Any
    output: Any
    error: str | None
    warnings: list[str]
    steps: list[StepRun]


@dataclass(frozen=True)
class CrewTask:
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


@dataclass(frozen=True)
class Crew(RunSummary):
    branch: str | None
    budget: dict[str, float]
    spent: dict[str, float]
    tasks: list[CrewTask]


@dataclass(frozen=True)
class Difference:
    step: str
    """Empty for the run as a whole."""
    field: str
    a: Any
    b: Any
    text: str


@dataclass(frozen=True)
class FlowFile:
    name: str
    version: str
    description: str
    file: str
    error: str | None


@dataclass(frozen=True)
class FlowDefinition:
    file: str
    definition: dict[str, Any]


@dataclass(frozen=True)
class Validation:
    valid: bool
    warnings: list[str]


@dataclass(frozen=True)
class GraphStep:
    id: str
    uses: str
    depends_on: list[str]


@dataclass(frozen=True)
class AllowedFlow:
    name: str
    file: str


@dataclass(frozen=True)
class Export:
    file: str


@dataclass(frozen=True)
class CrewPlan:
    file: str
    plan: str
    """As the person is shown it."""


@dataclass(frozen=True)
class RunEvent:
    id: str
    """Give it back to go on from here."""
    type: str
    """`model.token`; or `run.` or `step.`, then `started` or the state that it ended in."""
    step: str | None
    time: datetime
    text: str | None
    """What a model wrote."""
    output: Any
    error: str | None


@dataclass(frozen=True)
class RunEvents:
    events: list[RunEvent]
    more: bool
    """False once the run has stopped, and these are its last."""


@dataclass(frozen=True)
class Offer:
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


@dataclass(frozen=True)
class Hello:
    protocol: int
    version: str
    agent: str
    flows: list[Offer]
    handoff: bool
    """Whether you may hand it runs of them."""
