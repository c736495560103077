"""The commands that hosts are given, and what came of setting one up."""

import re
import shlex
import sys
from pathlib import Path

from tenfour.structs import Struct
from tenfour.system import programs
from tenfour.system.filesystem import forward_slashes

# -E and -P, so that neither a host's PYTHONPATH nor a file in the agent's folder is imported.
COMMAND = [sys.executable, "-E", "-P", "-m", "tenfour"]
HOOK_MARK = " # tenfour"
RELAY = Path(__file__).parent.with_name("relay.py")
RELAY_FLAGS = "-E -P" if sys.platform == "win32" else "-I -S"  # Named pipes need our packages.


class SetupOutcome(Struct):
    host: str
    changes: list[str]
    """A line for each file."""
    advice: list[str]
    """What only the person can do."""
    error: str | None = None


def hook_shell(host: str) -> list[str]:
    """What the host gives a hook's command to. On Windows, Claude Code uses Git Bash."""
    if sys.platform == "win32" and host == "codex":
        return ["powershell", "-NoProfile", "-Command"]
    return [programs.shell(), "-c"]


def hook_command(host: str) -> str:
    """It succeeds silently if Tenfour is gone. Python would exit 2, which hosts take as "block the tool"."""
    spelled = _for_powershell if sys.platform == "win32" and host == "codex" else _for_sh
    return spelled(forward_slashes(sys.executable), forward_slashes(str(RELAY)), host) + HOOK_MARK


def _for_sh(python: str, relay: str, host: str) -> str:
    python, relay = shlex.quote(python), shlex.quote(relay)
    return f"test -x {python} && test -f {relay} && exec {python} {RELAY_FLAGS} {relay} {host} || true"


def _for_powershell(python: str, relay: str, host: str) -> str:
    python, relay = ("'" + re.sub("['\u2018-\u201b]", r"\g<0>\g<0>", path) + "'" for path in (python, relay))
    are_there = f"(Test-Path -LiteralPath {python}) -and (Test-Path -LiteralPath {relay})"
    return f"if ({are_there}) {{ & {python} {RELAY_FLAGS} {relay} {host} }}; exit 0"
