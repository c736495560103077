"""A crew that works from the project's board.

The tasks that nobody owns become a plan, which the user approves like any other. Each step claims its task
only when its turn comes, so live agents can take from the same board meanwhile. It then goes the way of every
crew task, and its outcome is the board's answer. A step never waits for a live agent: a task that it cannot
have stays on the board.
"""

from collections.abc import Callable
from dataclasses import replace
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any, NamedTuple

from tenfour.config import limits
from tenfour.core import agent_lifecycle
from tenfour.core.actions import board_actions
from tenfour.core.agents import identity, sessions
from tenfour.core.caller import Caller
from tenfour.core.files import edits
from tenfour.core.hub import Interrupt
from tenfour.core.mail import deliveries, messages
from tenfour.core.projects import trust
from tenfour.core.records import Task
from tenfour.core.requests import board, dependencies, lifecycle, request_owners
from tenfour.core.requests.dependencies import TaskWork
from tenfour.crews import plans
from tenfour.crews.branches import worktrees
from tenfour.crews.tasks import TaskRunner, TaskSpec
from tenfour.errors import Conflict, NotFound, TenfourError
from tenfour.flows.definition.flow_graph import Flow
from tenfour.flows.definition.templates import literal
from tenfour.flows.runs.run_record import error_code_of
from tenfour.flows.steps.step_context import StepContext
from tenfour.git import checkout
from tenfour.store.database import Transaction

HEAD_KEY = "board"
"""The head of a run's record has this key if the run's steps are tasks of the board."""
MAX_TASKS = 200
ANY_FILE = ["**"]
_STEP_PREFIX = "task-"


class BoardPlan(NamedTuple):
    flow: Flow
    remark: str
    """What the user is told under the plan."""


def plan(caller: Caller, workers: list[str]) -> BoardPlan:
    """Turn the tasks that a crew could finish by itself into a plan, in which the workers take turns."""
    listed = board_actions.list_tasks(caller)
    chosen = _within_reach(listed)[:MAX_TASKS]
    if not chosen:
        raise Conflict("No task on the board is ready. See `tenfour task list`.")
    with caller.hub.read() as tx:
        headers = [messages.find(tx, caller.agent_id, task.id) for task in chosen]
        texts = {header.id: messages.load(tx, header).body for header in headers}
    check = trust.project_settings(caller.hub.store, Path(caller.folder)).check
    steps: list[dict[str, Any]] = [
        {
            "id": _STEP_PREFIX + task.id,
            "goal": literal(
                f"{texts[task.id].strip()}\n\n{task.sender} put this task on the project's board."
            ),
            "agent": literal(workers[number % len(workers)]),
            "depends_on": [_STEP_PREFIX + each for each in task.after if each in texts],
            "files": [literal(each) for each in task.files],
            "attempts": plans.ATTEMPTS,
        }
        for number, task in enumerate(chosen)
    ]
    value = {"name": "board", "version": "1.0.0", "budget": {"launches": plans.ATTEMPTS * len(steps)}}
    plans.order_overlapping(value | {"steps": steps}, caller.folder)
    is_repository = checkout.is_git(checkout.root(caller.folder))
    for step in steps:
        if is_repository:
            step["files"] = step["files"] or ANY_FILE
        elif not step["files"]:  # With no repository, a worker can only answer.
            del step["files"]
        if check:
            step["check"] = check
    remarks = ["These are tasks of the project's board. One that a live agent claims first is left to it."]
    if left_out := sum(task.state == "queued" for task in listed) - len(chosen):
        remarks.append(f"The board keeps {limits.counted(left_out, 'more task')} for a later run.")
    if not check:
        remarks.append("Warning: the project has no check, so nothing will test the work.")
    return BoardPlan(plans.build("The board", value | {"steps": steps}), "\n".join(remarks))


def _within_reach(listed: list[Task]) -> list[Task]:
    """Return the unowned tasks that wait only for each other, each after those that it needs."""
    unfinished = {task.id: task for task in listed}
    needs = {task.id: [each for each in task.after if each in unfinished] for task in listed}
    chosen: dict[str, Task] = {}
    for task_id in TopologicalSorter(needs).static_order():
        task = unfinished[task_id]
        if (
            task.state == "queued"
            and not task.held_back_by
            and all(each in chosen for each in needs[task_id])
        ):
            chosen[task_id] = task
    return list(chosen.values())


class _Left(Exception):
    """The step cannot have its task, or has lost it. The message says why."""


