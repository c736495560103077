"""The records that crew operations return, and the status of a run as read from its record."""

from functools import cache

from tenfour.core import presence
from tenfour.core.agents import identity
from tenfour.core.home_wide import daemon_state
from tenfour.core.hub import Hub
from tenfour.core.projects import project_lookup
from tenfour.core.records import to_datetime
from tenfour.core.requests import lifecycle
from tenfour.crews import plans
from tenfour.crews.branches import checkout_watch, pull_requests, worktrees
from tenfour.errors import NotFound
from tenfour.flows.results import RunSummary
from tenfour.flows.runs import budget, run_store
from tenfour.flows.runs.run_record import ACTIVE_STATES, RUN, RunRecord, StepHistory
from tenfour.git import checkout
from tenfour.store.database import Transaction
from tenfour.structs import Struct


class CrewTask(Struct):
    id: str
    state: str
    """Its step's state, except that a failed one is `blocked`, and one that stayed on the board is `left`."""
    agent: str | None
    """The address of whoever works on it, or last did."""
    sent_back: int
    commit: str | None
    kept: str | None
    """The branch that holds its unmerged work."""
    note: str | None
    """Why it was last sent back, or is blocked."""
    error_code: str | None = None
    """Why it is blocked, as a code, such as `budget_spent`."""
    unverified: str | None = None
    """Why no check has proved a completed task, as a code, such as `check_proves_nothing`."""
    reviewer: str | None = None
    """The address of the worker that is reviewing it."""
    stuck: bool = False
    """Whether its agent or its reviewer has been silent for `work.stuck_after`."""
    kept_files: str | None = None
    """The folder that holds those of its files that could not be committed."""
    checkout_changes: list[str] | None = None
    """The files and refs of the user's own checkout that changed while its workers ran."""


class Crew(RunSummary):
    branch: str | None
    budget: dict[str, float]
    spent: dict[str, float]
    tasks: list[CrewTask]
    pull_request: str | None = None
    """The address of the pull request that `--pr` opened."""
    pull_request_error: str | None = None
    """Why it could not be opened."""


class CrewPlan(Struct):
    file: str
    plan: str
    """The plan as the user is shown it."""


def latest_run(hub: Hub, folder: str) -> str:
    """Return the id of the latest run with goals in the folder's project.

    Planning that has ended counts only if there is no other run, so a new plan does not hide a crew.
    """
    project_of = cache(lambda each: project_lookup.of_folder(hub.store, each).id)
    with hub.read() as tx:
        runs = run_store.with_goals(tx)
    runs.sort(key=lambda run: run.flow.startswith(f"{plans.PLANNING}@") and not run.is_driven)
    for run in runs:
        with hub.read() as tx:
            head, _ = run_store.entry_data(tx, run.head)
        if project_of(head["folder"]) == project_of(folder):
            return run.id
    raise NotFound(
        "No crew has worked in this project yet. Begin with `tenfour crew plan`, or name a run from "
        "`tenfour replay list`."
    )


def of(hub: Hub, record: RunRecord) -> Crew:
    """Return the status of a run."""
    branch = worktrees.branch_of(hub, record)
    branches = branch.branches() if branch and checkout.is_git(branch.root) else set()  # It may be gone.
    tasks = [
        _task(path, record[path], {f"tenfour/{worktrees.name_for(record.id, path)}"} & branches)
        for path in record.listing()
    ]
    if branch:
        tasks = [each._replace(kept_files=branch.kept_folder(each.id)) for each in tasks]
    pull_request, pull_request_error = pull_requests.outcome(hub.store.home, record.id)
    with hub.expire_and_read() as tx:
        tasks = [
            _with_workers(tx, record.id, each) if each.state in ACTIVE_STATES else each for each in tasks
        ]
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
        tasks=tasks,
        pull_request=pull_request,
        pull_request_error=pull_request_error,
    )


def _with_workers(tx: Transaction, run_id: str, task: CrewTask) -> CrewTask:
    """Add who works on a task now, which the record does not hold until they have answered."""

    def if_live(name: str) -> str | None:
        return name if presence.can_work(tx, identity.find(tx, name)) else None

    def is_stuck(name: str | None) -> bool:
        # An author that waits for its check or its review is silent too, but owes no answer.
        agent_id = identity.find(tx, name.removeprefix("@")) if name else None
        return bool(agent_id and lifecycle.owned_by(tx, agent_id) and presence.is_stuck(tx, agent_id))

    agent = if_live(worktrees.name_for(run_id, task.id)) or task.agent
    reviewer = if_live(worktrees.name_for(run_id, task.id, "review"))
    return task._replace(agent=agent, reviewer=reviewer, stuck=is_stuck(agent) or is_stuck(reviewer))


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
    state = "blocked" if history.state == "failed" else history.state
    if why_left := (history.last("details") or {}).get("left"):
        state = "left"
    return CrewTask(
        id=path,
        state=state,
        agent=_agent_of(history),
        sent_back=history.count("reworking"),
        commit=(history.last("details") or {}).get("commit"),
        unverified=(history.last("details") or {}).get("unverified") if history.is_finished else None,
        kept=next(iter(kept), None),
        checkout_changes=checkout_watch.changes_during(history) or None,
        note=why_left or history.last("error") or history.last("feedback") or history.last("reason"),
        error_code=history.error_code if history.state == "failed" else None,
    )
