"""Operations on flows: on their definitions, on running them, and on the records of their runs."""

from typing import TYPE_CHECKING, Any, Literal

from tenfour.api import flow_runner
from tenfour.api.declare import StrPath, operation
from tenfour.api.flow_runner import JsonObject, WithFlows
from tenfour.config import settings
from tenfour.errors import Invalid
from tenfour.system import filesystem

if TYPE_CHECKING:
    from tenfour.flows.results import (
        AllowedFlow,
        Difference,
        Export,
        FlowDefinition,
        FlowFile,
        GraphStep,
        Run,
        RunSummary,
        Validation,
    )
    from tenfour.flows.runs.run_record import RunRecord


class FlowOperations(WithFlows):
    @operation("local", nothing="No flows. Put them in .tenfour/flows/, in the project or the home.")
    def flow_list(self) -> "list[FlowFile]":
        """List the flows of the project and of the home, and where each came from.

        A flow is looked for beside a file that you name, then in the project's `.tenfour/flows/`, then in
        `flows/` in the home, and then among added flows. Without a version, the highest in the nearest folder
        is taken.
        """
        return flow_runner.catalog(self._caller).files

    @operation("local")
    def flow_add(self, url: str, *, approve: str | None = None) -> "list[FlowFile]":
        """Install a git repository's flows in the home, pinned to a commit. Repeat it to update. User only.

        url: The repository's URL or path. Add @REF for a branch, a tag or a commit.
        approve: The code that was shown beside their commands.

        It copies the flows in `.tenfour/flows/`, or else in `flows/`, or else at the top of the repository,
        and the Python files that they name. Nothing runs until you run a flow.
        """
        from tenfour.flows.definition import added_flows
        from tenfour.git import remote_files

        self._caller.require_user("Adding flows")
        with remote_files.fetch(*remote_files.split_location(url, self._path())) as commit:
            known = flow_runner.catalog(self._caller).files_in_home
            added_flows.add(self._hub.store.home, commit, known, approve)
        return [each for each in self.flow_list() if each.source == commit.url]

    @operation("local")
    def flow_remove(self, name: str) -> "list[FlowFile]":
        """Remove flows that `flow add` installed. User only.

        name: A repository's name or URL, for all its flows, or else one flow's name.
        """
        from tenfour.flows.definition import added_flows

        self._caller.require_user("Removing flows")
        return added_flows.remove(self._hub.store.home, name, self.flow_list())

    @operation("local")
    def flow_show(self, flow: StrPath) -> "FlowDefinition":
        """Show a flow's definition.

        flow: Its file, its name, or name@1.0.0.
        """
        from tenfour.flows.results import FlowDefinition

        document = self._load_flow(flow).document
        return FlowDefinition(document.name, document.value)

    @operation("local")
    def flow_validate(self, flow: StrPath) -> "Validation":
        """Check a flow, and those that it calls. This imports their Python steps, and runs none.

        flow: Its file, its name, or name@1.0.0.
        """
        from tenfour.flows.definition import catalog
        from tenfour.flows.results import Validation

        found = self._load_flow(flow)
        flow_runner.load_functions(found)
        warnings = [warning for each in found.family().values() for warning in catalog.version_warnings(each)]
        return Validation(True, warnings)

    @operation("local")
    def flow_graph(self, flow: StrPath) -> "list[GraphStep]":
        """Show what each step of a flow waits for, as a Mermaid diagram.

        flow: Its file, its name, or name@1.0.0.
        """
        from tenfour.flows.results import GraphStep

        steps = self._load_flow(flow).steps.values()
        return [GraphStep(step.id, step.uses, list(step.needs)) for step in steps]

    @operation("local")
    def flow_schema(self) -> dict[str, Any]:
        """Print the JSON Schema of a flow file, for editors.

        Save it, and start a flow with the line `# yaml-language-server: $schema=PATH`.
        """
        from tenfour.flows.definition.flow_graph import FLOW_SCHEMA

        return dict(FLOW_SCHEMA)

    @operation("local", nothing="Tools may start no flow file.")
    def flow_allow(self, flow: StrPath | None = None, *, remove: bool = False) -> "list[AllowedFlow]":
        """Let `peer_flow` start a flow, while it is unchanged. Lists those allowed. User only.

        flow: Its file or its name.
        remove: Take that back.
        """
        from tenfour.flows.definition import catalog

        self._caller.require_user("Allowing a flow")
        if flow and remove:
            with self._hub.write() as tx:
                catalog.forbid(tx, self._text(flow), self._path())
        elif flow:
            file = filesystem.real_path(self._path(self._load_flow(flow).document.name))
            found = self._load_flow(file)
            digest = catalog.approval_digest(found)
            with self._hub.write() as tx:
                catalog.allow(tx, found, digest)
        with self._hub.read() as tx:
            return catalog.list_allowed(tx)


