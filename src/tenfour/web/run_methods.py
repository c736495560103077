"""The control room's methods for runs and plans.

The `replay` operations are never offered over a network, since they open files that the caller names and
load flows from them. The methods here take only a run's id, so they start no flow but one that has already
been run or planned on this machine. The room serves every project, so it prepares a fork, a resume or a
plan's run in a process that has the run's own variables.
"""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from tenfour.api import flow_runner, housekeeping
from tenfour.api.connection import Connection
from tenfour.api.declare import Operations, operation
from tenfour.config import limits
from tenfour.core.caller import Caller
from tenfour.core.home_wide.saved_environments import EnvironmentOwner
from tenfour.core.hub import Interrupt
from tenfour.crews.branches import worktrees
from tenfour.daemon import child_process
from tenfour.errors import Conflict, Invalid, NotFound, Refused
from tenfour.flows.definition import documents, flow_graph
from tenfour.flows.replay import charts, diffs, exports
from tenfour.flows.replay.charts import BlockedStep, Chart
from tenfour.flows.results import Difference, RunSummary, StepRun
from tenfour.flows.runs import budget, proposed_plans, run_store
from tenfour.flows.runs.run_record import RunRecord
from tenfour.git import checkout
from tenfour.render import flow_text
from tenfour.structs import Struct
from tenfour.web import live_tasks
from tenfour.web.live_tasks import LiveTask

UPLOAD_PREFIX = "file-"
UPLOADS_KEPT = 8


@dataclass
class RoomMemory:
    """What one server keeps between calls."""

    uploads: dict[str, RunRecord] = field(default_factory=dict)
    """The exported runs that the page has opened."""
    last_diff: tuple[tuple[str, str] | None, str] = (None, "")
    """The run and the diff that were last masked, and the result. Masking starts a process."""


class RunOutline(Chart):
    """A run's chart. The other fields are None for a run that was opened from a file."""

    folder: str | None = None
    branch: str | None = None
    """The branch that has a crew's accepted work."""
    undecided: list[BlockedStep] | None = None
    spent: dict[str, float] | None = None
    spent_budget: dict[str, float] | None = None
    """The parts of its budget that must be raised before it can go on."""


class PlanText(Struct):
    text: str
    code: str
    """This approves exactly this content of the plan's file."""


def _spent_parts(record: RunRecord, allowed: dict[str, float], spent: dict[str, float]) -> dict[str, float]:
    """Return the parts of a budget that keep a run from going on. The rest of it may need no launch."""
    was_refused = any(history.error_code == "budget_spent" for history in record.paths.values())
    return {
        part: amount
        for part, amount in allowed.items()
        if spent[part] >= amount and (part != "launches" or was_refused)
    }


def _readable(detail: Any, key: str = "") -> Any:
    """Copy an attempt's details, with each entry of a transcript as text. They may be a stranger's."""
    match key, detail:
        case "transcript", {"role": role, "text": text}:
            return {"role": role, "text": flow_text.transcript_text(role, text)}
        case "launches" | "transcript", list():
            return [_readable(each, key) for each in detail]
        case "" | "launches", dict():
            return {name: _readable(each, name) for name, each in detail.items()}
    return detail


# These run in a child process, which has the run's variables.


@contextmanager
def _as_user(home: Path, interrupt: Interrupt, agent_id: str, folder: str) -> Iterator[Caller]:
    with closing(housekeeping.open_hub(home, Path(folder))) as hub:
        yield Caller(hub, agent_id, folder, is_user=True, interrupt=interrupt)


def _fork(
    home: Path,
    interrupt: Interrupt,
    *,
    agent_id: str,
    folder: str,
    run: str,
    at: str | None,
    patch: dict[str, Any],
    keep: list[str],
) -> str:
    with _as_user(home, interrupt, agent_id, folder) as caller, flow_runner.open_runner(caller) as runner:
        return runner.fork(run_store.load(caller.hub, run), at=at, patch=patch, keep=keep, detach=True).id


