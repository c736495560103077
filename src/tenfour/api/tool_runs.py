"""The runs that `peer_flow` starts."""

from typing import TYPE_CHECKING, Any

from tenfour.api.crews import CrewOperations
from tenfour.errors import Invalid

if TYPE_CHECKING:
    from tenfour.flows.record import Record


class ToolRuns(CrewOperations):
    """A tool runs outside its host's sandbox and approvals, so it may start little."""

    def start(self, tasks: list[Any] | None, name: str | None, input: dict[str, Any] | None) -> str:
        from tenfour.flows import permits
        from tenfour.flows.crews import launching, plans

        if bool(tasks) == bool(name):
            raise Invalid("Give either tasks, or the name of a flow.")
        with self._hub.read() as tx:
            host = tx.value("SELECT host FROM agents WHERE id = ?", self._me)
            found = permits.find(tx, name, self._path()) if name else None
        if found:
            flow = permits.load(self._catalog(), found)
        else:
            is_host = host in launching.workers(self._hub.settings)
            flow = plans.inline(
                tasks or [], host if is_host else launching.choose(self._hub.settings, None).name
            )
        return self._drive(
            flow, lambda it: it.start(input or {}, self._path()), detached=True, by_tool=True
        ).id

    def own(self, run: str | None) -> "Record":
        """A run that this agent started. The default is its latest."""
        from tenfour.flows import runs

        with self._hub.read() as tx:
            found = runs.started_by(tx, self._me, run)
        return runs.load(self._hub, found)

    def cancel_run(self, run: str | None) -> "Record":
        return self.own(self._stop(self.own(run).id))
