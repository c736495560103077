"""The daemon's services: what each is needed for, and the function that serves it.

A service is imported only when it starts, since its libraries take memory.
"""

from collections.abc import Callable
from typing import NamedTuple

from tenfour.core.agents import residents
from tenfour.core.common import daemon_state
from tenfour.core.hub import RECHECK_SECONDS, Hub, Interrupt
from tenfour.core.mail import outbox
from tenfour.flows.runs import run_store
from tenfour.schedules import timetable
from tenfour.store.database import Transaction

Tell = Callable[[str], None]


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


def _serve_direct_links(hub: Hub, interrupt: Interrupt, tell: Tell) -> None:
    from tenfour.links.p2p import p2p_service

    p2p_service.serve(hub, interrupt)


def _serve_broker_links(hub: Hub, interrupt: Interrupt, tell: Tell) -> None:
    from tenfour.links.nats import broker

    broker.require_library()
    from tenfour.links.nats import nats_service

    nats_service.serve(hub, interrupt)


SERVICES = {
    "residents": DaemonService(residents.list_all, _serve_residents),
    "runs": DaemonService(lambda tx: run_store.has_queued_actions(tx) or timetable.exists(tx), _serve_runs),
    "schedules": DaemonService(timetable.exists, _serve_schedules),
    "links": DaemonService(lambda tx: outbox.has_links(tx, brokered=False), _serve_direct_links),
    "fleets": DaemonService(lambda tx: outbox.has_links(tx, brokered=True), _serve_broker_links),
}


def needed_services(tx: Transaction) -> list[str]:
    """List the names of the services that have work."""
    return [name for name, service in SERVICES.items() if service.is_needed(tx)]
