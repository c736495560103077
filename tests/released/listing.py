"""The listing of the public surface: as it was promised, and as the code has it now."""

import re
import subprocess
import sys
import tomllib
from pathlib import Path

from tests.rig.sealed import PROJECT, sealed_environment
from tests.rig.workers import Workers

FILE = Path(__file__).with_name("surface.txt")
BREAKS = Path(__file__).with_name("breaks.toml")
CHANGELOG = PROJECT / "CHANGELOG.md"


def listed():
    return set(FILE.read_text(encoding="utf-8").splitlines())


def promised():
    """What is listed, less what was broken on purpose and has its upgrade step."""
    breaks = tomllib.loads(BREAKS.read_text(encoding="utf-8"))
    return listed() - excused(breaks, CHANGELOG.read_text(encoding="utf-8"))


def excused(breaks, changelog):
    """An upgrade step is a list item under "Upgrading", with a title in bold and then what to do."""
    sections = re.findall(r"(?ms)^### Upgrading$(.*?)(?=^#|\Z)", changelog)
    steps = re.findall(r"(?m)^- \*\*(.+?)\*\*[ \n] *\w", "".join(sections))
    return {fact for title, facts in breaks.items() if title in steps for fact in facts}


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
        "Programs rely on these, which are gone or changed. Put them back or, if users gain by the change, "
        f"give its upgrade step in {CHANGELOG.name} and list them under its title in {BREAKS.name}. "
        f"(If a line has only been widened, so that every old use still works, edit it in {FILE.name}.)": (
            promised - current
        ),
        "These are new, and programs will rely on them. Hide them, or list them with `make surface`.": (
            current - promised
        ),
    }
    return "\n".join("\n  ".join([what, *sorted(facts)]) for what, facts in advice.items() if facts)
