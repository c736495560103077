"""The commands for resident agents."""

import os
from typing import Any

from tenfour.api import text
from tenfour.api.background import summon
from tenfour.api.caller import current_folder
from tenfour.api.declare import operation
from tenfour.cli.shell import Shell
from tenfour.core import agents, names, presence, residents
from tenfour.core.structs import as_json
from tenfour.errors import Invalid


class ResidentCommands:
    def __init__(self, shell: Shell) -> None:
        self._shell = shell

    @operation("local")
    def agent_add(
        self,
        name: str,
        *,
        host: str | None = None,
        role: str | None = None,
        can: list[str] | None = None,
        folder: str = ".",
        profile: str | None = None,
    ) -> None:
        """Keep an agent on duty. Mail wakes it, and it replies. Idle, it costs nothing. For the person only.

        name: Its name. Adding one again changes it.
        host: The host or worker to launch. The default is the first installed.
        role: What it is for, which it is told.
        can: A capability. Repeat it for several.
        folder: Where it works. The default is the current folder.
        profile: A Hermes profile, which has its own SOUL.md and memory.
        """
        from tenfour.flows.crews import launching
        from tenfour.hosts import hermes

        caller, name = self._shell.caller, names.checked(name, "@")
        caller.require_person("Adding a resident")
        worker = launching.choose(caller.hub.settings, host or ("hermes" if profile else None))
        place = os.path.realpath(current_folder() / os.path.expanduser(folder))
        if not os.path.isdir(place) or not place.isprintable():
            raise Invalid(f"{place!r} is not a folder that it can work in. Make it, or name another.")
        if profile and worker.host != "hermes":
            raise Invalid("Only Hermes has profiles. Leave out --profile, or use --host hermes.")
        if profile:
            hermes.home_of(profile)  # Refuses one that does not exist.
        with caller.hub.write() as tx:
            agent_id = residents.add(tx, name, worker.name, place, profile and profile.strip().lower())
            agents.describe(tx, agent_id, role=role, capabilities=can, status=None, policy=None)
        summon(caller)
        [added] = (each for each in self._listed() if each["id"] == agent_id)
        self._shell.print(
            added, f"{added['name']} is on duty. Try: tenfour ask {added['name']} 'Who are you?'"
        )

    def _listed(self) -> list[dict[str, Any]]:
        with self._shell.caller.hub.read() as tx:
            return [
                as_json(presence.of(tx, each.agent_id))
                | {
                    "host": each.worker,
                    "folder": each.folder,
                    "profile": each.profile,
                    "trouble": each.trouble,
                }
                for each in residents.everyone(tx).values()
            ]

    @operation("local")
    def agent_list(self) -> None:
        """List the resident agents."""
        found = sorted(self._listed(), key=lambda each: each["name"].lower())
        keys = ("name", "state", "host", "profile", "folder", "role", "capabilities", "trouble")
        rows = [
            [", ".join(v) if isinstance(v := each[key], list) else v or "" for key in keys] for each in found
        ]
        none = "No residents. Add one with `tenfour agent add`."
        self._shell.print(found, text.table([[key.upper() for key in keys], *rows]) if found else none)

    @operation("local")
    def agent_remove(self, name: str) -> None:
        """Take a resident off duty, ending its turn. Its unread mail is kept. For the person only.

        name: Its name.
        """
        self._shell.caller.require_person("Removing a resident")
        with self._shell.caller.hub.write() as tx:
            residents.remove(tx, name := names.checked(name, "@"))
        self._shell.print({"name": name}, f"{name} is off duty.")
