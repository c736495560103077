"""Tenfour's plugin for Hermes Agent.

It runs inside Hermes, so it uses the standard library alone and holds no rules. It reports what Hermes
does to a `tenfour serve --stdio` child, and carries back what that says.
"""

import sys
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from . import tool_search
from .chats import Chats
from .child import Child, Failure, time_limit
from .hooks import Hooks
from .windows import Windows

PROTOCOL = 1
LOAD_SECONDS = 8.0  # Hermes gives a plugin 10.


def register(ctx: Any) -> None:
    ctx.register_skill("tenfour", Path(__file__).with_name("SKILL.md"))
    try:
        offered = _describe()
    except Failure as failure:
        _register_advice(ctx, str(failure))
        return
    # Hermes may import and register its plugins again in mid-session, and the sessions must outlast that.
    kept = vars(sys.modules.setdefault("_tenfour_sessions", ModuleType("_tenfour_sessions")))
    if "hooks" not in kept:
        windows = Windows(ctx)
        chats = Chats(windows)
        kept["hooks"] = Hooks(windows, chats, {tool["name"] for tool in offered["tools"]}, offered["guarded"])
        windows.start()
        chats.start()
    hooks: Hooks = kept["hooks"]
    for tool in offered["tools"]:
        ctx.register_tool(tool["name"], "tenfour", tool, partial(hooks.run_tool, tool["name"]))
    tool_search.exempt([tool["name"] for tool in offered["tools"]])
    for command in offered["commands"]:
        run = partial(hooks.run_command, command["name"])
        ctx.register_command(command["name"], run, command["summary"], command["usage"])
    hooks.register(ctx)


def _describe() -> Any:
    # Hermes also loads plugins in processes that never hold a session, so this child does not stay.
    child = Child(lambda method, params: None)
    try:
        with time_limit(LOAD_SECONDS):
            offered = child.call("host.describe", host="hermes")
    finally:
        child.close()
    if offered["protocol"] != PROTOCOL:
        raise Failure("This plugin does not match the installed Tenfour. Run `tenfour setup hermes`.")
    return offered


def _register_advice(ctx: Any, advice: str) -> None:
    print(f"Tenfour: {advice}", file=sys.stderr)
    for name in ("peers", "peer-name"):
        ctx.register_command(name, lambda words: advice, "Tenfour is not ready: see why")