class BoardStep:
    """One step of a run from the board.

    The claim belongs to an agent of its own, and not to the worker, which could then complete the task before
    its check had passed.
    """

    def __init__(self, context: StepContext, spec: TaskSpec) -> None:
        self._context, self._spec, self._hub = context, spec, context.hub
        self._name = worktrees.name_for(context.run_id, context.path, "crew")
        with self._hub.write(durable=False) as tx:
            task = messages.by_id(tx, context.path.removeprefix(_STEP_PREFIX))
            if task is None:
                raise NotFound("Its task is no longer on the board. Skip it.")
            self._task = task
            agent_id = identity.register(tx, self._name)
            session_id = agent_lifecycle.begin_script_session(tx, agent_id, self._hub.process_token())
            self._session = sessions.Session(session_id, agent_id)
            worker_id = identity.register(tx, worktrees.name_for(context.run_id, context.path))
            identity.retire(tx, worker_id)  # It is listed only once it is launched.
            edits.mark_as_one_job(tx, agent_id, worker_id)

    def run(self) -> Any:
        """Claim the task, have it done, and answer it. Return the step's output."""
        context = self._context
        try:
            with self._hub.read() as tx:
                status = lifecycle.status_of(tx, self._task)
            ended_here = status.state if status.owner_id == self._session.agent_id else None
            if ended_here == "completed":  # A crash has come between the answer and its record.
                return self._do(self._spec)
            task = self._claim(reopens=ended_here == "failed")
            results = {f"{each.sender}'s answer to task {each.id}": each.text for each in task.answers}
            context.mark = self._while_owned(context.mark)
            output = self._do(replace(self._spec, results=context.secrets.mask(results)))
            self._respond("completed", self._answer(output), self._work())
            return output
        except _Left as reason:
            context.details["left"] = str(reason)
            return None
        except TenfourError as error:
            is_workers_fault = error_code_of(error) in ("other", "permission_refused")
            if is_workers_fault and "launches" in context.details and not context.stopped.is_set():
                self._respond("failed", context.secrets.mask_error(str(error)))
            raise
        finally:
            self._hub.retry_cleanup(self._leave)

    def _do(self, spec: TaskSpec) -> Any:
        return TaskRunner(self._context, replace(spec, must_change=spec.files != ANY_FILE)).run()

    def _claim(self, *, reopens: bool) -> Task:
        context = self._context
        caller = Caller(
            self._hub,
            self._session.agent_id,
            str(context.folder),
            is_user=False,
            interrupt=Interrupt(),
            session_id=self._session.id,
        )
        try:
            if reopens:
                board_actions.retry(caller, self._task.id)
            self._require_earlier_work(caller)
            task = board_actions.claim(caller, self._task.id)
        except Conflict as error:
            raise _Left(str(error)) from None
        with self._hub.write(durable=False) as tx:
            identity.retire(tx, self._session.agent_id)  # It says nothing, and must not be taken for stuck.
        return task

    def _require_earlier_work(self, caller: Caller) -> None:
        """Leave a task that builds on work which the run's branch lacks, whether that is committed or not."""
        record = self._context.record
        branch = worktrees.branch_of(self._hub, record)
        if branch and (missing := board_actions.missing_work(caller, self._task.id, branch.tip())):
            raise _Left(f"{' '.join(missing)} Then start another run.")
        with self._hub.read() as tx:
            task = board.view(tx, self._session.agent_id, self._task)
            for each in task.answers:
                was_left = "left" in (record[_STEP_PREFIX + each.id].last("details") or {})
                if was_left and board.files_of(tx, messages.find(tx, self._session.agent_id, each.id)):
                    raise _Left(
                        f"It builds on task {each.id}, which {each.sender} did outside this run. "
                        "Start another run once that work is committed here."
                    )

    def _while_owned(self, mark: Callable[..., None]) -> Callable[..., None]:
        """Make each stage end the step if its task was cancelled or taken back, so that it is not merged."""

        def checked(state: str, **data: Any) -> None:
            with self._hub.read() as tx:
                if not self._is_owner(tx):
                    raise _Left(f"Task {self._task.id} was cancelled or taken back, so it was not merged.")
            mark(state, **data)

        return checked

    def _is_owner(self, tx: Transaction) -> bool:
        return self._task in lifecycle.owned_by(tx, self._session.agent_id)

    def _answer(self, output: str) -> str:
        """Return the worker's answer, with where its work is, since that is in nobody's checkout yet."""
        context = self._context
        answer: str = context.secrets.mask(output).strip() or "Done."
        branch = worktrees.branch_of(self._hub, context.record)
        if branch and (commit := context.details.get("commit")):
            return f"The work is commit {commit[:12]}, on the branch {branch.name}.\n{answer}"
        return answer

    def _work(self) -> TaskWork | None:
        """Return the task's commit. One that changed nothing stands on all that the run has merged."""
        branch = worktrees.branch_of(self._hub, self._context.record)
        if branch is None:
            return None
        commit = self._context.details.get("commit") or branch.tip()
        return TaskWork(checkout.common_folder(branch.root), commit)

    def _respond(
        self, response: request_owners.ResponseKind, text: str, work: TaskWork | None = None
    ) -> None:
        with self._hub.write() as tx:
            if self._is_owner(tx):
                dependencies.set_work(tx, self._task, work)
                body = limits.truncate_body(text)
                request_owners.respond(tx, self._session.agent_id, self._task, response, text=body)

    def _leave(self, tx: Transaction) -> None:
        """Put the task back if it is still open, and take the step's agents off the list."""
        request_owners.return_to_board(tx, self._session.agent_id)
        agent_lifecycle.end_session(tx, self._session)
        identity.retire(tx, self._session.agent_id)
        worker_id = identity.find(tx, worktrees.name_for(self._context.run_id, self._context.path))
        for agent_id in filter(None, [self._session.agent_id, worker_id]):
            unread = deliveries.peek(tx, deliveries.Selection(agent_id))
            deliveries.confirm(tx, agent_id, [each.id for each in unread if each.kind == "notice"])