def _resume(
    home: Path, interrupt: Interrupt, *, agent_id: str, folder: str, run: str, amounts: dict[str, float]
) -> str:
    with _as_user(home, interrupt, agent_id, folder) as caller, flow_runner.open_runner(caller) as runner:
        return runner.resume(run_store.load(caller.hub, run), budget=amounts, detach=True).id


def _start_plan(
    home: Path, interrupt: Interrupt, *, agent_id: str, folder: str, file: str, code: str | None
) -> str:
    with _as_user(home, interrupt, agent_id, folder) as caller:
        return Connection(caller).crew_work(Path(file), approve=code, detach=True).id


class RoomRunOperations(Operations):
    def __init__(self, caller: Caller, memory: RoomMemory) -> None:
        super().__init__(caller)
        self._memory = memory

    @operation("user")
    def room_runs(self, *, limit: int) -> list[RunSummary]:
        """List runs, newest first."""
        return run_store.latest(self._hub, limit)

    @operation("user")
    def room_run(self, run: str) -> RunOutline:
        """Give a run in outline, with what the user can do about it."""
        record = self._record(run)
        chart = charts.of(record)
        if record.is_imported:
            return RunOutline(run=chart.run, imported=True, nodes=chart.nodes)
        branch = worktrees.branch_of(self._hub, record)
        has_branch = branch and checkout.is_git(branch.root) and branch.exists
        summary = RunSummary(**{name: getattr(chart.run, name) for name in RunSummary._fields})
        with self._hub.read() as tx:
            spent = budget.spent(tx, record)
        return RunOutline(
            run=chart.run,
            imported=False,
            nodes=chart.nodes,
            folder=record.head["folder"],
            branch=branch.name if branch and has_branch else None,
            undecided=charts.undecided(summary, record),
            spent=spent,
            spent_budget=_spent_parts(record, budget.allowed(record), spent),
        )

    @operation("user")
    def room_task(self, run: str, step: str) -> LiveTask:
        """Say who works on a task that is under way, and how far it has come."""
        record = run_store.load(self._hub, run)
        return live_tasks.describe(self._hub, record, record.path_of(step))

    @operation("user")
    def room_task_diff(self, run: str, step: str) -> str:
        """Give what a task that is under way has changed so far, with the run's secrets masked."""
        record = run_store.load(self._hub, run)
        if not (diff := live_tasks.unmasked_diff(self._hub, record, record.path_of(step))):
            return ""
        key, masked = self._memory.last_diff
        if key != (record.id, diff):
            names = sorted({name for each in record.flow.all_steps() for name in each.secrets})
            masked = self._call_with_variables(record, live_tasks.mask_diff, diff=diff, secret_names=names)
            self._memory.last_diff = ((record.id, diff), masked)
        return masked

    @operation("user")
    def room_step(self, run: str, step: str) -> StepRun:
        """Give one step in full."""
        record = self._record(run)
        found = record.view(record.path_of(step), verbose=True).steps[0]
        attempts = [each._replace(details=_readable(each.details)) for each in found.attempts or ()]
        return found._replace(attempts=attempts)

    @operation("user")
    def room_diff(self, a: str, b: str) -> list[Difference]:
        """Compare two runs, step by step."""
        return diffs.between(self._record(a), self._record(b), unified=False)

    @operation("user")
    def room_open(self, name: str, text: str) -> str:
        """Read the contents of an exported run, and give an id by which it can be looked at but not run."""
        record = exports.parse(text.removeprefix("\ufeff"), limits.validate_label(name, "file's name"))
        self._memory.uploads[run := UPLOAD_PREFIX + exports.approval_code(record, record.flow)] = record
        for oldest in list(self._memory.uploads)[:-UPLOADS_KEPT]:
            self._memory.uploads.pop(oldest, None)
        return run

    @operation("user")
    def room_fork(
        self, run: str, *, at_step: str | None = None, patch: str = "", keep: list[str] | None = None
    ) -> str:
        """Start a fork of a run on this machine, and give its id.

        patch: A JSON merge patch for the input. It is never a file's name.
        keep: Steps to reuse, even if the patch would change them.
        """
        changes = documents.from_json(patch.strip() or "{}", "patch")
        if not isinstance(changes, dict):
            raise Invalid('The patch is not an object. Write it as {"name": "value"}.')
        record = run_store.load(self._hub, run)
        return self._call_with_variables(
            record,
            _fork,
            agent_id=self._me,
            run=record.id,
            at=at_step or None,
            patch=changes,
            keep=keep or [],
        )

    @operation("user")
    def room_resume(self, run: str, *, raised: dict[str, Any] | None = None) -> None:
        """Have the background process go on with a run. It is refused while the run's budget is spent.

        raised: New amounts for parts of the budget.
        """
        record = run_store.load(self._hub, run)
        amounts = flow_graph.parse_budget(raised or {})
        with self._hub.read() as tx:
            spent = budget.spent(tx, record)
        for part in _spent_parts(record, budget.allowed(record) | amounts, spent):
            used = budget.format_amount(part, spent[part])
            raise Invalid(f"The run has already spent {used}. Raise its budget above that.")
        self._call_with_variables(record, _resume, agent_id=self._me, run=record.id, amounts=amounts)

    @operation("user")
    def room_decide(self, run: str, step: str, *, action: Literal["retry", "skip"], attempts: int) -> None:
        """Retry or skip a blocked step, unless it has been tried again since the user saw it.

        attempts: How often it had been started then.
        """
        if run_store.load(self._hub, run)[step].count("running") != attempts:
            raise Conflict(f"{step} has been tried again meanwhile. Look at how that went, and then decide.")
        if action == "retry":
            Connection(self._caller).crew_retry(step, run=run)
        else:
            Connection(self._caller).crew_skip(step, run=run)

    @operation("user")
    def room_plan(self, run: str) -> PlanText:
        """Give the plan that this planning run made, as its file is now."""
        try:
            self._start_plan(run, code=None)
        except Refused as refusal:  # Without a code, `crew work` only shows the plan.
            if "approve" in refusal.details:
                return PlanText(refusal.details["plan"], refusal.details["approve"])
            raise
        raise AssertionError("A plan was started without approval.")

    @operation("user")
    def room_approve_plan(self, run: str, *, code: str) -> str:
        """Start the plan that this planning run made, and give the new run's id.

        code: The one that came with the text that the user read.
        """
        try:
            return self._start_plan(run, code=code)
        except Refused as refusal:
            if "approve" in refusal.details:
                raise Conflict("The plan was edited meanwhile. Close this, and review it again.") from None
            raise

    @operation("user")
    def room_dismiss_plan(self, run: str) -> None:
        """Stop asking about a plan. Its file stays."""
        with self._hub.write() as tx:
            proposed_plans.dismiss(tx, run)

    def _start_plan(self, run: str, *, code: str | None) -> str:
        with self._hub.read() as tx:
            files = [plan.file for plan in proposed_plans.waiting(tx) if plan.run == run]
        if not files:
            raise NotFound("That plan no longer waits: it was started, replaced or removed. See Runs.")
        record = run_store.load(self._hub, run)
        return self._call_with_variables(record, _start_plan, agent_id=self._me, file=files[0], code=code)

    def _call_with_variables(self, record: RunRecord, function: Callable[..., str], **arguments: Any) -> str:
        """Call a function in a process that has a run's variables. It is also given the run's folder."""
        folder = record.head["folder"]
        result: str = child_process.call(
            function,
            {"folder": folder, **arguments},
            saved=child_process.environment_of(self._hub, EnvironmentOwner("run", record.id), record.id),
            home=self._hub.store.home,
            folder=folder,
            interrupt=self._caller.interrupt,
        )
        return result

    def _record(self, run: str) -> RunRecord:
        if not run.startswith(UPLOAD_PREFIX):
            return run_store.load(self._hub, run)
        if record := self._memory.uploads.get(run):
            return record
        raise NotFound("That replay is no longer open. Open its file again, under Runs.")
