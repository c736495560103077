"""The variables that a program gets when Tenfour starts it."""

import os
from fnmatch import fnmatchcase

# What says whose session a process is in, and what that session was allowed. Neither is handed on.
_OF_A_SESSION = (
    *("TENFOUR_AS", "WALKIE_ID", "TENFOUR_HOST", "TENFOUR_STEP", "TENFOUR_WORKER", "TMUX", "TMUX_PANE"),
    *("CLAUDECODE", "CLAUDE_PID", "CLAUDE_ENV_FILE", "CLAUDE_PROJECT_DIR", "CLAUDE_CODE_ENTRYPOINT"),
    *("CLAUDE_CODE_*SESSION*", "CLAUDE_CODE_MESSAGING_*"),
    *("CODEX_THREAD_ID", "CODEX_SESSION_ID", "CODEX_SANDBOX*", "PI_SESSION_*"),
    *("HERMES_*SESSION*", "HERMES_CRON_AUTO_*", "HERMES_KANBAN_TASK", "HERMES_TUI*", "*HERMES_GATEWAY"),
    *("HERMES_YOLO_MODE", "HERMES_ACCEPT_HOOKS", "HERMES_INTERACTIVE", "HERMES_EXEC_ASK", "TERMINAL_CWD"),
)


def outside_sessions() -> dict[str, str]:
    """This process's variables, without those of any agent's session that it runs in."""
    return {
        name: value
        for name, value in os.environ.items()
        if not any(fnmatchcase(name, pattern) for pattern in _OF_A_SESSION)
    }
