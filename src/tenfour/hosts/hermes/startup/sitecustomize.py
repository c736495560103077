"""Gives `hermes chat` the option `--query-file -` if it lacks it, as 0.19.0 does.

Without it, a worker's prompt would be on its command line, where every user of the machine can read it.
Python runs this file as the worker starts, because its folder is first in PYTHONPATH. If it is not run,
such a Hermes refuses the option, so the prompt never shows.

It also approves the worker's check for this one process, for which Hermes has no option.
"""

import glob
import os
import sys
from argparse import ArgumentParser
from contextlib import suppress
from functools import cache
from importlib import import_module
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from typing import Any

FOLDER = os.path.dirname(__file__)

_parse_known_args = ArgumentParser.parse_known_args


@cache  # Hermes may parse its arguments twice.
def _read_standard_input(name: str) -> str:
    return sys.stdin.buffer.read().decode(errors="replace")


def _parse_with_query_file(parser: ArgumentParser, *args: Any, **options: Any) -> Any:
    known = parser._option_string_actions
    if "--query" in known:
        _leave_environment()
        _allow_command()
        if "--query-file" not in known:
            parser.add_argument("--query-file", dest="query", type=_read_standard_input)
    return _parse_known_args(parser, *args, **options)


def _allow_command() -> None:
    """Add the command to the copy of `command_allowlist` that Hermes has in memory."""
    if command := os.environ.pop("TENFOUR_ALLOWED_COMMAND", ""):
        with suppress(
            ImportError, AttributeError
        ):  # Then a dangerous check is refused, and that is reported.
            import_module("tools.approval").load_permanent({glob.escape(command)})


def _leave_environment() -> None:
    """Keep this file from the commands that the worker runs. A launcher before it had to pass it on."""
    others = [entry for entry in os.environ.pop("PYTHONPATH", "").split(os.pathsep) if entry != FOLDER]
    if any(others):
        os.environ["PYTHONPATH"] = os.pathsep.join(others)


def _run_shadowed_file() -> None:
    """Run the `sitecustomize` that Python would have run in place of this one."""
    sys.path[:] = [entry for entry in sys.path if entry != FOLDER]
    spec = PathFinder.find_spec("sitecustomize")
    if spec and spec.loader:
        spec.loader.exec_module(module_from_spec(spec))


if __name__ == "sitecustomize":
    ArgumentParser.parse_known_args = _parse_with_query_file  # type: ignore[method-assign,assignment]
    _run_shadowed_file()
