"""Every command, and what runs each. Finding a command imports only the class that declares it."""

from importlib import import_module
from typing import Any, Literal

from tenfour.api.declare import Operation, operation, operations_of
from tenfour.cli import argument_parser
from tenfour.cli.terminal import Commands, Terminal

# Each class that declares commands, with their first words. The reference lists them in this order.
_CLASSES = {
    "api.operations.agent_operations.AgentOperations": "who me interrupt",
    "api.operations.mail_operations.MailOperations": "send read show save cancel history",
    "api.operations.request_operations.RequestOperations": "ask answer reassign",
    "api.operations.task_operations.TaskOperations": "task",
    "api.operations.note_operations.NoteOperations": "note",
    "api.operations.channel_operations.ChannelOperations": "channels create join invite leave",
    "api.operations.agent_operations.ChatOperations": "chat",
    "api.operations.channel_operations.PairingOperations": "pairing",
    "api.operations.file_operations.FileOperations": "reserve release check reservations conflicts recover",
    "api.operations.status_operations.StatusOperations": "status held pause resume stop",
    "api.operations.flow_operations.RunOperations": "run handoff",
    "api.operations.flow_operations.ReplayOperations": "replay",
    "api.operations.crew_operations.CrewOperations": "crew",
    "api.operations.project_operations.ProjectOperations": "trust",
    "api.operations.team_operations.TeamOperations": "land spawn",
    "api.operations.flow_operations.FlowOperations": "flow",
    "api.operations.schedule_operations.ScheduleOperations": "schedule",
    "api.operations.token_operations.TokenOperations": "token",
    "cli.command_table.CompletionCommands": "completions",
    "cli.admin_commands.ResidentCommands": "agent",
    "cli.admin_commands.SecretCommands": "secrets",
    "cli.mail_commands.MailCommands": "connect feed tail watch",
    "cli.admin_commands.AdminCommands": "setup doctor config backup background service",
    "cli.server_commands.ServerCommands": "serve mcp web demo",
}
_DECLARED_IN = {word: path for path, words in _CLASSES.items() for word in words.split()}


class CompletionCommands(Commands):
    @operation("local")
    def completions(self, shell: Literal["bash", "zsh", "fish"]) -> None:
        """Print a completion script for a shell. Load it with: eval "$(tenfour completions bash)"

        shell: Which one.
        """
        script = argument_parser.completion_script(all_commands(), shell)
        self._terminal.print({"script": script}, script)


def find(word: str) -> dict[str, Operation]:
    """Return the commands that start with a word, by name. If none does, return all, for help or a hint."""
    return _starting_with(word) if word in _DECLARED_IN else all_commands()


def all_commands() -> dict[str, Operation]:
    return {name: command for word in _DECLARED_IN for name, command in _starting_with(word).items()}


def run(terminal: Terminal, command: Operation, arguments: dict[str, Any]) -> None:
    word = _first_word(command)
    if word in ("create", "join", "connect"):
        from tenfour.cli.mail_commands import with_secret

        arguments |= with_secret(terminal, arguments["channel"], arguments.get("secret"))
    if word == "spawn":
        from tenfour.cli.admin_commands import warn_unless_set_up

        warn_unless_set_up(terminal, arguments["host"])
    owner = _class_of(word)
    if issubclass(owner, Commands):
        command.function(owner(terminal), **arguments)
    elif word in ("run", "handoff", "replay", "flow", "crew"):
        from tenfour.cli import flow_commands

        flow_commands.run(terminal, command, arguments)
    else:
        terminal.show_result(command, arguments, command.function(owner(terminal.caller), **arguments))


def _starting_with(word: str) -> dict[str, Operation]:
    declared = operations_of(_class_of(word)).values()
    return {each.name.replace("_", " "): each for each in declared if _first_word(each) == word}


def _first_word(command: Operation) -> str:
    return command.name.partition("_")[0]


def _class_of(word: str) -> Any:
    module, _, name = _DECLARED_IN[word].rpartition(".")
    return getattr(import_module(f"tenfour.{module}"), name)
