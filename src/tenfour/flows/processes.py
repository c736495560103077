"""Runs a command for a step, and ends all that it started."""

import os
import selectors
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from tempfile import TemporaryFile
from typing import Any, TypedDict

import psutil

from tenfour.core import limits
from tenfour.errors import TenfourError
from tenfour.flows import values
from tenfour.flows.context import Context, marker_of
from tenfour.flows.record import Record

MARKER = "TENFOUR_STEP"
"""Inherited even by a daemon that has left its parent and its process group."""


class Outcome(TypedDict):
    stdout: str
    stderr: str
    code: int


def command(given: list[Any] | str) -> list[str]:
    """A list of arguments, or a script."""
    return ["sh", "-ec", given] if isinstance(given, str) else [values.as_text(each) for each in given]


def start(
    command: list[str], context: Context, stdin: str, variables: dict[str, str], cwd: str, stderr: int
) -> subprocess.Popen[bytes]:
    """It is ended when its step is stopped."""
    with TemporaryFile() as given:
        given.write(stdin.encode(errors="replace"))
        given.seek(0)
        context.pause()
        try:
            process = subprocess.Popen(
                command,
                cwd=context.folder / cwd,
                env=variables | {MARKER: context.marker},
                stdin=given,
                stdout=subprocess.PIPE,
                stderr=stderr,
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            raise TenfourError(
                f"{command[0]} cannot be started: {error}. Check its name and its folder."
            ) from None
    context.on_stop(lambda: end(context.marker, process.pid))
    return process


def run(
    command: list[str],
    context: Context,
    *,
    stdin: str = "",
    env: dict[str, str] | None = None,
    cwd: str = ".",
) -> Outcome:
    """It gets our variables, and `env` on top."""
    with start(command, context, stdin, os.environ | (env or {}), cwd, subprocess.PIPE) as process:
        stdout, stderr = _drain(process, context)
    return Outcome(stdout=stdout, stderr=stderr, code=process.returncode)


def _drain(process: subprocess.Popen[bytes], context: Context) -> list[str]:
    read = {pipe.fileno(): bytearray() for pipe in (process.stdout, process.stderr) if pipe}
    with selectors.DefaultSelector() as pipes:
        for pipe in read:
            pipes.register(pipe, selectors.EVENT_READ)
        while pipes.get_map():
            for key, _ in pipes.select():
                if data := os.read(key.fd, 1 << 16):
                    read[key.fd] += data
                else:
                    pipes.unregister(key.fd)
            if sum(map(len, read.values())) > limits.OUTPUT_BYTES:
                context.stop()
                raise values.oversized("The command's output")
    return [each.decode(errors="replace") for each in read.values()]


@contextmanager
def tethered(marker: str) -> Iterator[None]:
    """Should we be killed meanwhile, a shell finds its input closed, and ends all that bears the marker."""
    watch = ["/bin/sh", "-c", 'read _ || exec "$@"', "sh", sys.executable, "-P", "-m", __spec__.name]
    variables = os.environ | {MARKER: marker}  # So that a resumed run ends it before starting anything.
    with subprocess.Popen(watch, env=variables, stdin=subprocess.PIPE, start_new_session=True) as watcher:
        try:
            yield
        finally:
            watcher.kill()


def end_leftovers(record: Record) -> None:
    """What a killed driver left running."""
    for path, history in record.paths.items():
        if path and history.state == "interrupted":
            end(marker_of(record.id, path))


def end(marker: str, leader: int | None = None) -> None:
    """Each is frozen before any is killed, so that none can start another or lose its parent meanwhile."""
    doomed: set[psutil.Process] = set()
    while fresh := tree(marker, leader) - doomed:
        doomed |= fresh
        _signal(fresh, signal.SIGSTOP)
    _signal(doomed, signal.SIGKILL)


def tree(marker: str, leader: int | None) -> set[psutil.Process]:
    found: set[psutil.Process] = set()
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if process not in found and (
                os.getsid(process.pid) == leader or process.environ().get(MARKER) == marker
            ):
                found |= {process, *process.children(recursive=True)}
    return found - {psutil.Process()}


def _signal(processes: set[psutil.Process], number: int) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.send_signal(number)


if __name__ == "__main__":
    end(os.environ[MARKER])
