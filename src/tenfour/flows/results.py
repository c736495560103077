"""What operations on flows return. Each has the same fields in Python and in JSON."""

from datetime import datetime
from typing import Any, Literal

from tenfour.errors import Refused, TenfourError
from tenfour.structs import Struct, as_json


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
    source: str | None = None
    """The repository that it was added from, if it was."""
    commit: str | None = None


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


FailOn = Literal["error", "never"]


def check_outcome(result: Run, fail_on: FailOn, where: str = "") -> Run:
    """Return the run, or raise if it did not complete and `fail_on` makes that an error."""
    if result.state in ("completed", "queued") or fail_on == "never":
        return result
    if result.state == "waiting":
        raise Refused(f"Run {result.id} waits for the user{where}. {result.reason}", **as_json(result))
    raise TenfourError(
        f"Run {result.id} {'failed' if result.reason else 'was interrupted'}. {result.reason or ''}\n"
        f"Look closer with `tenfour replay inspect {result.id} --verbose`{where}; "
        "then fork it, or resume it.",
        **as_json(result),
    )
