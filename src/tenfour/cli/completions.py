"""Completion scripts, derived from the command line."""

import argparse

import shtab

from tenfour.cli import parser
from tenfour.cli.main import COMMANDS


def script(shell: str) -> str:
    top = argparse.ArgumentParser(prog="tenfour")
    subcommands = top.add_subparsers()
    for name, command in COMMANDS.items():
        added = subcommands.add_parser(
            name, help=command.summary, parents=[parser.for_command(command)], add_help=False
        )
        for action in added._actions:
            if action.metavar in ("PATH", "FILE"):
                vars(action)["complete"] = shtab.FILE
    return shtab.complete(top, shell)
