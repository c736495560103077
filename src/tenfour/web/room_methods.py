"""The methods that `tenfour web` offers beside the protocol's own. They serve its page, and are not public.

A page can be out of date, and a dialog can stay open for hours. So a method that acts is told what the user
saw, and refuses if that has changed. Those for runs and plans are in `run_methods`.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from tenfour.api import housekeeping, needs
from tenfour.api.connection import Connection
from tenfour.api.declare import Operation, Operations, operation, operations_of
from tenfour.core import feed, presence
from tenfour.core.agents import activity, addresses, machines
from tenfour.core.caller import Caller
from tenfour.core.files import edits, overwrites, reservations
from tenfour.core.mail import messages, search_index
from tenfour.core.projects import notes, project_lookup
from tenfour.core.records import (
    Activity,
    Agent,
    Event,
    Note,
    Overwrite,
    Reservation,
    Status,
    Task,
    to_datetime,
)
from tenfour.core.requests import board, lifecycle, request_owners
from tenfour.core.views import room_views
from tenfour.core.views.room_views import Conversation, MessageView, PendingDecisions
from tenfour.errors import Conflict, NotFound
from tenfour.flows.replay import charts
from tenfour.flows.replay.charts import BlockedStep
from tenfour.flows.runs import proposed_plans
from tenfour.flows.runs.proposed_plans import ProposedPlan
from tenfour.hosts import doctor
from tenfour.links import membership, pairing
from tenfour.render import result_text
from tenfour.rpc.jsonrpc import Json
from tenfour.store.database import Transaction
from tenfour.structs import Struct, as_json
from tenfour.web.run_methods import RoomMemory, RoomRunOperations

POLL_SECONDS = 1.0  # No notification is sent when a turn or a step ends, or a process dies.
POLLS_PER_CALL = 25
EDITS_SHOWN = 200
ACTIVITY_SHOWN = 100
TASKS_SHOWN = 500
COMPLETED_TASKS_SHOWN = 20


class Party(Struct):
    id: str
    """This outlasts a change of name."""
    name: str


class ConversationPage(Struct):
    letters: list[MessageView]
    has_earlier: bool
    has_later: bool
    parties: list[Party]
    reply_to: MessageView | None
    """In a thread, this is the message that a reply answers."""
    moves: list[Event]
    """The history of the request that a thread is about."""


class RoomMailOperations(Operations):
    @operation("user")
    def room_changes(self, since: str | None = None) -> str:
        """Give a stamp that changes whenever anything that the page shows does.

        since: Wait a while for it to differ from this one.
        """

        def new_stamp(tx: Transaction) -> str | None:
            return None if (now := housekeeping.change_stamp(tx)) == since else now

        for _ in range(POLLS_PER_CALL):
            self._hub.requeue_orphans()
            if found := self._hub.wait(feed.TOPIC, new_stamp, POLL_SECONDS, self._caller.interrupt):
                return found
        return since or ""

    @operation("user")
    def room_conversations(self) -> list[Conversation]:
        """List the channels, and the agents that have lately written to each other."""
        with self._hub.expire_and_read() as tx:
            return room_views.recent_conversations(tx)

    @operation("user")
    def room_messages(
        self,
        *,
        parties: list[str] | None = None,
        thread: str | None = None,
        search: str | None = None,
        requests: bool = False,
        before: int | None = None,
        since: int | None = None,
        at: str | None = None,
        reply: str | None = None,
    ) -> ConversationPage:
        """Give a page of anyone's messages, with their receipts. It delivers nothing.

        parties: A channel, an agent, or two agents.
        thread: Only the exchange that this message id belongs to.
        search: Only those that hold this text, in any letter case.
        requests: Only requests.
        before: Only those older than the one with this seq.
        since: Start at the one with this seq.
        at: Give a page that has the message with this id.
        reply: The id of the message that the user is replying to.
        """
        if search:
            search_index.catch_up(self._hub.store)
        with self._hub.expire_and_read() as tx:
            opened = messages.find(tx, self._me, thread) if thread else None
            named = [room_views.resolve_party(tx, each) for each in parties or ()]
            wanted = room_views.MessageFilter(
                parties=named,
                thread=opened,
                search=search,
                only_requests=requests,
                before=before,
                since=since,
            )
            page = room_views.message_page(tx, self._me, wanted)
            if at and not any(each.message.id == at for each in page.letters):
                wanted = wanted._replace(since=messages.find(tx, self._me, at).seq)
                page = room_views.message_page(tx, self._me, wanted)
            reply_to = None
            if opened:
                chosen = messages.by_id(tx, reply) or room_views.default_reply(tx, self._me, opened)
                reply_to = room_views.message_view(tx, self._me, chosen)
            return ConversationPage(
                letters=page.letters,
                has_earlier=page.has_earlier,
                has_later=page.has_later,
                parties=[Party(each.agent_id or each.label, each.label) for each in named],
                reply_to=reply_to,
                moves=room_views.request_events(tx, opened.thread) if opened else [],
            )

    @operation("user")
    def room_reassign(self, id: str, *, attempt: int, to: str | None = None) -> None:
        """Reassign a request, unless somebody has accepted it since the user saw it.

        attempt: The number of the attempt that the user saw.
        """
        with self._hub.write() as tx:
            header = messages.find(tx, self._me, id)
            if lifecycle.status_of(tx, header).attempt != attempt:
                raise Conflict("Somebody has taken this request meanwhile. Close this, and look at it again.")
            request_owners.reassign(
                tx, self._me, header, addresses.resolve(tx, to, by=self._caller) if to else None
            )

    @operation("user")
    def room_break(self, *, path: str, holder: str, since: str) -> None:
        """Break the one reservation that has this path, holder and time, and no other."""
        with self._hub.write() as tx:
            held = [
                row
                for row in reservations.list_all(tx)
                if row.path == path and row.wait_id is None and as_json(to_datetime(row.time)) == since
                if addresses.name_of(tx, row.agent_id) == holder
            ]
            if not held:
                raise Conflict(
                    f"That reservation of {holder} has ended or changed, so nothing was broken. "
                    "Close this, and look again."
                )
            reservations.force_release(tx, held, self._me)

    @operation("user")
    def room_edits(self) -> list[dict[str, str]]:
        """List who last changed what, newest first."""
        with self._hub.expire_and_read() as tx:
            return edits.latest(tx, EDITS_SHOWN)

    @operation("user")
    def room_overwrites(self) -> list[Overwrite]:
        """List the files that changed under a peer's command, and the recoveries, newest first."""
        with self._hub.read() as tx:
            return overwrites.as_records(tx, overwrites.newest_first(tx, listed_only=True, limit=EDITS_SHOWN))


