"""Runs a command for a step, and ends all that it started."""

import os
import subprocess
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from tempfile import TemporaryFile
from typing import Any, TypedDict

import psutil

from tenfour.core import environment, limits
from tenfour.errors import TenfourError
from tenfour.flows import values
from tenfour.flows.context import Context, marker_of
from tenfour.flows.record import Record
from tenfour.system import programs

MARKER = "TENFOUR_STEP"
"""Inherited even by a daemon that has left its parent and its process group."""


class Outcome(TypedDict):
    stdout: str
    stderr: str
    code: int


def command(given: list[Any] | str) -> list[str]:
    """A list of arguments, or a script."""
    if isinstance(given, str):
        return [programs.shell(), "-ec", given]
    return [values.as_text(each) for each in given]


def start(
    command: list[str], context: Context, stdin: str, variables: dict[str, str], cwd: str, stderr: int
) -> subprocess.Popen[bytes]:
    """It is ended when its step is stopped."""
    if not context.folder.is_dir():
        raise TenfourError(
            f"The run's folder, {context.folder}, is gone. Put it back or, to go on in another, run "
            f"`tenfour replay export {context.run_id}` there and fork that file."
        )
    with TemporaryFile() as given:
        given.write(values.as_bytes(stdin, "Its standard input"))
        given.seek(0)
        context.pause()
        try:
            process = subprocess.Popen(
                programs.runnable(command),
                cwd=context.folder / cwd,
                env=variables | {MARKER: context.marker},
                stdin=given,
                stdout=subprocess.PIPE,
                stderr=stderr,
                **programs.APART,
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
    with start(
        command, context, stdin, environment.inherited() | (env or {}), cwd, subprocess.PIPE
    ) as process:
        stdout, stderr = _drain(process, context)
    return Outcome(stdout=stdout, stderr=stderr, code=process.returncode)


def _drain(process: subprocess.Popen[bytes], context: Context) -> list[str]:
    assert process.stdout and process.stderr  # noqa: PT018
    output, errors = bytearray(), bytearray()

    def is_oversized() -> bool:
        return len(output) + len(errors) > limits.OUTPUT_BYTES

    def drain(pipe: int, kept: bytearray) -> None:
        while not is_oversized() and (data := os.read(pipe, 1 << 16)):
            kept += data
        if is_oversized():
            context.stop()

    # A thread, since Windows cannot wait for two pipes at once.
    other = threading.Thread(target=drain, args=(process.stderr.fileno(), errors), daemon=True)
    other.start()
    drain(process.stdout.fileno(), output)
    other.join()
    if is_oversized():
        raise values.oversized("The command's output")
    # Bytes that are not UTF-8 become surrogate escapes, which turn back into them for the next command.
    return [each.decode(errors="surrogateescape") for each in (output, errors)]


@contextmanager
def tethered(marker: str) -> Iterator[None]:
    """Should we be killed meanwhile, a watcher finds its input closed, and ends all that bears the marker."""
    watch = programs.at_end_of_input([*programs.PYTHON, "-m", __spec__.name])
    variables = os.environ | {MARKER: marker}  # So that a resumed run ends it before starting anything.
    with subprocess.Popen(watch, env=variables, stdin=subprocess.PIPE, **programs.APART) as watcher:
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
        _each(fresh, psutil.Process.suspend)
    _each(doomed, psutil.Process.kill)


def tree(marker: str, leader: int | None) -> set[psutil.Process]:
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
    end(os.environ[MARKER])
