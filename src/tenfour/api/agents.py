"""Operations on agents."""

from tenfour.api.caller import Operations
from tenfour.api.declare import operation
from tenfour.core import access, agents, presence, renaming
from tenfour.core.records import Agent
from tenfour.core.states import Policy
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
        self._hub.recover()
        with self._hub.read() as tx:
            listed = presence.everyone(tx, self._caller.folder, all=all)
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
                me = renaming.take(tx, me, self._caller.session_id, name)
            if can:  # A flow gives its goals to whoever claims a capability.
                access.require_allowed(tx, "claim capabilities")
            if policy and agents.loosens(tx, me, policy):
                self._caller.require_person("Loosening a policy")
            agents.describe(tx, me, role=role, capabilities=can, status=status, policy=policy)
            profile = presence.of(tx, me)
        self._caller = self._caller._replace(agent_id=me)
        return profile
