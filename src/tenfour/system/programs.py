"""Finds, starts and identifies other programs, in the same way on each operating system."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from typing import Any

PYTHON = [sys.executable, "-E", "-P"]
"""The command that runs Tenfour's own code, which neither PYTHONPATH nor the folder may replace."""

if sys.platform == "win32":
    import errno
    import re
    from pathlib import Path

    from tenfour.errors import TenfourError

    STOP_SIGNALS = (signal.SIGTERM, signal.SIGBREAK)
    NEW_PROCESS_GROUP: dict[str, Any] = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
    VARIABLE_BYTES = 32_000

    # A virtual environment's python.exe is a launcher. It waits for the real one, and ends it if killed.
    _PYTHON = [sys._base_executable, "-I", "-S", "-c"]  # type: ignore[attr-defined]
    _HAS_LAUNCHER = _PYTHON[0] != sys.executable
    _SHELLS = ("bash", "sh", "cmd", "powershell", "pwsh")
    _PROGRAMS = (".com", ".exe", ".bat", ".cmd")
    _ACTIVE = re.compile(r'["%!^&|<>()\r\n]')  # What cmd.exe acts on. No quoting holds for all of it.

    def _on_path(name: str) -> Path | None:
        """Find a program on PATH. Windows would try the current folder first, where a clone may hold one."""
        endings = [""] if name.lower().endswith(_PROGRAMS) else _PROGRAMS
        folders = filter(Path.is_absolute, map(Path, os.get_exec_path()))
        return next(
            filter(os.path.isfile, (each / (name + end) for each in folders for end in endings)), None
        )

    def runnable(command: list[str]) -> list[str]:
        name, *arguments = command
        program = Path(name) if os.path.dirname(name) else _on_path(name)
        if not program:
            raise FileNotFoundError(errno.ENOENT, "It is not on PATH", name)
        if str(program).rstrip(". ").lower().endswith((".bat", ".cmd")) and _ACTIVE.search(
            "".join(arguments)
        ):
            raise ValueError(
                f"{program} is a batch file, so cmd.exe could take its arguments for commands. "
                "Name the program that it starts instead"
            )
        return [str(program), *arguments]

    def shell() -> str:
        """Return the path of Git for Windows's `sh`, so that scripts mean the same on every system."""
        git = _on_path("git")
        beside_git = [folder / "bin/sh.exe" for folder in git.parents[1:3]] if git else []
        if found := next(filter(os.path.isfile, beside_git), None) or _on_path("sh"):
            return str(found)
        raise TenfourError("A script needs `sh`. Install Git for Windows, and put its `git` on PATH.")

    def detach(command: list[str], **options: Any) -> None:
        launcher = [
            *_PYTHON,
            "import subprocess as s, sys; s.Popen(sys.argv[1:], stdin=0, stdout=1, stderr=2)",
        ]
        # With no console at all, each of its children would open a window.
        flags = subprocess.CREATE_NO_WINDOW | subprocess.CREATE_NEW_PROCESS_GROUP
        try:
            subprocess.run(
                launcher + command, creationflags=flags | subprocess.CREATE_BREAKAWAY_FROM_JOB, **options
            )
        except PermissionError:  # We are in a job that lets nothing leave, so it will end with that.
            subprocess.run(launcher + command, creationflags=flags, **options)

    def at_end_of_input(command: list[str]) -> list[str]:
        return [*_PYTHON, "import subprocess as s, sys; sys.stdin.read(); s.Popen(sys.argv[1:])", *command]

    def session_of(pid: int) -> int:
        """Return the pid itself, since Windows has no sessions."""
        return pid

    def has_terminal(pid: int) -> bool:
        return False

    def own_pids() -> set[int]:
        return {os.getpid(), os.getppid()} if _HAS_LAUNCHER else {os.getpid()}

    def caller_pid() -> int:
        """Return the pid of the program that ran this one, skipping the shells and launchers in between."""
        import psutil

        try:
            ancestor = psutil.Process(os.getppid())
            while ancestor.pid in own_pids() or Path(*ancestor.cmdline()[:1]).stem.lower() in _SHELLS:
                ancestor = psutil.Process(ancestor.ppid())
        except psutil.Error:
            raise ProcessLookupError("the program that ran it cannot be found") from None
        return ancestor.pid

    def allow_open_files(count: int) -> None:
        """Do nothing, since Windows has no such limit."""

    def standard_folders() -> list[str]:
        """Return the folders of a PATH that belongs to no project."""
        folders = (
            "~/.local/bin",
            "%APPDATA%/npm",
            "%PROGRAMFILES%/nodejs",
            "%PROGRAMFILES%/Git/cmd",
            "%SYSTEMROOT%/System32",
            "%SYSTEMROOT%",
        )
        return [os.path.normpath(os.path.expandvars(os.path.expanduser(each))) for each in folders]

else:
    STOP_SIGNALS = (signal.SIGTERM, signal.SIGHUP)
    """The signals that ask a program to end, beside Ctrl-C."""
    NEW_PROCESS_GROUP: dict[str, Any] = {"start_new_session": True}
    """Options for a process that our terminal's keys do not reach."""
    VARIABLE_BYTES = 100_000  # Linux starts no program that has a variable of over 128 KiB.

    session_of = os.getsid
    caller_pid = os.getppid

    def runnable(command: list[str]) -> list[str]:
        """Return the command in a form that finds its program on PATH and keeps its arguments as text."""
        return command

    def shell() -> str:
        return "/bin/sh"

    def detach(command: list[str], **options: Any) -> None:
        """Start a command as an orphan, so that it outlives this process and its terminal."""
        subprocess.run([shell(), "-c", '"$@" &', "sh", *command], **NEW_PROCESS_GROUP, **options)

    def at_end_of_input(command: list[str]) -> list[str]:
        """Return a lightweight command that runs this one once its standard input is closed."""
        return [shell(), "-c", 'read _ || exec "$@"', "sh", *command]

    def has_terminal(pid: int) -> bool:
        import psutil

        return bool(psutil.Process(pid).terminal())

    def own_pids() -> set[int]:
        return {os.getpid()}

    def standard_folders() -> list[str]:
        """Return the folders of a PATH that belongs to no project."""
        return [os.path.expanduser("~/.local/bin"), "/opt/homebrew/bin", "/usr/local/bin", "/usr/bin", "/bin"]

    def allow_open_files(count: int) -> None:
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, count), hard))
