"""Opens a new tmux window, or else a new terminal, that runs one command."""

import os
import shlex
import shutil
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress

from tenfour.config import environment
from tenfour.core.records import SpawnPlace
from tenfour.system import programs

FAILURE_SECONDS = 2.0  # A terminal that cannot open says so at once. One that opens may not return.

_EMULATORS = {
    "x-terminal-emulator": ["-e"],
    "gnome-terminal": ["--"],
    "konsole": ["-e"],
    "xfce4-terminal": ["-x"],
    "kitty": [],
    "alacritty": ["-e"],
    "wezterm": ["start", "--"],
    "foot": [],
    "xterm": ["-e"],
}
"""Each terminal program, and the words after which it takes a command as separate arguments."""
_APPLE_SCRIPT = 'on run words_\ntell application "Terminal" to do script (item 1 of words_)\nend run'


def open_window(command: list[str], title: str) -> SpawnPlace | None:
    """Run the command in a new window, and return what kind that is. Return None if none can be opened."""
    if os.environ.get("TMUX") and shutil.which("tmux"):
        # With the caller's own TMUX, this goes to the server and the session that the caller is in.
        done = subprocess.run(
            ["tmux", "new-window", "-d", "-n", title, "--", *command],
            stdin=subprocess.DEVNULL,
            capture_output=True,
        )
        if not done.returncode:
            return "tmux"
    return "terminal" if any(map(_start, _terminal_commands(command))) else None


def _terminal_commands(command: list[str]) -> Iterator[list[str]]:
    is_over_ssh = bool(os.environ.get("SSH_CONNECTION"))
    if sys.platform == "win32":
        if not is_over_ssh:
            yield command
    elif sys.platform == "darwin":
        if not is_over_ssh:
            yield ["osascript", "-e", _APPLE_SCRIPT, shlex.join(command)]
    elif os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"):
        for program in filter(shutil.which, [os.environ.get("TERMINAL", ""), *_EMULATORS]):
            yield [program, *_EMULATORS.get(os.path.basename(program), ["-e"]), *command]


def _start(command: list[str]) -> bool:
    variables, null = environment.outside_sessions(), subprocess.DEVNULL
    try:
        if sys.platform == "win32":
            process = subprocess.Popen(command, env=variables, creationflags=subprocess.CREATE_NEW_CONSOLE)
        else:
            process = subprocess.Popen(
                command, env=variables, stdin=null, stdout=null, stderr=null, **programs.NEW_PROCESS_GROUP
            )
    except OSError:
        return False
    with suppress(subprocess.TimeoutExpired):
        return not process.wait(FAILURE_SECONDS)
    threading.Thread(target=process.wait, daemon=True).start()
    return True
