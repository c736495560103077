"""Putting residents on duty, listing them, and removing agents."""

import os
from typing import Any

from tenfour.api.background import summon
from tenfour.api.caller import Caller
from tenfour.core import addresses, agents, files, names, presence, removal, residents, saved_environments
from tenfour.core.saved_environments import Work
from tenfour.core.structs import as_json
from tenfour.errors import Invalid
from tenfour.flows.crews import launching
from tenfour.hosts import hermes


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
    name = names.checked(name, "@")
    caller.require_person("Adding a resident")
    worker = launching.choose(caller.hub.settings, host or ("hermes" if profile else None))
    place = str(files.real_path(os.path.join(caller.folder, os.path.expanduser(folder))))
    if not os.path.isdir(place) or not place.isprintable():
        raise Invalid(f"{place!r} is not a folder that it can work in. Make it, or name another.")
    if profile and worker.host != "hermes":
        raise Invalid("Only Hermes has profiles. Leave out --profile, or use --host hermes.")
    if profile:
        hermes.home_of(profile)  # Refuses one that does not exist.
    with caller.hub.write() as tx:
        agent_id = residents.add(tx, name, worker.name, place, profile and profile.strip().lower())
        agents.describe(tx, agent_id, role=role, capabilities=capabilities, status=None, policy=None)
        saved_environments.save(
            tx, caller.hub.store.home, Work("resident", agent_id), saved_environments.current()
        )
    saved_environments.delete_unused(caller.hub.store)
    summon(caller)
    return next(each for each in listed(caller) if each["id"] == agent_id)


def listed(caller: Caller) -> list[dict[str, Any]]:
    with caller.hub.read() as tx:
        found = [
            as_json(presence.of(tx, each.agent_id))
            | {"host": each.worker, "folder": each.folder, "profile": each.profile, "trouble": each.trouble}
            for each in residents.everyone(tx).values()
        ]
    return sorted(found, key=lambda each: each["name"].lower())


def remove(caller: Caller, name: str) -> bool:
    """Returns whether it is forgotten already, which it is not while it has something open."""
    caller.require_person("Removing an agent")
    with caller.hub.write() as tx:
        is_forgotten = removal.remove(tx, addresses.resolve(tx, f"@{name}"))
    saved_environments.delete_unused(caller.hub.store)
    return is_forgotten
