"""Operations on agents.

Operations on the chats of a Hermes gateway.
"""

from tenfour.api.declare import Operations, operation
from tenfour.core import agent_lifecycle, presence
from tenfour.core.agents import chats, identity
from tenfour.core.common import access
from tenfour.core.common.records import Agent, Chat
from tenfour.core.common.states import Policy
from tenfour.errors import Refused


def _for_a_token(agent: Agent, viewer_id: str) -> Agent:
    """Keep what is needed to choose a recipient, and leave out what the agent is working on, and where."""
    if agent.id == viewer_id:
        return agent
    return agent._replace(waiting_on=[], folder="", branch="", model="", status="", unread=0)


class AgentOperations(Operations):
    @operation("agent", nothing="Nobody is here yet.")
    def who(self, *, all: bool = False) -> list[Agent]:
        """List the agents, those in this project first.

        all: Also those that have been offline for over a day and have no mail.
        """
        self._caller.attend()
        self._hub.requeue_orphans()
        with self._hub.read() as tx:
            listed = presence.list_agents(tx, self._caller.folder, all=all)
            if not tx.token_id:
                return listed
            in_reach = set(access.agents_in_reach(tx))
            return [_for_a_token(agent, self._me) for agent in listed if agent.id in in_reach]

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
        policy: What becomes of new mail. Only the person can loosen it.
        """
        is_unchanged = all(each is None for each in (name, role, can, status, policy))
        with self._hub.write(optional=is_unchanged) as tx:
            me = self._me
            if name is not None:
                self._caller.require_local("Changing a name")
                if self._caller.is_guest:
                    raise Refused("A chat's name is its owner's to choose, with `tenfour chat add`.")
                me = agent_lifecycle.rename(tx, me, self._caller.session_id, name)
            if can:  # A flow gives its goals to whoever claims a capability.
                access.require_allowed(tx, "claim capabilities")
            if policy and identity.is_looser_policy(tx, me, policy):
                self._caller.require_user("Loosening a policy")
            identity.update_profile(tx, me, role=role, capabilities=can, status=status, policy=policy)
            profile = presence.view(tx, me)
        self._caller = self._caller._replace(agent_id=me)
        return profile


class ChatOperations(Operations):
    @operation("person", nothing="No chats yet. Start the Hermes gateway, and say something to its bot.")
    def chat_list(self) -> list[Chat]:
        """List the gateway's chats in which someone has spoken, those with a name first."""
        with self._hub.read() as tx:
            return chats.list_all(tx)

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
