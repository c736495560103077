"""What crews add to the flow engine: the `goal` step, a run's base commit, and the clean-up of worktrees.

A run whose tasks own files starts from the checkout's HEAD. A fork starts from the same commit as its parent,
with the commits of just the tasks that it reuses.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import dropwhile
from pathlib import Path
from typing import Any

from tenfour.config import names
from tenfour.core.projects import trust
from tenfour.crews import approvals, board_work, check_runner, plans
from tenfour.crews.branches import kept_files, pull_requests, worktrees
from tenfour.crews.branches.worktrees import RunBranch
from tenfour.crews.tasks import TaskRunner, TaskSpec
from tenfour.flows import values
from tenfour.flows.definition.flow_graph import Flow, Step
from tenfour.flows.extension_point import FlowExtension
from tenfour.flows.runs import budget, masking
from tenfour.flows.runs.run_record import RunEntry, RunRecord
from tenfour.flows.steps import step_context
from tenfour.flows.steps.step_context import RunEnvironment, StepContext
from tenfour.git import checkout, git_cli


def goal(
    context: StepContext,
    agent: str,
    goal: str,
    results: dict[str, Any] | None = None,
    files: list[str] | None = None,
    check: list[Any] | str | None = None,
    review: str | None = None,
    attempts: int = 3,
) -> Any:
    """Have an agent or a launched worker do it, and give the answer: as text or, under a schema, as JSON."""
    for name, value in {
        "agent": agent,
        "goal": goal,
        "files": files,
        "check": check,
        "review": review,
    }.items():
        values.require_utf8(value, f"Its argument {name}")
    context.history = _with_exact_answer(context)
    spec = TaskSpec(
        agent=agent,
        goal=goal,
        # The flow did not ask for these, so bytes in them that are not UTF-8 must not fail the step.
        results=values.map_strings(results or {}, values.escape_surrogates),
        files=files,
        check=plans.current_check(check),
        review=review,
        attempts=attempts,
    )
    context.history = _since_last_edit(context)
    if board_work.HEAD_KEY in context.record.head:
        return board_work.BoardStep(context, spec).run()
    return TaskRunner(context, spec).run()


def _with_exact_answer(context: StepContext) -> list[RunEntry]:
    """Return the task's history with the exact answer of its latest claim, unless that was sent back."""
    turns = [entry for entry in context.history if entry.state in ("claimed", "reworking")]
    if not turns or (claim := turns[-1]).state != "claimed":
        return context.history
    answer = masking.require_whole(masking.restored(claim.data, "answer", claim.step, context.secrets))
    exact = claim._replace(data=claim.data | {"answer": answer})
    return [exact if entry is claim else entry for entry in context.history]


def _since_last_edit(context: StepContext) -> list[RunEntry]:
    """Return the task's history since the user last edited it.

    An edited task keeps its files, but the conversation, the answer and the feedback were about another task.
    """
    current = context.record[context.path].at_start("arguments")
    history = context.history
    for number in reversed(range(len(history))):
        if history[number].state == "running" and history[number].data.get("arguments") != current:
            return list(dropwhile(lambda entry: entry.state != "running", history[number + 1 :]))
    return history


class CrewExtension(FlowExtension):
    """Lets a flow have goals."""

    def __init__(self, *, by_tool: bool = False) -> None:
        """`by_tool` says that a model's tool call asks for the run, which limits its launches."""
        self._is_by_tool = by_tool

    def step_functions(self) -> dict[str, Callable[..., Any]]:
        return {"goal": goal}

    def only_waits(self, step: Step) -> bool:
        return approvals.is_approval(step)

    def check_output(self, flow: Flow, step: Step, output: Any) -> None:
        if approvals.is_approval(step):
            approvals.require_not_ignored(flow, step, output)

    def prepare_run(self, environment: RunEnvironment, flow: Flow) -> dict[str, Any]:
        head = _base_commit(flow, environment.folder)
        if head:
            _require_trust(environment)
        if head and _has_uncommitted_changes(environment.folder):
            environment.tell(
                f"Warning: workers start from commit {head['base'][:8]}, "
                "and will not see your uncommitted changes."
            )
        return head | self._nesting(environment, flow)

    def prepare_fork(
        self,
        environment: RunEnvironment,
        parent: RunRecord,
        flow: Flow,
        *,
        at: str | None,
        reused: list[RunEntry],
    ) -> tuple[dict[str, Any], list[RunEntry]]:
        nesting = self._nesting(environment, flow)
        if makes_commits(flow):
            _require_trust(environment)
        if "base" not in parent.head:
            return _base_commit(flow, environment.folder) | nesting, reused
        base = parent.head["base"]
        branch = RunBranch(
            environment.hub.store.home, names.new_id(), {"base": base, "folder": str(environment.folder)}
        )
        restored, reused = branch.rebuild(reused)
        starts = [end.data.get("details", {}).get("start") for _, end in parent[at].attempts()] if at else []
        head = {"base": base, "restored": restored, "starts": {at: starts[0]} if starts else {}}
        return head | nesting, reused

    def _nesting(self, environment: RunEnvironment, flow: Flow) -> dict[str, Any]:
        """Return how deep among workers a run with goals starts. Refuse one that is too deep."""
        if not any(step.uses == "goal" for step in flow.all_steps()):
            return {}
        with environment.hub.read() as tx:
            depth = budget.require_depth(tx, environment.hub.settings, environment.agent_id)
        return {"depth": depth, "by_tool": self._is_by_tool or depth > 0}

    @contextmanager
    def while_running(self, environment: RunEnvironment, record: RunRecord) -> Iterator[None]:
        branch = worktrees.branch_of(environment.hub, record)
        if branch:
            step_context.kill_leftovers(record)
            branch.clear()
            if not branch.exists and branch.tip() != record.head["base"]:  # A fork, with reused commits.
                branch.advance(branch.tip())
        with check_runner.sharing_results(record):
            yield
        if branch:
            branch.clear()
            if branch.exists:
                environment.tell(f"Accepted work is on the branch {branch.name}.")
            for path in record.listing():
                if folder := branch.kept_folder(path):
                    environment.tell(kept_files.describe(path, folder))
            pull_requests.open_if_wanted(environment.hub.store.home, record, branch)

    def clean_up(self, environment: RunEnvironment, record: RunRecord) -> None:
        if branch := worktrees.branch_of(environment.hub, record):
            branch.clear()


def makes_commits(flow: Flow) -> bool:
    """Tell whether any goal has `files`. A run of any other flow needs no repository."""
    return any(step.uses == "goal" and "files" in step.arguments for step in flow.all_steps())


def _base_commit(flow: Flow, folder: Path) -> dict[str, Any]:
    """Return the `base` for the head of the record, if the run needs one."""
    return {"base": worktrees.starting_commit(folder)} if makes_commits(flow) else {}


def _require_trust(environment: RunEnvironment) -> None:
    """Refuse the run before it starts if the project has commands that the user has not trusted."""
    trust.project_settings(environment.hub.store, environment.folder)


def _has_uncommitted_changes(folder: Path) -> bool:
    return any(not change.untracked for change in git_cli.uncommitted(checkout.root(str(folder))).values())
