"""What the control room does with runs. Like the operations in room.py, these are not public.

The `replay` operations are Local, since they open files that the caller names and load flows from them.
These take only the id of a run, so a fork runs no flow but one that has already been run on this machine.
The room serves every project, so a fork or a resume is prepared in a process with the run's own variables.
"""

from contextlib import closing
from pathlib import Path
from typing import Any

from tenfour.api.declare import operation
from tenfour.api.flow_support import Driving
from tenfour.config import limits
from tenfour.core import room_views
from tenfour.core.agents import addresses, machines
from tenfour.core.caller import Caller
from tenfour.core.hub import Hub, Interrupt
from tenfour.core.room_views import PendingDecisions
from tenfour.core.saved_environments import EnvironmentOwner
from tenfour.daemon import child_process
from tenfour.errors import Invalid, NotFound
from tenfour.flows.definition import documents
from tenfour.flows.replay import charts, diffs, exports
from tenfour.flows.replay.charts import BlockedStep, Chart
from tenfour.flows.results import Difference, RunSummary, StepRun
from tenfour.flows.runs import run_store
from tenfour.flows.runs.run_record import RunRecord
from tenfour.links import membership, pairing
from tenfour.structs import Struct

UPLOADED = "file-"
UPLOADS = 8


class Overview(Struct):
    name: str
    user_folder: str
    mail: PendingDecisions
    blocked: list[BlockedStep]
    pairing: list[dict[str, str]]
    """Machines that ask to join. The code is shown there, so that typing it here proves who is asking."""


class _Queueing(Driving):
    """Checks a fork or a resume, and leaves it to the background process."""

    def fork(self, run: str, *, at_step: str | None, changes: dict[str, Any], keep: list[str]) -> str:
        parent = run_store.load(self._hub, run)
        at, folder = at_step and parent.path_of(at_step), Path(parent.head["folder"])
        return self._drive(
            parent.flow, lambda it: it.fork(parent, at, changes, folder, keep=keep), detached=True
        ).id

    def resume(self, run: str) -> str:
        record = run_store.load(self._hub, run)
        return self._drive(record.flow, lambda it: it.resume(record, [], []), detached=True).id


def _queue(
    home: Path, interrupt: Interrupt, *, agent_id: str, folder: str, run: str, fork: dict[str, Any] | None
) -> str:
    with closing(Hub(home, Path(folder))) as hub:
        queueing = _Queueing(Caller(hub, agent_id, folder, is_user=True, interrupt=interrupt))
        return queueing.fork(run, **fork) if fork else queueing.resume(run)


class RoomRunOperations(Driving):
    def __init__(self, caller: Caller, uploads: dict[str, RunRecord]) -> None:
        """`uploads` outlasts the call. It is in memory alone."""
        super().__init__(caller)
        self._uploads = uploads

    @operation("person")
    def room_needs(self) -> Overview:
        """Give all that waits for the person's decision."""
        blocked = charts.blocked(self._hub)
        with self._hub.read() as tx:
            name = addresses.name_of(tx, self._me)
            asking = [
                {"machine": machines.label(tx, key), "channel": link.address.label}
                for link in membership.open_links(tx)
                for key in pairing.pending_codes(tx, link)
            ]
            return Overview(
                name, str(Path.home().resolve()), room_views.pending_decisions(tx, self._me), blocked, asking
            )

    @operation("person")
    def room_runs(self, *, limit: int) -> list[RunSummary]:
        """List runs, newest first."""
        return run_store.latest(self._hub, limit)

    @operation("person")
    def room_run(self, run: str) -> Chart:
        """Give a run in outline."""
        return charts.of(self._readable(run))

    @operation("person")
    def room_step(self, run: str, step: str) -> StepRun:
        """Give one step in full."""
        record = self._readable(run)
        return record.view(record.path_of(step), verbose=True).steps[0]

    @operation("person")
    def room_diff(self, a: str, b: str) -> list[Difference]:
        """Compare two runs, step by step."""
        return diffs.between(self._readable(a), self._readable(b), unified=False)

    @operation("person")
    def room_open(self, name: str, text: str) -> str:
        """Read the contents of an exported run, and give an id by which it can be looked at but not run."""
        record = exports.parse(text.removeprefix("\ufeff"), limits.validate_label(name, "file's name"))
        self._uploads[run := UPLOADED + exports.approval_code(record, record.flow)] = record
        for oldest in list(self._uploads)[:-UPLOADS]:
            self._uploads.pop(oldest, None)
        return run

    @operation("person")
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
        return self._queue_with_its_variables(
            run, {"at_step": at_step, "changes": changes, "keep": keep or []}
        )

    @operation("person")
    def room_resume(self, run: str) -> None:
        """Have the background process go on with a run."""
        self._queue_with_its_variables(run, None)

    def _queue_with_its_variables(self, run: str, fork: dict[str, Any] | None) -> str:
        record = run_store.load(self._hub, run)
        folder = record.head["folder"]
        queued: str = child_process.call(
            _queue,
            {"agent_id": self._me, "folder": folder, "run": record.id, "fork": fork},
            saved=child_process.environment_of(self._hub, EnvironmentOwner("run", record.id), record.id),
            home=self._hub.store.home,
            folder=folder,
            interrupt=self._caller.interrupt,
        )
        return queued

    def _readable(self, run: str) -> RunRecord:
        if not run.startswith(UPLOADED):
            return run_store.load(self._hub, run)
        if record := self._uploads.get(run):
            return record
        raise NotFound("That replay is no longer open. Open its file again, under Runs.")
