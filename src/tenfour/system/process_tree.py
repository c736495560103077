import os
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import psutil

from tenfour.system import programs

MARKER = "TENFOUR_STEP"
"""Inherited even by a daemon that has left its parent and its process group."""


@contextmanager
def killed_if_orphaned(marker: str) -> Iterator[None]:
    """Should we be killed meanwhile, a watcher finds its input closed, and ends all that bears the marker."""
    watch = programs.at_end_of_input([*programs.PYTHON, "-m", __spec__.name])
    variables = os.environ | {MARKER: marker}  # So that a resumed run ends it before starting anything.
    with subprocess.Popen(
        watch, env=variables, stdin=subprocess.PIPE, **programs.NEW_PROCESS_GROUP
    ) as watcher:
        try:
            yield
        finally:
            watcher.kill()


def kill(marker: str, leader: int | None = None) -> None:
    """Each is frozen before any is killed, so that none can start another or lose its parent meanwhile."""
    doomed: set[psutil.Process] = set()
    while fresh := find(marker, leader) - doomed:
        doomed |= fresh
        _each(fresh, psutil.Process.suspend)
    _each(doomed, psutil.Process.kill)


def find(marker: str, leader: int | None) -> set[psutil.Process]:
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
    kill(os.environ[MARKER])
