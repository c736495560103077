"""Operations on crews. A crew's work is a run of a flow, so these add only what is particular to it."""

import os
from typing import TYPE_CHECKING

from tenfour.api import flow_runner
from tenfour.api.declare import StrPath, operation
from tenfour.api.flow_runner import JsonObject, WithFlows
from tenfour.config import limits
from tenfour.errors import Invalid, Refused, TenfourError
from tenfour.structs import as_json
from tenfour.system import filesystem

if TYPE_CHECKING:
    from tenfour.crews.crew_status import Crew, CrewPlan
    from tenfour.flows.definition.flow_graph import Flow
    from tenfour.flows.runs.run_record import RunRecord


class CrewOperations(WithFlows):
    @operation("local")
    def crew_plan(
        self,
        brief: StrPath,
        *,
        file: StrPath | None = None,
        worker: list[str] | None = None,
        planner: str | None = None,
        reviewer: str | None = None,
    ) -> "CrewPlan":
        """Have a planner turn a brief into a flow file of tasks, which you can edit. No work starts.

        brief: A file, or the brief itself.
        file: Where to write the plan. The default is a new file in the home's folder `plans`.
        worker: A host or worker to give tasks to. Repeat it for several. The default is the first installed.
        planner: Who plans. The default is the first worker.
        reviewer: Who reviews each task. The default is the last worker, in a conversation of its own.
        """
        from tenfour.crews import assignees, plans
        from tenfour.crews.crew_status import CrewPlan
        from tenfour.flows.runs import proposed_plans
        from tenfour.workers import launching

        text = self._read_brief(brief)
        target = self._path(file) if file else None
        if target and (
            target.exists() or not target.parent.is_dir() or target.suffix.lower() not in (".yaml", ".yml")
        ):
            raise Invalid(
                f"{target} must be a new .yaml file in a folder that exists. Name another, or drop --file."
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
        target = target or plans.new_file(self._hub.store, self._caller.folder, plan["name"])
        target.write_text(plans.as_yaml(plan), encoding="utf-8")
        flow = self._load_flow(target)
        with self._hub.write() as tx:
            proposed_plans.add(tx, run.id, flow=flow.label, file=str(target), folder=self._caller.folder)
        return CrewPlan(str(target), self._format_plan(flow))

    def _format_plan(self, flow: "Flow", *, is_board: bool = False) -> str:
        from tenfour.crews import plans
        from tenfour.render import crew_text
        from tenfour.workers import launching

        workers = launching.configured(self._hub.settings)
        warnings = plans.budget_warnings(flow, workers)
        if is_board:  # Peers wrote its goals, and its tasks that name the same files are in order.
            return crew_text.format_plan(flow, warnings, workers, whole_goals=True)
        return crew_text.format_plan(flow, plans.warnings(flow, str(self._path())) + warnings, workers)

    def _require_approval(
        self, flow: "Flow", approve: str | None, remark: str, *, is_board: bool = False
    ) -> None:
        """Refuse to go on without the code that is shown beside this very plan. `remark` goes under it."""
        from tenfour.flows.definition import catalog

        code = catalog.approval_digest(flow)[:12]
        if approve != code:
            shown = f"{self._format_plan(flow, is_board=is_board)}\n\n{remark}"
            advice = f"To approve this plan, add: --approve {code}"
            if approve:
                advice = f"That code is not this plan's. {advice}"
            raise Refused(f"{shown}\n\n{advice}", plan=shown, approve=code)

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
        plan: StrPath | None = None,
        *,
        approve: str | None = None,
        budget: JsonObject | None = None,
        detach: bool = False,
        pr: bool = False,
        board: bool = False,
        worker: list[str] | None = None,
    ) -> "Crew":
        """Carry out a plan, once the user has approved it. The work is merged into a new branch.

        plan: Its file or name. The default is this project's latest plan, or a newer crew.yaml here.
        approve: The code that was shown beside the plan. On a terminal you are asked instead.
        budget: A JSON object with any of launches, tokens, cost and time, laid over the plan's.
        detach: Leave it to the background process.
        pr: Once all tasks are done, push the branch and open a pull request with `gh`.
        board: Take the tasks of this project's board, in place of a plan.
        worker: With --board, a host or worker to give tasks to. Repeat it for several.

        Each task becomes one commit, with your git identity and a `Tenfour-Worker` trailer. No hook runs, and
        it is not signed. An ignored file is committed only if the task's `files` name it, or a path inside
        its ignored folder.

        A task is unverified if neither it nor the project has a check, if its check passes both before the
        work and without the changed files, or if it was merged while an earlier failure remained.

        `--pr` needs a remote, and `gh` logged in. The base is your current branch, if the remote has it. With
        `--board`, a task that a live agent takes is shown as `left`, and tasks that are added later are not
        run.

        A task's `files` let its worker edit its worktree, and its `check` lets it run that command. Claude
        Code gets the mode `acceptEdits`, and Codex the sandbox `workspace-write`, unless yours is wider.
        OpenCode, Copilot CLI and Gemini CLI get rules for the edits and the check, and Hermes approval of a
        check that is a single command. An ACP agent may not edit hosts' settings without asking. These hold
        for one launch, and change no settings file. Planners and reviewers get no permission to edit.
        """
        from tenfour.crews import board_work, plans
        from tenfour.crews.branches import pull_requests
        from tenfour.render import crew_text, text
        from tenfour.workers import launching

        self._caller.require_user("Approving a plan")
        if (board and plan) or (worker and not board):
            raise Invalid("Give either a plan, which names its own workers, or --board with any --worker.")
        if board:
            workers = [launching.choose(self._hub.settings, each).name for each in worker or [""]]
            flow, remark = board_work.plan(self._caller, workers)
        else:
            flow = self._load_flow(plan or plans.latest(self._hub.store, self._caller.folder))
            remark = f"The plan is in {flow.document.name}."
        amounts = self._budget(budget)
        self._require_approval(flow, approve, text.sanitize(remark), is_board=board)
        head = pull_requests.destination(self._caller, flow) if pr else {}
        if board:
            head[board_work.HEAD_KEY] = True
        with self._runner() as runner:
            run = runner.start(flow, {}, budget=amounts, detach=detach, extra_head=head).view()
        crew = self.crew_status(run.id)
        if run.state not in ("completed", "queued") or crew.pull_request_error:
            raise TenfourError(crew_text.format_status(crew), **as_json(crew))
        return crew

    def _record_of(self, run: str | None) -> "RunRecord":
        from tenfour.crews import crew_status
        from tenfour.flows.runs import run_store

        return run_store.load(self._hub, run or crew_status.latest_run(self._hub, self._caller.folder))

    @operation("local")
    def crew_status(self, run: str | None = None) -> "Crew":
        """Show each task's state and worker, and what has been spent.

        run: Its id. The default is this project's latest.

        A task is blocked at once, with its work kept, if the fault is not its worker's: a refused key or a
        spent quota, a failed `setup`, a check that cannot run, a full disk, or a service that has stopped. To
        tell, Tenfour runs a failed check again without the task's work, if it passed earlier or has a new
        connection error.
        """
        from tenfour.crews import crew_status

        return crew_status.of(self._hub, self._record_of(run))

    @operation("user")
    def crew_stop(self, run: str | None = None) -> "Crew":
        """Stop a run and its workers. Unmerged work is kept, and `run --resume` goes on with it.

        run: Its id. The default is this project's latest.
        """
        run_id = self._record_of(run).id
        with self._runner() as runner:
            runner.stop(run_id)
        return self.crew_status(run_id)

    @operation("user")
    def crew_retry(
        self, task: str | None = None, *, run: str | None = None, approve: str | None = None
    ) -> "Crew":
        """Try a blocked task again. If you have edited the plan, the run takes that once you approve it.

        task: Its id or number. The default is each task that is blocked or was stopped.
        run: The run's id. The default is this project's latest.
        approve: The code that was shown beside the edited plan. On a terminal you are asked instead.

        You can add tasks, change or remove those that have not finished, and raise the budget. To do a
        completed task again, use `replay fork --flow`. If the run has stopped, the background process goes on
        with it in this command's environment, so you can export a new key first.
        """
        from tenfour.crews import plans
        from tenfour.flows.runner import find_undecided_step
        from tenfour.render import crew_text

        record = self._record_of(run)
        undecided = [each for each in record.listing() if record[each].state in ("failed", "interrupted")]
        blocked = [each for each in undecided if not record.children.get(each)]
        paths = [find_undecided_step(record, task)] if task else blocked
        if not paths:
            raise Invalid(f"Run {record.id} has no blocked task. See `tenfour crew status`.")
        if edited := self._edited_plan(record):
            if not (kept := [each for each in paths if edited.steps_to(each)]):
                raise Invalid(
                    f"{edited.document.name} no longer has the task {paths[0]}. Put it back, or skip it."
                )
            paths = kept
            edits = plans.describe_edits(record, edited)
            self._require_approval(edited, approve, crew_text.format_edits(edited.document.name, edits))
        with self._runner() as runner:
            # The control room's own variables may be another project's, so the run keeps those it has.
            runner.decide(record, "retry", paths, edited=edited, save_environment=not self._caller.is_remote)
        return self.crew_status(record.id)

    def _edited_plan(self, record: "RunRecord") -> "Flow | None":
        """Return what the file of a run's plan holds, if the user has edited it."""
        from tenfour.flows.definition import flow_graph

        file = record.flow.document.name
        if not (os.path.isabs(file) and os.path.isfile(file)):
            return None
        flow = flow_runner.catalog(self._caller._replace(fixed_folder=record.head["folder"])).load(file)
        if flow.name != record.flow.name:
            self._caller.callbacks.tell(f"{file} holds a plan of another name, so the run keeps its own.")
            return None
        return None if flow_graph.digest_of(flow) == flow_graph.digest_of(record.flow) else flow

    @operation("user")
    def crew_skip(self, task: str, *, run: str | None = None) -> "Crew":
        """Go on without one blocked task. Its work is not merged.

        task: Its id or number.
        run: The run's id. The default is this project's latest.
        """
        record = self._record_of(run)
        with self._runner() as runner:
            runner.decide(record, "skip", [task], save_environment=not self._caller.is_remote)
        return self.crew_status(record.id)
