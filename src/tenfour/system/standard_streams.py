"""Sets up standard input and output, and reserves them for a protocol."""

import io
import os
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

else:
    END_OF_INPUT = "Ctrl-D"

    def prepare_output() -> None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")

    def has_keyboard() -> bool:
        return bool(sys.stdin) and sys.stdin.isatty()
