"""Drives detached runs, and those in which the person has retried or skipped a task."""

from contextlib import closing
from functools import partial
from pathlib import Path

from tenfour.api import crew_text
from tenfour.api.caller import Caller
from tenfour.api.driving import Driving
from tenfour.core import agents, background, deliveries, limits, person
from tenfour.core.hub import Hub, Interrupt
from tenfour.core.settings import Settings
from tenfour.errors import Conflict, TenfourError
from tenfour.flows import runs
from tenfour.flows.crews import standing
from tenfour.flows.record import Record
from tenfour.runtime.shifts import Shifts
from tenfour.store.database import Row, Transaction


class _Errand(Driving):
    def carry_out(self, record: Record, orders: list[Row]) -> str | None:
        """Gives the news, unless the run is to be taken up again later."""
        open_steps = [
            (action, step) for _, _, action, step in orders if step and not record[step].is_finished
        ]
        rerun, skip = ([step for action, step in open_steps if action == each] for each in ("retry", "skip"))
        ended = self._drive(record.flow, lambda it: it.resume(record, rerun, skip, as_errand=True), "never")
        if ended.state == "interrupted":
            return None
        now = runs.load(self._hub, record.id)
        return crew_text.ending(standing.of(self._hub, now)._replace(state=ended.state), now)


def _serve_run(caller: Caller, run_id: str, interrupt: Interrupt) -> None:
    home, record = caller.hub.store.home, runs.load(caller.hub, run_id)
    with caller.hub.read() as tx:
        orders = tx.all(
            "SELECT id, agent_id, action, step FROM errands WHERE run = ?", runs.row_of(tx, run_id)[0]
        )
    if not orders:
        return
    try:
        # With its project's settings as they are now, and sessions that end with the run.
        with closing(Hub(home, Path(record.head["folder"]))) as hub:
            giver = caller._replace(hub=hub, agent_id=orders[0][1], tell=lambda _: None, interrupt=interrupt)
            news = _Errand(giver).carry_out(record, orders)
    except TenfourError as error:
        with caller.hub.read() as tx:
            if isinstance(error, Conflict) and not runs.destination(tx, run_id):
                return  # Someone else has just resumed it.
        news = f"Run {run_id} cannot go on in the background. {error}"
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
