"""The commands on mail and channels that only a shell has: `connect`, `feed`, `tail` and `watch`."""

import os
from typing import NoReturn

from tenfour.api.connection import Connection
from tenfour.api.declare import operation
from tenfour.cli.terminal import Commands, Terminal, hidden_text, print_note
from tenfour.config import names
from tenfour.core.actions import messaging
from tenfour.core.feed import EventKind
from tenfour.core.hub import RECHECK_SECONDS
from tenfour.core.mail import wakes
from tenfour.core.records import Message
from tenfour.errors import Invalid, TenfourError
from tenfour.links import linking
from tenfour.render import result_text
from tenfour.system import standard_streams


class MailCommands(Commands):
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
            # Nothing announces a commit in git, so the feed is also read again from time to time.
            events = api.feed(kind=kind, agent=agent, after=after, timeout=RECHECK_SECONDS)

    @operation("local")
    def tail(
        self, agent: str | None = None, *, all: bool = False, limit: int = 50, follow: bool = False
    ) -> None:
        """List the prompts, tool calls and replies of this project's agents, oldest first. User only.

        agent: Only those of this agent and its subagents.
        all: Those of every project.
        limit: The latest this many.
        follow: Go on printing them as they happen.

        Workers and residents are included. A Hermes worker's tool calls show only after `tenfour setup
        hermes`.
        """
        api = Connection(self._terminal.caller)
        after = max((entry.seq for entry in api.tail(all=True, limit=1)), default=0)
        entries = api.tail(agent, all=all, limit=limit)
        if not follow:
            hint = "" if agent or all else " in this project. `tenfour tail --all` covers every project"
            self._terminal.print(entries, None if entries else f"There is no activity{hint}.")
        while follow:
            for entry in entries:
                self._terminal.print(entry)
                after = max(after, entry.seq)
            entries = api.tail(agent, all=all, after=after, wait=True)

    @operation("local")
    def watch(self, sender: str | None = None, *, exec: str | None = None) -> None:
        """Print your mail as it arrives, or run a command for each message.

        sender: Only mail from this agent or channel.
        exec: A shell command. It gets the text in $TENFOUR_BODY and on standard input.
        """
        terminal = self._terminal
        api = Connection(terminal.caller)
        if terminal.wants_json:
            terminal.output = standard_streams.reserve_output()
        if exec is not None:
            _run_bot(terminal, sender, exec)
        while True:
            for message in api.read(sender, wait=True, limit=1):
                terminal.print(message, terminal.format_mail([message]))
                terminal.confirm_mail()


def _run_bot(terminal: Terminal, sender: str | None, command: str) -> NoReturn:
    """Run a command for each message, which is confirmed only once the command has succeeded."""
    api = Connection(terminal.caller)
    with terminal.caller.hub.read() as tx:
        is_paused = wakes.is_paused(tx)
    if is_paused:
        print_note("Wakes are paused, so the command does not run until `tenfour resume`. Mail stays queued.")
    while True:
        message, chain = messaging.next_for_bot(terminal.caller, sender)
        if message.sender == names.SYSTEM:  # Nobody can reply to these, and most commands would try.
            print_note(result_text.format_message(message))
        else:
            _execute(command, message, name=api.me().name, chain=chain)
        terminal.confirm_mail()


def _execute(command: str, message: Message, *, name: str, chain: str) -> None:
    import subprocess

    from tenfour.system import programs

    body = message.body.encode()
    fitting = body[: programs.VARIABLE_BYTES].partition(b"\0")[0]
    variables = {
        "TENFOUR_AS": name,
        "TENFOUR_ID": message.id,
        "TENFOUR_KIND": message.kind,
        "TENFOUR_FROM": message.sender,
        "TENFOUR_TO": message.to,
        "TENFOUR_REPLY_TO": message.reply_to or "",
        "TENFOUR_REPEAT": "1" if message.repeat else "",
        "TENFOUR_FROM_USER": "1" if message.from_user else "",
        "TENFOUR_BODY": fitting.decode(errors="ignore"),
        "TENFOUR_ATTACHMENTS": "\n".join(file.path for file in message.attachments if file.path),
        "TENFOUR_BODY_CUT": "" if fitting == body else "1",
        wakes.CHAIN_VARIABLE: chain,
    }
    script = [programs.shell(), "-c", command]  # Never cmd.exe, which would run what a variable holds.
    if status := subprocess.run(script, input=body, env=os.environ | variables).returncode:
        raise TenfourError(
            f"The command exited with {status}, so message {message.id} stays unread. "
            "Correct the command and watch again, or clear the message with `tenfour read`."
        )


def with_secret(terminal: Terminal, channel: str, secret: str | None) -> dict[str, str | None]:
    """Return a channel's arguments, with a secret or a ticket from standard input or the environment.

    So neither need be an argument, which `ps` and the shell's history would show.
    """
    if channel == "-" and not (channel := hidden_text("Ticket")):
        raise Invalid("Standard input is empty. Give the ticket there, or in place of the -.")
    if secret == "-":
        secret = hidden_text("Secret")
    elif secret is None and ":" not in channel and not names.is_ticket(channel):
        secret = linking.default_secret(terminal.caller, channel, os.environ.get("TENFOUR_SECRET"))
    return {"channel": channel, "secret": secret}
