"""The commands that hosts are given, and writing into their files."""

import shlex
import shutil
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


def write(path: Path, content: bytes, mode: int = 0o600) -> None:
    """Atomically. The mode is for a new file."""
    target = path.resolve()  # So that a symlink stays one.
    draft = target.with_name(f".{target.name}.tenfour")
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        draft.touch(mode)
        draft.write_bytes(content)
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
