"""The commands for resident agents."""

from tenfour.api.declare import operation
from tenfour.cli.terminal import Terminal
from tenfour.config import names
from tenfour.render import text


class ResidentCommands:
    def __init__(self, shell: Terminal) -> None:
        self._terminal = shell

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
        from tenfour.daemon import resident_setup

        added = resident_setup.add(
            self._terminal.caller,
            name,
            host=host,
            role=role,
            capabilities=can,
            folder=folder,
            profile=profile,
        )
        self._terminal.print(
            added, f"{added['name']} is on duty. Try: tenfour ask {added['name']} 'Who are you?'"
        )

    @operation("local")
    def agent_list(self) -> None:
        """List the resident agents."""
        from tenfour.daemon import resident_setup

        found = resident_setup.listed(self._terminal.caller)
        keys = ("name", "state", "host", "profile", "folder", "role", "capabilities", "trouble")
        rows = [
            [", ".join(v) if isinstance(v := each[key], list) else v or "" for key in keys] for each in found
        ]
        none = "No residents. Add one with `tenfour agent add`."
        self._terminal.print(found, text.table([[key.upper() for key in keys], *rows]) if found else none)

    @operation("local")
    def agent_remove(self, name: str) -> None:
        """Forget an offline agent, or take a resident off duty. Its mail is kept. For the person only.

        name: Its name.
        """
        from tenfour.daemon import resident_setup

        is_forgotten = resident_setup.remove(self._terminal.caller, name := names.validate(name, "@"))
        rest = "" if is_forgotten else " It is listed until it has no turn, unread mail or open request."
        self._terminal.print({"name": name}, f"{name} is removed.{rest}")
