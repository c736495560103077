"""Every command, and what runs each."""

from typing import Any, Literal

from tenfour.api.connection import OPERATIONS, Connection
from tenfour.api.declare import Operation, operation, operations_of
from tenfour.cli import flow_commands
from tenfour.cli.admin_commands import AdminCommands, ResidentCommands, SecretCommands, warn_unless_set_up
from tenfour.cli.mail_commands import MailCommands, with_secret
from tenfour.cli.server_commands import ServerCommands
from tenfour.cli.terminal import Terminal


class _ShellCommands(ResidentCommands, SecretCommands, MailCommands, AdminCommands, ServerCommands):
    """The commands that only a shell has."""

    @operation("local")
    def completions(self, shell: Literal["bash", "zsh", "fish"]) -> None:
        """Print a completion script for a shell. Load it with: eval "$(tenfour completions bash)"

        shell: Which one.
        """
        from tenfour.cli import argument_parser

        script = argument_parser.completion_script(COMMANDS, shell)
        self._terminal.print({"script": script}, script)


# `take` and `confirm` are no commands: what one process took would go back to the inbox as it exits.
_FROM_API = {name: each for name, each in OPERATIONS.items() if name not in ("take", "confirm")}
_SHELL_ONLY = operations_of(_ShellCommands)
COMMANDS = {name.replace("_", " "): each for name, each in (_FROM_API | _SHELL_ONLY).items()}


def run(terminal: Terminal, command: Operation, arguments: dict[str, Any]) -> None:
    if command.name in ("create", "join", "connect"):
        arguments |= with_secret(terminal, arguments["channel"], arguments.get("secret"))
    if command.name == "spawn":
        warn_unless_set_up(terminal, arguments["host"])
    if command.name in _SHELL_ONLY:
        command.function(_ShellCommands(terminal), **arguments)
    elif command.name in flow_commands.COMMANDS:
        flow_commands.run(terminal, command, arguments)
    else:
        terminal.show_result(command, arguments, command.function(Connection(terminal.caller), **arguments))
