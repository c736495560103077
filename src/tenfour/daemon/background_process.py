"""The daemon's services, and its main loop, which runs each service for as long as it has work.

The daemon exits when no service has any. A service is imported only when it starts, since its libraries take
memory.
"""

import logging
import signal
import sys
import time
from collections.abc import Callable
from contextlib import closing, suppress
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import NamedTuple

from tenfour.api import housekeeping
from tenfour.config import environment
from tenfour.core.agents import residents
from tenfour.core.daemon_control import stop_and_wait
from tenfour.core.home_wide import daemon_state
from tenfour.core.hub import RECHECK_SECONDS, Hub, Interrupt
from tenfour.core.mail import commit_queries
from tenfour.core.mail.attached import shared_code
from tenfour.core.projects import landings
from tenfour.daemon.supervisor import Supervisor
from tenfour.errors import Invalid, StoreError
from tenfour.flows.runs import run_store
from tenfour.links import linking
from tenfour.render import text
from tenfour.schedules import timetable
from tenfour.store.database import Transaction
from tenfour.system import programs

Tell = Callable[[str], None]

STOP_TIMEOUT = 30.0  # Seconds that a service gets to end.
PRUNE_CHECK_SECONDS = 600.0

log = logging.getLogger(__name__)


class DaemonService(NamedTuple):
    """One kind of background work."""

    is_needed: Callable[[Transaction], object]
    serve: Callable[[Hub, Interrupt, Tell], None]
    """Does the work until it is interrupted."""


def _serve_residents(hub: Hub, interrupt: Interrupt, tell: Tell) -> None:
    from tenfour.daemon import resident_sessions

    resident_sessions.serve(hub, interrupt, tell)


def _serve_runs(hub: Hub, interrupt: Interrupt, tell: Tell) -> None:
    from tenfour.daemon import background_runs

    background_runs.serve(hub, interrupt, tell)


def _serve_schedules(hub: Hub, interrupt: Interrupt, tell: Tell) -> None:
    """Fire each schedule when it is due. The service for runs drives the flows that they ask for."""
    from tenfour.schedules import firings

    interrupt.on_interrupt = lambda: hub.store.notifier.notify({daemon_state.TOPIC})
    with hub.store.notifier.listening(daemon_state.TOPIC) as listener:
        while not interrupt.is_set:
            with hub.expire_and_read() as tx:
                left = firings.next_due(tx) - tx.now
            if left <= 0:
                with hub.write() as tx:
                    firings.advance(tx, hub.settings.reloaded())
            # The waits are short, as the clock may be set, the machine may sleep, and answers notify others.
            elif not listener.wait(min(left, RECHECK_SECONDS)):
                hub.requeue_orphans()


def _serve_landings(hub: Hub, interrupt: Interrupt, tell: Tell) -> None:
    from tenfour.teams import landing

    while hub.wait(daemon_state.TOPIC, landings.abandoned, None, interrupt) and not interrupt.is_set:
        landing.finish_abandoned(hub, tell)


def _serve_direct_links(hub: Hub, interrupt: Interrupt, tell: Tell) -> None:
    from tenfour.links.p2p import p2p_service

    p2p_service.serve(hub, interrupt)


def _serve_broker_links(hub: Hub, interrupt: Interrupt, tell: Tell) -> None:
    from tenfour.links.nats import broker

    broker.require_library()
    from tenfour.links.nats import nats_service

    nats_service.serve(hub, interrupt)


def _serve_code(hub: Hub, interrupt: Interrupt, tell: Tell) -> None:
    from tenfour.daemon import code_service

    code_service.serve(hub, interrupt, tell)


SERVICES = {
    "residents": DaemonService(residents.list_all, _serve_residents),
    "runs": DaemonService(lambda tx: run_store.has_queued_actions(tx) or timetable.exists(tx), _serve_runs),
    "code": DaemonService(lambda tx: shared_code.waiting(tx) or commit_queries.unanswered(tx), _serve_code),
    "schedules": DaemonService(timetable.exists, _serve_schedules),
    "landings": DaemonService(landings.abandoned, _serve_landings),
    "links": DaemonService(lambda tx: linking.has_links(tx, brokered=False), _serve_direct_links),
    "fleets": DaemonService(lambda tx: linking.has_links(tx, brokered=True), _serve_broker_links),
}


def needed_services(tx: Transaction) -> list[str]:
    """List the names of the services that have work."""
    return [name for name, service in SERVICES.items() if service.is_needed(tx)]


def _tell(words: str) -> None:
    """Show a note to a user who runs this process in a terminal. It may quote text, so it is never logged."""
    with suppress(OSError):
        print(f"{datetime.now():%F %T} {text.sanitize(words)}", file=sys.stderr, flush=True)


def _run_service(home: Path, name: str, interrupt: Interrupt) -> None:
    """Run one service with a hub of its own, so that it starts with the current settings."""
    with closing(Hub(home, home)) as hub:
        log.info("Serving %s", name)
        SERVICES[name].serve(hub, interrupt, _tell)
        log.info("Finished serving %s", name)


def _prune_if_due(home: Path) -> None:
    """Prune through a new hub. The main loop's own reads no settings, so that no mistake there can end it."""
    with suppress(StoreError, Invalid):
        housekeeping.open_hub(home, home).close()


def serve(home: Path, *, stay: bool) -> bool:
    """Be the daemon until it is no longer needed. Return False at once if another one is running.

    With `stay`, it takes the place of any other, and goes on running when it has no work.
    """
    environment.restrict_to_daemon(home)
    with closing(housekeeping.open_hub(home, home, urgent=True)) as hub:
        if stay:
            stop_and_wait(hub)
        for number in (signal.SIGINT, *programs.STOP_SIGNALS):
            signal.signal(number, signal.default_int_handler)
        supervisor = Supervisor[str](_tell, on_exit=lambda: hub.store.notifier.notify({daemon_state.TOPIC}))
        try:
            with hub.write(durable=False) as tx:
                if not daemon_state.claim(tx, hub.process_token()):
                    return False
            _main_loop(hub, supervisor, stay=stay)
        except KeyboardInterrupt:
            if stay:  # The user has stopped the unit, so waiters must not bring the daemon back.
                with suppress(StoreError), hub.write(durable=False) as tx:
                    daemon_state.request_stop(tx)
        finally:
            supervisor.close(STOP_TIMEOUT)
            with suppress(StoreError), hub.write(durable=False) as tx:
                daemon_state.release(tx, hub.token)
    return True


def _main_loop(hub: Hub, supervisor: Supervisor[str], *, stay: bool) -> None:
    next_prune = 0.0
    with hub.store.notifier.listening(daemon_state.TOPIC) as listener:
        while hub.store.is_in_place():
            with hub.store.read() as tx:
                if daemon_state.is_stop_requested(tx):
                    return
                needed = needed_services(tx)
            for name in set(supervisor.uninterrupted()) - set(needed):
                supervisor.interrupt(name)
            for name in needed:
                supervisor.start(name, partial(_run_service, hub.store.home, name))
            if needed or stay:
                if time.monotonic() >= next_prune:
                    _prune_if_due(hub.store.home)
                    next_prune = time.monotonic() + PRUNE_CHECK_SECONDS
                listener.wait(RECHECK_SECONDS)
                continue
            supervisor.close(STOP_TIMEOUT)
            with hub.store.write(durable=False) as tx:
                if not needed_services(tx):
                    daemon_state.mark_unneeded(tx)
                    daemon_state.release(tx, hub.token)
                    return
