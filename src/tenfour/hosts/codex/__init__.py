"""Codex, through its hooks, its daemon and `tenfour mcp`."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from threading import Timer
from typing import Any

from tenfour.guards.tool_specs import ToolSpec
from tenfour.hosts.host_spec import RENAME_BY_TOOL, Host, SetupScope
from tenfour.hosts.setup import install_items
from tenfour.hosts.setup.command_lines import HOOK_MARK
from tenfour.system import programs

EVENTS = (
    "SessionStart",
    "UserPromptSubmit",
    "PreToolUse",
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
    return Path(os.environ.get("CODEX_HOME") or "~/.codex").expanduser()


def _pieces(scope: SetupScope) -> Iterator[install_items.InstallItem]:
    settings = scope.project / ".codex" if scope.project else folder()
    yield from install_items.hooks(
        settings / "hooks.json", "codex", EVENTS, trust_file=folder() / "config.toml"
    )
    # Codex gives its servers almost no variables, and its tools little time.
    more = {"env_vars": ["TENFOUR_HOME"], "tool_timeout_sec": 3_600}
    yield install_items.mcp_server(settings / "config.toml", "mcp_servers", "codex", **more)


def _faults(project: Path) -> Iterator[str]:
    """Only Codex knows what it trusts, so it is asked."""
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
    """Given the result of `hooks/list`."""
    listed = [hook for place in listing.get("data", ()) for hook in place["hooks"]]
    ours = [hook for hook in listed if HOOK_MARK in json.dumps(hook)]
    return bool(ours) and all(
        hook["trustStatus"] in ("trusted", "managed") and hook["enabled"] for hook in ours
    )


HOST = Host(
    "codex",
    shapes={
        "apply_patch": ToolSpec(patch="command"),
        # Hooks are given this name whichever shell runs the command.
        "Bash": ToolSpec(
            command="command",
            folder="workdir",
            languages=("powershell", "bash") if sys.platform == "win32" else ("bash",),
        ),
    },
    folder=folder,
    pieces=_pieces,
    faults=_faults,
    advice=[TRUST],
    hooked=lambda: import_module("tenfour.hosts.codex.hooks").CodexDesk,
    naming=RENAME_BY_TOOL,
)
