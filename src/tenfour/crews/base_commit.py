"""Where a run's commits begin: at the checkout's HEAD or, for a fork, with just the tasks that it reuses."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tenfour.config import names
from tenfour.core.hub import Hub
from tenfour.crews import worktrees
from tenfour.crews.worktrees import RunBranch
from tenfour.flows.definition.flow_graph import Flow
from tenfour.flows.runs.run_record import RunEntry, RunRecord
from tenfour.flows.steps import step_context
from tenfour.git import checkout, git_cli


def makes_commits(flow: Flow) -> bool:
    return any(step.uses == "goal" and "files" in step.arguments for step in flow.all_steps())


def for_new_run(flow: Flow, folder: Path, tell: Callable[[str], None]) -> dict[str, Any]:
    """What the head of the record holds. A run in which no goal has `files` needs no repository."""
    if not makes_commits(flow):
        return {}
    base = worktrees.starting_commit(folder)
    if any(not change.untracked for change in git_cli.uncommitted(checkout.root(str(folder))).values()):
        tell(f"Warning: workers start from commit {base[:8]}, and will not see your uncommitted changes.")
    return {"base": base}


def for_fork(
    hub: Hub, parent: RunRecord, flow: Flow, folder: Path, at: str | None, reused: list[RunEntry]
) -> tuple[dict[str, Any], list[RunEntry]]:
    if "base" not in parent.head:
        return for_new_run(flow, folder, lambda _: None), reused
    site = {"base": parent.head["base"]}
    run_branch = RunBranch(hub.store.home, names.new_id(), site | {"folder": str(folder)})
    restored, reused = run_branch.rebuild(reused)
    began = [end.data.get("details", {}).get("start") for _, end in parent[at].attempts()] if at else []
    return site | {"restored": restored, "starts": {at: began[0]} if began else {}}, reused


def branch_of(hub: Hub, record: RunRecord) -> RunBranch | None:
    return RunBranch(hub.store.home, record.id, record.head) if "base" in record.head else None


def clean_up(hub: Hub, record: RunRecord) -> None:
    """End what a dead driver left running, and put its worktrees away."""
    step_context.kill_leftovers(record)
    if run_branch := branch_of(hub, record):
        run_branch.clear()


@contextmanager
def in_use(hub: Hub, record: RunRecord, tell: Callable[[str], None]) -> Iterator[None]:
    if run_branch := branch_of(hub, record):
        clean_up(hub, record)
        if not run_branch.has_branch and run_branch.tip() != record.head["base"]:
            run_branch.advance(run_branch.tip())
    yield
    if run_branch:
        run_branch.clear()
        if run_branch.has_branch:
            tell(f"Accepted work is on the branch {run_branch.branch}.")
