"""Runs `tenfour serve --stdio` as a child, and calls it. However Hermes ends, the child ends with it."""

import itertools
import json
import math
import os
import queue
import shutil
import site
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import Any

COMMAND_FILE = Path(__file__).with_name("command.json")  # Written by `tenfour setup hermes`.
TIMEOUT_SECONDS = 15.0  # Longer than the store waits for its lock, so that its own explanation arrives.

MISSING = (
    "The `tenfour` command was not found. Install it with `pipx install git+URL`, where URL is the "
    "repository that this plugin came from. Then run `tenfour setup hermes` and restart Hermes."
)
STOPPED = "Its helper process has stopped, and will be started again. If this goes on, run `tenfour doctor`."
NO_ANSWER = "Its helper process does not answer. Run `tenfour doctor`."

_deadline: ContextVar[float] = ContextVar("tenfour_deadline", default=math.inf)


class ClientError(Exception):
    """Tenfour is not working. The text is for the user."""


class CallRejected(ClientError):
    """Tenfour is working, and has refused the call."""


def command() -> list[str]:
    """Return the command that starts Tenfour: the one that setup recorded, or the one on PATH."""
    with suppress(OSError, ValueError):
        recorded: list[str] = json.loads(COMMAND_FILE.read_bytes())
        if shutil.which(recorded[0]):
            return recorded
    return ["tenfour"]


def environment() -> dict[str, str]:
    """Return Hermes's variables, without the entries that it put in PYTHONPATH for its own Python.

    Those are its checkout and its packages, which break any other Python. The user's entries stay.
    """
    packages = set(map(os.path.realpath, site.getsitepackages()))
    kept, follows_checkout = [], False
    for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep):
        is_checkout = bool(entry) and os.path.isfile(os.path.join(entry, "hermes_constants.py"))
        is_packages = os.path.realpath(entry) in packages or (
            follows_checkout and Path(entry).name == "site-packages"
        )
        if not (is_checkout or is_packages):
            kept.append(entry)
        follows_checkout = is_checkout
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    if any(kept):
        variables["PYTHONPATH"] = os.pathsep.join(kept)
    return variables


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Bound the total time that the code inside waits for the child, however many calls it makes."""
    token = _deadline.set(min(_deadline.get(), time.monotonic() + seconds))
    try:
        yield
    finally:
        _deadline.reset(token)


def time_left(at_most: float) -> float:
    return max(min(at_most, _deadline.get() - time.monotonic()), 0)


class StdioClient:
    """One child process, and the JSON-RPC calls to it."""

    def __init__(self, on_notification: Callable[[str, dict[str, Any]], None]) -> None:
        try:
            self._process = subprocess.Popen(
                [*command(), "serve", "--stdio"],
                env=environment(),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                start_new_session=True,  # Ctrl-C is for Hermes, and Ctrl-Z must not freeze a lock's holder.
                creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),  # The same, on Windows.
            )
        except OSError:
            raise ClientError(MISSING) from None
        self.running = True
        self._ids = itertools.count()
        self._replies: dict[int, queue.SimpleQueue[Any]] = {}
        self._outbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        for work in (self._write_requests, partial(self._listen, on_notification)):
            threading.Thread(target=work, name="tenfour-child", daemon=True).start()

    def call(self, method: str, give_up: Callable[[], bool] | None = None, /, **params: Any) -> Any:
        """Return the call's result. With `give_up`, it has no time limit, and ends once that is true."""
        call_id = next(self._ids)
        replies = self._replies[call_id] = queue.SimpleQueue()
        try:
            self._write({"id": call_id, "method": method, "params": params})
            while give_up and self.running and not give_up():
                with suppress(queue.Empty):
                    return _result(replies.get(timeout=0.2))
            if give_up:
                self._write({"method": "$/cancel", "params": {"id": call_id}})
            return _result(replies.get(timeout=time_left(TIMEOUT_SECONDS)))
        except queue.Empty:
            raise ClientError(NO_ANSWER) from None
        finally:
            del self._replies[call_id]

    def _write(self, message: dict[str, Any]) -> None:
        if not self.running:
            raise ClientError(STOPPED)
        self._outbox.put(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")

    def _write_requests(self) -> None:
        """Write in a thread, since a child that has stopped reading would block a writer for ever."""
        assert self._process.stdin
        with suppress(OSError), self._process.stdin as pipe:
            for line in iter(self._outbox.get, b""):
                pipe.write(line)
                pipe.flush()

    def _listen(self, on_notification: Callable[[str, dict[str, Any]], None]) -> None:
        assert self._process.stdout
        try:
            with self._process.stdout as lines:
                for message in map(json.loads, lines):
                    if "method" in message:
                        on_notification(message["method"], message["params"])
                    elif replies := self._replies.get(message["id"]):
                        replies.put(message)
        finally:
            self.running = False
            for replies in list(self._replies.values()):
                replies.put({"error": {"message": STOPPED, "data": {"code": "store"}}})
            self.close()
            self._process.wait()

    def close(self) -> None:
        self._outbox.put(b"")


def _result(reply: dict[str, Any]) -> Any:
    if error := reply.get("error"):
        broken = error.get("data", {}).get("code") == "store"  # Any other error concerns only that call.
        if broken:
            raise ClientError(error["message"])
        raise CallRejected(error["message"])
    return reply["result"]
