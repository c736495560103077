"""Operations for watching the agents and reining them in."""

from tenfour.api import links, status_text  # noqa: F401 (it says how the results are shown)
from tenfour.api.caller import Operations
from tenfour.api.declare import operation
from tenfour.core import agents, checkouts, feed, held, limits, status, wakes
from tenfour.core.feed import EventKind
from tenfour.core.limits import Duration
from tenfour.core.records import Event, Message, Status
from tenfour.errors import Invalid


class OversightOperations(Operations):
    @operation("agent")
    def status(self) -> Status:
        """Show your open work, linked machines, whether wakes are stopped, and counts and latencies."""
        self._hub.recover()
        with self._hub.read() as tx:
            return status.of(tx, self._me, str(self._hub.store.home), list(links.statuses(tx)))

    @operation("agent")
    def feed(
        self,
        *,
        kind: EventKind | None = None,
        agent: str | None = None,
        after: int | None = None,
        limit: int = 50,
        wait: bool = False,
        timeout: Duration | None = None,
    ) -> list[Event]:
        """List what happened, oldest first. The feed holds no message text.

        kind: Only events of this kind.
        agent: Only what was done under this name.
        after: Start after the event with this seq, instead of showing the latest.
        limit: At most this many.
        wait: If there is none, wait for one.
        timeout: Wait no longer than this.
        """
        self._caller.require_within(limit, limits.REPLY_EVENTS)
        with self._hub.read() as tx:
            roots = checkouts.unread_logs(tx)
        for root in roots:
            with self._hub.write(durable=False, optional=True) as tx:
                checkouts.note_commits(tx, root, None)
        name = agent and agent.removeprefix("@")
        return self._hub.wait(
            feed.TOPIC,
            lambda tx: feed.events(tx, self._me, after=after, kind=kind, agent=name, limit=limit),
            limits.patience(wait, timeout),
            self._caller.interrupt,
        )

    @operation("person", nothing="No mail is held.")
    def held(self, *, accept: str | None = None, refuse: str | None = None) -> list[Message]:
        """List held mail, or decide on one message. It covers every agent, unless you act as one.

        accept: Release the message with this id.
        refuse: Turn away the message with this id.
        """
        if accept and refuse:
            raise Invalid("Give accept or refuse, one message at a time.")
        with self._hub.write(optional=not (accept or refuse)) as tx:
            whose = None if self._me == agents.person(tx) else self._me
            if chosen := accept or refuse:
                return [held.decide(tx, whose, chosen, accept=bool(accept))]
            return held.listing(tx, whose)

    @operation("local")
    def pause(self) -> Status:
        """Stop mail from waking any session. It is still stored, and arrives with a session's next turn."""
        with self._hub.write() as tx:
            wakes.pause(tx, self._me)
        return self.status()

    @operation("person")
    def resume(self) -> Status:
        """Let mail wake sessions again, after a pause or a stopped loop."""
        with self._hub.write() as tx:
            wakes.resume(tx, self._me)
        return self.status()
