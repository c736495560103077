"""A command's arguments, derived from its declared parameters, and the reading of a plain command line.

Loading argparse and building its parsers takes a tenth of a command's time. So `parse_plain` reads a line
that is correct and has only one reading. It leaves all else to `argument_parser`: help, mistakes, and forms
such as `--flag=value` and `--`.
"""

from collections.abc import Callable, Mapping
from typing import Any

from tenfour.api.declare import REQUIRED, Operation, Parameter
from tenfour.structs import Struct

Finder = Callable[[str], Mapping[str, Operation]]
"""Takes the first word of a command, and returns the commands among which to look for it."""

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


class Argument(Struct):
    """One argument of a command, with its options for argparse."""

    name: str
    options: dict[str, Any]

    @property
    def names(self) -> list[str]:
        return ["-s", self.name] if self.name == "--secret" else [self.name]

    @property
    def key(self) -> str:
        """The name under which its value is returned."""
        return str(self.options.get("dest") or self.name.removeprefix("--").replace("-", "_"))

    def convert(self, word: str) -> Any:
        """Return the value that a word stands for, or raise ValueError."""
        value = self.options.get("type", str)(word)
        if "choices" in self.options and value not in self.options["choices"]:
            raise ValueError(word)
        return value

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


COMMON_OPTIONS = [
    Argument("--as", {"dest": "caller", "metavar": "NAME", "action": "store", "help": "Act as this agent."}),
    Argument("--json", {"action": "store_true", "help": "Print JSON."}),
]
_UNSET = {"store_true": False, "store_false": True}


def parse_plain(find: Finder, words: list[str]) -> tuple[Operation, dict[str, Any]] | None:
    """Return what `argument_parser.parse` would, or None if the command line is not a plain one."""
    start = 0
    while words[start : start + 1] in (["--as"], ["--json"]):
        start += 2 if words[start] == "--as" else 1
    if start >= len(words):
        return None
    commands = find(words[start])
    end = start + 1 if words[start] in commands else start + 2
    if not (command := commands.get(" ".join(words[start:end]))):
        return None
    declared = [*COMMON_OPTIONS, *arguments(command)]
    try:
        values, others = _read_options(declared, words[:start] + words[end:])
        return command, values | _read_positionals(declared, others)
    except ValueError:
        return None


def _read_options(declared: list[Argument], words: list[str]) -> tuple[dict[str, Any], list[str]]:
    """Return the value of each option, and the words that are left."""
    flags = {each.name: each for each in declared if each.name.startswith("--")}
    values: dict[str, Any] = {each.key: _UNSET.get(each.options.get("action", "")) for each in flags.values()}
    others = []
    remaining = iter(words)
    for word in remaining:
        if not word.startswith("-"):
            others.append(word)
            continue
        if word not in flags or "nargs" in flags[word].options:
            raise ValueError(word)
        flag = flags[word]
        action = flag.options["action"]
        if action in _UNSET:
            values[flag.key] = not _UNSET[action]
        elif (following := next(remaining, None)) is None or following.startswith("-"):
            raise ValueError(word)
        elif action == "append":
            values[flag.key] = [*(values[flag.key] or []), flag.convert(following)]
        else:
            values[flag.key] = flag.convert(following)
    return values, others


def _read_positionals(declared: list[Argument], words: list[str]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for argument in declared:
        if argument.name.startswith("--"):
            continue
        count = argument.options["nargs"]
        if not words and count in (None, "+"):
            raise ValueError(argument.name)
        if count in ("*", "+"):
            values[argument.key], words = [argument.convert(word) for word in words], []
        else:
            values[argument.key], words = argument.convert(words[0]) if words else None, words[1:]
    if words:
        raise ValueError(words[0])
    return values
