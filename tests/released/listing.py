"""The listing of the public surface: as it was promised, and as the code has it now."""

import subprocess
import sys
from pathlib import Path

from tests.rig.sealed import PROJECT, sealed_environment
from tests.rig.workers import Workers

FILE = Path(__file__).with_name("surface.txt")


def promised():
    return set(FILE.read_text(encoding="utf-8").splitlines())


def current(user):
    """`user` is a fresh HOME."""
    variables = sealed_environment(user, PYTHONPATH=str(PROJECT))
    Workers(user / ".tenfour")
    command = [sys.executable, "-m", "tests.released.surface"]
    return set(subprocess.check_output(command, env=variables, cwd=user, text=True, timeout=240).splitlines())


def write(facts):
    FILE.write_text("".join(f"{fact}\n" for fact in sorted(facts)), encoding="utf-8")


def complaint(promised, current):
    """Empty if they agree."""
    advice = {
        "Programs rely on these, which are gone or changed. Put them back, and add anything new beside them. "
        f"(If a line has only been widened, so that every old use still works, edit it in {FILE.name}.)": (
            promised - current
        ),
        "These are new, and a release keeps them for good. Hide them, or list them with `make surface`.": (
            current - promised
        ),
    }
    return "\n".join("\n  ".join([what, *sorted(facts)]) for what, facts in advice.items() if facts)
