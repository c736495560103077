"""Operations on crews. A crew's work is a run of a flow, so these add only what is particular to it."""

from typing import TYPE_CHECKING, Any

from tenfour.api.declare import operation
from tenfour.api.flow_support import Driving
from tenfour.config import limits
from tenfour.core.agents import identity
from tenfour.core.hub import Interrupt
from tenfour.errors import Conflict, Invalid, NotFound, Refused, TenfourError, TimedOut
from tenfour.structs import as_json
from tenfour.system import filesystem

if TYPE_CHECKING:
    from tenfour.crews.crew_records import Crew, CrewPlan
    from tenfour.flows.definition.flow_graph import Flow
    from tenfour.flows.runs.run_record import RunRecord

PLAN = "crew.yaml"
STOP_SECONDS = 180


class CrewOperations(Driving):
    @operation("local")
    def crew_plan(
        self,
        brief: str,
        *,
        file: str = PLAN,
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
        from tenfour.crews import plans
        from tenfour.crews.crew_records import CrewPlan
        from tenfour.workers import launching

        text, target = self._brief(brief), self._path(file)
        if target.exists() or not target.parent.is_dir() or target.suffix.lower() not in (".yaml", ".yml"):
            raise Invalid(
                f"{target} must be a new .yaml file in a folder that exists. Remove it, or use --file."
            )
        workers = [launching.choose(self._hub.settings, each).name for each in worker or [""]]
        for each in filter(None, [planner, reviewer]):
            self._require_known(each)
        planning = plans.planning(planner or workers[0], workers)
        run = self._drive(planning, lambda it: it.start({"brief": text}, self._path()), "never")
        if run.state != "completed":  # Resuming it would write no file.
            raise TenfourError(
                f"No plan was made. {run.reason or 'It was stopped.'}\n"
                f"Look closer with `tenfour replay inspect {run.id} --verbose`, then plan again."
            )
        plan = plans.as_flow(run.output, text, workers, reviewer or workers[-1], str(self._path()))
        target.write_text(plans.as_yaml(plan), encoding="utf-8")
        return CrewPlan(str(target), self._shown(self._catalog().load(str(target))))

    def _require_known(self, agent: str) -> None:
        """Before a planner is paid for."""
        from tenfour.crews import assignees
        from tenfour.workers import launching

        if agent.lower() != assignees.USER and not agent.startswith((assignees.CAPABILITY_PREFIX, "@", "#")):
            with self._hub.read() as tx:
                is_agent = identity.find(tx, agent)
            if not is_agent:
                launching.choose(self._hub.settings, agent)

    def _shown(self, flow: "Flow") -> str:
        from tenfour.crews import plans
        from tenfour.render import crew_text

        return crew_text.format_plan(flow, plans.warnings(flow, str(self._path()), self._hub.settings))

    def _brief(self, given: str) -> str:
        from os.path import isfile

        is_file = isfile(self._path(given)) or len(given.split()) == 1
        text = filesystem.read_text(self._path(given), limits.FLOW_BYTES) if is_file else given
        if not text.strip() or len(text) > limits.BRIEF_CHARACTERS:
            raise Invalid(
                f"The brief is empty, or over the limit of {limits.BRIEF_CHARACTERS:,} characters. "
                "Say what is to be built, and point to the repository's files for the rest."
            )
        return text.replace("\r\n", "\n").replace("\r", "\n")

    @operation("local")
    def crew_work(
        self,
        plan: str = PLAN,
        *,
        approve: str | None = None,
        budget: str | dict[str, Any] | None = None,
        detach: bool = False,
    ) -> "Crew":
        """Carry out a plan, once the person has approved it. The work is merged into a new branch.

        plan: Its file or name. The default is crew.yaml.
        approve: The code that was shown beside the plan. On a terminal you are asked instead.
        budget: A JSON object with any of launches, tokens, cost and time, laid over the plan's.
        detach: Leave it to the background process.
        """
        from tenfour.flows.definition import allowed_flows
        from tenfour.render import crew_text

        self._caller.require_user("Approving a plan")
        if plan == PLAN and not self._path(plan).exists():
            raise NotFound(f"There is no {PLAN} here. Make one with `tenfour crew plan`, or name your plan.")
        flow, most = self._catalog().load(plan), self._budget(budget)
        if approve != (code := allowed_flows.digest(flow)[:12]):
            shown, changed = self._shown(flow), "That code is not this plan's. " * bool(approve)
            advice = f"{changed}To approve this plan, add: --approve {code}"
            raise Refused(f"{shown}\n\n{advice}", plan=shown, approve=code)
        run = self._drive(flow, lambda it: it.start({}, self._path()), "never", detached=detach, budget=most)
        crew = self.crew_status(run.id)
        if run.state not in ("completed", "queued"):
            raise TenfourError(crew_text.format_status(crew), **as_json(crew))
        return crew

    def _crew(self, run: str | None) -> "RunRecord":
        from tenfour.flows.runs import run_store

        with self._hub.read() as tx:
            wanted = run or run_store.latest_with_goals(tx)
        return run_store.load(self._hub, wanted)

    @operation("local")
    def crew_status(self, run: str | None = None) -> "Crew":
        """Show each task's state, and what has been spent.

        run: Its id. The default is the latest run with goals.
        """
        from tenfour.crews import crew_status

        return crew_status.of(self._hub, self._crew(run))

    @operation("person")
    def crew_stop(self, run: str | None = None) -> "Crew":
        """Stop a run and its workers. Unmerged work is kept, and `run --resume` goes on with it.

        run: Its id. The default is the latest run with goals.
        """
        return self.crew_status(self._stop(self._crew(run).id))

    def _stop(self, run_id: str) -> str:
        from tenfour.crews import base_commit
        from tenfour.flows.runs import run_store
        from tenfour.flows.runs.run_record import RUN

        hub = self._hub
        with hub.write() as tx:
            if url := run_store.handoff_url(tx, run_id):
                raise Conflict(f"Run {run_id} was handed to {url}. Stop it there.")
            run_store.request_stop(tx, run_id)
        if not run_store.wait_until_stopped(hub, run_id, STOP_SECONDS, Interrupt()):
            raise TimedOut(f"Run {run_id} is asked to stop, and has not yet. See `tenfour crew status`.")
        if run_store.load(hub, run_id)[RUN].state in ("queued", "interrupted"):
            try:  # It may have crashed, and left things behind. Nobody must resume it meanwhile.
                journal = run_store.RunWriter.take_over(hub, self._me, run_id, heeds_stop=True)
            except Conflict:  # The background process was just about to begin.
                return self._stop(run_id)
            try:
                base_commit.clean_up(hub, journal.record)
            finally:
                journal.write(RUN, "interrupted", {})
        return run_id

    @operation("person")
    def crew_retry(self, task: str, *, run: str | None = None) -> "Crew":
        """Have the background process try one blocked task again, and go on with those that wait for it.

        task: Its id or number.
        run: The run's id. The default is the latest with goals.
        """
        return self._decide(run, "retry", task)

    @operation("person")
    def crew_skip(self, task: str, *, run: str | None = None) -> "Crew":
        """Have the background process go on without one blocked task. Its work is not merged.

        task: Its id or number.
        run: The run's id. The default is the latest with goals.
        """
        return self._decide(run, "skip", task)

    def _decide(self, run: str | None, action: str, task: str) -> "Crew":
        from tenfour.flows import runner
        from tenfour.flows.runs import run_store

        record = self._crew(run)
        if record[path := runner.find_undecided_step(record, task)].state not in ("failed", "interrupted"):
            raise Invalid(f"Task {path} is still under way. Wait for it, or use `tenfour crew stop` first.")
        if not self._caller.is_remote:  # The control room's own variables may be another project's.
            self._save_environment(record.id)
        with self._hub.write() as tx:
            run_store.queue_action(tx, record.id, self._me, action, path)
        return self.crew_status(record.id)
