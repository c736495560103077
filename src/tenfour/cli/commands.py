"""Every command, and what runs each."""

from typing import Any

from tenfour.api.connection import OPERATIONS, Connection
from tenfour.api.declare import Operation, declared
from tenfour.cli import flows, results
from tenfour.cli.local import LocalCommands
from tenfour.cli.residents import ResidentCommands
from tenfour.cli.secrets import SecretCommands, with_secret
from tenfour.cli.shell import Shell

# A command cannot take and confirm apart: what it took would go back as it exits.
SHARED = {name: each for name, each in OPERATIONS.items() if name not in ("take", "confirm")}


class _Commands(ResidentCommands, SecretCommands, LocalCommands):
    """Those that only a shell has."""


LOCAL = declared(_Commands)
COMMANDS = {name.replace("_", " "): each for name, each in (SHARED | LOCAL).items()}


def run(shell: Shell, command: Operation, arguments: dict[str, Any]) -> None:
    if command.name in ("create", "join", "connect"):
        arguments |= with_secret(shell, arguments["channel"], arguments.get("secret"))
    if command.name in LOCAL:
        command.function(_Commands(shell), **arguments)
    elif command.name in flows.COMMANDS:
        flows.run(shell, command, arguments)
    else:
        results.show(shell, command, arguments, command.function(Connection(shell.caller), **arguments))
