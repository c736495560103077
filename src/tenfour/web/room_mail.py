"""What the control room reads beyond the ordinary operations.

Only `tenfour web` offers these. They serve its page, change with it, and are not public.
"""

from tenfour.api.declare import Operations, operation
from tenfour.core import room_views
from tenfour.core.common import feed
from tenfour.core.common.records import Event
from tenfour.core.files import edits
from tenfour.core.mail import messages
from tenfour.core.room_views import Conversation, MessageView
from tenfour.store.database import Transaction
from tenfour.structs import Struct

GLANCE_SECONDS = 1.0  # Turns, steps and deaths ring no bell.
GLANCES = 25
EDITS = 200


class MessagePage(Struct):
    letters: list[MessageView]
    has_earlier: bool
    moves: list[Event]
    """The history of the request that a thread is about."""


class RoomMailOperations(Operations):
    @operation("person")
    def room_changes(self, since: str | None = None) -> str:
        """Give a stamp of the state of things.

        since: Wait a while for it to differ from this one.
        """

        def news(tx: Transaction) -> str | None:
            return None if (now := room_views.change_stamp(tx)) == since else now

        for _ in range(GLANCES):
            self._hub.requeue_orphans()
            if found := self._hub.wait(feed.TOPIC, news, GLANCE_SECONDS, self._caller.interrupt):
                return found
        return since or ""

    @operation("person")
    def room_conversations(self) -> list[Conversation]:
        """List the channels, and the agents that have lately written to each other."""
        with self._hub.read() as tx:
            return room_views.recent_conversations(tx)

    @operation("person")
    def room_messages(
        self,
        *,
        parties: list[str] | None = None,
        thread: str | None = None,
        search: str | None = None,
        requests: bool = False,
        before: int | None = None,
    ) -> MessagePage:
        """Give a page of anyone's messages, with their receipts. It delivers nothing.

        parties: A channel, an agent, or two agents.
        thread: Only the exchange that this message id belongs to.
        search: Only those that hold this text, in any letter case.
        requests: Only requests.
        before: Only those older than the one with this seq.
        """
        with self._hub.read() as tx:
            first = messages.find(tx, self._me, thread) if thread else None
            named = [room_views.resolve_party(tx, each) for each in parties or ()]
            wanted = room_views.MessageFilter(named, first, search, requests, before)
            letters = room_views.message_page(tx, self._me, wanted)
            moves = room_views.request_events(tx, first.thread) if first else []
        return MessagePage(letters, len(letters) == room_views.PAGE, moves)

    @operation("person")
    def room_edits(self) -> list[dict[str, str]]:
        """List who last changed what, newest first."""
        with self._hub.read() as tx:
            return edits.latest(tx, EDITS)
