"""Runs one command, and turns its result or its error into output and an exit status."""

import os
import sys
from typing import Any

from tenfour.api.declare import REQUIRED, Operation, declared
from tenfour.api.mail import MailOperations
from tenfour.cli import parser, results
from tenfour.cli.shell import Shell, aside, json_file, piped_text
from tenfour.errors import TenfourError
from tenfour.system import streams

INTERRUPTED = 130
# Scripts run these in loops, so they are found, and run, without loading any other command.
QUICK = {name: declared(MailOperations)[name] for name in ("send", "read")}
URGENT = ("pause", "stop", "backup", "service")  # A mistake in the settings must not stand in their way.


def main() -> int:
    words = sys.argv[1:]
    sys.stderr = sys.stderr or open(os.devnull, "w")  # noqa: SIM115  Or `print` would take standard output.
    streams.prepare_output()
    shell = Shell(None, "--json" in words)
    try:
        command, options = parser.parse(_commands_with, words)
        arguments = vars(options)
        shell = Shell(arguments.pop("caller"), arguments.pop("json"), urgent=command.name in URGENT)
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
        os.dup2(os.open(os.devnull, os.O_WRONLY), shell.output.fileno())
        return 1
    finally:
        shell.close()
    return 0


def _commands_with(name: str) -> dict[str, Operation]:
    if name in QUICK:
        return QUICK
    from tenfour.cli.commands import COMMANDS

    return COMMANDS


def _completed(command: Operation, arguments: dict[str, Any]) -> dict[str, Any]:
    """The given arguments, with what comes from standard input and from files."""
    if (piped := command.piped) and arguments[piped] is None:
        if command.parameters[piped].default is REQUIRED:
            arguments[piped] = piped_text()
        elif arguments.get("state") in (None, "completed"):
            arguments[piped] = piped_text() or None
    return {
        name: json_file(value) if command.parameters[name].types == (dict,) else value
        for name, value in arguments.items()
        if value is not None
    }


def _run(shell: Shell, command: Operation, arguments: dict[str, Any]) -> None:
    if command.name in QUICK:
        results.show(shell, command, arguments, command.function(MailOperations(shell.caller), **arguments))
    else:
        from tenfour.cli import commands

        commands.run(shell, command, arguments)
