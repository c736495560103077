"""Writes the unit with which systemd or launchd keeps the daemon running. The user starts it."""

import hashlib
import os
import plistlib
import shlex
import sys
from pathlib import Path
from typing import NamedTuple

from tenfour.config import home as homes
from tenfour.errors import Invalid
from tenfour.hosts.setup.command_lines import COMMAND as TENFOUR
from tenfour.system import filesystem

COMMAND = [*TENFOUR, "background", "--stay"]


class SystemUnit(NamedTuple):
    """A unit's file, and the commands with which the user starts and stops it."""

    file: Path
    content: bytes
    start: str
    stop: str


def unit(manager: str, home: Path) -> SystemUnit:
    """Build the unit. It takes no variable from this shell, since each piece of work has its own."""
    if sys.platform == "win32":
        raise Invalid(
            "Windows has no such unit. Have Task Scheduler run `tenfour background --stay` at logon."
        )
    variables = {"TENFOUR_HOME": str(home)}
    if not all(text.isprintable() for text in (*variables.values(), *COMMAND)):
        raise Invalid("The path of Tenfour or its home has an unprintable character. Change it.")
    is_default = home == homes.locate(homes.DEFAULT)
    name = "tenfour" if is_default else f"tenfour-{hashlib.sha256(bytes(home)).hexdigest()[:8]}"
    return _systemd(name, variables) if manager == "systemd" else _launchd(name, variables, os.getuid())


def _quoted(word: str) -> str:
    return '"' + word.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%") + '"'


def _systemd(name: str, variables: dict[str, str]) -> SystemUnit:
    lines = [
        "# Written by `tenfour service`. Keep your own additions in `systemctl --user edit`.",
        "[Unit]",
        "Description=Tenfour's background process",
        "",
        "[Service]",
        f"ExecStart={' '.join(map(_quoted, COMMAND))}",
        *(f"Environment={_quoted(f'{key}={value}')}" for key, value in variables.items()),
        "StandardOutput=null",  # It writes its own log. What steps print may hold secrets.
        "Restart=on-failure",  # `tenfour stop` ends it with status 0, and so is obeyed.
        "RestartSec=5",
        "KillMode=mixed",  # It stops its own commands, and so can record them as interrupted, not failed.
        "",
        "[Install]",
        "WantedBy=default.target",
        "",
    ]
    folder = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "systemd/user")
    return SystemUnit(
        folder / f"{name}.service",
        "\n".join(lines).encode(),
        f"systemctl --user daemon-reload && systemctl --user enable --now {name}",
        f"systemctl --user stop {name} && systemctl --user daemon-reload",
    )


def _launchd(name: str, variables: dict[str, str], uid: int) -> SystemUnit:
    label = f"local.{name}"
    job = {
        "Label": label,
        "ProgramArguments": COMMAND,
        "EnvironmentVariables": variables,
        "RunAtLoad": True,
        "KeepAlive": {"SuccessfulExit": False},
        "ExitTimeOut": 60,
    }
    file, domain = Path.home() / "Library/LaunchAgents" / f"{label}.plist", f"gui/{uid}"
    start = shlex.join(["launchctl", "bootstrap", domain, str(file)])
    return SystemUnit(file, plistlib.dumps(job), start, f"launchctl bootout {domain}/{label}")


def write(unit: SystemUnit) -> None:
    filesystem.write_atomically(unit.file, unit.content)


def remove(unit: SystemUnit) -> None:
    """Delete the unit, and the link that `systemctl enable` made, which would be left dangling."""
    for file in (unit.file, unit.file.parent / "default.target.wants" / unit.file.name):
        file.unlink(missing_ok=True)
