"""What operations on flows and runs share. Their libraries are slow to import, so each waits for use."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tenfour.api.declare import Operations
from tenfour.api.file_operations import FileOperations
from tenfour.api.mail_operations import MailOperations
from tenfour.api.request_operations import RequestOperations
from tenfour.core.agents import identity
from tenfour.core.caller import Caller
from tenfour.core.hub import Interrupt
from tenfour.flows.results import FailOn, check_outcome

if TYPE_CHECKING:
    from tenfour.flows.definition.catalog import Catalog
    from tenfour.flows.definition.flow_graph import Flow
    from tenfour.flows.results import Run
    from tenfour.flows.runner import Driver
    from tenfour.flows.runs.run_record import RunRecord
    from tenfour.flows.steps.step_functions import StepFunction


class _Mail(MailOperations, RequestOperations, FileOperations):
    pass


class WithFlows(Operations):
    def _path(self, name: str = "") -> Path:
        from os.path import expanduser

        return Path(self._caller.folder, expanduser(name))

    def _catalog(self) -> "Catalog":
        from tenfour.flows.definition.catalog import Catalog
        from tenfour.remote import worker_pool

        stand_in = partial(worker_pool.find_remote_flow, self._hub.settings, self._caller.tell)
        return Catalog(self._hub.store.home, self._path(), None, stand_in)


class Driving(WithFlows):
    def _budget(self, given: str | dict[str, Any] | None) -> dict[str, float]:
        from tenfour.flows.definition import documents, grammar

        return grammar.parse_budget(documents.read_object(given, "budget", self._path))

    def _is_file(self, run: str) -> bool:
        from os.path import isfile

        return "/" in run or "." in run or isfile(self._path(run))

    def _export(self, record: "RunRecord", folder: Path, name: str | None = None) -> str:
        from tenfour.flows.replay import exports

        exports.write(record, file := self._path(name) if name else folder / f"{record.id}.json")
        return str(file)

    def _mail(self, name: str, interrupt: Interrupt, session_id: int | None) -> _Mail:
        with self._hub.write(durable=False) as tx:
            agent_id = identity.register(tx, name)
        return _Mail(Caller(self._hub, agent_id, self._caller.folder, False, interrupt, session_id))

    def _save_environment(self, run_id: str) -> None:
        """Whatever goes on with the run in the background gets this process's variables."""
        from tenfour.core import saved_environments

        store, current = self._hub.store, saved_environments.current()
        with self._hub.write() as tx:
            saved_environments.save(
                tx, store.home, saved_environments.EnvironmentOwner("run", run_id), current
            )
        saved_environments.delete_unused(store)

    def _drive(
        self,
        flow: "Flow",
        how: Callable[["Driver"], "RunRecord"],
        fail_on: FailOn = "error",
        replay_dir: str | None = None,
        linked: "dict[str, StepFunction] | None" = None,
        **manner: Any,
    ) -> "Run":
        from tenfour.flows.runner import Driver
        from tenfour.flows.steps.step_context import RunEnvironment
        from tenfour.remote import worker_pool

        me = self._caller
        with worker_pool.open_pool(me.hub.settings, me.tell) as workers:
            environment = RunEnvironment(
                hub=me.hub,
                agent_id=me.agent_id,
                mail=self._mail,
                tell=me.tell,
                progress=me.progress,
                interrupt=me.interrupt,
                workers=workers,
                save_environment=self._save_environment,
            )
            driver = Driver(flow, environment, linked, **manner)
            try:
                result = how(driver).view()
            finally:
                if replay_dir and driver.record:
                    me.tell(f"Exported to {self._export(driver.record, self._path(replay_dir))}")
        return check_outcome(result, fail_on)
