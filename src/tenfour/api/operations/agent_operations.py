"""Operations on agents, and on the gateway chats that can become agents."""

from tenfour.api.declare import Operations, operation
from tenfour.core.actions import profiles
from tenfour.core.agents import addresses, chats
from tenfour.core.agents.interrupts import Interruption
from tenfour.core.records import Agent, Chat
from tenfour.core.states import Policy


class AgentOperations(Operations):
    @operation("agent", nothing="Nobody is here yet.")
    def who(self, *, all: bool = False) -> list[Agent]:
        """List the agents, those in this project first.

        all: Also those that have been offline for over a day and have no mail.
        """
        return profiles.list_agents(self._caller, all=all)

    @operation("agent")
    def me(
        self,
        *,
        name: str | None = None,
        role: str | None = None,
        can: list[str] | None = None,
        status: str | None = None,
        policy: Policy | None = None,
    ) -> Agent:
        """Show or change your own profile.

        name: A new name. An offline agent's name comes with its inbox; a live agent's is refused.
        role: What you are here for.
        can: Your capabilities, replacing the old ones.
        status: What you are doing now.
        policy: What becomes of new mail. Only the user can loosen it.
        """
        profile = profiles.update(
            self._caller, name=name, role=role, capabilities=can, status=status, policy=policy
        )
        self._caller = self._caller._replace(agent_id=profile.id)
        return profile

    @operation("user")
    def interrupt(self, agent: str, text: str | None = None) -> Interruption:
        """Stop what an agent and its subagents are doing, and say how that was done.

        agent: Its name.
        text: What to tell it. It goes on from these words.
        """
        from tenfour.core.actions import interrupting  # Other commands start faster without it.

        return interrupting.interrupt(self._caller, agent, text)


class ChatOperations(Operations):
    @operation("user", nothing="No chats yet. Start the Hermes gateway, and say something to its bot.")
    def chat_list(self) -> list[Chat]:
        """List the gateway's chats in which someone has spoken, those with a name first."""
        with self._hub.expire_and_read() as tx:
            return chats.list_all(tx)

    @operation("user")
    def chat_add(self, name: str, chat: str) -> Chat:
        """Make a chat an agent. Whoever Hermes lets speak there can then reach your other agents.

        name: The name by which other agents reach it.
        chat: Its key or its title, from `tenfour chat list`.
        """
        with self._hub.write() as tx:
            return chats.enable(tx, addresses.exact_agent(tx, name, by=self._caller), chat)

    @operation("user")
    def chat_remove(self, name: str) -> Chat:
        """Turn Tenfour off in a chat. Its agent goes offline, and keeps its inbox.

        name: The chat's agent.
        """
        with self._hub.write() as tx:
            return chats.disable(tx, name)
