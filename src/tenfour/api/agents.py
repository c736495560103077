"""Operations on agents."""

from tenfour.api.caller import Operations
from tenfour.api.declare import operation
from tenfour.core import agents, presence, renaming
from tenfour.core.records import Agent
from tenfour.core.states import Policy
from tenfour.errors import Refused


class AgentOperations(Operations):
    @operation("agent", nothing="Nobody is here yet.")
    def who(self, *, all: bool = False) -> list[Agent]:
        """List the agents, those in this project first.

        all: Also those that have been offline for over a day and have no mail.
        """
        self._caller.attend()
        self._hub.recover()
        with self._hub.read() as tx:
            return presence.everyone(tx, self._caller.folder, all=all)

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
        with self._hub.write() as tx:
            me = self._me
            if name is not None:
                self._caller.require_local("Changing a name")
                if self._caller.is_guest:
                    raise Refused("A chat's name is its owner's to choose, with `tenfour chat add`.")
                me = renaming.take(tx, me, self._caller.session_id, name)
            if policy and agents.loosens(tx, me, policy):
                self._caller.require_person("Loosening a policy")
            agents.describe(tx, me, role=role, capabilities=can, status=status, policy=policy)
            profile = presence.of(tx, me)
        self._caller = self._caller._replace(agent_id=me)
        return profile