FailOn = Literal["error", "never"]  # As in `flows.results`, which a plain command must not import.


class RunOperations(WithFlows):
    @operation("local")
    def run(
        self,
        flow: StrPath | None = None,
        *,
        input: JsonObject | None = None,
        resume: str | None = None,
        rerun: list[str] | None = None,
        skip: list[str] | None = None,
        budget: JsonObject | None = None,
        detach: bool = False,
        fail_on: FailOn = "error",
        replay_dir: StrPath | None = None,
        remote: str | None = None,
        max_workers: int | None = None,
    ) -> "Run":
        """Run a flow, and keep a record of it.

        flow: Its file, its name, or name@1.0.0.
        input: A JSON object, or a JSON or YAML file that holds one.
        resume: Go on with this run, repeating no step that finished.
        rerun: With resume, for the user: start this `once` step again.
        skip: With resume, for the user: go on without this unfinished step.
        budget: A JSON object with any of launches, tokens, cost and time, laid over the flow's.
        detach: Leave it to the background process, which tells you how it ends.
        fail_on: With never, a run that does not complete is no error.
        replay_dir: Also export the run into this folder, however it ends.
        remote: The URL of a server that offers the flow. With resume, only follow that run there.
        max_workers: How many steps may run at once, in place of what the flow or the settings say.
        """
        from tenfour.flows.results import check_outcome
        from tenfour.flows.runs import run_store
        from tenfour.remote import rpc_client

        if max_workers is not None:
            settings.parse_max_workers(max_workers)
        if max_workers and resume and detach:
            raise Invalid(
                "A run that is resumed with --detach keeps its --max-workers. Leave out one of them."
            )
        if remote is not None:
            if bool(flow) == bool(resume) or rerun or skip or replay_dir or budget or detach or max_workers:
                raise Invalid("With --remote, give a flow's name and its --input, or else --resume.")
            name = self._text(flow) if flow else None
            result = rpc_client.run_on_server(
                self._caller, remote, flow=name, input=self._read_object(input, "input"), resume=resume
            )
            return check_outcome(result, fail_on, " on the server")
        if detach and (rerun or skip or replay_dir):
            raise Invalid("--detach goes with none of --rerun, --skip and --replay-dir. Leave it out.")
        limits = self._budget(budget)
        if flow and not (resume or rerun or skip):
            given = self._read_object(input, "input")
            found = self._load_flow(flow)
            with self._runner(replay_dir) as runner:
                record = runner.start(found, given, budget=limits, max_workers=max_workers, detach=detach)
            return check_outcome(record.view(), fail_on)
        if flow or not resume or input is not None:
            raise Invalid("Give a flow and its --input, or else --resume and a run's id.")
        if rerun or skip:
            self._caller.require_user("Deciding on an unfinished step")
        if self._is_file(resume):
            raise Invalid(f"A file cannot be resumed. Go on from it with `tenfour replay fork {resume}`.")
        record = run_store.load(self._hub, resume)
        with self._runner(replay_dir) as runner:
            record = runner.resume(
                record,
                rerun=rerun or [],
                skip=skip or [],
                budget=limits,
                max_workers=max_workers,
                detach=detach,
            )
        return check_outcome(record.view(), fail_on)

    @operation("local")
    def handoff(self, run: str, url: str) -> "Run":
        """Stop a run here, and have a server that offers the same flow go on with it. It is safe to repeat.

        run: Its id.
        url: The server's URL.
        """
        from tenfour.remote import handoff

        return handoff.hand_off(self._caller, run, url)


