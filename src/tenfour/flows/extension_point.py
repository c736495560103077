"""The one way in which higher layers add to a run, so that the engine need not know of them.

`crews` uses it for the `goal` step and for a run's git branch, and `remote` to run a called flow on a worker.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from tenfour.errors import TenfourError
from tenfour.flows.definition.flow_graph import Flow, Step
from tenfour.flows.runs.run_record import RunEntry, RunRecord
from tenfour.flows.steps.step_context import RunEnvironment, StepContext


class NoWorker(TenfourError):
    """No worker offers the flow, or none is left."""


class FlowExtension:
    """The base class of an extension. Each method does nothing unless it is overridden."""

    has_workers = False
    """Whether `offer` is worth asking, which costs a thread for each call of a flow."""

    def step_functions(self) -> dict[str, Callable[..., Any]]:
        """Return the functions of the built-in steps that it provides, by name."""
        return {}

    def only_waits(self, step: Step) -> bool:
        """Say whether all that a step does is to wait for the user, and so takes no worker."""
        return False

    def check_output(self, flow: Flow, step: Step, output: Any) -> None:
        """Raise to fail a step whose function has returned this."""

    def prepare_run(self, environment: RunEnvironment, flow: Flow) -> dict[str, Any]:
        """Return what to add to the head of a new run's record, or raise to refuse the run."""
        return {}

    def prepare_fork(
        self,
        environment: RunEnvironment,
        parent: RunRecord,
        flow: Flow,
        *,
        at: str | None,
        reused: list[RunEntry],
    ) -> tuple[dict[str, Any], list[RunEntry]]:
        """Return what to add to the head of a fork's record, and the entries that the fork is to reuse."""
        return {}, reused

    def while_running(self, environment: RunEnvironment, record: RunRecord) -> AbstractContextManager[None]:
        """Return a context that is entered before the first step starts, and left when the run stops."""
        return nullcontext()

    def clean_up(self, environment: RunEnvironment, record: RunRecord) -> None:
        """Remove what a run that nobody drives has left behind. Its processes have been killed."""

    def offer(self, wanted: str) -> dict[str, Any] | None:
        """Return the fields of `results.Offer` for that flow, if a worker offers it."""
        return None

    def run_step(self, context: StepContext, flow: str, input: dict[str, Any], *, once: bool) -> Any:
        """Have a worker run the flow that a step calls, and return its output."""
        raise NoWorker("")
