"""For a command whose input is a terminal, tells whether it was typed there or is run by a script."""

import os
import re
import sys
from contextlib import suppress
from pathlib import Path, PureWindowsPath

import psutil

_SHELL = r"(?:ba|da|z|k|a)?sh"
_OWN_NAME = r"tenfour(?:-\d.*)?"  # The second is the file that `make bundle` builds.


def _takes_typed_commands(shell: list[str]) -> bool:
    """Return whether a POSIX shell with this command line was given neither a script nor `-c`."""
    has_script = len(shell) > 1 and not shell[1].startswith(("-", "+"))
    return not (has_script or any(re.fullmatch(r"-[a-z]*c[a-z]*|--command", word) for word in shell[1:]))


def is_windows_prompt(command_line: list[str]) -> bool:
    """Return whether a process with this command line is a shell that waits for typed commands."""
    program, *words = [word.lower() for word in command_line] or [""]
    name = PureWindowsPath(program).stem
    if name == "cmd":
        return next((word[1] for word in words if word.startswith(("/c", "/k"))), "k") == "k"
    if name in ("powershell", "pwsh"):
        return _is_powershell_prompt(words)
    return name in ("bash", "zsh", "fish", "nu") and _takes_typed_commands(command_line)


def _is_powershell_prompt(arguments: list[str]) -> bool:
    """PowerShell takes the start of an option for the whole, and a plain word for a command or a file."""
    words = iter(arguments)
    for word in words:
        if word.startswith("-noe"):
            return True
        if word.startswith(("-ex", "-ep", "-w", "-v")):  # These take a value.
            next(words, None)
        elif word.startswith(("-c", "-f", "-e", "-noni")) or not word.startswith("-"):
            return False
    return True


def _is_shell_script(path: str) -> bool:
    if os.path.isfile(path):
        with suppress(OSError), open(path, "rb") as file:
            first_line = file.readline(200).decode(errors="replace")
            return bool(re.match(rf"#!.*\b{_SHELL}\b(?!/)", first_line)) or path.endswith(".sh")
    return False


def _has_replaced_a_script(job: list[str], *, shell: list[str], typed: str | None) -> bool:
    """Return whether a job began as a shell script, which then called `exec`.

    bash and zsh put the program that was typed in the variable `_`. A script's `exec` leaves it so, or drops
    it. A script that is itself the `tenfour` command, such as pyenv's, does not count.
    """
    if not shell or Path(shell[0]).name.lstrip("-") not in ("bash", "zsh"):
        return False
    if typed is None:
        return not any(_is_shell_script(os.path.join(folder, "tenfour")) for folder in os.get_exec_path())
    name = Path(typed).name
    if re.fullmatch(_OWN_NAME, name) or name in (Path(word).name for word in job[:2]):
        return False
    return bool(re.fullmatch(_SHELL, name)) or _is_shell_script(typed)


if sys.platform == "win32":

    def is_typed() -> bool:
        """Return whether a shell that takes typed commands started this one.

        Launchers such as tenfour.exe stand between the two, and their arguments end with this command's. A
        batch file or a PowerShell script that runs inside that very shell cannot be told from typing.
        """
        arguments = sys.argv[1:]
        with suppress(psutil.Error):
            for parent in psutil.Process().parents():
                command_line = parent.cmdline()
                if command_line[-len(arguments) :] != arguments:
                    return is_windows_prompt(command_line)
        return False

else:

    def is_typed() -> bool:
        """Return whether this command was typed at a terminal, and not run by a script that has one.

        An interactive shell makes what is typed the leader of the terminal's foreground job. That may be a
        launcher, such as `uv run`, whose arguments then end with this command's. A program that opens a
        terminal for a command, as `script` and `tmux new-window` do, makes it the session's leader.
        """
        try:
            if (leader := os.tcgetpgrp(sys.stdin.fileno())) != os.getpgrp():
                return False
        except OSError:  # It is not this process's own terminal.
            return False
        if leader == os.getsid(0):
            return False
        try:
            process = psutil.Process(leader)
            job, shell = process.cmdline(), psutil.Process(process.ppid()).cmdline()
            typed = process.environ().get("_")
        except psutil.Error:
            return False
        is_whole_job = leader == os.getpid() or job[-len(sys.argv[1:]) :] == sys.argv[1:]
        return (
            is_whole_job
            and _takes_typed_commands(shell)
            and not _has_replaced_a_script(job, shell=shell, typed=typed)
        )
