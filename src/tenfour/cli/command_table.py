"""Every command, and what runs each."""

from typing import Any

from tenfour.api.connection import OPERATIONS, Connection
from tenfour.api.declare import Operation, operations_of
from tenfour.cli import flow_commands, output
from tenfour.cli.admin_commands import LocalCommands
from tenfour.cli.resident_commands import ResidentCommands
from tenfour.cli.secret_commands import SecretCommands, with_secret
from tenfour.cli.terminal import Terminal

# A command cannot take and confirm apart: what it took would go back as it exits.
SHARED = {name: each for name, each in OPERATIONS.items() if name not in ("take", "confirm")}


class _Commands(ResidentCommands, SecretCommands, LocalCommands):
    """Those that only a shell has."""


LOCAL = operations_of(_Commands)
COMMANDS = {name.replace("_", " "): each for name, each in (SHARED | LOCAL).items()}


def run(shell: Terminal, command: Operation, arguments: dict[str, Any]) -> None:
    if command.name in ("create", "join", "connect"):
        arguments |= with_secret(shell, arguments["channel"], arguments.get("secret"))
    if command.name in LOCAL:
        command.function(_Commands(shell), **arguments)
    elif command.name in flow_commands.COMMANDS:
        flow_commands.run(shell, command, arguments)
    else:
        output.show(shell, command, arguments, command.function(Connection(shell.caller), **arguments))
