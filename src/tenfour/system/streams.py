"""The standard streams."""

import io
import sys

if sys.platform == "win32":
    END_OF_INPUT = "Ctrl-Z"

    def prepare_output() -> None:
        """A pipe would otherwise get a legacy code page, and a message's line ends would be changed."""
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(encoding="utf-8", errors="backslashreplace", newline="\n")

    def has_keyboard() -> bool:
        """`isatty` is true of the null device too."""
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
