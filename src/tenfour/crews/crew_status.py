"""How a crew's run stands, task by task."""

from tenfour.core.common import daemon_state
from tenfour.core.common.records import to_datetime
from tenfour.core.hub import Hub
from tenfour.crews import base_commit, worktrees
from tenfour.crews.crew_records import Crew, CrewTask
from tenfour.flows.runs import budget
from tenfour.flows.runs.run_record import RUN, RunRecord, StepHistory
from tenfour.git import checkout


def of(hub: Hub, record: RunRecord) -> Crew:
    run_branch = base_commit.branch_of(hub, record)
    branches = (
        run_branch.branches() if run_branch and checkout.is_git(run_branch.root) else set()
    )  # It may be gone.
    with hub.read() as tx:
        spent = budget.spent(tx, record)
        has_errand = tx.value("SELECT 1 FROM errands JOIN runs ON seq = run WHERE runs.id = ?", record.id)
        is_served = daemon_state.pid(tx) or daemon_state.is_starting(tx)
    state = record[RUN].state
    if has_errand and state not in ("running", "completed"):
        state = "queued" if is_served else "interrupted"
    return Crew(
        id=record.id,
        flow=record.flow.label,
        state=state,
        time=to_datetime(record.entries[0].time),
        parent=record.head.get("parent"),
        branch=run_branch.branch if run_branch and run_branch.branch in branches else None,
        budget=budget.allowed(record),
        spent=spent,
        tasks=[
            _task(path, record[path], {f"tenfour/{worktrees.name_for(record.id, path)}"} & branches)
            for path in record.listing()
        ],
    )


def _task(path: str, history: StepHistory, kept: set[str]) -> CrewTask:
    details = [each.data.get("details", each.data) for each in reversed(history.entries)]
    return CrewTask(
        id=path,
        state="blocked" if history.state == "failed" else history.state,
        agent=next((each["agent"] for each in details if each.get("agent")), None)
        or (history.at_start("arguments") or {}).get("agent")
        if history.at_start("uses") == "goal"
        else None,
        sent_back=history.count("reworking"),
        commit=(history.last("details") or {}).get("commit"),
        kept=next(iter(kept), None),
        note=history.last("error") or history.last("feedback") or history.last("reason"),
    )
