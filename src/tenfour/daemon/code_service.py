"""The service that unpacks the code in other machines' mail, and tells them which commits are here."""

from collections.abc import Callable
from functools import partial

from tenfour.core.home_wide import daemon_state
from tenfour.core.hub import RECHECK_SECONDS, Hub, Interrupt
from tenfour.core.mail import commit_queries, messages
from tenfour.core.mail.attached import shared_code
from tenfour.daemon.supervisor import Supervisor
from tenfour.teams import code_requests, received_repositories

MOST_AT_ONCE = 4


def serve(hub: Hub, interrupt: Interrupt, tell: Callable[[str], None]) -> None:
    """Work until interrupted. Each bundle has a thread, since a project's `setup` may take long."""

    def notify() -> None:
        hub.store.notifier.notify({daemon_state.TOPIC})

    interrupt.on_interrupt = notify
    supervisor = Supervisor[str](tell, on_exit=notify)
    try:
        with hub.store.notifier.listening(daemon_state.TOPIC) as listener:
            while not interrupt.is_set:
                with hub.read() as tx:
                    queries = commit_queries.unanswered(tx)
                    waiting = messages.by_seqs(tx, shared_code.waiting(tx))
                for header in waiting[:MOST_AT_ONCE]:
                    supervisor.start(header.id, partial(code_requests.unpack, hub, header))
                for query in queries:
                    held = received_repositories.held(hub, query)
                    with hub.write(durable=False) as tx:
                        commit_queries.set_held(tx, query.id, query.machine, held, is_incoming=True)
                listener.wait(RECHECK_SECONDS)
    finally:
        supervisor.close()
