"""The command line, derived from the declared operations."""

import argparse
from collections.abc import Mapping
from typing import Any, NamedTuple, NoReturn

import tenfour
from tenfour.api.declare import REQUIRED, Operation, Parameter
from tenfour.core import names
from tenfour.errors import Invalid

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
    **dict.fromkeys(["at_step", "rerun", "skip"], "STEP"),
    **dict.fromkeys(["reply_to", "thread", "accept", "refuse"], "ID"),
    **dict.fromkeys(["ttl", "timeout", "deadline"], "TIME"),
}


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, formatter_class=argparse.RawDescriptionHelpFormatter, **options)
        self.add_argument("--as", dest="caller", metavar="NAME", help="Act as this agent.")
        self.add_argument("--json", action="store_true", help="Print JSON.")

    def error(self, message: str) -> NoReturn:
        if message.startswith("unrecognized arguments"):
            message += ". Text of several words needs quotes"
        raise Invalid(f"{message}. See `{self.prog} --help`.")


def overview(commands: Mapping[str, Operation]) -> Parser:
    listing = "\n".join(
        f"  {name:15} {command.summary.split('. ')[0].rstrip('.')}" for name, command in commands.items()
    )
    parser = Parser(
        prog="tenfour",
        usage="tenfour [--as NAME] [--json] COMMAND ...",
        description=f"{tenfour.__doc__}\n\ncommands:\n{listing}",
        epilog="`tenfour COMMAND --help` says more.",
    )
    parser.add_argument("--version", action="version", version=f"tenfour {tenfour.__version__}")
    parser.add_argument("words", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    return parser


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


def for_command(command: Operation) -> Parser:
    parser = Parser(prog=f"tenfour {command.name.replace('_', ' ')}", description=command.summary)
    for argument in arguments(command):
        parser.add_argument(*argument.names, **argument.options)
    return parser


def parse(commands: Mapping[str, Operation], words: list[str]) -> tuple[Operation, argparse.Namespace]:
    top = overview(commands)
    common = top.parse_args(words)
    if not common.words:
        top.print_help()
        raise SystemExit(Invalid.exit_status)
    name, *rest = vars(common).pop("words")
    if name == "help":
        return parse(commands, [*rest[:2], "--help"])
    if group := {each: command for each, command in commands.items() if each.startswith(f"{name} ")}:
        within = overview(group)
        within.parse_args(rest, common)
        if not common.words:
            within.print_help()
            raise SystemExit(Invalid.exit_status)
        action, *rest = vars(common).pop("words")
        name = f"{name} {action.lower()}"
    if name not in commands:
        raise Invalid(
            f"There is no command {name!r:.40}.{names.suggestion(name, commands) or ' See `tenfour --help`.'}"
        )
    return commands[name], for_command(commands[name]).parse_intermixed_args(rest, common)
