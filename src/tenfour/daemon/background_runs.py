"""Drives detached runs, and those in which the person has retried or skipped a task."""

from contextlib import closing
from functools import partial
from pathlib import Path

from tenfour.api.flow_support import Driving
from tenfour.config import limits
from tenfour.config.settings import Settings
from tenfour.core.agents import identity
from tenfour.core.caller import Caller
from tenfour.core.common import daemon_state
from tenfour.core.hub import Hub, Interrupt
from tenfour.core.mail import notices
from tenfour.core.saved_environments import EnvironmentOwner
from tenfour.crews import crew_status
from tenfour.daemon import child_process
from tenfour.daemon.supervisor import Supervisor
from tenfour.errors import Conflict
from tenfour.flows.runs import run_store
from tenfour.flows.runs.run_record import RunRecord
from tenfour.render import crew_text
from tenfour.store.database import Row, Transaction
from tenfour.system import logs


class _Errand(Driving):
    def carry_out(self, record: RunRecord, orders: list[list[str]]) -> str | None:
        """Gives the news, unless the run is to be taken up again later."""
        open_steps = [(action, step) for action, step in orders if step and not record[step].is_finished]
        rerun, skip = ([step for action, step in open_steps if action == each] for each in ("retry", "skip"))
        ended = self._drive(record.flow, lambda it: it.resume(record, rerun, skip, as_errand=True), "never")
        if ended.state == "interrupted":
            return None
        now = run_store.load(self._hub, record.id)
        return crew_text.format_report(crew_status.of(self._hub, now)._replace(state=ended.state), now)

    def _save_environment(self, run_id: str) -> None:
        """The run has one already, which a later command may have replaced since this process began."""


def _drive(
    home: Path, interrupt: Interrupt, *, run_id: str, folder: str, agent_id: str, orders: list[list[str]]
) -> str | None:
    """Drives the run in its own process, with its project's settings as they are now."""
    with closing(Hub(home, Path(folder))) as hub:
        giver = Caller(hub, agent_id, folder, is_user=False, interrupt=interrupt)
        return _Errand(giver).carry_out(run_store.load(hub, run_id), orders)


def _serve_run(caller: Caller, run_id: str, interrupt: Interrupt) -> None:
    home, folder = caller.hub.store.home, run_store.load(caller.hub, run_id).head["folder"]
    with caller.hub.read() as tx:
        orders = tx.all(
            "SELECT id, agent_id, action, step FROM errands WHERE run = ?", run_store.locate(tx, run_id)[0]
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
            saved=child_process.environment_of(caller.hub, EnvironmentOwner("run", run_id), run_id),
            home=home,
            folder=folder,
            interrupt=interrupt,
        )
    except child_process.Killed:
        raise  # Its errands stay, so it is resumed after a pause.
    except Exception as error:  # Left open, it would be tried again for ever.
        with caller.hub.read() as tx:
            if isinstance(error, Conflict) and not run_store.handoff_url(tx, run_id):
                return  # Someone else has just resumed it.
        news = f"Run {run_id} cannot go on in the background. {logs.as_failure(f'Run {run_id}', error)}"
    if news:
        settings = Settings(home)
        with caller.hub.write() as tx:
            _conclude(tx, settings, orders, limits.truncate_body(news))


def _conclude(tx: Transaction, settings: Settings, orders: list[Row], news: str) -> None:
    for number, *_ in orders:
        tx.run("DELETE FROM errands WHERE id = ?", number)
    for agent_id in {agent_id for _, agent_id, *_ in orders}:
        if agent_id == identity.user(tx):
            notices.send_to_user(tx, settings, news)
        else:
            notices.send(tx, agent_id, news, wake=True)
    daemon_state.request(tx)


def serve(caller: Caller) -> None:
    hub, interrupt = caller.hub, caller.interrupt

    def due(tx: Transaction) -> list[str]:
        wanted = tx.column("SELECT DISTINCT runs.id FROM errands JOIN runs ON seq = run")
        return [each for each in wanted if each not in shifts and not run_store.locate(tx, each)[1]]

    with closing(
        Supervisor(partial(_serve_run, caller), hub, run_store.CONTROL_TOPIC, caller.tell)
    ) as shifts:
        while (found := hub.wait(run_store.CONTROL_TOPIC, due, None, interrupt)) and not interrupt.is_set:
            for run_id in found:
                shifts.start(run_id)
