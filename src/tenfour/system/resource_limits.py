"""Calls a function in a child process, which is killed if it takes too much processor time or memory.

A thread cannot be stopped, and one call into C can allocate gigabytes, so only a process gives a real bound.
Arguments and results are JSON. A child is kept for a few seconds, since calls tend to come in bursts.
"""

import atexit
import faulthandler
import json
import os
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import Any

import psutil

from tenfour.errors import Invalid, TenfourError
from tenfour.system import programs

MIB = 1 << 20
SECONDS, SECONDS_PER_MIB = 5, 15
MEMORY, MEMORY_PER_BYTE = 256 * MIB, 30
"""Each limit has a fixed part, and a part that grows with the size of the arguments."""
POLL_SECONDS = 0.01
IDLE_SECONDS = 5

_idle: dict["_LimitedProcess", threading.Timer] = {}
_lock = threading.Lock()
_in_child = threading.Event()


class LimitExceeded(Invalid):
    """A call took too much. The message is a clause, such as `it is over the limit of 256 MiB of memory`."""


def call(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function that is declared at the top of its module, and return its result."""
    if _in_child.is_set():
        return function(*arguments)
    request = json.dumps([function.__module__, function.__name__, arguments])
    child = _take_idle() or _LimitedProcess()
    try:
        reply = child.ask(request)
    except BaseException:
        child.end()
        raise
    _keep_idle(child)
    if "error" in reply:
        raise TenfourError(reply["error"])
    return reply["result"]


class _LimitedProcess:
    def __init__(self) -> None:
        self.parent_pid = os.getpid()
        self._popen = subprocess.Popen(
            [*programs.PYTHON, "-m", __spec__.name],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            **programs.NEW_PROCESS_GROUP,
        )
        assert self._popen.stdin and self._popen.stdout  # noqa: PT018
        self._input, self._output = self._popen.stdin, self._popen.stdout
        self._process: psutil.Process | None = None

    @property
    def is_alive(self) -> bool:
        return self._popen.poll() is None

    def ask(self, request: str) -> dict[str, Any]:
        seconds = SECONDS + SECONDS_PER_MIB * len(request) // MIB
        memory = MEMORY + MEMORY_PER_BYTE * len(request)
        lines: list[bytes] = []
        reader = threading.Thread(target=lambda: lines.append(self._output.readline()), daemon=True)
        with suppress(OSError, ValueError, psutil.Error):  # It has died, and there will be no reply.
            # It gives its own id, since on Windows our child may be only a launcher.
            process = self._process = self._process or psutil.Process(int(self._output.readline()))
            began = _processor_time(process)
            self._input.write(f"{seconds} {request}\n".encode())
            self._input.flush()
            reader.start()
            reader.join(POLL_SECONDS)
            while reader.is_alive():
                if process.memory_info().rss > memory:
                    raise LimitExceeded(f"it is over the limit of {memory // MIB:,} MiB of memory")
                if _processor_time(process) - began > seconds:
                    raise LimitExceeded(f"it is over the limit of {seconds:,} s of processor time")
                reader.join(POLL_SECONDS)
        if not lines or not lines[0].endswith(b"\n"):
            raise LimitExceeded("its process died, perhaps at the system's limit on memory")
        reply: dict[str, Any] = json.loads(lines[0])
        return reply

    def end(self) -> None:
        self._popen.kill()
        with suppress(OSError):
            self._input.close()
        self._popen.wait()
        self._output.close()


def _processor_time(process: psutil.Process) -> float:
    times = process.cpu_times()
    return times.user + times.system


def _take_idle() -> _LimitedProcess | None:
    with _lock:
        while _idle:
            child, timer = _idle.popitem()
            timer.cancel()
            if child.parent_pid != os.getpid():  # We are a fork of its parent.
                continue
            if child.is_alive:
                return child
            child.end()
    return None


def _keep_idle(child: _LimitedProcess) -> None:
    def end() -> None:
        with _lock:
            if _idle.get(child) is timer:
                del _idle[child]
                child.end()

    timer = threading.Timer(IDLE_SECONDS, end)
    timer.daemon = True
    with _lock:
        _idle[child] = timer
    timer.start()


@atexit.register
def _end_idle() -> None:
    while child := _take_idle():
        child.end()


def serve() -> None:
    """Answer the parent's calls, until it closes the pipe."""
    _in_child.set()
    print(os.getpid(), flush=True)
    for line in sys.stdin.buffer:
        seconds, request = line.split(b" ", 1)
        # If the parent is killed, nobody watches this process, so it also ends itself.
        faulthandler.dump_traceback_later(20 * int(seconds), exit=True)
        try:
            module, name, arguments = json.loads(request)
            reply = json.dumps({"result": getattr(import_module(module), name)(*arguments)})
        except MemoryError:
            return
        except Exception as error:
            reply = json.dumps({"error": f"{type(error).__name__}: {error!s:.300}"})
        faulthandler.cancel_dump_traceback_later()
        print(reply, flush=True)


if __name__ == "__main__":
    import_module(__spec__.name).serve()  # Under its own name, which is how the functions import it.
