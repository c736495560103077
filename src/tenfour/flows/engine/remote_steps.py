"""A step that calls a flow is given to a worker elsewhere, if one offers that name and version."""

import asyncio
from typing import Any

from tenfour.errors import TenfourError
from tenfour.flows import values
from tenfour.flows.definition.documents import Document
from tenfour.flows.definition.flow_graph import Flow, Step
from tenfour.flows.extension_point import FlowExtension, NoWorker
from tenfour.flows.runs import masking
from tenfour.flows.runs.run_record import StepHistory
from tenfour.flows.steps.step_context import StepContext
from tenfour.flows.steps.step_functions import StepFunction

REMOTE_FILE = "(on a worker)"
"""The file of a flow that only workers have."""


class RemoteStep(Step):
    """A step whose flow runs on a worker. To the executor it has a function, and no steps inside."""

    called: Flow
    workers: FlowExtension | None


def as_remote(step: Step, flow: Flow, workers: FlowExtension | None) -> RemoteStep:
    made = RemoteStep(**vars(step))
    made.flow, made.called, made.workers = None, flow, workers
    return made


def stand_in(workers: FlowExtension, wanted: str) -> Document | None:
    """Return a flow with the name and schemas of an offered one, to check its callers. It is never run."""
    if not (offer := workers.offer(wanted)):
        return None
    step = {"id": "elsewhere", "uses": "schema.validate", "with": {"value": None, "schema": {"not": {}}}}
    known = {key: offer[key] for key in ("name", "version", "input", "output") if offer[key] is not None}
    return Document(REMOTE_FILE, known | {"steps": [step]})


def is_remote_only(flow: Flow) -> bool:
    return flow.document.name == REMOTE_FILE


def found_no_worker(history: StepHistory) -> bool:
    return history.state == "failed" and bool((history.last("details") or {}).get("unserved"))


async def is_remote_and_once(flow: Flow, history: StepHistory, workers: FlowExtension | None) -> bool | None:
    """Return None if the flow is to run here, or else whether the worker must not start it twice."""
    try:
        offer = await asyncio.to_thread(workers.offer, flow.label) if workers else None
    except TenfourError:  # The attempt will meet it too, and record it.
        return bool(history.at_start("once"))
    if offer or is_remote_only(flow) or (history.at_start("remote") and not found_no_worker(history)):
        return bool(history.at_start("once") or (offer and offer["once"]))
    return None


def falls_back(step: Step, history: StepHistory) -> bool:
    """Say whether the step is to run here after all, since no worker was left for it."""
    return isinstance(step, RemoteStep) and found_no_worker(history) and not is_remote_only(step.called)


def start_notes(step: Step, *, once: bool) -> dict[str, bool]:
    """Return what to record when an attempt starts, so that after a crash it is known where it ran."""
    return {"remote": True, "once": once} if isinstance(step, RemoteStep) else {}


def function_for(step: Step, *, once: bool) -> StepFunction | None:
    """Return the function that has a worker run the step, unless the step runs here."""
    if not isinstance(step, RemoteStep):
        return None
    flow = step.called

    def call(context: StepContext, /, **arguments: Any) -> Any:
        given = flow.input.filled(arguments, f"The input of {flow.label}")
        values.require_utf8(given, f"The input of {flow.label}")
        if (masked := context.secrets.mask(given)) != given:
            held = [name for name in masking.names_in(masked) if name in context.secrets.names]
            raise TenfourError(
                f"The input of {flow.label} holds the value of {', '.join(held)}, and a "
                "secret is not sent to a worker. Leave it out, and set it where the worker runs."
            )
        try:
            if not step.workers:
                raise NoWorker("")
            output = step.workers.run_step(context, flow.label, given, once=once)
        except NoWorker:
            context.details["unserved"] = True
            remedy = "Start one, and resume the run." if is_remote_only(flow) else "It is run here instead."
            raise TenfourError(f"No worker offers {flow.label} now. {remedy}") from None
        return flow.output.check(output, f"The output of {flow.label}")

    return StepFunction(flow.label, call)
