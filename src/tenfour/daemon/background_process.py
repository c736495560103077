"""The background process: it serves each duty for as long as that is wanted, and ends when none is."""

import logging
import signal
import sys
from contextlib import closing, suppress
from datetime import datetime
from functools import partial
from importlib import import_module
from pathlib import Path

from tenfour.config import environment
from tenfour.core.agents import identity
from tenfour.core.caller import Caller
from tenfour.core.common import daemon_state
from tenfour.core.daemon_control import stop_and_wait
from tenfour.core.hub import RECHECK_SECONDS, Hub, Interrupt
from tenfour.daemon.supervisor import Supervisor
from tenfour.errors import StoreError
from tenfour.render import text
from tenfour.system import programs

GRACE = 30.0  # Seconds that a duty gets to wind up.

log = logging.getLogger(__name__)


def _tell(words: str) -> None:
    """Show news to a user who runs this process in a terminal. It may quote text, so it is never logged."""
    with suppress(OSError):
        print(f"{datetime.now():%F %T} {text.sanitize(words)}", file=sys.stderr, flush=True)


def _serve_duty(home: Path, duty: str, interrupt: Interrupt) -> None:
    """Each spell begins with fresh settings. It is imported only now, since its libraries take memory."""
    with closing(Hub(home, home)) as hub:
        with hub.write(durable=False) as tx:
            owner = identity.user(tx)
        caller = Caller(hub, owner, str(home), False, tell=_tell, interrupt=interrupt)
        log.info("Serving %s", duty)
        import_module(f"tenfour.runtime.{duty}").serve(caller)
        log.info("Finished serving %s", duty)


def serve(home: Path, *, stay: bool) -> bool:
    """Returns whether it became the background process. One that is to `stay` takes over, and idles."""
    environment.restrict_to_daemon(home)
    with closing(Hub(home, home, urgent=True)) as hub:
        if stay:
            stop_and_wait(hub)
        with hub.write(durable=False) as tx:
            if not daemon_state.claim(tx, hub.life()):
                return False
        for number in (signal.SIGINT, *programs.STOP_SIGNALS):
            signal.signal(number, signal.default_int_handler)
        shifts = Supervisor(partial(_serve_duty, home), hub, daemon_state.TOPIC, _tell)
        try:
            _supervise(hub, shifts, stay=stay)
        except KeyboardInterrupt:
            if stay:  # The user has stopped the service, so waiters must not bring it back.
                with suppress(StoreError), hub.write(durable=False) as tx:
                    daemon_state.request_stop(tx)
        finally:
            shifts.close(GRACE)
            with suppress(StoreError), hub.write(durable=False) as tx:
                daemon_state.release(tx, hub.token)
    return True


def _supervise(hub: Hub, shifts: Supervisor[str], *, stay: bool) -> None:
    with hub.store.notifier.listening(daemon_state.TOPIC) as listener:
        while hub.store.is_in_place():
            with hub.store.read() as tx:
                if daemon_state.is_stop_requested(tx):
                    return
                wanted = daemon_state.wanted(tx)
            shifts.interrupt_all_but(wanted)
            for duty in wanted:
                shifts.start(duty)
            if wanted or stay:
                listener.wait(RECHECK_SECONDS)
                continue
            shifts.close(GRACE)
            with hub.store.write(durable=False) as tx:
                if not daemon_state.wanted(tx):
                    daemon_state.release(tx, hub.token)
                    return
