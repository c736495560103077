"""Connects Codex, through its hooks, its app server and `tenfour mcp`.

Hooks bring the mail and run the guards, once the user has trusted them. Codex's windows share one app server,
which runs those hooks, so one hook server keeps the sessions of all the windows. It wakes a session by asking
the app server to start a turn.

The app server does not say which window shows which thread. Windows that open in one folder within a second
or two can thus be mixed up. With several there, /new gets a new agent, and none is woken until the old thread
unloads. A session is not woken while a question to the user is open. Without the daemon, it is listed from
its first turn, and stays `needs_you` until an approved command has ended.
"""

import json
import os
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from threading import Timer
from typing import TYPE_CHECKING, Any

from tenfour.guards.tool_specs import ToolSpec
from tenfour.hosts.host_spec import RENAME_BY_TOOL, Host, SetupScope

if TYPE_CHECKING:
    from tenfour.hosts.setup.install_items import InstallItem

EVENTS = (
    "SessionStart",
    "UserPromptSubmit",
    "PreToolUse",
    "PermissionRequest",
    "PostToolUse",
    "Stop",
    "Interrupt",
    "SubagentStart",
    "SubagentStop",
    "SessionEnd",
)
HELLO = {"clientInfo": {"name": "tenfour", "version": "1"}}
TRUST = "Start `codex`, and trust Tenfour's hooks when it asks. Until then, it is neither woken nor guarded."
ANSWER_SECONDS = 30


def folder() -> Path:
    """Return the folder of the user's Codex settings."""
    return Path(os.environ.get("CODEX_HOME") or "~/.codex").expanduser()


def _install_items(scope: SetupScope) -> Iterator["InstallItem"]:
    from tenfour.hosts.codex import hook_trust
    from tenfour.hosts.setup import install_items

    settings = scope.project / ".codex" if scope.project else folder()
    keep_trust = partial(hook_trust.changes, folder() / "config.toml")
    yield from install_items.hooks(settings / "hooks.json", "codex", EVENTS, follow_up=keep_trust)
    # Codex gives its servers almost no variables, and its tools little time.
    yield install_items.mcp_server(
        settings / "config.toml", "mcp_servers", "codex", env_vars=["TENFOUR_HOME"], tool_timeout_sec=3_600
    )


def _problems(project: Path) -> Iterator[str]:
    """Ask Codex whether it trusts our hooks, since only it knows."""
    import shutil
    import subprocess

    from tenfour.system import programs

    if not shutil.which("codex"):
        yield "`codex` is not on PATH, so it cannot be asked whether it trusts the hooks. Put it there."
        return
    calls = [("initialize", HELLO), ("hooks/list", {"cwds": [str(project)]})]
    pipe, null = subprocess.PIPE, subprocess.DEVNULL
    with subprocess.Popen(
        programs.runnable(["codex", "app-server"]), stdin=pipe, stdout=pipe, stderr=null, encoding="utf-8"
    ) as server:
        assert server.stdin and server.stdout  # noqa: PT018
        watchdog = Timer(ANSWER_SECONDS, server.kill)
        watchdog.start()
        for number, (method, params) in enumerate(calls):
            print(
                json.dumps({"id": number, "method": method, "params": params}), file=server.stdin, flush=True
            )
        reply: dict[str, Any] = next((m for m in map(json.loads, server.stdout) if m.get("id") == 1), {})
        watchdog.cancel()
    if not are_trusted(reply.get("result", {})):
        yield f"its hooks are not trusted, or are switched off. {TRUST}"


def are_trusted(listing: dict[str, Any]) -> bool:
    """Say whether all our hooks are trusted and enabled, given the result of `hooks/list`."""
    from tenfour.hosts.setup.command_lines import HOOK_MARK

    listed = [hook for place in listing.get("data", ()) for hook in place["hooks"]]
    ours = [hook for hook in listed if HOOK_MARK in json.dumps(hook)]
    return bool(ours) and all(
        hook["trustStatus"] in ("trusted", "managed") and hook["enabled"] for hook in ours
    )


HOST = Host(
    "codex",
    guarded_tools={
        "apply_patch": ToolSpec(patch="command"),
        # Hooks are given this name whichever shell runs the command.
        "Bash": ToolSpec(
            command="command",
            folder="workdir",
            languages=("powershell", "bash") if sys.platform == "win32" else ("bash",),
        ),
    },
    question_tools=["request_user_input"],
    settings_folder=folder,
    install_items=_install_items,
    problems=_problems,
    advice=[TRUST],
    has_hook_commands=True,
    rename_hint=RENAME_BY_TOOL,
)
