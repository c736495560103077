"""Operations on the records of runs."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from tenfour.api.declare import operation
from tenfour.api.driving import Driving, FailOn

if TYPE_CHECKING:
    from tenfour.flows.record import Record
    from tenfour.flows.results import Difference, Export, Run, RunSummary


class ReplayOperations(Driving):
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
        keep: list[str] | None = None,
        rerun: list[str] | None = None,
        approve: str | None = None,
        fail_on: FailOn = "error",
        replay_dir: str | None = None,
    ) -> "Run":
        """Start a new run from an old one. It reruns a chosen step, what would change, and their descendants.

        run: Its id, or an exported file.
        at_step: The step to rerun, by id or number.
        patch: A JSON merge patch for the input, or a file that holds one.
        flow: An edited flow, to use in place of the recorded one.
        keep: Reuse this step, even if the patch or the edited flow would change it.
        rerun: For the user: start this `once` step again.
        approve: For the person, to fork a file: the code that was shown beside its commands.
        fail_on: With never, a run that does not complete is no error.
        replay_dir: Also export the new run into this folder, however it ends.
        """
        from tenfour.flows import documents, forks

        parent, changes = self._record(run), documents.object_from(patch, "patch", self._path)
        at = parent.path_of(at_step) if at_step else None
        chosen = self._catalog().load(flow) if flow else parent.flow
        if parent.is_imported:
            forks.require_consent(parent, chosen, approve)
            self._caller.require_person("Forking a run from a file")
        if rerun:
            self._caller.require_person("Starting a `once` step again")
        folder = self._path() if parent.is_imported else Path(parent.head["folder"])
        return self._drive(
            chosen,
            lambda it: it.fork(parent, at, changes, folder, keep=keep or [], rerun=rerun or []),
            fail_on,
            replay_dir,
        )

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
        unchecked = audit.verify(record, self._catalog().load(flow) if flow else record.flow)
        return record.view()._replace(warnings=[*record.warnings(), *unchecked])

    @operation("local")
    def replay_export(self, run: str, file: str | None = None) -> "Export":
        """Write a run as one portable file.

        run: Its id.
        file: Where. The default is ID.json in the current folder.
        """
        from tenfour.flows.results import Export

        return Export(self._export(self._record(run), self._path(), file))

    def _record(self, run: str) -> "Record":
        from tenfour.flows import portable, runs

        return portable.read(self._path(run)) if self._is_file(run) else runs.load(self._hub, run)
