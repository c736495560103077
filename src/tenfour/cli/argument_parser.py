"""The command line and its help, derived from the declared operations."""

import argparse
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NoReturn

import tenfour
from tenfour.api.declare import Operation
from tenfour.cli.command_arguments import COMMON_OPTIONS, arguments
from tenfour.config import names
from tenfour.errors import Invalid

Finder = Callable[[str], Mapping[str, Operation]]
"""Takes the first word of a command, and returns the commands among which to look for it."""

# `--help` describes the everyday commands, and names the rest by topic.
EVERYDAY = "setup who me send read ask answer reserve release run status web doctor"
TOPICS = {
    "mail": "show save history cancel reassign held watch pause resume",
    "watching": "tail interrupt",
    "channels": "channels create join connect leave chat",
    "files": "check reservations conflicts recover",
    "teams": "spawn land task note",
    "flows": "flow replay secrets handoff",
    "crews": "crew trust agent schedule",
    "machines": "invite pairing",
    "programs": "mcp serve token",
    "upkeep": "feed config backup background service stop completions demo",
}

# With no width, argparse imports shutil to measure the terminal, even when it prints nothing.
_LAYOUT = partial(argparse.RawDescriptionHelpFormatter, width=100)


class CommandParser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, formatter_class=_LAYOUT, **options)
        for option in COMMON_OPTIONS:
            self.add_argument(option.name, **option.options)

    def error(self, message: str) -> NoReturn:
        if message.startswith("unrecognized arguments"):
            message += ". Text of several words needs quotes"
        raise Invalid(f"{message}. See `{self.prog} --help`.")


class _Menu(CommandParser):
    """Reads up to the name of a command, in a group or at the top. Its help lists them."""

    def __init__(self, find: Finder, group: str = "") -> None:
        prog = f"tenfour {group}".strip()
        epilog = f"`{prog} COMMAND --help` says more."
        if not group:
            epilog += "\nTo begin, watch `tenfour demo`, which needs no model, and then run `tenfour setup`."
        super().__init__(prog=prog, usage=f"{prog} [--as NAME] [--json] COMMAND ...", epilog=epilog)
        self._find, self._group = find, group
        self.add_argument("--version", action="version", version=f"tenfour {tenfour.__version__}")
        self.add_argument("words", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)

    def format_help(self) -> str:
        self.description = _list_commands(self._find(self._group), self._group)
        return super().format_help()


class ArgumentsParser(CommandParser):
    """Reads the arguments of one command. Its help is laid out only if that is asked for."""

    def __init__(self, command: Operation) -> None:
        # With no usage given, argparse would write one before it parses, for errors that do not show it.
        super().__init__(prog=f"tenfour {command.name.replace('_', ' ')}", usage=argparse.SUPPRESS)
        self._command = command
        for argument in arguments(command):
            self.add_argument(*argument.names, **argument.options)

    def format_help(self) -> str:
        import textwrap

        details = (textwrap.fill(each, 100, break_on_hyphens=False) for each in self._command.details)
        page = argparse.ArgumentParser(
            self.prog,
            description=self._command.summary,
            epilog="\n\n".join(details),
            parents=[ArgumentsParser(self._command)],  # This parser hides some arguments while it parses.
            formatter_class=_LAYOUT,
            add_help=False,
        )
        return page.format_help()


def parse(find: Finder, words: list[str]) -> tuple[Operation, dict[str, Any]]:
    """Return the command that the words name, and the value of each of its arguments and common options."""
    common = argparse.Namespace()
    name, *rest = _from_name_on(words, common, find)
    if name == "help":
        return parse(find, [*rest[:2], "--help"])
    commands = find(name)
    if any(each.startswith(f"{name} ") for each in commands):
        action, *rest = _from_name_on(rest, common, find, group=name)
        name = f"{name} {action.lower()}"
    if name not in commands:
        raise Invalid(
            f"There is no command {name!r:.40}.{names.suggestion(name, commands) or ' See `tenfour --help`.'}"
        )
    return commands[name], vars(ArgumentsParser(commands[name]).parse_intermixed_args(rest, common))


def _from_name_on(words: list[str], common: argparse.Namespace, find: Finder, group: str = "") -> list[str]:
    """Read any options before a command's name into `common`, and return the name and what follows it."""
    if words and not words[0].startswith("-"):
        return words
    menu = _Menu(find, group)
    rest: list[str] = vars(menu.parse_args(words, common)).pop("words")
    if not rest:
        menu.print_help()
        raise SystemExit(Invalid.exit_status)
    return rest


def _list_commands(commands: Mapping[str, Operation], group: str) -> str:
    if group:
        inside = {name.split()[1]: each for name, each in commands.items() if name.startswith(f"{group} ")}
        return f"commands:\n{_described(inside)}"
    everyday = _described({name: commands[name] for name in EVERYDAY.split()})
    others = _columns({f"{topic}:": ", ".join(names.split()) for topic, names in TOPICS.items()})
    return f"{tenfour.__doc__}\n\neveryday commands:\n{everyday}\n\nmore commands:\n{others}"


def _described(commands: Mapping[str, Operation]) -> str:
    return _columns({name: each.summary.split(". ")[0].rstrip(".") for name, each in commands.items()})


def _columns(rows: Mapping[str, str]) -> str:
    return "\n".join(f"  {left:10} {right}" for left, right in rows.items())


def completion_script(commands: Mapping[str, Operation], shell: str) -> str:
    import shtab

    top = argparse.ArgumentParser(prog="tenfour")
    groups = {"": top.add_subparsers()}
    for words, command in commands.items():
        group, _, name = words.rpartition(" ")
        if group not in groups:
            groups[group] = groups[""].add_parser(group, help=f"The {group} commands.").add_subparsers()
        added = groups[group].add_parser(
            name, help=command.summary, parents=[ArgumentsParser(command)], add_help=False
        )
        for action in added._actions:
            if action.metavar in ("PATH", "FILE"):
                vars(action)["complete"] = shtab.FILE
    return shtab.complete(top, shell)
