"""Starting and ending the background process."""

from tenfour.api.caller import Caller, Operations
from tenfour.api.declare import operation
from tenfour.core import background, log_file
from tenfour.core.hub import Hub, Interrupt
from tenfour.core.structs import Struct
from tenfour.errors import TenfourError, TimedOut

SECONDS = 60


class Stop(Struct):
    stopped: bool
    """False if it was not running."""


def summon(caller: Caller) -> None:
    """Returns once it runs. What need not wait for that uses `background.call`, in its own transaction."""
    hub = caller.hub
    with hub.write(durable=False) as tx:
        background.call(tx)
    # With little to do it may have come and gone between two looks.
    has_reported = "SELECT called IS NULL FROM background"
    if not hub.wait(
        background.TOPIC, lambda tx: background.pid(tx) or tx.value(has_reported), SECONDS, Interrupt()
    ):
        raise TenfourError(f"The background process did not start. See {hub.store.home / log_file.NAME}.")


def dismiss(hub: Hub) -> int | None:
    """Returns once it has let go of everything. Gives its process id, if it was running."""
    # One that is on its way would not know that it had been dismissed.
    hub.wait(background.TOPIC, lambda tx: not background.is_starting(tx), background.PATIENCE, Interrupt())
    with hub.write(durable=False, optional=True) as tx:
        background.dismiss(tx)
        pid = background.pid(tx)
    if not tx.is_committed:
        background.dismiss_by_file(hub.store.home)
        hub.store.doorbell.ring({background.TOPIC})
    if pid and not hub.wait(background.TOPIC, lambda tx: background.pid(tx) != pid, SECONDS, Interrupt()):
        raise TimedOut(f"The background process has not ended after {SECONDS} s. Its process id is {pid}.")
    return pid


class BackgroundOperations(Operations):
    @operation("local")
    def stop(self) -> Stop:
        """End the background process. It starts again when there is new work for it. For the person only."""
        self._caller.require_person("`tenfour stop`")
        return Stop(bool(dismiss(self._hub)))
