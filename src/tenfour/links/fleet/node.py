"""Holding every channel that is on a broker, for as long as there is one."""

import asyncio
from contextlib import ExitStack, suppress

from tenfour.core import crossing
from tenfour.core.hub import Hub, Interrupt
from tenfour.links import log, membership
from tenfour.links.fleet.session import Session
from tenfour.links.ledger import TICK, Ledger
from tenfour.store.database import Transaction
from tenfour.system.loops import hearing

# A turn costs several times what an entry does. Once entries come faster than turns, they are left to gather.
GATHER_SECONDS, LONGEST_GATHER = 0.01, 0.05


def serve(hub: Hub, interrupt: Interrupt) -> None:
    """Until the interrupt is set."""
    interrupt.rouse = lambda: hub.store.doorbell.ring({crossing.TOPIC})
    asyncio.run(_Node(hub).run(interrupt))


class _Node:
    def __init__(self, hub: Hub) -> None:
        self._hub, self._ledger = hub, Ledger(hub.settings, brokered=True)
        self._stirred = asyncio.Event()
        self._sessions: dict[tuple[object, ...], tuple[Session, asyncio.Task[None]]] = {}

    async def run(self, interrupt: Interrupt) -> None:
        with self._hub.store.doorbell.listening(crossing.TOPIC) as bell, ExitStack() as ear:
            ear.enter_context(hearing(bell, self._stirred.set))
            async with asyncio.TaskGroup() as tasks:
                while not interrupt.is_set:
                    self._stirred.clear()
                    if (count := self._turn(tasks)) > 1:
                        ear.close()
                        await asyncio.sleep(min((count - 1) * GATHER_SECONDS, LONGEST_GATHER))
                        ear.enter_context(hearing(bell, self._stirred.set))
                    with suppress(TimeoutError):
                        async with asyncio.timeout(TICK):
                            await self._stirred.wait()
                for _, task in self._sessions.values():
                    task.cancel()

    def _turn(self, tasks: asyncio.TaskGroup) -> int:
        """One transaction for all that has come and all that is to go. Returns how many entries that was.

        It need not be synced: what a power cut undoes is still on the broker, or still in the outbox.
        """
        with self._hub.write(durable=False) as tx:
            before = log.end(tx)
            self._follow_links(tx, tasks)
            for session, _ in self._sessions.values():
                session.take(tx)
            self._ledger.flush(tx)
            for session, _ in self._sessions.values():
                session.give(tx)
            return log.end(tx) - before

    def _follow_links(self, tx: Transaction, tasks: asyncio.TaskGroup) -> None:
        """A link that was closed and opened again has forgotten the others, so it begins afresh."""
        query = "SELECT channel_id, root, broker, since FROM links WHERE broker IS NOT NULL AND"
        wanted = tx.all(f"{query} {crossing.OPEN}", tx.now)
        for name in self._sessions.keys() - wanted:
            self._sessions.pop(name)[1].cancel()
        for name in wanted - self._sessions.keys():
            link = membership.current(tx, str(name[0]))
            session = Session(self._hub, self._ledger, link, self._stirred.set)
            self._sessions[name] = session, tasks.create_task(session.run())
