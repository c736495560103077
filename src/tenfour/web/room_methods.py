"""The methods that `tenfour web` offers beside the protocol's own. They serve its page, and are not public.

The `replay` operations are never offered over a network, since they open files that the caller names and
load flows from them. The methods here take only a run's id, so a fork runs no flow but one that has already
been run on this machine. The room serves every project, so it prepares a fork or a resume in a process that
has the run's own variables.
"""

from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from tenfour.api import flow_runner, housekeeping
from tenfour.api.connection import Connection
from tenfour.api.declare import Operation, Operations, operation, operations_of
from tenfour.config import limits
from tenfour.core import feed, room_views
from tenfour.core.agents import addresses, machines
from tenfour.core.caller import Caller
from tenfour.core.files import edits, overwrites
from tenfour.core.hub import Interrupt
from tenfour.core.mail import messages
from tenfour.core.records import Event, Overwrite, Status
from tenfour.core.room_views import Conversation, MessageView, PendingDecisions
from tenfour.core.saved_environments import EnvironmentOwner
from tenfour.daemon import child_process
from tenfour.errors import Invalid, NotFound
from tenfour.flows.definition import documents
from tenfour.flows.replay import charts, diffs, exports
from tenfour.flows.replay.charts import BlockedStep, Chart
from tenfour.flows.results import Difference, RunSummary, StepRun
from tenfour.flows.runs import run_store
from tenfour.flows.runs.run_record import RunRecord
from tenfour.hosts import doctor
from tenfour.links import membership, pairing
from tenfour.rpc.jsonrpc import Json
from tenfour.store.database import Transaction
from tenfour.structs import Struct

POLL_SECONDS = 1.0  # No notification is sent when a turn or a step ends, or a process dies.
POLLS_PER_CALL = 25
EDITS_SHOWN = 200
UPLOAD_PREFIX = "file-"
UPLOADS_KEPT = 8


class MessagePage(Struct):
    letters: list[MessageView]
    has_earlier: bool
    moves: list[Event]
    """The history of the request that a thread is about."""


class RoomMailOperations(Operations):
    @operation("user")
    def room_changes(self, since: str | None = None) -> str:
        """Give a stamp that changes whenever anything that the page shows does.

        since: Wait a while for it to differ from this one.
        """

        def new_stamp(tx: Transaction) -> str | None:
            return None if (now := housekeeping.change_stamp(tx)) == since else now

        for _ in range(POLLS_PER_CALL):
            self._hub.requeue_orphans()
            if found := self._hub.wait(feed.TOPIC, new_stamp, POLL_SECONDS, self._caller.interrupt):
                return found
        return since or ""

    @operation("user")
    def room_conversations(self) -> list[Conversation]:
        """List the channels, and the agents that have lately written to each other."""
        with self._hub.expire_and_read() as tx:
            return room_views.recent_conversations(tx)

    @operation("user")
    def room_messages(
        self,
        *,
        parties: list[str] | None = None,
        thread: str | None = None,
        search: str | None = None,
        requests: bool = False,
        before: int | None = None,
    ) -> MessagePage:
        """Give a page of anyone's messages, with their receipts. It delivers nothing.

        parties: A channel, an agent, or two agents.
        thread: Only the exchange that this message id belongs to.
        search: Only those that hold this text, in any letter case.
        requests: Only requests.
        before: Only those older than the one with this seq.
        """
        with self._hub.expire_and_read() as tx:
            first = messages.find(tx, self._me, thread) if thread else None
            named = [room_views.resolve_party(tx, each) for each in parties or ()]
            wanted = room_views.MessageFilter(named, first, search, requests, before)
            letters = room_views.message_page(tx, self._me, wanted)
            moves = room_views.request_events(tx, first.thread) if first else []
        return MessagePage(letters, len(letters) == room_views.PAGE, moves)

    @operation("user")
    def room_edits(self) -> list[dict[str, str]]:
        """List who last changed what, newest first."""
        with self._hub.expire_and_read() as tx:
            return edits.latest(tx, EDITS_SHOWN)

    @operation("user")
    def room_overwrites(self) -> list[Overwrite]:
        """List the files that changed under a peer's command, and the recoveries, newest first."""
        with self._hub.read() as tx:
            return overwrites.as_records(tx, overwrites.newest_first(tx, listed_only=True, limit=EDITS_SHOWN))


