"""Operations on the chats of a Hermes gateway."""

from tenfour.api.caller import Operations
from tenfour.api.declare import operation
from tenfour.core import chats
from tenfour.core.records import Chat


class ChatOperations(Operations):
    @operation("person", nothing="No chats yet. Start the Hermes gateway, and say something to its bot.")
    def chat_list(self) -> list[Chat]:
        """List the gateway's chats in which someone has spoken, those with a name first."""
        with self._hub.read() as tx:
            return chats.listing(tx)

    @operation("person")
    def chat_add(self, name: str, chat: str) -> Chat:
        """Make a chat an agent. Whoever Hermes lets speak there can then reach your other agents.

        name: The name by which other agents reach it.
        chat: Its key or its title, from `tenfour chat list`.
        """
        with self._hub.write() as tx:
            return chats.enable(tx, name, chat)

    @operation("person")
    def chat_remove(self, name: str) -> Chat:
        """Turn Tenfour off in a chat. Its agent goes offline, and keeps its inbox.

        name: The chat's agent.
        """
        with self._hub.write() as tx:
            return chats.disable(tx, name)
