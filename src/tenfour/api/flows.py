"""Operations on flows and their runs. The libraries behind them are slow to import, so each waits for use."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from tenfour.api.caller import Caller, Operations
from tenfour.api.declare import operation
from tenfour.api.files import FileOperations
from tenfour.api.mail import MailOperations
from tenfour.api.requests import RequestOperations
from tenfour.core import agents
from tenfour.core.hub import Interrupt
from tenfour.core.records import as_json
from tenfour.errors import Invalid, Refused, TenfourError

if TYPE_CHECKING:
    from tenfour.flows.catalog import Catalog
    from tenfour.flows.definitions import Flow
    from tenfour.flows.driver import Driver
    from tenfour.flows.kinds import Kind
    from tenfour.flows.record import Record
    from tenfour.flows.results import Difference, FlowFile, Run, RunSummary

FailOn = Literal["error", "never"]


class _Mail(MailOperations, RequestOperations, FileOperations):
    pass


class WithFlows(Operations):
    def _path(self, name: str = "") -> Path:
        from os.path import expanduser

        return Path(self._caller.folder, expanduser(name))

    def _catalog(self) -> "Catalog":
        from tenfour.api import elsewhere
        from tenfour.flows.catalog import Catalog

        return Catalog(self._hub.store.home, self._path(), None, partial(elsewhere.stand_in, self._caller))


class Driving(WithFlows):
    def _budget(self, given: str | dict[str, Any] | None) -> dict[str, float]:
        from tenfour.flows import documents, grammar

        return grammar.budget(documents.object_from(given, "budget", self._path))

    def _export(self, record: "Record", folder: Path, name: str | None = None) -> str:
        from tenfour.flows import portable

        portable.write(record, file := self._path(name) if name else folder / f"{record.id}.json")
        return str(file)

    def _mail(self, name: str, interrupt: Interrupt, session_id: int | None) -> _Mail:
        with self._hub.write(durable=False) as tx:
            agent_id = agents.register(tx, name)
        return _Mail(Caller(self._hub, agent_id, self._caller.folder, False, session_id, interrupt=interrupt))

    def _drive(
        self,
        flow: "Flow",
        how: Callable[["Driver"], "Record"],
        fail_on: FailOn = "error",
        replay_dir: str | None = None,
        linked: "dict[str, Kind] | None" = None,
        **manner: Any,
    ) -> "Run":
        from tenfour.api import elsewhere
        from tenfour.flows.context import Surroundings
        from tenfour.flows.driver import Driver

        me = self._caller
        with elsewhere.workers(me) as workers:
            around = Surroundings(
                me.hub, me.agent_id, self._mail, me.tell, me.progress, me.interrupt, workers
            )
            driver = Driver(flow, around, linked, **manner)
            try:
                result = how(driver).view()
            finally:
                if replay_dir and driver.record:
                    me.tell(f"Exported to {self._export(driver.record, self._path(replay_dir))}")
        return verdict(result, fail_on)


class RunOperations(Driving):
    @operation("local")
    def run(
        self,
        flow: str | None = None,
        *,
        input: str | dict[str, Any] | None = None,
        resume: str | None = None,
        rerun: list[str] | None = None,
        skip: list[str] | None = None,
        budget: str | dict[str, Any] | None = None,
        detach: bool = False,
        fail_on: FailOn = "error",
        replay_dir: str | None = None,
        remote: str | None = None,
    ) -> "Run":
        """Run a flow, and keep a record of it.

        flow: Its file, its name, or name@1.0.0.
        input: A JSON object, or a JSON or YAML file that holds one.
        resume: Go on with this run, repeating no step that finished.
        rerun: With resume, for the person: start this `once` step again.
        skip: With resume, for the person: go on without this unfinished step.
        budget: A JSON object with any of launches, tokens, cost and time, laid over the flow's.
        detach: Leave it to the background process, which tells you how it ends.
        fail_on: With never, a run that does not complete is no error.
        replay_dir: Also export the run into this folder, however it ends.
        remote: The URL of a server that offers the flow. With resume, only follow that run there.
        """
        from tenfour.api import elsewhere
        from tenfour.flows import documents, runs

        if remote is not None:
            if bool(flow) == bool(resume) or rerun or skip or replay_dir or budget or detach:
                raise Invalid("With --remote, give a flow's name and its --input, or else --resume.")
            given = documents.object_from(input, "input", self._path)
            return verdict(
                elsewhere.run(self._caller, remote, flow, given, resume), fail_on, " on the server"
            )
        if detach and (rerun or skip or replay_dir):
            raise Invalid("--detach goes with none of --rerun, --skip and --replay-dir. Leave it out.")
        manner: dict[str, Any] = {"budget": self._budget(budget), "detached": detach}
        if flow and not (resume or rerun or skip):
            given = documents.object_from(input, "input", self._path)
            return self._drive(
                self._catalog().load(flow),
                lambda it: it.start(given, self._path()),
                fail_on,
                replay_dir,
                **manner,
            )
        if flow or not resume or input is not None:
            raise Invalid("Give a flow and its --input, or else --resume and a run's id.")
        if rerun or skip:
            self._caller.require_person("Deciding on an unfinished step")
        if self._is_file(resume):
            raise Invalid(f"A file cannot be resumed. Go on from it with `tenfour replay fork {resume}`.")
        record = runs.load(self._hub, resume)
        return self._drive(
            record.flow, lambda it: it.resume(record, rerun or [], skip or []), fail_on, replay_dir, **manner
        )

    @operation("local")
    def handoff(self, run: str, url: str) -> "Run":
        """Stop a run here, and have a server that offers the same flow go on with it. It is safe to repeat.

        run: Its id.
        url: The server's URL.
        """
        from tenfour.api import elsewhere

        return elsewhere.hand_off(self._caller, run, url)

    @operation("local", nothing="No flow has been run.")
    def replay_list(self, *, limit: int = 20) -> "list[RunSummary]":
        """List runs, newest first.

        limit: At most this many.
        """
        from tenfour.flows import runs

        return runs.latest(self._hub, limit)

    @operation("local")
    def replay_inspect(self, run: str, *, step: str | None = None, verbose: bool = False) -> "Run":
        """Show the record of a run. Nothing is executed.

        run: Its id, or an exported file.
        step: Only this step, by id or number, in full.
        verbose: Every attempt, with its arguments, prompts and replies.
        """
        record = self._record(run)
        return record.view(step and record.path_of(step), verbose=verbose or bool(step))

    @operation("local")
    def replay_fork(
        self,
        run: str,
        *,
        at_step: str | None = None,
        patch: str | dict[str, Any] | None = None,
        flow: str | None = None,
        trust: str | None = None,
        fail_on: FailOn = "error",
        replay_dir: str | None = None,
    ) -> "Run":
        """Start a new run from an old one. It reruns one step, its descendants and what had not finished.

        run: Its id, or an exported file.
        at_step: The step to rerun, by id or number.
        patch: A JSON merge patch for the input, or a file that holds one.
        flow: An edited flow, to use in place of the recorded one.
        trust: For the person: consent to fork a file, with the code that was shown beside its commands.
        fail_on: With never, a run that does not complete is no error.
        replay_dir: Also export the new run into this folder, however it ends.
        """
        from tenfour.flows import documents, forks

        parent, changes = self._record(run), documents.object_from(patch, "patch", self._path)
        at = parent.path_of(at_step) if at_step else None
        chosen = self._catalog().load(flow) if flow else parent.flow
        if parent.is_imported:
            forks.require_consent(parent, chosen, trust)
            self._caller.require_person("Forking a run from a file")
        folder = self._path() if parent.is_imported else Path(parent.head["folder"])
        return self._drive(chosen, lambda it: it.fork(parent, at, changes, folder), fail_on, replay_dir)

    @operation("local", nothing="They do not differ.")
    def replay_diff(
        self, a: str, b: str, *, format: Literal["words", "unified"] = "words"
    ) -> "list[Difference]":
        """Compare two runs, step by step.

        a: A run's id, or an exported file.
        b: Another.
        format: How to show changed text. The default is word by word.
        """
        from tenfour.flows import diffs

        return diffs.between(self._record(a), self._record(b), unified=format == "unified")

    @operation("local")
    def replay_verify(self, run: str, *, flow: str | None = None) -> "Run":
        """Run a flow's logic again on recorded results. It fails at the first divergence, and calls no step.

        run: Its id, or an exported file.
        flow: An edited flow, to check in place of the recorded one.
        """
        from tenfour.flows import audit

        record = self._record(run)
        audit.verify(record, self._catalog().load(flow) if flow else record.flow)
        return record.view()

    @operation("local")
    def replay_export(self, run: str, file: str | None = None) -> dict[str, str]:
        """Write a run as one portable file.

        run: Its id.
        file: Where. The default is ID.json in the current folder.
        """
        return {"file": self._export(self._record(run), self._path(), file)}

    def _is_file(self, run: str) -> bool:
        from os.path import isfile

        return "/" in run or "." in run or isfile(self._path(run))

    def _record(self, run: str) -> "Record":
        from tenfour.flows import portable, runs

        return portable.read(self._path(run)) if self._is_file(run) else runs.load(self._hub, run)


def verdict(result: "Run", fail_on: FailOn, where: str = "") -> "Run":
    if result.state in ("completed", "queued") or fail_on == "never":
        return result
    if result.state == "waiting":
        raise Refused(f"Run {result.id} waits for the person{where}. {result.error}", **as_json(result))
    raise TenfourError(
        f"Run {result.id} {'failed' if result.error else 'was interrupted'}. {result.error or ''}\n"
        f"Look closer with `tenfour replay inspect {result.id} --verbose`{where}; "
        "then fork it, or resume it.",
        **as_json(result),
    )


class FlowOperations(WithFlows):
    @operation("local", nothing="No flows. Put them in .tenfour/flows/, in the project or the home.")
    def flow_list(self) -> "list[FlowFile]":
        """List the flows of the project and of the home."""
        return self._catalog().files

    @operation("local")
    def flow_show(self, flow: str) -> dict[str, Any]:
        """Show a flow's definition.

        flow: Its file, its name, or name@1.0.0.
        """
        document = self._catalog().load(flow).document
        return {"file": document.name, "definition": document.value}

    @operation("local")
    def flow_validate(self, flow: str) -> dict[str, Any]:
        """Check a flow, and those that it calls. This imports their Python steps, and runs none.

        flow: Its file, its name, or name@1.0.0.
        """
        from tenfour.flows import catalog, kinds

        kinds.link(found := self._catalog().load(flow))
        return {
            "valid": True,
            "warnings": [w for each in found.family().values() for w in catalog.unpinned(each)],
        }

    @operation("local")
    def flow_graph(self, flow: str) -> list[dict[str, Any]]:
        """Show what each step of a flow waits for, as a Mermaid diagram.

        flow: Its file, its name, or name@1.0.0.
        """
        steps = self._catalog().load(flow).steps.values()
        return [{"id": step.id, "uses": step.uses, "depends_on": step.needs} for step in steps]

    @operation("local")
    def flow_schema(self) -> dict[str, Any]:
        """Print the JSON Schema of a flow file, for editors."""
        from tenfour.flows.grammar import FORMAT

        return dict(FORMAT)
