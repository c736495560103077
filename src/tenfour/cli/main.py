"""Runs one command, and turns its result or its error into output and an exit status."""

import io
import os
import sys
from typing import Any

from tenfour.api import text
from tenfour.api.connection import OPERATIONS, Connection
from tenfour.api.declare import REQUIRED, Operation, declared
from tenfour.cli import flows, parser
from tenfour.cli.local import LocalCommands
from tenfour.cli.residents import ResidentCommands
from tenfour.cli.secrets import SecretCommands, with_secret
from tenfour.cli.shell import Shell, aside, json_file, piped_text
from tenfour.core.records import Request, Sent, as_json
from tenfour.errors import Refused, TenfourError, TimedOut

# A command cannot take and confirm apart: what it took would go back as it exits.
SHARED = {name: each for name, each in OPERATIONS.items() if name not in ("take", "confirm")}


class _Commands(ResidentCommands, SecretCommands, LocalCommands):
    """Those that only a shell has."""


LOCAL = declared(_Commands)
COMMANDS = {name.replace("_", " "): each for name, each in (SHARED | LOCAL).items()}

_UNANSWERED = {"failed": TenfourError, "refused": Refused, "cancelled": Refused, "expired": TimedOut}
INTERRUPTED = 130


def main() -> int:
    words = sys.argv[1:]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    shell = Shell(None, "--json" in words)
    try:
        command, options = parser.parse(COMMANDS, words)
        arguments = vars(options)
        shell = Shell(arguments.pop("caller"), arguments.pop("json"), urgent=command.name == "pause")
        _run(shell, command, _completed(command, arguments))
    except TenfourError as error:
        shell.fail(error)
        return error.exit_status
    except KeyboardInterrupt:
        return INTERRUPTED
    except OSError as error:
        if not isinstance(error, BrokenPipeError):
            aside(f"tenfour: {error}")
        # Python flushes standard output as it exits, and would fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    finally:
        shell.close()
    return 0


def _completed(command: Operation, arguments: dict[str, Any]) -> dict[str, Any]:
    """The given arguments, with what comes from standard input and from files."""
    if (piped := command.piped) and arguments[piped] is None:
        if command.parameters[piped].default is REQUIRED:
            arguments[piped] = piped_text()
        elif arguments.get("state") in (None, "completed"):
            arguments[piped] = piped_text() or None
    if command.name in ("create", "join", "connect"):
        arguments |= with_secret(arguments["channel"], arguments["secret"])
    return {
        name: json_file(value) if command.parameters[name].types == (dict,) else value
        for name, value in arguments.items()
        if value is not None
    }


def _run(shell: Shell, command: Operation, arguments: dict[str, Any]) -> None:
    if command.name in LOCAL:
        command.function(_Commands(shell), **arguments)
        return
    if command.name in flows.COMMANDS:
        flows.run(shell, command, arguments)
        return
    result = command.function(Connection(shell.caller), **arguments)
    failure = _failure(command, result)
    if result == [] and not shell.wants_json:
        aside(command.nothing)
    elif not (failure and shell.wants_json):
        shell.print(result, _wording(command, arguments, result))
    if failure:
        raise failure
    shell.caller.confirm()


def _wording(command: Operation, arguments: dict[str, Any], result: Any) -> str | None:
    if command.name.startswith("schedule_"):
        from tenfour.api.schedule_text import WORDINGS

        return WORDINGS[command.name](result)
    if command.name in ("pause", "resume"):
        return text.wake_state(result)
    if command.name == "stop":
        return f"The background process {'has ended' if result.stopped else 'was not running'}."
    if command.name == "release":
        return f"Released:\n{text.render(result)}"
    if command.name == "answer":
        return text.headline(result)
    if command.name == "held" and arguments:
        return text.decision(result, accepted="accept" in arguments)
    return text.transcript(result) if command.name in ("history", "held") else None


def _failure(command: Operation, result: Sent) -> TenfourError | None:
    """A result that is stored and printed, and yet is not what the command was for."""
    if command.name == "ask" and isinstance(result, Request) and result.state in _UNANSWERED:
        return _UNANSWERED[result.state](f"Request {result.id} ended as {result.state}.", **as_json(result))
    if command.name == "send" and (missed := result.missed()):
        return Refused(missed, **as_json(result))
    return None
