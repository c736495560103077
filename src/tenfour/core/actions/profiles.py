"""Listing the agents, and changing the caller's own profile."""

from tenfour.core import agent_lifecycle, presence, visibility
from tenfour.core.agents import identity
from tenfour.core.caller import Caller
from tenfour.core.projects import project_lookup
from tenfour.core.records import Agent
from tenfour.core.states import Policy
from tenfour.errors import Refused


def list_agents(caller: Caller, *, all: bool = False) -> list[Agent]:
    """List the agents that the caller may see. A token sees only those in its reach, and little of each."""
    caller.with_session()  # So that the caller is among those who are present.
    caller.hub.requeue_orphans()
    project_lookup.of_folder(caller.hub.store, caller.folder)  # So that the listing can find it.
    with caller.hub.expire_and_read() as tx:
        for_user = caller.is_user_in_own_name(tx)
        listed = presence.list_agents(tx, caller.folder, all=all, for_user=for_user)
        agents = [_as_seen_by_itself(agent) if agent.id == caller.agent_id else agent for agent in listed]
        held = visibility.authors_held_from(tx, caller.agent_id, {agent.id for agent in agents})
        agents = [_without_own_words(agent) if agent.id in held else agent for agent in agents]
        if not tx.token_id:
            return agents
        in_reach = set(visibility.agents_in_reach(tx))
    return [_as_seen_by_token(agent, caller.agent_id) for agent in agents if agent.id in in_reach]


def _as_seen_by_itself(agent: Agent) -> Agent:
    """Show a shell as active. Its session, which is this very command, would otherwise count as idle."""
    return agent._replace(state="active") if (agent.host, agent.state) == ("shell", "idle") else agent


def _without_own_words(agent: Agent) -> Agent:
    """Leave out each text that the agent's machine or token chooses, apart from its name."""
    return agent._replace(
        role="", status="", capabilities=[], model="", host="" if agent.machine else agent.host
    )


def _as_seen_by_token(agent: Agent, viewer_id: str) -> Agent:
    """Keep what is needed to choose a recipient, and leave out what the agent is working on, and where."""
    if agent.id == viewer_id:
        return agent
    return agent._replace(waiting_on=[], folder="", branch="", model="", status="", unread=0)


def update(
    caller: Caller,
    *,
    name: str | None,
    role: str | None,
    capabilities: list[str] | None,
    status: str | None,
    policy: Policy | None,
) -> Agent:
    """Change the given fields, and return the profile. Taking an offline agent's name changes its id."""
    is_unchanged = all(field is None for field in (name, role, capabilities, status, policy))
    with caller.hub.write(optional=is_unchanged) as tx:
        agent_id = caller.agent_id
        if name is not None:
            caller.require_local("Changing a name")
            if caller.is_guest:
                raise Refused("A chat's name is its owner's to choose, with `tenfour chat add`.")
            agent_id = agent_lifecycle.rename(tx, agent_id, caller.session_id, name)
        if capabilities:  # A flow gives its goals to whoever claims a capability.
            visibility.require_allowed(tx, "claim capabilities")
        if role and agent_lifecycle.is_told_its_role(tx, agent_id):
            visibility.require_allowed(tx, "set a role that a model on the server is told")
        if policy and identity.is_looser_policy(tx, agent_id, policy):
            caller.require_user("Loosening a policy")
        identity.update_profile(
            tx, agent_id, role=role, capabilities=capabilities, status=status, policy=policy
        )
        return presence.view(tx, agent_id)
