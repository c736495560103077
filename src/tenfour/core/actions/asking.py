from tenfour.core.actions import waiting
from tenfour.core.caller import Caller
from tenfour.core.mail import messages
from tenfour.core.requests import lifecycle, waits
from tenfour.store.database import Transaction


def wait_for_end(caller: Caller, request_id: str, timeout: float | None) -> None:
    def has_ended(tx: Transaction) -> bool:
        return lifecycle.status_of(tx, header).has_ended

    with caller.hub.write(durable=False) as tx:
        header = messages.find(tx, caller.agent_id, request_id)
        wait_id = waits.begin(tx, caller.agent_id, caller.hub.life(), header.seq)
    try:
        waiting.wait_until(caller, wait_id, caller.agent_id, has_ended, timeout)
    finally:
        caller.hub.retry_cleanup(lambda tx: waits.end(tx, wait_id))
