"""A run in outline, for drawing: what each step waits for, when it ran and what it cost, without its data."""

import json
import re
from datetime import datetime
from functools import lru_cache

from tenfour.core.hub import Hub
from tenfour.flows.definition.flow_graph import Flow
from tenfour.flows.results import Run, RunSummary, StepRun
from tenfour.flows.runs import run_store
from tenfour.flows.runs.run_record import RunRecord, flow_from, parent_of
from tenfour.structs import Struct

ERROR_CHARACTERS = 600
BLOCKED_RUNS = 20


class ChartSpan(Struct):
    """One attempt."""

    state: str
    time: datetime
    seconds: float


class ChartNode(Struct):
    id: str
    uses: str
    state: str
    reused: bool
    seconds: float
    tokens: int
    cost: float
    within: str
    """The step that it is an item or a part of, if any."""
    needs: list[str]
    spans: list[ChartSpan]
    error: str | None
    """The start of why it failed."""


class Chart(Struct):
    run: Run
    """The run, without its steps."""
    imported: bool
    nodes: list[ChartNode]


class BlockedStep(Struct):
    run: RunSummary
    step: str
    error: str
    attempts: int
    """How often it has been started. A decision names this, so that it cannot apply to a later attempt."""
    error_code: str | None


def of(record: RunRecord) -> Chart:
    run = record.view(verbose=True)
    flow = _flow(json.dumps(record.plan["definitions"]))
    return Chart(run._replace(steps=[]), record.is_imported, [_node(flow, step) for step in run.steps])


@lru_cache(maxsize=8)
def _flow(definitions: str) -> Flow:
    """Build a flow once. Compiling its templates is slow, and a live run is drawn again and again."""
    return flow_from(json.loads(definitions))


def _node(flow: Flow, step: StepRun) -> ChartNode:
    return ChartNode(
        id=step.id,
        uses=step.uses,
        state=step.state,
        reused=step.reused,
        seconds=step.seconds,
        tokens=step.tokens,
        cost=step.cost,
        within=parent_of(step.id),
        needs=_needs(flow, step.id),
        spans=[ChartSpan(each.state, each.time, each.seconds) for each in step.attempts or ()],
        error=(step.reason or "")[:ERROR_CHARACTERS] if step.state == "failed" else None,
    )


def _needs(flow: Flow, path: str) -> list[str]:
    if path.endswith("]"):
        return []
    *outer, name = re.sub(r"\[\d+]", "", path).split("/")
    for each in outer:
        flow = flow.steps[each].flow or flow
    return [path.removesuffix(name) + need for need in flow.steps[name].needs]


def blocked(hub: Hub) -> list[BlockedStep]:
    """Return the steps that are blocked until the user decides on them."""
    found = []
    for run, decided in run_store.possibly_blocked(hub, BLOCKED_RUNS):
        found += [each for each in undecided(run, run_store.load(hub, run.id)) if each.step not in decided]
    return found


def undecided(run: RunSummary, record: RunRecord) -> list[BlockedStep]:
    """Return the steps of one run that the user may retry or skip, even if they have given up on the run."""
    found = []
    for path, history in record.paths.items():
        is_task = history.state == "failed" and history.at_start("uses") == "goal"
        is_in_doubt = run.state == "waiting" and history.state in ("failed", "interrupted")
        if path and (is_task or is_in_doubt) and not record.children.get(path):
            error = history.last("error") or "It was cut off, and may or may not have taken effect."
            step = BlockedStep(
                run=run,
                step=path,
                error=error[:ERROR_CHARACTERS],
                attempts=history.count("running"),
                error_code=history.error_code,
            )
            found.append(step)
    return found