class Overview(Struct):
    name: str
    user_folder: str
    mail: PendingDecisions
    blocked: list[BlockedStep]
    pairing: list[dict[str, str]]
    """Machines that ask to join. The code is shown there, so that typing it here proves who is asking."""


def _queue(
    home: Path, interrupt: Interrupt, *, agent_id: str, folder: str, run: str, fork: dict[str, Any] | None
) -> str:
    """Check a fork or a resume, and leave it to the background process. This runs in a child process."""
    with closing(housekeeping.open_hub(home, Path(folder))) as hub:
        record = run_store.load(hub, run)
        with flow_runner.open_runner(
            Caller(hub, agent_id, folder, is_user=True, interrupt=interrupt)
        ) as runner:
            if fork:
                return runner.fork(
                    record, at=fork["at_step"] or None, patch=fork["changes"], keep=fork["keep"], detach=True
                ).id
            return runner.resume(record, detach=True).id


class RoomRunOperations(Operations):
    def __init__(self, caller: Caller, uploads: dict[str, RunRecord]) -> None:
        """`uploads` holds the exported runs that the page has opened. It outlasts the call, in memory."""
        super().__init__(caller)
        self._uploads = uploads

    @operation("user")
    def room_needs(self) -> Overview:
        """Give all that waits for the user's decision."""
        blocked = charts.blocked(self._hub)
        with self._hub.expire_and_read() as tx:
            name = addresses.name_of(tx, self._me)
            asking = [
                {"machine": machines.label(tx, key), "channel": link.address.label}
                for link in membership.open_links(tx)
                for key in pairing.pending_codes(tx, link)
            ]
            return Overview(
                name, str(Path.home().resolve()), room_views.pending_decisions(tx, self._me), blocked, asking
            )

    @operation("user")
    def room_runs(self, *, limit: int) -> list[RunSummary]:
        """List runs, newest first."""
        return run_store.latest(self._hub, limit)

    @operation("user")
    def room_run(self, run: str) -> Chart:
        """Give a run in outline."""
        return charts.of(self._record(run))

    @operation("user")
    def room_step(self, run: str, step: str) -> StepRun:
        """Give one step in full."""
        record = self._record(run)
        return record.view(record.path_of(step), verbose=True).steps[0]

    @operation("user")
    def room_diff(self, a: str, b: str) -> list[Difference]:
        """Compare two runs, step by step."""
        return diffs.between(self._record(a), self._record(b), unified=False)

    @operation("user")
    def room_open(self, name: str, text: str) -> str:
        """Read the contents of an exported run, and give an id by which it can be looked at but not run."""
        record = exports.parse(text.removeprefix("\ufeff"), limits.validate_label(name, "file's name"))
        self._uploads[run := UPLOAD_PREFIX + exports.approval_code(record, record.flow)] = record
        for oldest in list(self._uploads)[:-UPLOADS_KEPT]:
            self._uploads.pop(oldest, None)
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
        return self._queue_with_its_variables(
            run, {"at_step": at_step, "changes": changes, "keep": keep or []}
        )

    @operation("user")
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

    def _record(self, run: str) -> RunRecord:
        if not run.startswith(UPLOAD_PREFIX):
            return run_store.load(self._hub, run)
        if record := self._uploads.get(run):
            return record
        raise NotFound("That replay is no longer open. Open its file again, under Runs.")


class RoomMethods(RoomMailOperations, RoomRunOperations):
    @operation("user")
    def room_doctor(self) -> list[doctor.HealthCheck]:
        """Give the findings of `tenfour doctor`."""
        return doctor.examine(self._hub.store.home, Path(self._caller.folder))

    @operation("user")
    def pause(self) -> Status:
        """Pause all wakes, as `tenfour pause` does. An ordinary token may not."""
        return Connection(self._caller).pause()


def offered() -> dict[str, Callable[[Caller, Json], Any]]:
    """Return the methods by name, for one server."""
    uploads: dict[str, RunRecord] = {}

    def call(method: Operation, caller: Caller, params: Json) -> Any:
        return method.call(RoomMethods(caller, uploads), params)

    return {name: partial(call, method) for name, method in operations_of(RoomMethods).items()}
