"""A run in outline, for drawing: what each step waits for, when it ran and what it cost, without its data."""

import json
import re
from dataclasses import dataclass, replace
from datetime import datetime
from functools import lru_cache

from tenfour.core.hub import Hub
from tenfour.flows import runs
from tenfour.flows.definitions import Flow
from tenfour.flows.record import Record, flow_from, parent_of
from tenfour.flows.results import Run, RunSummary, StepRun

ERROR_CHARACTERS = 300
RECENT_RUNS = 100


@dataclass(frozen=True)
class Span:
    """One attempt."""

    state: str
    time: datetime
    seconds: float


@dataclass(frozen=True)
class Node:
    id: str
    uses: str
    state: str
    reused: bool
    seconds: float
    tokens: int
    error: str | None
    within: str
    """The step that it is an item or a part of, if any."""
    needs: list[str]
    spans: list[Span]


@dataclass(frozen=True)
class Chart:
    run: Run
    """Without its steps."""
    imported: bool
    nodes: list[Node]


@dataclass(frozen=True)
class Blocked:
    run: RunSummary
    step: str
    error: str


def of(record: Record) -> Chart:
    run = record.view(verbose=True)
    flow = _flow(json.dumps(record.head["definitions"]))
    return Chart(replace(run, steps=[]), record.is_imported, [_node(flow, step) for step in run.steps])


@lru_cache(maxsize=8)
def _flow(definitions: str) -> Flow:
    """Compiling its templates takes far longer than the rest, and a live run is drawn again and again."""
    return flow_from(json.loads(definitions))


def _node(flow: Flow, step: StepRun) -> Node:
    return Node(
        id=step.id,
        uses=step.uses,
        state=step.state,
        reused=step.reused,
        seconds=step.seconds,
        tokens=step.tokens,
        error=step.error and step.error[:ERROR_CHARACTERS],
        within=parent_of(step.id),
        needs=_needs(flow, step.id),
        spans=[Span(each.state, each.time, each.seconds) for each in step.attempts or ()],
    )


def _needs(flow: Flow, path: str) -> list[str]:
    if path.endswith("]"):
        return []
    *outer, name = re.sub(r"\[\d+]", "", path).split("/")
    for each in outer:
        flow = flow.steps[each].flow or flow
    return [path.removesuffix(name) + need for need in flow.steps[name].needs]


def blocked(hub: Hub) -> list[Blocked]:
    """Steps of recent runs that only the person can move on. A run that was forked has been dealt with."""
    recent = runs.latest(hub, RECENT_RUNS)
    forked = {each.parent for each in recent}
    found = []
    for run in (each for each in recent if each.state == "waiting" and each.id not in forked):
        record = runs.load(hub, run.id)
        found += [
            Blocked(run, path, (history.last("error") or "It was cut off, and may have taken effect."))
            for path, history in record.paths.items()
            if path and history.state in ("failed", "interrupted") and not record.children.get(path)
        ]
    return found
