"""Operations for watching the agents, and for pausing or stopping what goes on by itself."""

from tenfour.api.declare import Operations, operation
from tenfour.config import durations, limits
from tenfour.config.durations import Duration
from tenfour.core import feed
from tenfour.core.agents import activity, addresses, identity, machines
from tenfour.core.caller import user_only_error
from tenfour.core.daemon_control import stop_and_wait
from tenfour.core.feed import EventKind
from tenfour.core.mail import deliveries, wakes
from tenfour.core.projects import checkouts, project_lookup
from tenfour.core.records import Activity, Event, Message, Status
from tenfour.core.requests import lifecycle
from tenfour.core.views import status
from tenfour.errors import Invalid, NotFound
from tenfour.links import drops, linking
from tenfour.store.database import Transaction
from tenfour.structs import Struct


class Stop(Struct):
    stopped: bool
    """False if the background process was not running."""


def _local_agent(tx: Transaction, typed: str, by: addresses.Typist) -> str:
    """Find an agent of this machine. A worker that has ended is forgotten, but still has its activity."""
    name = typed.removeprefix("@")
    try:
        agent_id = str(addresses.resolve(tx, f"@{name}", by=by).agent_id)
    except NotFound:
        if not (agent_id := identity.find(tx, name) or ""):
            raise
    if machines.key_of(agent_id):
        raise Invalid(f"{name} is on another machine, which keeps its activity. Run `tenfour tail` there.")
    return agent_id


class StatusOperations(Operations):
    @operation("agent")
    def status(self) -> Status:
        """Show your open work, linked machines, whether wakes are stopped, and counts and latencies."""
        self._hub.requeue_orphans()
        with self._hub.expire_and_read() as tx:
            return status.view(
                tx,
                self._me,
                str(self._hub.store.home),
                links=list(linking.statuses(tx)),
                dropped=drops.for_status(tx),
            )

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
        with self._hub.expire_and_read() as tx:
            roots = checkouts.with_new_commits(tx)
        for root in roots:
            with self._hub.write(durable=False, optional=True) as tx:
                checkouts.record_commits(tx, root, None)
        name = agent and agent.removeprefix("@")
        return self._hub.wait(
            feed.TOPIC,
            lambda tx: feed.events(tx, self._me, after=after, kind=kind, agent=name, limit=limit),
            durations.wait_seconds(wait, timeout),
            self._caller.interrupt,
        )

    @operation("user")
    def tail(
        self,
        agent: str | None = None,
        *,
        all: bool = False,
        after: int | None = None,
        limit: int = 50,
        wait: bool = False,
        timeout: Duration | None = None,
    ) -> list[Activity]:
        """List the prompts, tool calls and replies of this project's agents, oldest first.

        agent: Only those of this agent and its subagents.
        all: Those of every project.
        after: Start after the entry with this seq, instead of showing the latest.
        limit: At most this many.
        wait: If there is none, wait for one.
        timeout: Wait no longer than this.
        """
        self._caller.require_within(limit, limits.REPLY_EVENTS)
        with self._hub.read() as tx:
            if not self._caller.is_user_in_own_name(tx):
                raise user_only_error("Reading what agents do")
        agent_id = project_id = None
        if agent:
            with self._hub.read() as tx:
                agent_id = _local_agent(tx, agent, self._caller)
        elif not all:
            project_id = project_lookup.current(self._hub.store, self._me, self._caller.folder).id
        return self._hub.wait(
            activity.TOPIC,
            lambda tx: activity.entries(
                tx, agent_id=agent_id, project_id=project_id, after=after, limit=limit
            ),
            durations.wait_seconds(wait, timeout),
            self._caller.interrupt,
        )

    @operation("user", nothing="No mail is held.")
    def held(self, *, accept: str | None = None, refuse: str | None = None) -> list[Message]:
        """List held mail, or decide on one message. It covers every agent, unless you act as one.

        accept: Release the message with this id.
        refuse: Turn away the message with this id.

        Mail from a machine or a token that is not allowed is held for a session that may act without asking.
        OpenCode, Gemini CLI, pi and plain MCP clients always count as that, and Copilot CLI does until its
        first prompt. Hermes does under `--yolo`, `/yolo`, `-z` or `approvals.mode: off`, and in a cron job,
        single query or webhook that is set to `approve`.

        It is also held for Claude Code in its bypass and auto modes, and for Codex with `approval_policy =
        "never"`. Only hooks report those modes, so it is held for both before their first turn, or with their
        hooks off. It is always held for a resident.
        """
        if accept and refuse:
            raise Invalid("Give accept or refuse, one message at a time.")
        with self._hub.write(optional=not (accept or refuse)) as tx:
            whose = None if self._me == identity.user(tx) else self._me
            if chosen := accept or refuse:
                return [lifecycle.decide_held(tx, whose, chosen, accept=bool(accept))]
            return deliveries.list_held(tx, whose)

    @operation("local")
    def pause(self) -> Status:
        """Stop mail from waking any session. It is still stored, and arrives with a session's next turn.

        It also keeps `watch --exec` from starting its command. It does not affect `read --wait` or a plain
        `watch`.
        """
        with self._hub.write() as tx:
            wakes.pause(tx, self._me)
        return self.status()

    @operation("user")
    def resume(self) -> Status:
        """Let mail wake sessions again, after a pause or a stopped loop."""
        with self._hub.write() as tx:
            wakes.resume(tx, self._me)
        return self.status()

    @operation("local")
    def stop(self) -> Stop:
        """End the background process. It starts again when there is new work for it. User only."""
        self._caller.require_user("`tenfour stop`")
        return Stop(bool(stop_and_wait(self._hub)))
