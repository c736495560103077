"""The variables that a program gets when Tenfour starts it."""

import os
from collections.abc import Iterable
from fnmatch import fnmatchcase

WORKER = "TENFOUR_WORKER"

_PLAIN = (
    *("PATH", "HOME", "USER", "LOGNAME", "SHELL", "TMPDIR", "TZ", "LANG", "LC_*", "VIRTUAL_ENV"),
    # Those of Windows.
    *("SYSTEMROOT", "SYSTEMDRIVE", "WINDIR", "COMSPEC", "PATHEXT", "TEMP", "TMP"),
    *("USERPROFILE", "USERNAME", "APPDATA", "LOCALAPPDATA", "PROGRAMDATA", "PROGRAMFILES*"),
)
# What says whose session a process is in, and what that session was allowed. Neither is handed on.
_OF_A_SESSION = (
    *("TENFOUR_AS", "WALKIE_ID", "TENFOUR_HOST", "TENFOUR_STEP", WORKER, "TMUX", "TMUX_PANE"),
    "TENFOUR_SECRET",
    *("CLAUDECODE", "CLAUDE_PID", "CLAUDE_ENV_FILE", "CLAUDE_PROJECT_DIR", "CLAUDE_CODE_ENTRYPOINT"),
    *("CLAUDE_CODE_*SESSION*", "CLAUDE_CODE_MESSAGING_*"),
    *("CODEX_THREAD_ID", "CODEX_SESSION_ID", "CODEX_SANDBOX*", "PI_SESSION_*"),
    *("HERMES_*SESSION*", "HERMES_CRON_AUTO_*", "HERMES_KANBAN_TASK", "HERMES_TUI*", "*HERMES_GATEWAY"),
    *("HERMES_YOLO_MODE", "HERMES_ACCEPT_HOOKS", "HERMES_INTERACTIVE", "HERMES_EXEC_ASK", "TERMINAL_CWD"),
)


def outside_sessions() -> dict[str, str]:
    """This process's variables, without those of any agent's session that it runs in."""
    return {name: value for name, value in os.environ.items() if not _is_among(name, _OF_A_SESSION)}


def plain(also: Iterable[str]) -> dict[str, str]:
    """Only what any program needs. A secret may have any name, so nothing else is let through."""
    return {name: value for name, value in os.environ.items() if _is_among(name, [*_PLAIN, *also])}


def _is_among(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)
