"""The duty of firing schedules. Mail is sent as they fire, and each flow is driven in a child process."""

from contextlib import closing
from functools import partial
from pathlib import Path

from tenfour import structs
from tenfour.api.connection import Connection
from tenfour.core.caller import Caller
from tenfour.core.common import daemon_state
from tenfour.core.hub import RECHECK_SECONDS, Hub, Interrupt
from tenfour.core.saved_environments import EnvironmentOwner
from tenfour.daemon import child_process
from tenfour.daemon.supervisor import Supervisor
from tenfour.errors import TenfourError
from tenfour.flows.results import Run
from tenfour.schedules import firings, timetable
from tenfour.system import logs


def serve(caller: Caller) -> None:
    hub = caller.hub
    caller.interrupt.on_interrupt = lambda: hub.store.notifier.notify({daemon_state.TOPIC})
    shifts = Supervisor(partial(_carry_out, caller), hub, daemon_state.TOPIC, caller.tell)
    with closing(shifts), hub.store.notifier.listening(daemon_state.TOPIC) as listener:
        while not caller.interrupt.is_set:
            with hub.read() as tx:
                left, flows = firings.next_due(tx) - tx.now, firings.of_flows(tx)
            shifts.interrupt_all_but(flows)
            for firing_id in (each for each, firing in flows.items() if not firing.is_driven):
                shifts.start(firing_id)
            if left <= 0:
                with hub.write() as tx:
                    firings.advance(tx, hub.settings.reloaded())
            # Short naps, since the clock may be set, the machine may sleep, and answers ring elsewhere.
            elif not listener.wait(min(left, RECHECK_SECONDS)):
                hub.requeue_orphans()


def _carry_out(caller: Caller, firing_id: int, interrupt: Interrupt) -> None:
    """Takes one firing's run to its end. Stopped, it leaves the firing open, to be resumed."""
    hub = caller.hub
    with hub.read() as tx:
        if not (firing := firings.of_flows(tx).get(firing_id)):  # The shift before has just concluded it.
            return
        spec = firing.spec
        work = EnvironmentOwner("schedule", timetable.find(tx, spec.name))
    try:
        outcome = child_process.call(
            _drive,
            {"firing_id": firing_id, "agent_id": caller.agent_id},
            saved=child_process.environment_of(hub, work, spec.name),
            home=hub.store.home,
            folder=spec.folder,
            interrupt=interrupt,
        )
    except child_process.Killed:
        raise  # The firing stays open, so its run is resumed after a pause.
    except Exception as error:  # Left open, it would be tried again for ever.
        outcome = False, str(logs.as_failure(f"Schedule {spec.name}", error))
    if not interrupt.is_set:
        with hub.write() as tx:
            firings.finish(tx, hub.settings.reloaded(), firing_id, *outcome)


def _drive(home: Path, interrupt: Interrupt, *, firing_id: int, agent_id: str) -> tuple[bool, str]:
    """Drives a firing's run in its own process. Gives whether it succeeded, and its output."""
    with closing(Hub(home, home)) as hub, hub.read() as tx:
        if not (firing := firings.of_flows(tx).get(firing_id)):
            raise TenfourError("Its schedule was removed.")
    spec, run_id, _ = firing
    if not Path(spec.folder).is_dir():
        raise TenfourError(f"Its folder {spec.folder} is gone. Remove it, and add it from another.")

    def note(path: str, state: str, run_id: str) -> None:
        """The run is tied to its firing before any step starts, so a crash cannot make it run twice."""
        if (path, state) == ("", "running"):
            with hub.write() as tx:
                firings.note_subject(tx, firing_id, run_id)

    with closing(Hub(home, Path(spec.folder))) as hub:
        api = Connection(
            Caller(hub, agent_id, spec.folder, is_user=False, interrupt=interrupt, progress=note)
        )
        if run_id is None:
            return _outcome(api.run(spec.target, input=spec.text, fail_on="never"))
        run = api.replay_inspect(run_id)
        return _outcome(api.run(resume=run_id, fail_on="never") if run.state == "interrupted" else run)


def _outcome(run: Run) -> tuple[bool, str]:
    if run.state != "completed":
        return False, f"Run {run.id} ended as {run.state}. {run.reason or ''}".strip()
    return True, structs.as_text(run.output)
