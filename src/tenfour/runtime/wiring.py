"""Proves a host's wiring, by comparing its settings with ours and running what they name."""

import json
import shlex
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from tenfour.hosts.hooked import PROBE
from tenfour.hosts.host import Host, Scope
from tenfour.hosts.setup import plan
from tenfour.hosts.setup.files import COMMAND, hook_command, hook_shell
from tenfour.hosts.setup.pieces import COMMAND_FILE, NAME, Folder, Piece, files_in
from tenfour.system import programs

ANSWER_SECONDS = 60

_INITIALIZE = {
    "protocolVersion": "2025-06-18",
    "capabilities": {},
    "clientInfo": {"name": "doctor", "version": "1"},
}


def wired_scopes(host: Host, project: Path) -> Iterator[Scope]:
    profiles = list(host.profiles())
    for scope in [Scope(profile=profile) for profile in profiles] + [Scope(project)] * (profiles == [None]):
        if scope.project != Path.home() and plan.changes(host.pieces(scope), remove=True):
            yield scope


def fault(host: Host, scope: Scope, project: Path) -> str | None:
    if plan.changes(filter(_is_judged, host.pieces(scope)), remove=False):
        flags = ["--project"] if scope.project else ["--profile", scope.profile] if scope.profile else []
        remedy = shlex.join(["tenfour", "setup", host.name, *flags])
        return f"its wiring is incomplete, or is that of a Tenfour which has moved or changed. Run: {remedy}"
    if host.hooked:
        if "home" not in (
            said := _first_reply(
                [*hook_shell(host.name), hook_command(host.name)], {"hook_event_name": PROBE}
            )
        ):
            return f"its hook does not work. {said.get('systemMessage', 'Install Tenfour again.')}"
        command, call = (
            [*COMMAND, "mcp", "--host", host.name],
            {"method": "initialize", "params": _INITIALIZE},
        )
    else:
        command, call = (
            [*COMMAND, "serve", "--stdio"],
            {"method": "host.describe", "params": {"host": host.name}},
        )
    if "result" not in _first_reply(command, {"jsonrpc": "2.0", "id": 1, **call}):
        return f"`{shlex.join(command)}` does not answer. Install Tenfour again."
    return next(iter(host.faults(project)), None)


def _is_judged(piece: Piece) -> bool:
    """A plugin that the host installed itself has no command file, and finds `tenfour` on PATH."""
    if not isinstance(piece, Folder) or not shutil.which(NAME):
        return True
    return (
        files_in(piece.path) | {COMMAND_FILE: piece.files[COMMAND_FILE]} != piece.files
        or (piece.path / COMMAND_FILE).exists()
    )


def _first_reply(command: list[str], request: object) -> dict[str, object]:
    try:
        done = subprocess.run(
            programs.runnable(command),
            input=f"{json.dumps(request)}\n",
            capture_output=True,
            encoding="utf-8",
            timeout=ANSWER_SECONDS,
        )
        return dict(json.loads(done.stdout.partition("\n")[0]))
    except (OSError, ValueError, subprocess.TimeoutExpired):
        return {}
