"""Everything that the plugin uses of Hermes beyond its public plugin API, but for the gateway.

Nothing here is imported: later versions refuse a plugin that imports a module which has moved. Each
piece is looked up when needed, and where it is gone the plugin does less and says so.
"""

import inspect
import os
import sys
import threading
from typing import Any, NamedTuple

CLI = "cli"


class Window(NamedTuple):
    """What `host.report` is told."""

    slot: str
    conversation: str
    folder: str
    model: str
    working: bool
    wakeable: bool
    seat: str | None = None
    chat: str | None = None
    title: str = ""
    route: dict[str, Any] | None = None
    parent: str | None = None
    mounts: dict[str, str] | None = None
    skips_approvals: bool = False


def find(module: str, *path: str) -> Any:
    found = sys.modules.get(module)
    for name in path:
        found = getattr(found, name, None)
    return found


def _cli(ctx: Any) -> Any:
    return getattr(getattr(ctx, "_manager", None), "_cli_ref", None)


def _backend() -> Any:
    """The server behind the TUI and the desktop app."""
    return sys.modules.get("tui_gateway.server")


def _completions() -> Any:
    return find("tools.process_registry", "process_registry", "completion_queue")


def default_folder() -> str:
    return os.path.abspath(os.environ.get("TERMINAL_CWD") or ".")


def _terminal() -> str | None:
    """The same for everything that is started from one shell in one terminal."""
    if sys.platform == "win32":
        return None
    try:
        os.close(os.open(os.ctermid(), os.O_RDONLY | os.O_NOCTTY))
    except OSError:
        return None
    return str(os.getsid(0))


_SEAT = _terminal()


def windows(ctx: Any) -> list[Window]:
    """The open conversations. No hook tells of one before its first turn, of /resume, or of a failed turn."""
    cli = _cli(ctx)
    if isinstance(getattr(cli, "session_id", None), str) and hasattr(cli, "_agent_running"):
        model, wakeable = str(getattr(cli, "model", "")), hasattr(cli, "_pending_input")
        return [
            Window(CLI, cli.session_id, default_folder(), model, bool(cli._agent_running), wakeable, _SEAT)
        ]
    wakeable = takes_session_key(ctx) or _completions() is not None
    return [
        Window(
            slot,
            tab["session_key"],
            str(tab.get("cwd") or default_folder()),
            str(getattr(tab["agent"], "model", "")),
            bool(tab.get("running")),
            wakeable,
            _SEAT if tab.get("source") == "tui" else None,
        )
        for slot, tab in list(getattr(_backend(), "_sessions", {}).items())
        if tab.get("agent") and tab.get("session_key") and not tab.get("_finalized")
    ]


def takes_session_key(ctx: Any) -> bool:
    return "session_key" in inspect.signature(ctx.inject_message).parameters


def wake(ctx: Any, window: Window, text: str) -> bool:
    """Start a turn once the session is idle."""
    if window.slot == CLI:
        # inject_message would kill the running command if a turn began just before it.
        _cli(ctx)._pending_input.put(text)
        return True
    key = window.slot if window.chat else window.conversation
    if takes_session_key(ctx) and ctx.inject_message(text, session_key=key):
        return True
    if window.chat or _completions() is None:
        return False
    _completions().put({"type": "watch_disabled", "message": text, "session_id": key, "session_key": key})
    return True


def tell(slot: str | None, text: str) -> None:
    """Show a line to the person, and not to the model."""
    tabs, emit = getattr(_backend(), "_sessions", {}), getattr(_backend(), "_emit", None)
    if slot == CLI:
        print(text, flush=True)
    elif emit and tabs:
        for tab in [slot] if slot in tabs else list(tabs):
            emit("review.summary", tab, {"text": text})
    else:
        print(text, file=sys.stderr, flush=True)


def commanding_slot() -> str | None:
    """The tab in which a slash command was typed. A handler is not told, but its caller knows."""
    frame = inspect.currentframe()
    while frame:
        params = frame.f_locals.get("params")
        if frame.f_globals.get("__name__", "").startswith("tui_gateway.") and isinstance(params, dict):
            return params.get("session_id")
        frame = frame.f_back
    return None


def is_background_review() -> bool:
    """After a turn, Hermes may replay it in a throwaway agent under the same session id."""
    return threading.current_thread().name == "bg-review"


def mounts() -> dict[str, str] | None:
    """Where the container's folders are on this machine: empty if unknown, and None if tools run here."""
    read_config = find("tools.terminal_tool", "_get_env_config")
    config = read_config() if read_config else {"env_type": os.environ.get("TERMINAL_ENV", "local")}
    if config.get("env_type") == "local":
        return None
    found = {"/workspace": config["host_cwd"]} if config.get("host_cwd") else {}
    for volume in config.get("docker_volumes") or ():
        outer, inner, *_ = (*os.path.expanduser(str(volume)).split(":"), "")
        if os.path.isabs(outer) and inner:  # Otherwise it is a named volume, which is nowhere to be seen.
            found[inner] = outer
    return found


def skips_approvals(window: Window) -> bool:
    """By --yolo or -z, by /yolo in this conversation, or by the setting `approvals.mode`."""
    for_session = find("tools.approval", "is_session_yolo_enabled")
    mode = find("tools.approval", "_get_approval_mode")
    return bool(
        os.environ.get("HERMES_YOLO_MODE", "").strip().lower() in ("1", "true", "yes", "on")
        or (for_session and (for_session(window.slot) or for_session(window.conversation)))
        or (mode and mode() == "off")
    )


def shell_folder(task_id: str, *, for_terminal: bool) -> str:
    """What a relative path is relative to, following the agent's `cd`. The two kinds of tool may differ."""
    if for_terminal:
        recorded = find("tools.terminal_tool", "get_session_cwd")
        session_key = find("tools.approval", "get_current_session_key")
        if recorded and session_key and (folder := recorded(session_key(default="") or task_id)):
            return str(folder)
    base = find("tools.file_tools", "_resolve_base_dir")
    return str(base(task_id or "default")) if base else default_folder()


def is_interrupted() -> bool:
    check = find("tools.interrupt", "is_interrupted")
    return bool(check and check())
