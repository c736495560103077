"""`tenfour watch`: each message is confirmed only once it is printed, or its command has succeeded."""

import os
import subprocess

from tenfour.api import text
from tenfour.api.connection import Connection
from tenfour.cli.shell import Shell, aside
from tenfour.core import names
from tenfour.core.records import Message
from tenfour.errors import TenfourError
from tenfour.system import programs, streams


def run(shell: Shell, sender: str | None, command: str | None) -> None:
    api = Connection(shell.caller)
    if shell.wants_json:
        shell.output = streams.reserve_output()
    while True:
        for message in api.read(sender, wait=True, limit=1):
            if command is None:
                shell.print(message)
            elif message.sender == names.SYSTEM:  # Nobody can reply to these, and most commands would try.
                aside(text.letter(message))
            else:
                _execute(command, message, api.me().name)
            shell.caller.confirm()


def _execute(command: str, message: Message, name: str) -> None:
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
    }
    script = [programs.shell(), "-c", command]  # Never cmd.exe, which would run what a variable holds.
    if status := subprocess.run(script, input=body, env=os.environ | variables).returncode:
        raise TenfourError(
            f"The command exited with {status}, so message {message.id} stays unread. "
            "Correct the command and watch again, or clear the message with `tenfour read`."
        )
