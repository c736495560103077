"""The duty of firing schedules. Mail is sent as they fire, and each flow is driven in a thread of its own."""

import json
import threading
import traceback
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from tenfour.api.caller import Caller
from tenfour.api.connection import Connection
from tenfour.core import background
from tenfour.core.hub import RECHECK, Hub, Interrupt
from tenfour.core.settings import Settings
from tenfour.errors import TenfourError
from tenfour.flows import firings
from tenfour.flows.results import Run
from tenfour.runtime.duty import Duty
from tenfour.store.database import Transaction


class _Runner(threading.Thread):
    """Takes one firing's run to its end. Stopped, it leaves the firing open, to be resumed."""

    def __init__(self, caller: Caller, firing_id: int, firing: firings.FlowFiring) -> None:
        super().__init__(name=f"schedule {firing.order.name}", daemon=True)
        self._caller, self._firing_id, self._firing = caller, firing_id, firing
        self.interrupt = Interrupt()

    def run(self) -> None:
        try:
            outcome = _outcome(self._drive())
        except TenfourError as error:
            outcome = False, str(error)
        except Exception as error:  # Left open, it would be tried again for ever.
            self._caller.tell(f"{self.name}: {traceback.format_exc()}")
            outcome = False, f"{error!r}. See {background.LOG} in Tenfour's home."
        if not self.interrupt.is_set:
            hub = self._caller.hub
            with hub.write() as tx:
                firings.conclude(tx, _settings(hub), self._firing_id, *outcome)

    def _drive(self) -> Run:
        order, run_id, _ = self._firing
        if not Path(order.folder).is_dir():
            raise TenfourError(f"Its folder {order.folder} is gone. Remove it, and add it from another.")
        with closing(Hub(self._caller.hub.store.home, Path(order.folder))) as hub:
            api = Connection(
                replace(
                    self._caller, hub=hub, place=order.folder, progress=self._note, interrupt=self.interrupt
                )
            )
            if run_id is None:
                return api.run(order.target, input=order.text, fail_on="never")
            run = api.replay_inspect(run_id)
            return api.run(resume=run_id, fail_on="never") if run.state == "interrupted" else run

    def _note(self, path: str, state: str, run_id: str) -> None:
        """The run is tied to its firing before any step starts, so a crash cannot make it run twice."""
        if (path, state) == ("", "running"):
            with self._caller.hub.write() as tx:
                firings.note_subject(tx, self._firing_id, run_id)


def _outcome(run: Run) -> tuple[bool, str]:
    if run.state != "completed":
        return False, f"Run {run.id} ended as {run.state}. {run.error or ''}".strip()
    is_text = isinstance(run.output, str)
    return True, run.output if is_text else json.dumps(run.output, ensure_ascii=False)


def _settings(hub: Hub) -> Settings:
    """Read afresh, since this process may have run for months."""
    return Settings(hub.store.home, hub.store.home)


def _serve(caller: Caller) -> None:
    hub = caller.hub
    runners: dict[int, _Runner] = {}
    caller.interrupt.rouse = lambda: hub.store.doorbell.ring({background.TOPIC})
    try:
        with hub.store.doorbell.listening(background.TOPIC) as bell:
            while not caller.interrupt.is_set:
                with hub.read() as tx:
                    left, flows = firings.next_due(tx) - tx.now, firings.of_flows(tx)
                _staff(caller, runners, flows)
                if left <= 0:
                    with hub.write() as tx:
                        firings.advance(tx, _settings(hub))
                # Short naps, since the clock may be set, the machine may sleep, and answers ring elsewhere.
                elif not bell.wait(min(left, RECHECK)):
                    hub.recover()
    finally:
        for runner in runners.values():
            runner.interrupt.set()
        for runner in runners.values():
            runner.join()


def _staff(caller: Caller, runners: dict[int, _Runner], flows: dict[int, firings.FlowFiring]) -> None:
    for firing_id, firing in flows.items():
        if firing_id not in runners and not firing.is_driven:
            runners[firing_id] = _Runner(caller, firing_id, firing)
            runners[firing_id].start()
    for firing_id, runner in list(runners.items()):
        if not runner.is_alive():
            del runners[firing_id]
        elif firing_id not in flows:
            runner.interrupt.set()


def _is_wanted(tx: Transaction) -> object:
    return tx.value("SELECT 1 FROM schedules LIMIT 1")


DUTY = Duty("schedules", _is_wanted, _serve)
