"""Putting residents on duty, listing them, and removing agents."""

import os
from typing import Any

from tenfour.config import names
from tenfour.core import agent_lifecycle, presence, saved_environments
from tenfour.core.agents import addresses, identity, residents
from tenfour.core.caller import Caller
from tenfour.core.daemon_control import ensure_running
from tenfour.core.saved_environments import EnvironmentOwner
from tenfour.errors import Invalid
from tenfour.hosts import hermes
from tenfour.structs import as_json
from tenfour.system import filesystem
from tenfour.workers import launching


def add(
    caller: Caller,
    name: str,
    *,
    host: str | None,
    role: str | None,
    capabilities: list[str] | None,
    folder: str,
    profile: str | None,
) -> dict[str, Any]:
    name = names.validate(name, "@")
    caller.require_user("Adding a resident")
    worker = launching.choose(caller.hub.settings, host or ("hermes" if profile else None))
    place = str(filesystem.real_path(os.path.join(caller.folder, os.path.expanduser(folder))))
    if not os.path.isdir(place) or not place.isprintable():
        raise Invalid(f"{place!r} is not a folder that it can work in. Make it, or name another.")
    if profile and worker.host != "hermes":
        raise Invalid("Only Hermes has profiles. Leave out --profile, or use --host hermes.")
    if profile:
        hermes.home_of(profile)  # Refuses one that does not exist.
    with caller.hub.write() as tx:
        agent_id = agent_lifecycle.add_resident(
            tx, name, worker.name, place, profile and profile.strip().lower()
        )
        identity.update_profile(tx, agent_id, role=role, capabilities=capabilities, status=None, policy=None)
        saved_environments.save(
            tx, caller.hub.store.home, EnvironmentOwner("resident", agent_id), saved_environments.current()
        )
    saved_environments.delete_unused(caller.hub.store)
    ensure_running(caller)
    return next(each for each in listed(caller) if each["id"] == agent_id)


def listed(caller: Caller) -> list[dict[str, Any]]:
    with caller.hub.read() as tx:
        found = [
            as_json(presence.view(tx, each.agent_id))
            | {"host": each.worker, "folder": each.folder, "profile": each.profile, "trouble": each.trouble}
            for each in residents.list_all(tx).values()
        ]
    return sorted(found, key=lambda each: each["name"].lower())


def remove(caller: Caller, name: str) -> bool:
    """Returns whether it is forgotten already, which it is not while it has something open."""
    caller.require_user("Removing an agent")
    with caller.hub.write() as tx:
        is_forgotten = agent_lifecycle.remove(tx, addresses.resolve(tx, f"@{name}"))
    saved_environments.delete_unused(caller.hub.store)
    return is_forgotten
