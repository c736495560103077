"""The command line, derived from the declared operations."""

import argparse
from collections.abc import Mapping
from typing import Any, NoReturn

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
    **dict.fromkeys(["reply_to", "thread", "accept", "refuse"], "ID"),
    **dict.fromkeys(["ttl", "timeout", "deadline"], "TIME"),
}


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, formatter_class=argparse.RawDescriptionHelpFormatter, **options)
        self.add_argument("--as", dest="caller", metavar="NAME", help="Act as this agent.")
        self.add_argument("--json", action="store_true", help="Print JSON.")

    def error(self, message: str) -> NoReturn:
        raise Invalid(f"{message}. See `{self.prog} --help`.")


def overview(commands: Mapping[str, Operation]) -> Parser:
    listing = "\n".join(
        f"  {name:9} {command.summary.split('. ')[0].rstrip('.')}" for name, command in commands.items()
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


def for_command(command: Operation) -> Parser:
    parser = Parser(prog=f"tenfour {command.name}", description=command.summary)
    for parameter in command.parameters.values():
        _add(parser, parameter, piped=parameter.name == command.piped)
    return parser


def _add(parser: Parser, parameter: Parameter, *, piped: bool) -> None:
    name, options = parameter.name, dict[str, Any](help=parameter.help)
    flag = name.replace("_", "-")
    if parameter.default is True:
        help = f"Do not {parameter.help[:1].lower()}{parameter.help[1:]}"
        parser.add_argument(f"--no-{flag}", dest=name, action="store_false", help=help)
        return
    if parameter.default is False:
        parser.add_argument(f"--{flag}", action="store_true", **options)
        return
    if parameter.choices:
        options |= {"choices": parameter.choices, "type": str.lower}
    else:
        options |= {
            "metavar": _PLACEHOLDERS.get(name, name.upper()),
            "type": int if parameter.types == (int,) else str,
        }
    if piped:
        options["help"] += " Without it, standard input is read."
    if not parameter.positional:
        parser.add_argument(f"--{flag}", action="append" if list in parameter.types else "store", **options)
    elif parameter.default is REQUIRED and not piped:
        parser.add_argument(name, **options)
    else:
        parser.add_argument(name, nargs="?", **options)


def parse(commands: Mapping[str, Operation], words: list[str]) -> tuple[Operation, argparse.Namespace]:
    top = overview(commands)
    common = top.parse_args(words)
    if not common.words:
        top.print_help()
        raise SystemExit(Invalid.exit_status)
    name, *rest = vars(common).pop("words")
    if name not in commands:
        raise Invalid(
            f"There is no command {name!r:.40}.{names.suggestion(name, commands) or ' See `tenfour --help`.'}"
        )
    return commands[name], for_command(commands[name]).parse_intermixed_args(rest, common)
