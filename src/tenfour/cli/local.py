"""Commands that stream, run programs or edit files. Each imports what it needs when it runs."""

from typing import Literal

from tenfour.api import text
from tenfour.api.caller import current_folder
from tenfour.api.connection import Connection
from tenfour.api.declare import operation
from tenfour.cli.shell import Shell, aside
from tenfour.core.feed import EventKind
from tenfour.core.hub import RECHECK
from tenfour.core.records import as_json
from tenfour.core.settings import Settings
from tenfour.errors import TenfourError
from tenfour.store import home as homes


class LocalCommands:
    def __init__(self, shell: Shell) -> None:
        self._shell = shell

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
        api = Connection(self._shell.caller)
        after = max((event.seq for event in api.feed(limit=1)), default=0)
        events = api.feed(kind=kind, agent=agent, limit=limit)
        if not follow:
            self._shell.print(events, None if events else "Nothing has happened.")
        while follow:
            for event in events:
                self._shell.print(event)
                after = max(after, event.seq)
            events = api.feed(kind=kind, agent=agent, after=after, timeout=RECHECK)  # Commits ring no bell.

    @operation("local")
    def watch(self, sender: str | None = None, *, exec: str | None = None) -> None:
        """Print your mail as it arrives, or run a command for each message.

        sender: Only mail from this agent or channel.
        exec: A shell command. It gets the text in $TENFOUR_BODY and on standard input.
        """
        from tenfour.cli import watch

        watch.run(self._shell, sender, exec)

    @operation("local")
    def setup(
        self, host: Literal["hermes", "git"] = "hermes", *, profile: str | None = None, remove: bool = False
    ) -> None:
        """Install Tenfour's plugin in a host, and enable it.

        host: The host; or git, for a pre-commit guard in this checkout.
        profile: A Hermes profile. The default is the one that `hermes` would use.
        remove: Undo it.
        """
        from tenfour.hosts import git_hook
        from tenfour.hosts.hermes import setup

        if host == "git":
            outcome = (git_hook.remove if remove else git_hook.install)(current_folder())
        else:
            outcome = (setup.remove if remove else setup.install)(setup.locate(profile))
        self._shell.print(outcome, text.inert(outcome.summary))

    @operation("local")
    def doctor(self) -> None:
        """Check the home, the store, the settings and the plugin, and name each remedy."""
        from tenfour.runtime import doctor

        checks = doctor.examine(homes.locate(), current_folder())
        faults = sum(not check.ok for check in checks)
        if not (faults and self._shell.wants_json):
            self._shell.print(
                {"checks": as_json(checks)}, "\n".join(text.inert(str(check)) for check in checks)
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
            self._shell.print({"valid": True}, "The settings are valid.")
        else:
            rows = [(choice.key, str(choice.value), choice.source) for choice in choices]
            self._shell.print(choices, text.table([("SETTING", "VALUE", "FROM"), *rows]))

    @operation("local")
    def demo(self) -> None:
        """Watch real agent processes talk, in a throwaway home. It needs no key and no host."""
        from tenfour.runtime import demo

        for line in demo.play():
            self._shell.print({"line": line}, line)

    @operation("local")
    def serve(self, *, stdio: bool = False) -> None:
        """Offer every operation as JSON-RPC 2.0.

        stdio: On standard input and output, one message a line. It is the only transport so far.
        """
        from tenfour.rpc import stdio as transport

        if not stdio:
            aside("Serving JSON-RPC on standard input and output.")
        transport.serve(self._shell.name)