class AgentPage(Struct):
    agent: Agent
    activity: list[Activity]
    reservations: list[Reservation]
    edits: list[dict[str, str]]


class BoardPage(Struct):
    projects: list[dict[str, str]]
    project: str
    tasks: list[Task]
    has_more: bool
    completed: list[Task]
    notes: list[Note]
    """Only the chosen note has its text."""


class RoomTeamOperations(Operations):
    @operation("user")
    def room_agent(self, agent: str, *, since: float = 0.0) -> AgentPage:
        """Give one agent with its latest activity and its files.

        agent: Its name or its id.
        since: Leave out the activity before this time, in seconds since 1970.
        """
        with self._hub.expire_and_read() as tx:
            if not (agent_id := room_views.resolve_party(tx, agent).agent_id):
                raise NotFound(f"{agent} is a channel, and not an agent. See Conversations.")
            return AgentPage(
                agent=presence.view(tx, agent_id, for_user=True),
                activity=activity.entries(tx, agent_id=agent_id, since=since, limit=ACTIVITY_SHOWN),
                reservations=[reservations.as_record(tx, row) for row in reservations.held_by(tx, agent_id)],
                edits=room_views.edits_by(tx, agent_id, EDITS_SHOWN),
            )

    @operation("user")
    def room_interrupt(self, id: str, *, text: str | None = None) -> str:
        """Interrupt the agent with this id, whatever its name has become, and say what happened."""
        with self._hub.read() as tx:
            name = addresses.name_of(tx, id)
        outcome = Connection(self._caller).interrupt(f"@{name}", text)
        return result_text.INTERRUPTIONS[outcome.how].format(agent=outcome.agent)

    @operation("user")
    def room_board(
        self, project: str | None = None, *, limit: int = TASKS_SHOWN, note: str | None = None
    ) -> BoardPage:
        """Give a project's tasks and notes. The user does not become a reader who is told of changes.

        project: Its name. The default is the repository that the room was started in, or else the latest.
        limit: At most this many of the tasks that are not done.
        note: The key of the note whose text to give.
        """
        here = project_lookup.of_folder(self._hub.store, self._caller.folder)
        with self._hub.expire_and_read() as tx:
            if project:
                chosen = project_lookup.by_name(tx, project)
            elif here.is_repository:
                chosen = here
            else:
                chosen = project_lookup.get(tx, room_views.latest_board(tx) or here.id)
            if not chosen:
                raise NotFound(f"There is no project {project!r:.40}.")
            tasks = board.list_tasks(tx, self._me, chosen.id, limit=limit + 1)
            listed = {each.key: each._replace(text=None) for each in notes.list_all(tx, chosen.id)}
            if note in listed:
                listed[note] = notes.load(tx, notes.require(tx, chosen.id, note))
            return BoardPage(
                projects=[{"name": each.name, "folder": each.folder} for each in project_lookup.list_all(tx)],
                project=chosen.name,
                tasks=tasks[:limit],
                has_more=len(tasks) > limit,
                completed=room_views.completed_tasks(tx, self._me, chosen.id, COMPLETED_TASKS_SHOWN),
                notes=list(listed.values()),
            )


