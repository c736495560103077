"""Adds and lists residents, and removes agents."""

import os
from typing import Any

from tenfour.config import host_facts, names
from tenfour.core import agent_lifecycle, presence
from tenfour.core.agents import addresses, identity, residents
from tenfour.core.caller import Caller
from tenfour.core.daemon_control import ensure_running
from tenfour.core.home_wide import saved_environments
from tenfour.core.home_wide.saved_environments import EnvironmentOwner
from tenfour.core.mail import channels
from tenfour.core.projects import project_lookup
from tenfour.errors import Invalid
from tenfour.hosts import registry
from tenfour.links import membership
from tenfour.structs import as_json
from tenfour.system import filesystem
from tenfour.teams import agent_worktrees
from tenfour.workers import launching


def add(
    caller: Caller,
    name: str,
    *,
    host: str | None,
    role: str | None,
    capabilities: list[str] | None,
    folder: str,
    worktree: bool = False,
    profile: str | None,
) -> dict[str, Any]:
    """Add a resident, or change one, with this process's environment. Return it as `listed` does."""
    name = names.validate(name, "@")
    caller.require_user("Adding a resident")
    if profile and not host:
        host = host_facts.with_profiles()[0].name
    worker = launching.choose(caller.hub.settings, host)
    place = str(filesystem.real_path(os.path.join(caller.folder, os.path.expanduser(folder))))
    if not os.path.isdir(place) or not place.isprintable():
        raise Invalid(f"{place!r} is not a folder that it can work in. Make it, or name another.")
    if profile:
        registry.require_profile(worker.host, profile)
    if worktree:
        place = agent_worktrees.ensure(caller, name, place)
    project_lookup.of_folder(caller.hub.store, place)  # Its name is one within that project.
    with caller.hub.write() as tx:
        agent_id = agent_lifecycle.add_resident(
            tx, name, worker=worker.name, folder=place, profile=profile and profile.strip().lower()
        )
        identity.update_profile(tx, agent_id, role=role, capabilities=capabilities, status=None, policy=None)
        saved_environments.save(
            tx, caller.hub.store.home, EnvironmentOwner("resident", agent_id), saved_environments.current()
        )
    saved_environments.delete_unused(caller.hub.store)
    ensure_running(caller)
    return next(each for each in listed(caller) if each["id"] == agent_id)


def listed(caller: Caller) -> list[dict[str, Any]]:
    """List the residents by name, each with its presence and how it is launched."""
    with caller.hub.expire_and_read() as tx:
        found = [
            as_json(presence.view(tx, each.agent_id))
            | {"host": each.worker, "folder": each.folder, "profile": each.profile, "trouble": each.trouble}
            for each in residents.list_all(tx).values()
        ]
    return sorted(found, key=lambda each: each["name"].lower())


def remove(caller: Caller, name: str) -> bool:
    """Remove an agent. Return False if it stays listed for now, because it has something open."""
    caller.require_user("Removing an agent")
    with caller.hub.write() as tx:
        agent = addresses.resolve(tx, f"@{name}", by=caller)
        joined = channels.joined_by(tx, str(agent.agent_id))
        is_forgotten = agent_lifecycle.remove(tx, agent)
        for channel in joined:
            membership.close_if_unused(tx, str(channel.channel_id))
    saved_environments.delete_unused(caller.hub.store)
    return is_forgotten
