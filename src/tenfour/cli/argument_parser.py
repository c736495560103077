"""The command line and its help, derived from the declared operations."""

import argparse
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple, NoReturn

import tenfour
from tenfour.api.declare import REQUIRED, Operation, Parameter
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
_PLACEHOLDERS = {
    "sender": "FROM",
    "peer": "WITH",
    "schema": "FILE",
    "can": "CAPABILITY",
    "exec": "COMMAND",
    **dict.fromkeys(["paths", "files"], "PATH"),
    "resume": "RUN",
    "approve": "CODE",
    "onto": "BRANCH",
    "bind": "HOST:PORT",
    "cert": "FILE",
    "attach": "FILE",
    **dict.fromkeys(["remote", "nats"], "URL"),
    "if_version": "N",
    "replay_dir": "FOLDER",
    **dict.fromkeys(["input", "patch", "budget"], "JSON"),
    **dict.fromkeys(["at_step", "keep", "rerun", "skip"], "STEP"),
    **dict.fromkeys(["reply_to", "thread", "accept", "refuse", "after", "not_after"], "ID"),
    **dict.fromkeys(["ttl", "timeout", "deadline"], "TIME"),
}


class CommandParser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, formatter_class=_LAYOUT, **options)
        self.add_argument("--as", dest="caller", metavar="NAME", help="Act as this agent.")
        self.add_argument("--json", action="store_true", help="Print JSON.")

    def error(self, message: str) -> NoReturn:
        if message.startswith("unrecognized arguments"):
            message += ". Text of several words needs quotes"
        raise Invalid(f"{message}. See `{self.prog} --help`.")


class _Menu(CommandParser):
    """Reads up to the name of a command, in a group or at the top. Its help lists them."""

    def __init__(self, find: Finder, group: str = "") -> None:
        prog = f"tenfour {group}".strip()
        super().__init__(
            prog=prog,
            usage=f"{prog} [--as NAME] [--json] COMMAND ...",
            epilog=f"`{prog} COMMAND --help` says more.",
        )
        self._find, self._group = find, group
        self.add_argument("--version", action="version", version=f"tenfour {tenfour.__version__}")
        self.add_argument("words", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)

    def format_help(self) -> str:
        self.description = _list_commands(self._find(self._group), self._group)
        return super().format_help()

    def choice(self, words: list[str], common: argparse.Namespace) -> list[str]:
        self.parse_args(words, common)
        chosen: list[str] = vars(common).pop("words")
        if not chosen:
            self.print_help()
            raise SystemExit(Invalid.exit_status)
        return chosen


class Argument(NamedTuple):
    """One argument of a command, with its options for argparse."""

    name: str
    options: dict[str, Any]

    @property
    def names(self) -> list[str]:
        return ["-s", self.name] if self.name == "--secret" else [self.name]

    @property
    def spelling(self) -> str:
        value = "|".join(self.options.get("choices", ())) or self.options.get("metavar", "")
        if self.name.startswith("--"):
            if self.options.get("nargs") == "?":
                value = f"[{value}]"
            more = "..." if self.options.get("nargs") == "+" else ""
            return f"{', '.join(self.names)} {value}{more}".strip()
        forms = {"?": f"[{value}]", "*": f"[{value}...]", "+": f"{value}...", None: value}
        return forms[self.options.get("nargs")]


def arguments(command: Operation) -> list[Argument]:
    return [_argument(each, piped=each.name == command.piped) for each in command.parameters.values()]


def _argument(parameter: Parameter, *, piped: bool) -> Argument:
    name, flag = parameter.name, parameter.name.replace("_", "-")
    options: dict[str, Any] = {"help": parameter.help}
    if piped:
        options["help"] += " Without it, standard input is read."
    if parameter.default is True:
        help = f"Do not {parameter.help[:1].lower()}{parameter.help[1:]}"
        return Argument(f"--no-{flag}", {"dest": name, "action": "store_false", "help": help})
    if parameter.default is False:
        return Argument(f"--{flag}", options | {"action": "store_true"})
    if parameter.choices:
        options |= {"choices": parameter.choices, "type": str.lower}
    else:
        is_folder = name == "to" and parameter.is_path
        options["metavar"] = "FOLDER" if is_folder else _PLACEHOLDERS.get(name, name.upper())
        options["type"] = int if parameter.types == (int,) else str
    is_list = list in parameter.types
    is_optional = parameter.default is not REQUIRED or piped
    if name == "files" and not parameter.positional:  # A shell expands one glob into several words.
        return Argument(f"--{flag}", options | {"action": "extend", "nargs": "+"})
    if name == "step" and not parameter.positional:  # With no value, it means each step in turn.
        return Argument(f"--{flag}", options | {"nargs": "?", "const": ""})
    if not parameter.positional:
        return Argument(f"--{flag}", options | {"action": "append" if is_list else "store"})
    if is_list:
        options["nargs"] = "*" if is_optional else "+"
    else:
        options["nargs"] = "?" if is_optional else None
    return Argument(name, options)


def for_command(command: Operation) -> CommandParser:
    parser = CommandParser(prog=f"tenfour {command.name.replace('_', ' ')}", description=command.summary)
    for argument in arguments(command):
        parser.add_argument(*argument.names, **argument.options)
    return parser


def parse(find: Finder, words: list[str]) -> tuple[Operation, argparse.Namespace]:
    common = argparse.Namespace()
    name, *rest = _Menu(find).choice(words, common)
    if name == "help":
        return parse(find, [*rest[:2], "--help"])
    commands = find(name)
    if any(each.startswith(f"{name} ") for each in commands):
        action, *rest = _Menu(find, name).choice(rest, common)
        name = f"{name} {action.lower()}"
    if name not in commands:
        raise Invalid(
            f"There is no command {name!r:.40}.{names.suggestion(name, commands) or ' See `tenfour --help`.'}"
        )
    return commands[name], for_command(commands[name]).parse_intermixed_args(rest, common)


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
            name, help=command.summary, parents=[for_command(command)], add_help=False
        )
        for action in added._actions:
            if action.metavar in ("PATH", "FILE"):
                vars(action)["complete"] = shtab.FILE
    return shtab.complete(top, shell)
