"""What operations on flows and runs share. Their libraries are slow to import, so each waits for use."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from tenfour.api.caller import Caller, Operations
from tenfour.api.files import FileOperations
from tenfour.api.mail import MailOperations
from tenfour.api.requests import RequestOperations
from tenfour.core import agents
from tenfour.core.hub import Interrupt
from tenfour.core.structs import as_json
from tenfour.errors import Refused, TenfourError

if TYPE_CHECKING:
    from tenfour.flows.catalog import Catalog
    from tenfour.flows.definitions import Flow
    from tenfour.flows.driver import Driver
    from tenfour.flows.kinds import Kind
    from tenfour.flows.record import Record
    from tenfour.flows.results import Run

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

        stand_in = partial(elsewhere.stand_in, self._hub.settings, self._caller.tell)
        return Catalog(self._hub.store.home, self._path(), None, stand_in)


class Driving(WithFlows):
    def _budget(self, given: str | dict[str, Any] | None) -> dict[str, float]:
        from tenfour.flows import documents, grammar

        return grammar.budget(documents.object_from(given, "budget", self._path))

    def _is_file(self, run: str) -> bool:
        from os.path import isfile

        return "/" in run or "." in run or isfile(self._path(run))

    def _export(self, record: "Record", folder: Path, name: str | None = None) -> str:
        from tenfour.flows import portable

        portable.write(record, file := self._path(name) if name else folder / f"{record.id}.json")
        return str(file)

    def _mail(self, name: str, interrupt: Interrupt, session_id: int | None) -> _Mail:
        with self._hub.write(durable=False) as tx:
            agent_id = agents.register(tx, name)
        return _Mail(Caller(self._hub, agent_id, self._caller.folder, False, interrupt, session_id))

    def _save_environment(self, run_id: str) -> None:
        """Whatever goes on with the run in the background gets this process's variables."""
        from tenfour.core import saved_environments

        store, current = self._hub.store, saved_environments.current()
        with self._hub.write() as tx:
            saved_environments.save(tx, store.home, saved_environments.Work("run", run_id), current)
        saved_environments.delete_unused(store)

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
        with elsewhere.workers(me.hub.settings, me.tell) as workers:
            around = Surroundings(
                hub=me.hub,
                agent_id=me.agent_id,
                mail=self._mail,
                tell=me.tell,
                progress=me.progress,
                interrupt=me.interrupt,
                workers=workers,
                save_environment=self._save_environment,
            )
            driver = Driver(flow, around, linked, **manner)
            try:
                result = how(driver).view()
            finally:
                if replay_dir and driver.record:
                    me.tell(f"Exported to {self._export(driver.record, self._path(replay_dir))}")
        return verdict(result, fail_on)


def verdict(result: "Run", fail_on: FailOn, where: str = "") -> "Run":
    if result.state in ("completed", "queued") or fail_on == "never":
        return result
    if result.state == "waiting":
        raise Refused(f"Run {result.id} waits for the person{where}. {result.reason}", **as_json(result))
    raise TenfourError(
        f"Run {result.id} {'failed' if result.reason else 'was interrupted'}. {result.reason or ''}\n"
        f"Look closer with `tenfour replay inspect {result.id} --verbose`{where}; "
        "then fork it, or resume it.",
        **as_json(result),
    )
