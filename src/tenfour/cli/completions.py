"""Completion scripts, derived from the command line."""

import argparse

import shtab

from tenfour.cli import command_line
from tenfour.cli.command_table import COMMANDS


def script(shell: str) -> str:
    top = argparse.ArgumentParser(prog="tenfour")
    groups = {"": top.add_subparsers()}
    for words, command in COMMANDS.items():
        group, _, name = words.rpartition(" ")
        if group not in groups:
            groups[group] = groups[""].add_parser(group, help=f"The {group} commands.").add_subparsers()
        added = groups[group].add_parser(
            name, help=command.summary, parents=[command_line.for_command(command)], add_help=False
        )
        for action in added._actions:
            if action.metavar in ("PATH", "FILE"):
                vars(action)["complete"] = shtab.FILE
    return shtab.complete(top, shell)
