"""Tenfour's plugin for Hermes Agent.

It runs inside Hermes, so it uses only the standard library and holds no rules. It reports what Hermes does to
a `tenfour serve --stdio` child, through `stdio_client`, and carries out what the child asks.

`hooks` has the callbacks that Hermes calls. `window_tracker` follows the windows and chats, which no hook
reports. Both need private parts of Hermes: `parts` finds them, and `internals` and `gateway` use them.
"""

import sys
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from . import tool_search
from .hooks import HermesHooks
from .stdio_client import ClientError, StdioClient, time_limit
from .window_tracker import NamedChats, WindowTracker

PROTOCOL = 1
LOAD_SECONDS = 8.0  # Hermes gives a plugin 10.


def register(ctx: Any) -> None:
    """Register the tools, commands and hooks. Hermes calls this when it loads the plugin."""
    ctx.register_skill("tenfour", Path(__file__).with_name("SKILL.md"))
    try:
        offered = _describe()
    except ClientError as failure:
        _register_failure(ctx, str(failure))
        return
    # Hermes may import and register its plugins again in mid-session, and the sessions must outlast that.
    kept = vars(sys.modules.setdefault("_tenfour_sessions", ModuleType("_tenfour_sessions")))
    if "hooks" not in kept:
        windows = WindowTracker(ctx)
        chats = NamedChats(windows)
        tool_names = {tool["name"] for tool in offered["tools"]}
        kept["hooks"] = HermesHooks(windows, chats, tool_names, offered["guarded"])
        windows.start()
        chats.start()
    hooks: HermesHooks = kept["hooks"]
    for tool in offered["tools"]:
        ctx.register_tool(tool["name"], "tenfour", tool, partial(hooks.run_tool, tool["name"]))
    tool_search.exempt([tool["name"] for tool in offered["tools"]])
    for command in offered["commands"]:
        run = partial(hooks.run_command, command["name"])
        ctx.register_command(command["name"], run, command["summary"], command["usage"])
    hooks.register(ctx)


def _describe() -> Any:
    # Hermes also loads plugins in processes that never hold a session, so this child does not stay.
    child = StdioClient(lambda method, params: None)
    try:
        with time_limit(LOAD_SECONDS):
            offered = child.call("host.describe", host="hermes")
    finally:
        child.close()
    if offered["protocol"] != PROTOCOL:
        raise ClientError("This plugin does not match the installed Tenfour. Run `tenfour setup hermes`.")
    return offered


def _register_failure(ctx: Any, advice: str) -> None:
    """Print why Tenfour is not working, and make the first commands that a user tries say so too."""
    print(f"Tenfour: {advice}", file=sys.stderr)
    for name in ("peers", "peer-name"):
        ctx.register_command(name, lambda words: advice, "Tenfour is not ready: see why")
