"""What the control room reads beyond the ordinary operations.

Only `tenfour web` offers these. They serve its page, change with it, and are not public.
"""

from tenfour.api.caller import Operations
from tenfour.api.declare import operation
from tenfour.core import attention, conversations, edits, feed, messages
from tenfour.core.conversations import Conversation, Letter
from tenfour.core.records import Event
from tenfour.core.structs import Struct
from tenfour.store.database import Transaction

GLANCE_SECONDS = 1.0  # Turns, steps and deaths ring no bell.
GLANCES = 25
EDITS = 200


class Page(Struct):
    letters: list[Letter]
    has_earlier: bool
    moves: list[Event]
    """The history of the request that a thread is about."""


class RoomOperations(Operations):
    @operation("person")
    def room_changes(self, since: str | None = None) -> str:
        """Give a stamp of the state of things.

        since: Wait a while for it to differ from this one.
        """

        def news(tx: Transaction) -> str | None:
            return None if (now := attention.stamp(tx)) == since else now

        for _ in range(GLANCES):
            self._hub.recover()
            if found := self._hub.wait(feed.TOPIC, news, GLANCE_SECONDS, self._caller.interrupt):
                return found
        return since or ""

    @operation("person")
    def room_conversations(self) -> list[Conversation]:
        """List the channels, and the agents that have lately written to each other."""
        with self._hub.read() as tx:
            return conversations.recent(tx)

    @operation("person")
    def room_messages(
        self,
        *,
        parties: list[str] | None = None,
        thread: str | None = None,
        search: str | None = None,
        requests: bool = False,
        before: int | None = None,
    ) -> Page:
        """Give a page of anyone's messages, with their receipts. It delivers nothing.

        parties: A channel, an agent, or two agents.
        thread: Only the exchange that this message id belongs to.
        search: Only those that hold this text, in any letter case.
        requests: Only requests.
        before: Only those older than the one with this seq.
        """
        with self._hub.read() as tx:
            first = messages.find(tx, self._me, thread) if thread else None
            named = [conversations.party(tx, each) for each in parties or ()]
            wanted = conversations.Filter(named, first, search, requests, before)
            letters = conversations.page(tx, self._me, wanted)
            moves = conversations.moves(tx, first.thread) if first else []
        return Page(letters, len(letters) == conversations.PAGE, moves)

    @operation("person")
    def room_edits(self) -> list[dict[str, str]]:
        """List who last changed what, newest first."""
        with self._hub.read() as tx:
            return edits.latest(tx, EDITS)