class Overview(Struct):
    name: str
    user_folder: str
    mail: PendingDecisions
    blocked: list[BlockedStep]
    pairing: list[dict[str, str]]
    """Machines that ask to join. The code is shown there, so that typing it here proves who is asking."""
    plans: list[ProposedPlan]
    sessions: list[Agent]
    """The agents whose hosts are asking the user something."""
    notifications: list[needs.Need]


class RoomMethods(RoomMailOperations, RoomTeamOperations, RoomRunOperations):
    @operation("user")
    def room_needs(self, *, limit: int = room_views.PAGE) -> Overview:
        """Give all that waits for the user's decision.

        limit: At most this many messages of each kind.
        """
        blocked = charts.blocked(self._hub)
        with self._hub.expire_and_read() as tx:
            asking = [
                {"machine": machines.label(tx, key), "channel": link.address.label}
                for link in membership.open_links(tx)
                for key in pairing.pending_codes(tx, link)
            ]
            return Overview(
                name=addresses.name_of(tx, self._me),
                user_folder=str(Path.home().resolve()),
                mail=room_views.pending_decisions(tx, self._me, limit),
                blocked=blocked,
                pairing=asking,
                plans=proposed_plans.waiting(tx),
                sessions=[presence.view(tx, each, for_user=True) for each in needs.agents_at_prompts(tx)],
                notifications=needs.needs_with(tx, blocked),
            )

    @operation("user")
    def room_doctor(self) -> list[doctor.HealthCheck]:
        """Give the findings of `tenfour doctor`."""
        return doctor.examine(self._hub.store.home, Path(self._caller.folder))

    @operation("user")
    def pause(self) -> Status:
        """Pause all wakes, as `tenfour pause` does. An ordinary token may not."""
        return Connection(self._caller).pause()


def offered() -> dict[str, Callable[[Caller, Json], Any]]:
    """Return the methods by name, for one server."""
    memory = RoomMemory()

    def call(method: Operation, caller: Caller, params: Json) -> Any:
        return method.call(RoomMethods(caller, memory), params)

    return {name: partial(call, method) for name, method in operations_of(RoomMethods).items()}
