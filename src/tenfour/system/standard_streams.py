"""Sets up standard input and output, and reserves them for a protocol."""

import io
import os
import re
import sys
from typing import BinaryIO, TextIO


def reserve_output() -> TextIO:
    """Return standard output for the caller's sole use. Whatever else prints goes to standard error."""
    if not (sys.stdout and sys.stderr):  # If one was closed, its number may be another file's by now.
        return sys.stdout
    reserved = os.fdopen(os.dup(1), "w", -1, sys.stdout.encoding, "backslashreplace", "\n", closefd=False)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    return reserved


def reserve_input() -> BinaryIO:
    """Return standard input for the caller's sole use. Whatever else reads it finds it empty."""
    reserved = os.fdopen(os.dup(0), "rb", closefd=False)
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    return reserved


if sys.platform == "win32":
    END_OF_INPUT = "Ctrl-Z"

    def prepare_output() -> None:
        """Write UTF-8 with plain line ends. A pipe would otherwise get a legacy code page and CRLF."""
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(encoding="utf-8", errors="backslashreplace", newline="\n")

    def has_keyboard() -> bool:
        """Return whether standard input is a console. `isatty` is true of the null device too."""
        import pywintypes
        import win32console

        try:
            win32console.GetStdHandle(win32console.STD_INPUT_HANDLE).GetConsoleMode()  # type: ignore[no-untyped-call]
        except (pywintypes.error, AttributeError):  # The second, with no standard input at all.
            return False
        return True

    def is_typed_command() -> bool:
        """Return whether this command was typed. A console does not tell that from a script run in it."""
        return has_keyboard()

else:
    END_OF_INPUT = "Ctrl-D"

    def prepare_output() -> None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")

    def has_keyboard() -> bool:
        return bool(sys.stdin) and sys.stdin.isatty()

    def is_typed_command() -> bool:
        """Return whether this command was typed at a terminal, and not run by a script that has one.

        An interactive shell makes what is typed the leader of the terminal's foreground job. That may be a
        launcher, such as `uv run`, whose arguments then end with this command's. A program that opens a
        terminal for a command, as `script` and `tmux new-window` do, makes it the session's leader.
        """
        try:
            if not has_keyboard() or (leader := os.tcgetpgrp(sys.stdin.fileno())) != os.getpgrp():
                return False
        except OSError:  # It is not this process's own terminal.
            return False
        if leader == os.getsid(0):
            return False

        import psutil

        try:
            job = psutil.Process(leader)
            is_whole_job = leader == os.getpid() or job.cmdline()[-len(sys.argv[1:]) :] == sys.argv[1:]
            return is_whole_job and _takes_typed_commands(psutil.Process(job.ppid()).cmdline())
        except psutil.Error:
            return False

    def _takes_typed_commands(shell: list[str]) -> bool:
        """Return whether a shell with this command line was given neither a script nor `-c`."""
        has_script = len(shell) > 1 and not shell[1].startswith(("-", "+"))
        return not (has_script or any(re.fullmatch(r"-[a-z]*c[a-z]*|--command", word) for word in shell[1:]))
