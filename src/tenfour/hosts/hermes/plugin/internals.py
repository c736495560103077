"""Everything that the plugin uses of Hermes beyond its public plugin API, except for the gateway.

Where one of the `parts` is gone, the plugin does less, and `tenfour doctor` says so.
"""

import inspect
import os
import sys
import threading
from typing import Any, NamedTuple

from . import parts

CLI = "cli"
_UNATTENDED_PLATFORMS = ("webhook", "msgraph_webhook", "api_server")


class Window(NamedTuple):
    """The state of one window, tab, chat or subagent, as it is sent to `host.report`."""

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
    skips_approvals: bool = True
    can_end_turn: bool = False


def _cli(ctx: Any) -> Any:
    """Return the classic CLI, unless it is answering a single query, whose output is parsed."""
    cli = parts.CLI.of(parts.manager_of(ctx))
    return None if getattr(cli, "_single_query_mode", False) else cli


def _tabs() -> dict[str, Any]:
    """Return the sessions of the server behind the TUI and the desktop app."""
    return parts.TABS.find() or {}


def _completions() -> Any:
    return getattr(parts.PROCESSES.find(), "completion_queue", None)


def _interrupt_tab() -> Any:
    """Return the method behind the Stop button of the TUI and the desktop app."""
    return (parts.TAB_METHODS.find() or {}).get("session.interrupt")


def default_folder() -> str:
    return os.path.abspath(os.environ.get("TERMINAL_CWD") or ".")


def _terminal() -> str | None:
    """Return an id that is the same for everything started from one shell in one terminal."""
    if sys.platform == "win32":
        return None
    try:
        os.close(os.open(os.ctermid(), os.O_RDONLY | os.O_NOCTTY))
    except OSError:
        return None
    return str(os.getsid(0))


_SEAT = _terminal()


def windows(ctx: Any) -> list[Window]:
    """Return the open windows. No hook reports one before its first turn, a /resume or a failed turn."""
    cli = _cli(ctx)
    conversation = parts.CLI_SESSION.of(cli)
    if isinstance(conversation, str) and parts.CLI_WORKING.is_on(cli):
        model, working = str(getattr(cli, "model", "")), bool(parts.CLI_WORKING.of(cli))
        return [
            Window(
                slot=CLI,
                conversation=conversation,
                folder=default_folder(),
                model=model,
                working=working,
                wakeable=parts.CLI_INPUT.is_on(cli),
                seat=_SEAT,
                can_end_turn=parts.CLI_AGENT.is_on(cli),
            )
        ]
    wakeable = can_inject_by(ctx, "session_key") or _completions() is not None
    return [
        Window(
            slot=slot,
            conversation=tab["session_key"],
            folder=str(tab.get("cwd") or default_folder()),
            model=str(getattr(tab["agent"], "model", "")),
            working=bool(tab.get("running")),
            wakeable=wakeable,
            seat=_SEAT if tab.get("source") == "tui" else None,
            can_end_turn=_interrupt_tab() is not None,
        )
        for slot, tab in list(_tabs().items())
        if tab.get("agent") and tab.get("session_key") and not tab.get("_finalized")
    ]


def can_inject_by(ctx: Any, parameter: str) -> bool:
    return parameter in inspect.signature(ctx.inject_message).parameters


def wake(ctx: Any, window: Window, text: str) -> bool:
    """Start a turn once the session is idle. A chat is woken by `gateway.wake`."""
    if window.slot == CLI:
        # inject_message would kill the running command if a turn began just before it.
        parts.CLI_INPUT.of(_cli(ctx)).put(text)
        return True
    key = window.conversation
    if can_inject_by(ctx, "session_key") and ctx.inject_message(text, session_key=key):
        return True
    if _completions() is None:
        return False
    _completions().put({"type": "watch_disabled", "message": text, "session_id": key, "session_key": key})
    return True


