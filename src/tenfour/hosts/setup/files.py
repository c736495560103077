"""The commands that hosts are given, and what came of setting one up."""

import shlex
import sys
from pathlib import Path

from tenfour.core.structs import Struct

# -E and -P, so that neither a host's PYTHONPATH nor a file in the agent's folder is imported.
COMMAND = [sys.executable, "-E", "-P", "-m", "tenfour"]
HOOK_MARK = " # tenfour"
RELAY = Path(__file__).parent.with_name("relay.py")


class Outcome(Struct):
    host: str
    changes: list[str]
    """A line for each file."""
    advice: list[str]
    """What only the person can do."""
    error: str | None = None


def hook_command(host: str) -> str:
    """It succeeds silently if Tenfour is gone. Python would exit 2, which hosts take as "block the tool"."""
    python, relay = shlex.quote(sys.executable), shlex.quote(str(RELAY))
    return f"test -x {python} && test -f {relay} && exec {python} -I -S {relay} {host} || true{HOOK_MARK}"
