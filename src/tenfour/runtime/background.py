"""The background process: it serves each duty for as long as that is wanted, and ends when none is."""

import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import closing, suppress
from datetime import datetime
from importlib import import_module
from pathlib import Path

from tenfour.api import text
from tenfour.api.background import dismiss
from tenfour.api.caller import Caller
from tenfour.core import agents, background, crossing
from tenfour.core.hub import RECHECK, Hub, Interrupt
from tenfour.errors import StoreError, TenfourError
from tenfour.runtime import schedules
from tenfour.runtime.duty import Duty
from tenfour.store.database import Transaction


def _in(module: str) -> Callable[[Caller], None]:
    """Imported only once it is wanted, since the libraries behind a duty take memory."""
    return lambda caller: import_module(f"tenfour.runtime.{module}").serve(caller)


DUTIES: list[Duty] = [
    Duty("residents", lambda tx: tx.value("SELECT 1 FROM residents"), _in("residents")),
    Duty("errands", lambda tx: tx.value("SELECT 1 FROM errands"), _in("errands")),
    Duty("links", lambda tx: crossing.is_linked(tx, brokered=False), _in("links")),
    Duty("fleets", lambda tx: crossing.is_linked(tx, brokered=True), _in("fleets")),
    schedules.DUTY,
]
GRACE = 30.0  # Seconds that a duty gets to wind up.


def log(words: str) -> None:
    with suppress(OSError):
        print(f"{datetime.now():%F %T} {text.inert(words)}", file=sys.stderr, flush=True)


class _Shift(threading.Thread):
    """One spell of a duty. After a fault it pauses, and the next spell begins with fresh settings."""

    def __init__(self, home: Path, duty: Duty) -> None:
        super().__init__(name=duty.name, daemon=True)
        self._home, self._duty = home, duty
        self.interrupt = Interrupt()

    def run(self) -> None:
        try:
            with closing(Hub(self._home, self._home)) as hub:
                with hub.write(durable=False) as tx:
                    owner = agents.person(tx)
                caller = Caller(hub, owner, str(self._home), False, tell=log, interrupt=self.interrupt)
                self._duty.serve(caller)
        except Exception as error:
            log(f"{self.name}: {error if isinstance(error, TenfourError) else traceback.format_exc()}")
            if not self.interrupt.is_set:
                time.sleep(RECHECK)

    def end(self) -> None:
        self.interrupt.set()
        self.join(GRACE)


def serve(home: Path, *, stay: bool) -> bool:
    """Returns whether it became the background process. One that is to `stay` takes over, and idles."""
    with closing(Hub(home, home, urgent=True)) as hub:
        if stay:
            dismiss(hub)
        with hub.write(durable=False) as tx:
            if not background.claim(tx, hub.life()):
                return False
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, signal.default_int_handler)
        shifts: dict[Duty, _Shift] = {}
        try:
            with suppress(KeyboardInterrupt):
                _supervise(hub, shifts, stay=stay)
        finally:
            for shift in shifts.values():
                shift.interrupt.set()
            for shift in shifts.values():
                shift.join(GRACE)
            with suppress(StoreError), hub.write(durable=False) as tx:
                background.resign(tx, hub.token)
    return True


def _wanted(tx: Transaction) -> list[Duty]:
    return [duty for duty in DUTIES if duty.is_wanted(tx)]


def _supervise(hub: Hub, shifts: dict[Duty, _Shift], *, stay: bool) -> None:
    with hub.store.doorbell.listening(background.TOPIC) as bell:
        while hub.store.path.exists():
            with hub.store.read() as tx:
                if background.is_dismissed(tx):
                    return
                wanted = _wanted(tx)
            for duty in [
                each for each, shift in shifts.items() if each not in wanted or not shift.is_alive()
            ]:
                shifts.pop(duty).end()
            for duty in (each for each in wanted if each not in shifts):
                shifts[duty] = _Shift(hub.store.home, duty)
                shifts[duty].start()
            if wanted or stay:
                bell.wait(RECHECK)
                continue
            with hub.store.write(durable=False) as tx:
                if not _wanted(tx):
                    background.resign(tx, hub.token)
                    return
