"""The commands that are found, and run, without loading the others.

Agents and scripts run the everyday ones in loops, and each session of a host starts a server.
"""

from importlib import import_module
from typing import Any

from tenfour.api.declare import Operation, operations_of
from tenfour.cli.terminal import Commands, Terminal

_CLASSES = {
    "tenfour.api.operations.mail_operations.MailOperations": "send read show save cancel history",
    "tenfour.api.operations.agent_operations.AgentOperations": "who me",
    "tenfour.api.operations.request_operations.RequestOperations": "ask answer",
    "tenfour.api.operations.file_operations.FileOperations": "reserve release check reservations",
    "tenfour.cli.server_commands.ServerCommands": "mcp serve",
}
DECLARED_IN = {name: path for path, names in _CLASSES.items() for name in names.split()}


def find(name: str) -> Operation:
    return operations_of(_class_of(name))[name]


def run(terminal: Terminal, command: Operation, arguments: dict[str, Any]) -> None:
    owner = _class_of(command.name)
    if issubclass(owner, Commands):
        command.function(owner(terminal), **arguments)
    else:
        terminal.show_result(command, arguments, command.function(owner(terminal.caller), **arguments))


def _class_of(name: str) -> Any:
    module, _, owner = DECLARED_IN[name].rpartition(".")
    return getattr(import_module(module), owner)
