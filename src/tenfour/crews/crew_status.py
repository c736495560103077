"""The records that crew operations return, and the status of a run as read from its record."""

from tenfour.core import daemon_state
from tenfour.core.hub import Hub
from tenfour.core.records import to_datetime
from tenfour.crews import worktrees
from tenfour.flows.results import RunSummary
from tenfour.flows.runs import budget, run_store
from tenfour.flows.runs.run_record import RUN, RunRecord, StepHistory
from tenfour.git import checkout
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


def of(hub: Hub, record: RunRecord) -> Crew:
    """Return the status of a run."""
    branch = worktrees.branch_of(hub, record)
    branches = branch.branches() if branch and checkout.is_git(branch.root) else set()  # It may be gone.
    with hub.read() as tx:
        spent = budget.spent(tx, record)
        is_queued = run_store.has_queued_actions(tx, record.id)
        has_daemon = daemon_state.pid(tx) or daemon_state.is_starting(tx)
    state = record[RUN].state
    if is_queued and state not in ("running", "completed"):
        state = "queued" if has_daemon else "interrupted"
    return Crew(
        id=record.id,
        flow=record.flow.label,
        state=state,
        time=to_datetime(record.entries[0].time),
        parent=record.head.get("parent"),
        branch=branch.name if branch and branch.name in branches else None,
        budget=budget.allowed(record),
        spent=spent,
        tasks=[
            _task(path, record[path], {f"tenfour/{worktrees.name_for(record.id, path)}"} & branches)
            for path in record.listing()
        ],
    )


def _agent_of(history: StepHistory) -> str | None:
    """Return the agent that last worked on a goal, or else the one that the goal names."""
    if history.at_start("uses") != "goal":
        return None
    for entry in reversed(history.entries):
        if agent := entry.data.get("details", entry.data).get("agent"):
            return str(agent)
    named: str | None = (history.at_start("arguments") or {}).get("agent")
    return named


def _task(path: str, history: StepHistory, kept: set[str]) -> CrewTask:
    return CrewTask(
        id=path,
        state="blocked" if history.state == "failed" else history.state,
        agent=_agent_of(history),
        sent_back=history.count("reworking"),
        commit=(history.last("details") or {}).get("commit"),
        kept=next(iter(kept), None),
        note=history.last("error") or history.last("feedback") or history.last("reason"),
        error_code=history.error_code if history.state == "failed" else None,
    )
