"""Starts or stops the daemon, and waits until that has happened."""

import time

from tenfour.config import log_file
from tenfour.core.caller import Caller
from tenfour.core.home_wide import daemon_state
from tenfour.core.hub import Hub, Interrupt
from tenfour.errors import TenfourError, TimedOut

TIMEOUT = 60
POLL_SECONDS = 0.01


def ensure_running(caller: Caller) -> None:
    """Start the daemon, and wait for it. Code that need not wait uses `daemon_state.request`."""
    hub = caller.hub
    with hub.write(durable=False) as tx:
        daemon_state.request(tx)
    if not hub.wait(daemon_state.TOPIC, daemon_state.has_started, TIMEOUT, Interrupt()):
        raise TenfourError(f"The background process did not start. See {hub.store.home / log_file.NAME}.")


def stop_and_wait(hub: Hub) -> int | None:
    """Stop the daemon, and wait until it has ended. Return its process id, if it was running."""
    # A daemon that is still starting would clear the request to stop.
    hub.wait(
        daemon_state.TOPIC,
        lambda tx: not daemon_state.is_starting(tx),
        daemon_state.START_TIMEOUT,
        Interrupt(),
    )
    with hub.write(durable=False, optional=True) as tx:
        daemon_state.request_stop(tx)
        pid, token = daemon_state.pid(tx), daemon_state.process_token(tx)
    if not tx.is_committed:
        daemon_state.request_stop_by_file(hub.store.home)
        hub.store.notifier.notify({daemon_state.TOPIC})
    # Signing off is not enough. As SQLite closes it deletes its log by name, and by then that name could
    # belong to a restored home. Nothing notifies of a closed store, so this polls.
    give_up = time.monotonic() + TIMEOUT
    while token and hub.store.liveness.alive(token):
        if time.monotonic() > give_up:
            raise TimedOut(
                f"The background process has not ended after {TIMEOUT} s. Its process id is {pid}."
            )
        time.sleep(POLL_SECONDS)
    return pid
