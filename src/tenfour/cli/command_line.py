"""The command line, derived from the declared operations."""

import argparse
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple, NoReturn

import tenfour
from tenfour.api.declare import REQUIRED, Operation, Parameter
from tenfour.config import names
from tenfour.errors import Invalid

Finder = Callable[[str], Mapping[str, Operation]]
"""Given the first word of a command, it returns those among which to look."""

# With no width, argparse imports shutil to measure the terminal, even when it prints nothing.
_LAYOUT = partial(argparse.RawDescriptionHelpFormatter, width=100)
_PLACEHOLDERS = {
    "sender": "FROM",
    "peer": "WITH",
    "schema": "FILE",
    "can": "CAPABILITY",
    "exec": "COMMAND",
    "paths": "PATH",
    "resume": "RUN",
    "approve": "CODE",
    "bind": "HOST:PORT",
    "cert": "FILE",
    **dict.fromkeys(["remote", "nats"], "URL"),
    "replay_dir": "FOLDER",
    **dict.fromkeys(["input", "patch", "budget"], "JSON"),
    **dict.fromkeys(["at_step", "keep", "rerun", "skip"], "STEP"),
    **dict.fromkeys(["reply_to", "thread", "accept", "refuse"], "ID"),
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
        from tenfour.cli import help_menu

        self.description = help_menu.listing(self._find(self._group), self._group)
        return super().format_help()

    def choice(self, words: list[str], common: argparse.Namespace) -> list[str]:
        self.parse_args(words, common)
        chosen: list[str] = vars(common).pop("words")
        if not chosen:
            self.print_help()
            raise SystemExit(Invalid.exit_status)
        return chosen


class Argument(NamedTuple):
    name: str
    options: dict[str, Any]

    @property
    def names(self) -> list[str]:
        return ["-s", self.name] if self.name == "--secret" else [self.name]

    @property
    def spelling(self) -> str:
        value = "|".join(self.options.get("choices", ())) or self.options.get("metavar", "")
        if self.name.startswith("--"):
            return f"{', '.join(self.names)} {value}".strip()
        return {"?": f"[{value}]", "*": f"[{value}...]", "+": f"{value}...", None: value}[
            self.options.get("nargs")
        ]


def arguments(command: Operation) -> list[Argument]:
    return [_argument(each, piped=each.name == command.piped) for each in command.parameters.values()]


def _argument(parameter: Parameter, *, piped: bool) -> Argument:
    name, flag = parameter.name, parameter.name.replace("_", "-")
    options: dict[str, Any] = {"help": parameter.help + " Without it, standard input is read." * piped}
    if parameter.default is True:
        help = f"Do not {parameter.help[:1].lower()}{parameter.help[1:]}"
        return Argument(f"--no-{flag}", {"dest": name, "action": "store_false", "help": help})
    if parameter.default is False:
        return Argument(f"--{flag}", options | {"action": "store_true"})
    if parameter.choices:
        options |= {"choices": parameter.choices, "type": str.lower}
    else:
        options["metavar"] = _PLACEHOLDERS.get(name, name.upper())
        options["type"] = int if parameter.types == (int,) else str
    many, optional = list in parameter.types, parameter.default is not REQUIRED or piped
    if not parameter.positional:
        return Argument(f"--{flag}", options | {"action": "append" if many else "store"})
    return Argument(
        name, options | {"nargs": ("*" if optional else "+") if many else "?" if optional else None}
    )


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
