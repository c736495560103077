"""A command's arguments, derived from its declared parameters."""

from typing import Any

from tenfour.api.declare import REQUIRED, Operation, Parameter
from tenfour.structs import Struct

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
