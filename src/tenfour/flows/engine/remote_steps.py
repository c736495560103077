"""A step that calls a flow is given to a worker elsewhere, if one offers that name and version."""

import asyncio
from contextlib import suppress
from typing import Any

from tenfour.config import names
from tenfour.errors import StoreError, TenfourError
from tenfour.flows import values
from tenfour.flows.definition.documents import Document
from tenfour.flows.definition.flow_graph import Flow, Step
from tenfour.flows.runs import masking
from tenfour.flows.runs.run_record import StepHistory
from tenfour.flows.steps.step_context import StepContext, Workers
from tenfour.flows.steps.step_functions import StepFunction
from tenfour.remote.step_requests import StepRequest

REMOTE_FILE = "(on a worker)"
"""The file of a flow that only workers have."""


class RemoteStep(Step):
    """To the engine it is a step like any other, with no flow inside."""

    called: Flow


def as_remote(step: Step, flow: Flow) -> RemoteStep:
    made = RemoteStep(**vars(step))
    made.flow, made.called = None, flow
    return made


def stand_in(workers: Workers, wanted: str) -> Document | None:
    """Its name and schemas, so that its callers can be checked. Its one step is never run."""
    if not (offer := workers.offer(wanted)):
        return None
    step = {"id": "elsewhere", "uses": "schema.validate", "with": {"value": None, "schema": {"not": {}}}}
    known = {key: offer[key] for key in ("name", "version", "input", "output") if offer[key] is not None}
    return Document(REMOTE_FILE, known | {"steps": [step]})


def is_remote_only(flow: Flow) -> bool:
    return flow.document.name == REMOTE_FILE


def found_no_worker(history: StepHistory) -> bool:
    return history.state == "failed" and bool((history.last("details") or {}).get("unserved"))


async def is_remote_and_once(flow: Flow, history: StepHistory, workers: Workers | None) -> bool | None:
    """None if it is to be run here. Otherwise, whether the worker's flow must not be started twice."""
    try:
        offer = await asyncio.to_thread(workers.offer, flow.label) if workers else None
    except TenfourError:  # The attempt will meet it too, and record it.
        return bool(history.at_start("once"))
    if offer or is_remote_only(flow) or (history.at_start("remote") and not found_no_worker(history)):
        return bool(history.at_start("once") or (offer and offer["once"]))
    return None


def falls_back(step: Step, history: StepHistory) -> bool:
    return isinstance(step, RemoteStep) and found_no_worker(history) and not is_remote_only(step.called)


def marks(step: Step, *, once: bool) -> dict[str, bool]:
    """For the start of its attempt, so that even a crash leaves word of where the step was."""
    return {"remote": True, "once": once} if isinstance(step, RemoteStep) else {}


def kind(step: Step, *, once: bool) -> StepFunction | None:
    if not isinstance(step, RemoteStep):
        return None
    flow = step.called

    def call(context: StepContext, /, **arguments: Any) -> Any:
        given = flow.input.filled(arguments, f"The input of {flow.label}")
        values.require_utf8(given, f"The input of {flow.label}")
        if (hidden := context.secrets.mask(given)) != given:
            held = [name for name in masking.names_in(hidden) if name in context.secrets.names]
            raise TenfourError(
                f"The input of {flow.label} holds the value of {', '.join(held)}, and a "
                "secret is not sent to a worker. Leave it out, and set it where the worker runs."
            )
        key = context.key()
        job = StepRequest(
            context.environment.hub,
            names.FLOW_PREFIX + context.flow,
            flow.label,
            given,
            key,
            once,
            context.stopped,
        )
        try:
            output = _carried(context, job)
        except NoWorker:
            if once and job.workers:
                raise TenfourError(job.loss) from None
            context.details["unserved"] = True
            remedy = "Start one, and resume the run." if is_remote_only(flow) else "It is run here instead."
            raise TenfourError(f"No worker offers {flow.label} now. {remedy}") from None
        return flow.output.check(output, f"The output of {flow.label}")

    return StepFunction(flow.label, call)


def _carried(context: StepContext, job: StepRequest) -> Any:
    workers = context.environment.workers
    if not (workers and workers.offer(job.flow)):
        raise NoWorker("")
    request = job.open(f"Run {job.flow} for step {context.path} of run {context.run_id}.")
    context.details.update(request=request, workers=job.workers)

    def call_off() -> None:
        if context.is_abandoned:  # After Ctrl-C it stays open, for the resumed run.
            job.is_abandoned = True
            job.call_off()

    context.on_stop(call_off)
    try:
        outcome = workers.carry(job)
    finally:
        if not context.stopped.is_set():
            with suppress(StoreError):
                job.call_off()
    context.details["run"] = outcome.run
    if outcome.error is not None:
        raise TenfourError(outcome.error)
    return outcome.output


class NoWorker(TenfourError):
    """No worker offers the flow, or none is left."""
