"""Operations on crews. A crew's work is a run of a flow, so these add only what is particular to it."""

import os
from typing import TYPE_CHECKING, Literal

from tenfour.api.declare import StrPath, operation
from tenfour.api.flow_runner import JsonObject, WithFlows
from tenfour.config import limits
from tenfour.errors import Invalid, NotFound, Refused, TenfourError
from tenfour.structs import as_json
from tenfour.system import filesystem

if TYPE_CHECKING:
    from tenfour.crews.crew_status import Crew, CrewPlan
    from tenfour.flows.definition.flow_graph import Flow
    from tenfour.flows.runs.run_record import RunRecord

PLAN = "crew.yaml"


class CrewOperations(WithFlows):
    @operation("local")
    def crew_plan(
        self,
        brief: StrPath,
        *,
        file: StrPath = PLAN,
        worker: list[str] | None = None,
        planner: str | None = None,
        reviewer: str | None = None,
    ) -> "CrewPlan":
        """Have a planner turn a brief into a flow file of tasks, which you can edit. No work starts.

        brief: A file, or the brief itself.
        file: Where to write the plan. The default is crew.yaml.
        worker: A host or worker to give tasks to. Repeat it for several. The default is the first installed.
        planner: Who plans. The default is the first worker.
        reviewer: Who reviews each task. The default is the last worker, in a conversation of its own.
        """
        from tenfour.crews import assignees, plans
        from tenfour.crews.crew_status import CrewPlan
        from tenfour.workers import launching

        text = self._read_brief(brief)
        target = self._path(file)
        if target.exists() or not target.parent.is_dir() or target.suffix.lower() not in (".yaml", ".yml"):
            raise Invalid(
                f"{target} must be a new .yaml file in a folder that exists. Remove it, or use --file."
            )
        workers = [launching.choose(self._hub.settings, each).name for each in worker or [""]]
        for each in filter(None, [planner, reviewer]):
            assignees.require_known(self._hub, each)
        planning = plans.planning(planner or workers[0], workers)
        with self._runner() as runner:
            run = runner.start(planning, {"brief": text}).view()
        if run.state != "completed":  # Resuming it would write no file.
            raise TenfourError(
                f"No plan was made. {run.reason or 'It was stopped.'}\n"
                f"Look closer with `tenfour replay inspect {run.id} --verbose`, then plan again."
            )
        plan = plans.as_flow(run.output, text, workers, reviewer or workers[-1], str(self._path()))
        target.write_text(plans.as_yaml(plan), encoding="utf-8")
        return CrewPlan(str(target), self._format_plan(self._load_flow(target)))

    def _format_plan(self, flow: "Flow") -> str:
        from tenfour.crews import plans
        from tenfour.render import crew_text

        return crew_text.format_plan(flow, plans.warnings(flow, str(self._path()), self._hub.settings))

    def _read_brief(self, given: StrPath) -> str:
        if isinstance(given, str) and len(given.split()) != 1 and not os.path.isfile(self._path(given)):
            text = given
        else:
            text = filesystem.read_text(self._path(given), limits.FLOW_BYTES)
        if not text.strip() or len(text) > limits.BRIEF_CHARACTERS:
            raise Invalid(
                f"The brief is empty, or over the limit of {limits.BRIEF_CHARACTERS:,} characters. "
                "Say what is to be built, and point to the repository's files for the rest."
            )
        return text.replace("\r\n", "\n").replace("\r", "\n")

    @operation("local")
    def crew_work(
        self,
        plan: StrPath = PLAN,
        *,
        approve: str | None = None,
        budget: JsonObject | None = None,
        detach: bool = False,
    ) -> "Crew":
        """Carry out a plan, once the user has approved it. The work is merged into a new branch.

        plan: Its file or name. The default is crew.yaml.
        approve: The code that was shown beside the plan. On a terminal you are asked instead.
        budget: A JSON object with any of launches, tokens, cost and time, laid over the plan's.
        detach: Leave it to the background process.
        """
        from tenfour.flows.definition import catalog
        from tenfour.render import crew_text

        self._caller.require_user("Approving a plan")
        if plan == PLAN and not self._path(plan).exists():
            raise NotFound(f"There is no {PLAN} here. Make one with `tenfour crew plan`, or name your plan.")
        flow = self._load_flow(plan)
        amounts = self._budget(budget)
        code = catalog.approval_digest(flow)[:12]
        if approve != code:
            shown = self._format_plan(flow)
            advice = f"To approve this plan, add: --approve {code}"
            if approve:
                advice = f"That code is not this plan's. {advice}"
            raise Refused(f"{shown}\n\n{advice}", plan=shown, approve=code)
        with self._runner() as runner:
            run = runner.start(flow, {}, budget=amounts, detach=detach).view()
        crew = self.crew_status(run.id)
        if run.state not in ("completed", "queued"):
            raise TenfourError(crew_text.format_status(crew), **as_json(crew))
        return crew

    def _record_of(self, run: str | None) -> "RunRecord":
        from tenfour.flows.runs import run_store

        with self._hub.expire_and_read() as tx:
            wanted = run or run_store.latest_with_goals(tx)
        return run_store.load(self._hub, wanted)

    @operation("local")
    def crew_status(self, run: str | None = None) -> "Crew":
        """Show each task's state, and what has been spent.

        run: Its id. The default is the latest run with goals.
        """
        from tenfour.crews import crew_status

        return crew_status.of(self._hub, self._record_of(run))

    @operation("user")
    def crew_stop(self, run: str | None = None) -> "Crew":
        """Stop a run and its workers. Unmerged work is kept, and `run --resume` goes on with it.

        run: Its id. The default is the latest run with goals.
        """
        run_id = self._record_of(run).id
        with self._runner() as runner:
            runner.stop(run_id)
        return self.crew_status(run_id)

    @operation("user")
    def crew_retry(self, task: str, *, run: str | None = None) -> "Crew":
        """Have the background process try one blocked task again, and go on with those that wait for it.

        task: Its id or number.
        run: The run's id. The default is the latest with goals.
        """
        return self._decide(run, "retry", task)

    @operation("user")
    def crew_skip(self, task: str, *, run: str | None = None) -> "Crew":
        """Have the background process go on without one blocked task. Its work is not merged.

        task: Its id or number.
        run: The run's id. The default is the latest with goals.
        """
        return self._decide(run, "skip", task)

    def _decide(self, run: str | None, action: Literal["retry", "skip"], task: str) -> "Crew":
        record = self._record_of(run)
        with self._runner() as runner:
            # The control room's own variables may be another project's, so the run keeps those it has.
            runner.queue_decision(record, action, task, save_environment=not self._caller.is_remote)
        return self.crew_status(record.id)
