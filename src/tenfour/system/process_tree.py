"""Finds and kills all the processes that a step or a worker has started.

Each has a marker in its environment, which even a daemon that has left its parent and its process group
inherits. A process that has cleared its environment is found by its parent or its session.
"""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

import psutil

from tenfour.system import programs

MARKER = "TENFOUR_STEP"
"""The environment variable that holds the marker."""


@contextmanager
def killed_if_orphaned(marker: str) -> Iterator[None]:
    """Have a watcher kill all that has the marker, if this process dies inside the block."""
    watch = programs.at_end_of_input([*programs.PYTHON, "-m", __spec__.name])
    variables = os.environ | {MARKER: marker}  # So that a resumed run ends it before starting anything.
    with subprocess.Popen(
        watch, env=variables, stdin=subprocess.PIPE, **programs.NEW_PROCESS_GROUP
    ) as watcher:
        try:
            yield
        finally:
            watcher.kill()


def kill_when_input_closes(leader: int | None = None) -> NoReturn:
    """Wait for standard input to close, kill all that has this process's marker, and exit.

    The process that started this one holds the other end of the pipe, so it closes even after a `kill -9`.
    """
    os.read(sys.stdin.fileno(), 1)
    kill(os.environ[MARKER], leader)
    os._exit(1)


def kill(marker: str, leader: int | None = None) -> None:
    """Kill a tree. All are frozen first, so that none can start another or lose its parent meanwhile."""
    frozen: set[psutil.Process] = set()
    while fresh := find(marker, leader) - frozen:
        frozen |= fresh
        _each(fresh, psutil.Process.suspend)
    _each(frozen, psutil.Process.kill)


def find(marker: str, leader: int | None) -> set[psutil.Process]:
    """Return the processes with that marker or in the session of `leader`, and their descendants."""
    found: set[psutil.Process] = set()
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if process not in found and (
                programs.session_of(process.pid) == leader or process.environ().get(MARKER) == marker
            ):
                found |= {process, *process.children(recursive=True)}
    return {process for process in found if process.pid not in programs.own_pids()}


def _each(processes: set[psutil.Process], act: Callable[[psutil.Process], None]) -> None:
    for process in processes:
        with suppress(psutil.Error, OSError):
            act(process)


if __name__ == "__main__":
    kill_when_input_closes()
