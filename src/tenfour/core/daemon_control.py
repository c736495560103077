"""Starting and ending the background process."""

from tenfour.config import log_file
from tenfour.core.caller import Caller
from tenfour.core.common import daemon_state
from tenfour.core.hub import Hub, Interrupt
from tenfour.errors import TenfourError, TimedOut

TIMEOUT = 60


def ensure_running(caller: Caller) -> None:
    """Returns once it runs. What need not wait for that uses `background.call`, in its own transaction."""
    hub = caller.hub
    with hub.write(durable=False) as tx:
        daemon_state.request(tx)
    # With little to do it may have come and gone between two looks.
    has_reported = "SELECT called IS NULL FROM background"
    if not hub.wait(
        daemon_state.TOPIC, lambda tx: daemon_state.pid(tx) or tx.value(has_reported), TIMEOUT, Interrupt()
    ):
        raise TenfourError(f"The background process did not start. See {hub.store.home / log_file.NAME}.")


def stop_and_wait(hub: Hub) -> int | None:
    """Returns once it has let go of everything. Gives its process id, if it was running."""
    # One that is on its way would not know that it had been dismissed.
    hub.wait(
        daemon_state.TOPIC,
        lambda tx: not daemon_state.is_starting(tx),
        daemon_state.START_TIMEOUT,
        Interrupt(),
    )
    with hub.write(durable=False, optional=True) as tx:
        daemon_state.request_stop(tx)
        pid = daemon_state.pid(tx)
    if not tx.is_committed:
        daemon_state.request_stop_by_file(hub.store.home)
        hub.store.notifier.notify({daemon_state.TOPIC})
    if pid and not hub.wait(daemon_state.TOPIC, lambda tx: daemon_state.pid(tx) != pid, TIMEOUT, Interrupt()):
        raise TimedOut(f"The background process has not ended after {TIMEOUT} s. Its process id is {pid}.")
    return pid
