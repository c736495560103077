"""`tenfour watch`: each message is confirmed only once it is printed, or its command has succeeded."""

import os
import subprocess
from typing import NoReturn

from tenfour.api.connection import Connection
from tenfour.cli.terminal import Terminal, print_note
from tenfour.config import names
from tenfour.core.actions.bots import BotInbox
from tenfour.core.common.records import Message
from tenfour.core.mail import wakes
from tenfour.errors import TenfourError
from tenfour.render import record_text
from tenfour.system import programs, standard_streams


def run(shell: Terminal, sender: str | None, command: str | None) -> None:
    api = Connection(shell.caller)
    if shell.wants_json:
        shell.output = standard_streams.reserve_output()
    if command is not None:
        _run_bot(shell, sender, command)
    while True:
        for message in api.read(sender, wait=True, limit=1):
            shell.print(message)
            shell.caller.confirm()


def _run_bot(shell: Terminal, sender: str | None, command: str) -> NoReturn:
    api, inbox = Connection(shell.caller), BotInbox(shell.caller)
    with shell.caller.hub.read() as tx:
        is_paused = wakes.is_paused(tx)
    if is_paused:
        print_note("Wakes are paused, so the command does not run until `tenfour resume`. Mail stays queued.")
    while True:
        message, chain = inbox.next_message(sender)
        if message.sender == names.SYSTEM:  # Nobody can reply to these, and most commands would try.
            print_note(record_text.format_message(message))
        else:
            _execute(command, message, name=api.me().name, chain=chain)
        shell.caller.confirm()


def _execute(command: str, message: Message, *, name: str, chain: str) -> None:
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
        "TENFOUR_BODY": fitting.decode(errors="ignore"),
        "TENFOUR_BODY_CUT": "" if fitting == body else "1",
        wakes.CHAIN_VARIABLE: chain,
    }
    script = [programs.shell(), "-c", command]  # Never cmd.exe, which would run what a variable holds.
    if status := subprocess.run(script, input=body, env=os.environ | variables).returncode:
        raise TenfourError(
            f"The command exited with {status}, so message {message.id} stays unread. "
            "Correct the command and watch again, or clear the message with `tenfour read`."
        )
