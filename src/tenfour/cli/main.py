"""Runs one command, and turns its result or its error into output and an exit status."""

import os
import sys
from typing import Any

from tenfour.api.declare import REQUIRED, Operation
from tenfour.cli import argument_parser, command_table
from tenfour.cli.terminal import Terminal, json_file, piped_text, print_note
from tenfour.config import log_file
from tenfour.errors import Invalid, Refused, TenfourError
from tenfour.system import standard_streams

INTERRUPTED = 130
URGENT = ("pause", "stop", "backup", "service")  # A mistake in the settings must not stand in their way.
HELPERS = ("background", "mcp", "serve", "web")  # These keep a log. Other commands log only a crash.


def main() -> int:
    words = sys.argv[1:]
    sys.stderr = sys.stderr or open(os.devnull, "w")  # noqa: SIM115  Or `print` would take standard output.
    standard_streams.prepare_output()
    terminal = Terminal(None, "--json" in words)
    name = "command"
    try:
        command, arguments = argument_parser.parse(command_table.find, words)
        if (name := command.name) in HELPERS:
            log_file.start(name)
        terminal = Terminal(arguments.pop("caller"), arguments.pop("json"), urgent=command.name in URGENT)
        command_table.run(terminal, command, _with_input(command, arguments))
    except TenfourError as error:
        if not isinstance(error, Invalid | Refused):
            _log_end(name, error)
        terminal.fail(error)
        return error.exit_status
    except KeyboardInterrupt:
        return INTERRUPTED
    except OSError as error:
        if not isinstance(error, BrokenPipeError):
            _log_end(name, error)
            print_note(f"tenfour: {error}")
        # Python flushes standard output as it exits, and would fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), terminal.output.fileno())
        return 1
    except SystemExit:  # From --help, or from a signal's handler.
        raise
    except BaseException as error:
        from tenfour.system import logs

        log_file.start("command")
        terminal.fail(logs.unexpected(name, error))
        return 1
    finally:
        terminal.close()
    return 0


def _log_end(name: str, error: Exception) -> None:
    """Log why a helper process ended, since nobody reads its standard error."""
    if name in HELPERS:
        import logging

        logging.getLogger(__name__).error("The process ended", exc_info=error)


def _with_input(command: Operation, arguments: dict[str, Any]) -> dict[str, Any]:
    """Return the given arguments, with what comes from standard input and from files."""
    if (piped := command.piped) and arguments[piped] is None:
        if arguments.get("attach") and standard_streams.has_keyboard():  # Files need no text.
            arguments[piped] = ""
        elif command.parameters[piped].default is REQUIRED:
            arguments[piped] = piped_text()
        elif arguments.get("state") in (None, "completed"):
            arguments[piped] = piped_text() or None
    return {
        name: json_file(value) if command.parameters[name].types == (dict,) else value
        for name, value in arguments.items()
        if value is not None
    }