class ReplayOperations(WithFlows):
    @operation("local", nothing="No flow has been run.")
    def replay_list(self, *, limit: int = 20) -> "list[RunSummary]":
        """List runs, newest first.

        limit: At most this many.
        """
        from tenfour.flows.runs import run_store

        return run_store.latest(self._hub, limit)

    @operation("local")
    def replay_inspect(self, run: StrPath, *, step: str | None = None, verbose: bool = False) -> "Run":
        """Show the record of a run. Nothing is executed.

        run: Its id, or an exported file.
        step: Only this step, by id or number, in full. Alone, --step walks through the run.
        verbose: Every attempt, with its arguments, prompts and replies.
        """
        record = self._record(run)
        return record.view(record.path_of(step) if step else None, verbose=verbose or step is not None)

    @operation("local")
    def replay_fork(
        self,
        run: StrPath,
        *,
        at_step: str | None = None,
        patch: JsonObject | None = None,
        flow: StrPath | None = None,
        keep: list[str] | None = None,
        rerun: list[str] | None = None,
        approve: str | None = None,
        fail_on: FailOn = "error",
        replay_dir: StrPath | None = None,
    ) -> "Run":
        """Start a new run from an old one. It reruns a chosen step, what would change, and their descendants.

        run: Its id, or an exported file.
        at_step: The step to rerun, by id or number.
        patch: A JSON merge patch for the input, or a file that holds one.
        flow: An edited flow, to use in place of the recorded one.
        keep: Reuse this step, even if the patch or the edited flow would change it.
        rerun: For the user: start this `once` step again.
        approve: For the user, to fork a file: the code that was shown beside its commands.
        fail_on: With never, a run that does not complete is no error.
        replay_dir: Also export the new run into this folder, however it ends.

        A step would change if it is new, or if its arguments, its condition or its items would differ. The
        original run is never changed. In a patch, objects merge and null removes a key.

        A fork of a crew's run gets a branch of its own, with the commits of only the tasks that it reuses. A
        fork of an exported file runs in the current folder, and needs `--flow` if the flow has a Python file.
        """
        from tenfour.flows.replay import forks
        from tenfour.flows.results import check_outcome

        parent = self._record(run)
        changes = self._read_object(patch, "patch")
        at = parent.path_of(at_step) if at_step else None
        chosen = self._load_flow(flow) if flow else parent.flow
        if parent.is_imported:
            forks.require_consent(parent, chosen, approve)
            self._caller.require_user("Forking a run from a file")
        if rerun:
            self._caller.require_user("Starting a `once` step again")
        with self._runner(replay_dir) as runner:
            record = runner.fork(
                parent, flow=chosen, at=at, patch=changes, keep=keep or [], rerun=rerun or []
            )
        return check_outcome(record.view(), fail_on)

    @operation("local", nothing="They do not differ.")
    def replay_diff(
        self, a: StrPath, b: StrPath, *, format: Literal["words", "unified"] = "words"
    ) -> "list[Difference]":
        """Compare two runs, step by step.

        a: A run's id, or an exported file.
        b: Another.
        format: How to show changed text. The default is word by word.
        """
        from tenfour.flows.replay import diffs

        return diffs.between(self._record(a), self._record(b), unified=format == "unified")

    @operation("local")
    def replay_verify(self, run: StrPath, *, flow: StrPath | None = None) -> "Run":
        """Run a flow's logic again on recorded results. It fails at the first divergence, and calls no step.

        run: Its id, or an exported file.
        flow: An edited flow, to check in place of the recorded one.

        It exits 1 for other arguments, another branch, an added or missing step, another output or another
        kind of failure. It exits 2 if the templates pass the limits on time or memory. What depended on a
        secret's value is taken from the record, with a warning.
        """
        from tenfour.flows.replay import verification

        record = self._record(run)
        unchecked = verification.verify(record, self._load_flow(flow) if flow else record.flow)
        return record.view()._replace(warnings=[*record.warnings(), *unchecked])

    @operation("local")
    def replay_export(self, run: StrPath, file: StrPath | None = None) -> "Export":
        """Write a run as one portable file.

        run: Its id.
        file: Where. The default is ID.json in the current folder.
        """
        from tenfour.flows.replay import exports
        from tenfour.flows.results import Export

        record = self._record(run)
        target = self._path(file or f"{record.id}.json")
        exports.write(record, target)
        return Export(str(target))

    def _record(self, run: StrPath) -> "RunRecord":
        from tenfour.flows.replay import exports
        from tenfour.flows.runs import run_store

        if self._is_file(run):
            return exports.read(self._path(run))
        return run_store.load(self._hub, str(run))
