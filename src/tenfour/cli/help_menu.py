"""The lists of commands that `--help` shows: the everyday ones first, and the rest by topic."""

from collections.abc import Mapping

import tenfour
from tenfour.api.declare import Operation

EVERYDAY = "setup who me send read ask answer reserve release run status web doctor"
TOPICS = {
    "mail": "show history cancel reassign held watch pause resume",
    "channels": "channels create join connect leave chat",
    "files": "check reservations conflicts",
    "flows": "flow replay secrets handoff",
    "crews": "crew agent schedule",
    "machines": "invite pairing",
    "programs": "mcp serve token",
    "upkeep": "feed config backup background service stop completions demo",
}


def listing(commands: Mapping[str, Operation], group: str) -> str:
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
