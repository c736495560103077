"""Commands that stream, run programs or edit files. Each imports what it needs when it runs."""

import json
import os
import sys
from typing import Literal

from tenfour.api.connection import Connection
from tenfour.api.declare import operation
from tenfour.cli.server_commands import RoomCommands, ServeCommand
from tenfour.cli.terminal import Terminal, print_note
from tenfour.config import home as homes
from tenfour.config.settings import Settings
from tenfour.core.caller import current_folder
from tenfour.core.common.feed import EventKind
from tenfour.core.hub import RECHECK_SECONDS
from tenfour.errors import Invalid, TenfourError
from tenfour.render import text
from tenfour.structs import as_json


def _brief(value: object) -> str:
    """As TOML would have it, but tables by their names alone. `--json` has them whole."""
    if isinstance(value, dict):
        return ", ".join(value)
    return json.dumps(value, ensure_ascii=False).removesuffix(".0")


class LocalCommands(RoomCommands, ServeCommand):
    def __init__(self, shell: Terminal) -> None:
        self._terminal = shell

    @operation("local")
    def connect(self, channel: str, *, secret: str | None = None) -> None:
        """Join a channel, given as CHANNEL:SECRET.

        channel: Its name, a colon and its secret.
        secret: The secret, if it does not follow a colon.
        """
        joined = Connection(self._terminal.caller).join(channel, secret=secret)
        if not joined.linked:
            print_note(f"With no secret, {joined.name} stays on this machine. Give CHANNEL:SECRET.")
        self._terminal.print(joined)

    @operation("local")
    def feed(
        self,
        *,
        kind: EventKind | None = None,
        agent: str | None = None,
        limit: int = 50,
        follow: bool = False,
    ) -> None:
        """List what happened, oldest first. The feed holds no message text.

        kind: Only events of this kind.
        agent: Only what was done under this name.
        limit: The latest this many.
        follow: Go on printing events as they happen.
        """
        api = Connection(self._terminal.caller)
        after = max((event.seq for event in api.feed(limit=1)), default=0)
        events = api.feed(kind=kind, agent=agent, limit=limit)
        if not follow:
            self._terminal.print(events, None if events else "Nothing has happened.")
        while follow:
            for event in events:
                self._terminal.print(event)
                after = max(after, event.seq)
            events = api.feed(
                kind=kind, agent=agent, after=after, timeout=RECHECK_SECONDS
            )  # Commits ring no bell.

    @operation("local")
    def watch(self, sender: str | None = None, *, exec: str | None = None) -> None:
        """Print your mail as it arrives, or run a command for each message.

        sender: Only mail from this agent or channel.
        exec: A shell command. It gets the text in $TENFOUR_BODY and on standard input.
        """
        from tenfour.cli import watch

        watch.run(self._terminal, sender, exec)

    @operation("local")
    def setup(
        self,
        host: Literal["hermes", "claude", "codex", "pi", "git"] | None = None,
        *,
        project: bool = False,
        profile: str | None = None,
        desktop: bool = False,
        dry_run: bool = False,
        remove: bool = False,
    ) -> None:
        """Connect the agent hosts on this machine.

        host: Only this one; or git, for a pre-commit guard in this checkout.
        project: For this project only.
        profile: A Hermes profile. The default is the one that `hermes` would use.
        desktop: Also put the control room in Hermes Desktop.
        dry_run: Show what would change, and change nothing.
        remove: Undo it.
        """
        from tenfour.hosts import installer

        outcomes = installer.run(
            host,
            current_folder(),
            project=project,
            profile=profile,
            desktop=desktop,
            remove=remove,
            dry_run=dry_run,
        )
        lines = ["Nothing was changed. Without --dry-run, this is what would be done."] * dry_run
        for outcome in outcomes:
            changes = outcome.changes or ["nothing to change"] * (not outcome.error)
            lines += [f"{outcome.host}: {change}" for change in changes]
            lines += [f"  {advice}" for advice in outcome.advice]
        errors = [f"{outcome.host}: {outcome.error}" for outcome in outcomes if outcome.error]
        if not errors or (lines and not self._terminal.wants_json):
            self._terminal.print({"hosts": as_json(outcomes)}, text.sanitize("\n".join(lines)))
        if errors:
            raise Invalid("\n".join(errors), hosts=as_json(outcomes))

    @operation("local")
    def mcp(self, *, host: str | None = None) -> None:
        """Offer the peer_* tools to an MCP client, on standard input and output.

        host: Set by `tenfour setup`, for a host whose hooks also report to Tenfour.
        """
        from tenfour.mcp import mcp_command

        mcp_command.run(self._terminal.name, host)

    @operation("local")
    def completions(self, shell: Literal["bash", "zsh", "fish"]) -> None:
        """Print a completion script for a shell.

        shell: Which one.
        """
        from tenfour.cli import completions

        self._terminal.print({"script": (script := completions.script(shell))}, script)

    @operation("local")
    def doctor(self) -> None:
        """Check the home, the store, the settings and each host, and name each remedy."""
        from tenfour.hosts import doctor

        checks = doctor.examine(homes.locate(), current_folder())
        faults = sum(not check.ok for check in checks)
        if not (faults and self._terminal.wants_json):
            self._terminal.print(
                {"checks": as_json(checks)}, "\n".join(text.sanitize(str(check)) for check in checks)
            )
        if faults:
            raise TenfourError(
                f"{faults} of {len(checks)} checks failed. Each says what to do.", checks=as_json(checks)
            )

    @operation("local")
    def config(self, action: Literal["show", "validate"] = "show") -> None:
        """Show each setting and where it comes from, or check the settings.

        action: The default is show.
        """
        choices = list(Settings(homes.locate(), current_folder()).choices.values())
        if action == "validate":
            self._terminal.print({"valid": True}, "The settings are valid.")
        else:
            rows = [(choice.key, _brief(choice.value), choice.source) for choice in choices]
            self._terminal.print(choices, text.table([("SETTING", "VALUE", "FROM"), *rows]))

    @operation("local")
    def backup(self, folder: str) -> None:
        """Copy the store, the settings and your flows into a new folder. Agents can go on working.

        folder: It will hold this machine's keys. To restore, put it in the place of the home.
        """
        from tenfour.core import backup

        backup.require_store(homes.locate())
        self._terminal.caller.require_user("`tenfour backup`")
        store, target = self._terminal.caller.hub.store, current_folder() / os.path.expanduser(folder)
        backup.write(store.path, target)
        words = (
            f"Backed up to {target}. Keep it private: it holds your mail and this machine's keys.\n"
            f"To restore: end your agents, run `tenfour stop`, move {store.home} away, and copy this there."
        )
        self._terminal.print({"folder": str(target)}, text.sanitize(words))

    @operation("local")
    def background(self, *, stay: bool = False) -> None:
        """Be the background process, here in the foreground. Otherwise it starts by itself when needed.

        stay: Take over from one that runs, and go on even with nothing to do.
        """
        from tenfour.daemon import background_process

        if not background_process.serve(homes.locate(), stay=stay):
            print_note("The background process runs already.")

    @operation("local")
    def service(self, manager: Literal["systemd", "launchd"] | None = None, *, remove: bool = False) -> None:
        """Write a user unit that keeps the background process running past reboots. For the person only.

        manager: The default is launchd on macOS, and systemd elsewhere.
        remove: Remove it.
        """
        from tenfour.daemon import system_unit

        self._terminal.caller.require_user("`tenfour service`")
        unit = system_unit.unit(
            manager or ("launchd" if sys.platform == "darwin" else "systemd"), homes.locate()
        )
        if remove:
            system_unit.remove(unit)
            then, words = unit.stop, f"Removed {unit.file}. If it is running:"
        else:
            system_unit.write(unit)
            then, words = unit.start, f"Wrote {unit.file}. To start it, now and at each login:"
        self._terminal.print({"file": str(unit.file), "then": then}, text.sanitize(f"{words}\n  {then}"))