def end_turn(ctx: Any, slot: str) -> None:
    """End a turn as Ctrl-C does. A chat's turn is ended by `gateway.end_turn`."""
    if slot != CLI:
        _interrupt_tab()(None, {"session_id": slot})
        return
    cli = _cli(ctx)
    if parts.CLI_WORKING.of(cli) and (agent := parts.CLI_AGENT.of(cli)):
        agent.interrupt()  # Any text given here would be taken as typing.
        if close_prompts := parts.CLI_CLOSE_PROMPTS.of(cli):
            close_prompts()


def tell(slot: str | None, text: str) -> None:
    """Show a line to the user, and not to the model."""
    tabs, emit = _tabs(), parts.EMIT.find()
    if slot == CLI:
        print(text, flush=True)
    elif emit and tabs:
        for tab in [slot] if slot in tabs else list(tabs):
            emit("review.summary", tab, {"text": text})
    else:
        print(text, file=sys.stderr, flush=True)


def slot_of_command() -> str | None:
    """Return the tab in which a slash command was typed. A handler is not told, but its caller knows."""
    frame = inspect.currentframe()
    while frame:
        params = frame.f_locals.get("params")
        if frame.f_globals.get("__name__", "").startswith("tui_gateway.") and isinstance(params, dict):
            return params.get("session_id")
        frame = frame.f_back
    return None


def is_background_review() -> bool:
    """Say whether Hermes is replaying a turn in a throwaway agent, under the same session id."""
    return threading.current_thread().name == "bg-review"


def mounts() -> dict[str, str] | None:
    """Map the container's folders to this machine's. The result is empty if unknown, and None without one."""
    read_config = parts.TERMINAL_CONFIG.find()
    config = read_config() if read_config else {"env_type": os.environ.get("TERMINAL_ENV", "local")}
    if config.get("env_type") == "local":
        return None
    found = {"/workspace": config["host_cwd"]} if config.get("host_cwd") else {}
    for volume in config.get("docker_volumes") or ():
        outer, _, rest = os.path.expanduser(str(volume)).partition(":")
        inner = rest.partition(":")[0]
        if os.path.isabs(outer) and inner:  # Otherwise it is a named volume, which is nowhere to be seen.
            found[inner] = outer
    return found


def skips_approvals(window: Window) -> bool:
    """Say whether dangerous commands run unasked. If that cannot be told, they count as doing so."""
    if os.environ.get("HERMES_YOLO_MODE", "").strip().lower() in ("1", "true", "yes", "on"):
        return True
    try:
        is_yolo, mode = parts.SESSION_YOLO.load(), parts.APPROVAL_MODE.load()
        if is_yolo(window.slot) or is_yolo(window.conversation) or mode() not in ("manual", "smart"):
            return True
        return _approves_unattended(window, sys.modules[mode.__module__])
    except Exception:  # A part is gone, or has changed.
        return True


def _approves_unattended(window: Window, approvals: Any) -> bool:
    """Say whether a setting approves everything where nobody can answer. Older versions lack some."""
    if window.chat == "cron":
        getter = "_get_cron_approval_mode"
    elif (window.route or {}).get("platform", window.chat) in _UNATTENDED_PLATFORMS:
        getter = "_get_unattended_approval_mode"
    elif os.environ.get("HERMES_SINGLE_QUERY_SESSION"):
        getter = "_get_single_query_approval_mode"
    else:
        return False
    return hasattr(approvals, getter) and getattr(approvals, getter)() != "deny"


def shell_folder(task_id: str, *, for_terminal: bool) -> str:
    """Return the folder for relative paths, after the agent's `cd`. Terminal and file tools may differ."""
    if for_terminal:
        recorded, session_key = parts.SHELL_FOLDER.find(), parts.SESSION_KEY.find()
        if recorded and session_key and (folder := recorded(session_key(default="") or task_id)):
            return str(folder)
    base = parts.FILES_FOLDER.find()
    return str(base(task_id or "default")) if base else default_folder()


def is_interrupted() -> bool:
    check = parts.IS_INTERRUPTED.find()
    return bool(check and check())
