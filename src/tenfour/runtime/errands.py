"""Drives detached runs, and those in which the person has retried or skipped a task."""

from contextlib import closing
from functools import partial
from pathlib import Path

from tenfour.api import child_process, crew_text
from tenfour.api.caller import Caller
from tenfour.api.driving import Driving
from tenfour.core import agents, background, deliveries, limits, person
from tenfour.core.hub import Hub, Interrupt
from tenfour.core.saved_environments import Work
from tenfour.core.settings import Settings
from tenfour.errors import Conflict
from tenfour.flows import runs
from tenfour.flows.crews import standing
from tenfour.flows.record import Record
from tenfour.runtime.shifts import Shifts
from tenfour.store.database import Row, Transaction
from tenfour.system import logs


class _Errand(Driving):
    def carry_out(self, record: Record, orders: list[list[str]]) -> str | None:
        """Gives the news, unless the run is to be taken up again later."""
        open_steps = [(action, step) for action, step in orders if step and not record[step].is_finished]
        rerun, skip = ([step for action, step in open_steps if action == each] for each in ("retry", "skip"))
        ended = self._drive(record.flow, lambda it: it.resume(record, rerun, skip, as_errand=True), "never")
        if ended.state == "interrupted":
            return None
        now = runs.load(self._hub, record.id)
        return crew_text.ending(standing.of(self._hub, now)._replace(state=ended.state), now)

    def _save_environment(self, run_id: str) -> None:
        """The run has one already, which a later command may have replaced since this process began."""


def _drive(
    home: Path, interrupt: Interrupt, *, run_id: str, folder: str, agent_id: str, orders: list[list[str]]
) -> str | None:
    """Drives the run in its own process, with its project's settings as they are now."""
    with closing(Hub(home, Path(folder))) as hub:
        giver = Caller(hub, agent_id, folder, is_person=False, interrupt=interrupt)
        return _Errand(giver).carry_out(runs.load(hub, run_id), orders)


def _serve_run(caller: Caller, run_id: str, interrupt: Interrupt) -> None:
    home, folder = caller.hub.store.home, runs.load(caller.hub, run_id).head["folder"]
    with caller.hub.read() as tx:
        orders = tx.all(
            "SELECT id, agent_id, action, step FROM errands WHERE run = ?", runs.row_of(tx, run_id)[0]
        )
    if not orders:
        return
    try:
        news = child_process.call(
            _drive,
            {
                "run_id": run_id,
                "folder": folder,
                "agent_id": orders[0][1],
                "orders": [(action, step) for _, _, action, step in orders],
            },
            saved=child_process.environment_of(caller.hub, Work("run", run_id), run_id),
            home=home,
            folder=folder,
            interrupt=interrupt,
        )
    except child_process.Killed:
        raise  # Its errands stay, so it is resumed after a pause.
    except Exception as error:  # Left open, it would be tried again for ever.
        with caller.hub.read() as tx:
            if isinstance(error, Conflict) and not runs.destination(tx, run_id):
                return  # Someone else has just resumed it.
        news = f"Run {run_id} cannot go on in the background. {logs.as_failure(f'Run {run_id}', error)}"
    if news:
        settings = Settings(home)
        with caller.hub.write() as tx:
            _conclude(tx, settings, orders, limits.cut(news))


def _conclude(tx: Transaction, settings: Settings, orders: list[Row], news: str) -> None:
    for number, *_ in orders:
        tx.run("DELETE FROM errands WHERE id = ?", number)
    for agent_id in {agent_id for _, agent_id, *_ in orders}:
        if agent_id == agents.person(tx):
            person.notify(tx, settings, news)
        else:
            deliveries.notify(tx, agent_id, news, wake=True)
    background.call(tx)


def serve(caller: Caller) -> None:
    hub, interrupt = caller.hub, caller.interrupt

    def due(tx: Transaction) -> list[str]:
        wanted = tx.column("SELECT DISTINCT runs.id FROM errands JOIN runs ON seq = run")
        return [each for each in wanted if each not in shifts and not runs.row_of(tx, each)[1]]

    with closing(Shifts(partial(_serve_run, caller), hub, runs.ORDERS, caller.tell)) as shifts:
        while (found := hub.wait(runs.ORDERS, due, None, interrupt)) and not interrupt.is_set:
            for run_id in found:
                shifts.start(run_id)
