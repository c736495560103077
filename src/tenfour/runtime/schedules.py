"""The duty of firing schedules. Mail is sent as they fire, and each flow is driven in a thread of its own."""

import traceback
from contextlib import closing
from functools import partial
from pathlib import Path

from tenfour.api.caller import Caller
from tenfour.api.connection import Connection
from tenfour.core import background
from tenfour.core.hub import RECHECK, Hub, Interrupt
from tenfour.errors import TenfourError
from tenfour.flows import firings, values
from tenfour.flows.results import Run
from tenfour.runtime.shifts import Shifts


def serve(caller: Caller) -> None:
    hub = caller.hub
    caller.interrupt.rouse = lambda: hub.store.doorbell.ring({background.TOPIC})
    shifts = Shifts(partial(_carry_out, caller), hub, background.TOPIC, caller.tell)
    with closing(shifts), hub.store.doorbell.listening(background.TOPIC) as bell:
        while not caller.interrupt.is_set:
            with hub.read() as tx:
                left, flows = firings.next_due(tx) - tx.now, firings.of_flows(tx)
            shifts.interrupt_all_but(flows)
            for firing_id in (each for each, firing in flows.items() if not firing.is_driven):
                shifts.start(firing_id)
            if left <= 0:
                with hub.write() as tx:
                    firings.advance(tx, hub.settings.afresh())
            # Short naps, since the clock may be set, the machine may sleep, and answers ring elsewhere.
            elif not bell.wait(min(left, RECHECK)):
                hub.recover()


def _carry_out(caller: Caller, firing_id: int, interrupt: Interrupt) -> None:
    """Takes one firing's run to its end. Stopped, it leaves the firing open, to be resumed."""
    with caller.hub.read() as tx:
        firing = firings.of_flows(tx).get(firing_id)
    if not firing:  # The shift before this one has just concluded it.
        return
    try:
        outcome = _outcome(_drive(caller._replace(interrupt=interrupt), firing_id, firing))
    except TenfourError as error:
        outcome = False, str(error)
    except Exception as error:  # Left open, it would be tried again for ever.
        caller.tell(f"Schedule {firing.order.name}: {traceback.format_exc()}")
        outcome = False, f"{error!r}. See {background.LOG} in Tenfour's home."
    if not interrupt.is_set:
        with caller.hub.write() as tx:
            firings.conclude(tx, caller.hub.settings.afresh(), firing_id, *outcome)


def _drive(caller: Caller, firing_id: int, firing: firings.FlowFiring) -> Run:
    def note(path: str, state: str, run_id: str) -> None:
        """The run is tied to its firing before any step starts, so a crash cannot make it run twice."""
        if (path, state) == ("", "running"):
            with caller.hub.write() as tx:
                firings.note_subject(tx, firing_id, run_id)

    order, run_id, _ = firing
    if not Path(order.folder).is_dir():
        raise TenfourError(f"Its folder {order.folder} is gone. Remove it, and add it from another.")
    with closing(Hub(caller.hub.store.home, Path(order.folder))) as hub:
        api = Connection(caller._replace(hub=hub, place=order.folder, progress=note))
        if run_id is None:
            return api.run(order.target, input=order.text, fail_on="never")
        run = api.replay_inspect(run_id)
        return api.run(resume=run_id, fail_on="never") if run.state == "interrupted" else run


def _outcome(run: Run) -> tuple[bool, str]:
    if run.state != "completed":
        return False, f"Run {run.id} ended as {run.state}. {run.reason or ''}".strip()
    return True, values.as_text(run.output)
