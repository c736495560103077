"""The command lines with which a host starts Tenfour and its relay."""

import re
import shlex
import sys
from pathlib import Path

from tenfour.config import host_facts
from tenfour.system import programs
from tenfour.system.filesystem import forward_slashes

# -E and -P, so that neither a host's PYTHONPATH nor a file in the agent's folder is imported.
COMMAND = [sys.executable, "-E", "-P", "-m", "tenfour"]
HOOK_MARK = " # tenfour"
RELAY = Path(__file__).parent.with_name("relay.py")
RELAY_FLAGS = "-E -P" if sys.platform == "win32" else "-I -S"  # Named pipes need our packages.


def _uses_powershell(host: str) -> bool:
    return sys.platform == "win32" and any(
        facts.name == host and facts.has_powershell_hooks for facts in host_facts.of_all()
    )


def hook_shell(host: str) -> list[str]:
    """Return the shell that the host runs a hook's command with."""
    if _uses_powershell(host):
        return ["powershell", "-NoProfile", "-Command"]
    return [programs.shell(), "-c"]


def hook_command(host: str) -> str:
    """Return the command for the host's hooks.

    It succeeds silently if Tenfour is gone. Python would exit 2, which hosts take as "block the tool".
    """
    write_command = _for_powershell if _uses_powershell(host) else _for_sh
    return write_command(forward_slashes(sys.executable), forward_slashes(str(RELAY)), host) + HOOK_MARK


def _for_sh(python: str, relay: str, host: str) -> str:
    python, relay = shlex.quote(python), shlex.quote(relay)
    return f"test -x {python} && test -f {relay} && exec {python} {RELAY_FLAGS} {relay} {host} || true"


def _for_powershell(python: str, relay: str, host: str) -> str:
    python, relay = ("'" + re.sub("['\u2018-\u201b]", r"\g<0>\g<0>", path) + "'" for path in (python, relay))
    are_there = f"(Test-Path -LiteralPath {python}) -and (Test-Path -LiteralPath {relay})"
    return f"if ({are_there}) {{ & {python} {RELAY_FLAGS} {relay} {host} }}; exit 0"
