"""The `tenfour serve --stdio` child. However Hermes ends, the child and its sessions end with it."""

import itertools
import json
import queue
import shutil
import subprocess
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

COMMAND_FILE = Path(__file__).with_name("command.json")  # Written by `tenfour setup hermes`.
PATIENCE = 15.0  # Longer than the store waits for its lock, so that its own explanation arrives.

MISSING = (
    "The `tenfour` command was not found. Install it with `pipx install git+URL`, where URL is the "
    "repository that this plugin came from. Then run `tenfour setup hermes` and restart Hermes."
)
STOPPED = "Its helper process has stopped, and will be started again. If this goes on, run `tenfour doctor`."


class Failure(Exception):
    """Tenfour is not working. The text is for the person."""


class Rejection(Failure):
    """Tenfour is working, and says no."""


def command() -> list[str]:
    with suppress(OSError, ValueError):
        recorded: list[str] = json.loads(COMMAND_FILE.read_bytes())
        if shutil.which(recorded[0]):
            return recorded
    return ["tenfour"]


class Child:
    def __init__(self, on_notification: Callable[[str, dict[str, Any]], None]) -> None:
        try:
            self._process = subprocess.Popen(
                [*command(), "serve", "--stdio"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                start_new_session=True,  # Ctrl-C is for Hermes, and Ctrl-Z must not freeze a lock's holder.
                creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),  # The same, on Windows.
            )
        except OSError:
            raise Failure(MISSING) from None
        self.running = True
        self._ids = itertools.count()
        self._replies: dict[int, queue.SimpleQueue[Any]] = {}
        self._outbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        for work in (self._speak, partial(self._listen, on_notification)):
            threading.Thread(target=work, name="tenfour-child", daemon=True).start()

    def call(self, method: str, give_up: Callable[[], bool] | None = None, /, **params: Any) -> Any:
        """With `give_up`, the call may take any time, and is cancelled once that returns true."""
        call_id = next(self._ids)
        replies = self._replies[call_id] = queue.SimpleQueue()
        try:
            self._write({"id": call_id, "method": method, "params": params})
            while give_up and self.running and not give_up():
                with suppress(queue.Empty):
                    return _result(replies.get(timeout=0.2))
            if give_up:
                self._write({"method": "$/cancel", "params": {"id": call_id}})
            return _result(replies.get(timeout=PATIENCE))
        except queue.Empty:
            raise Failure("Its helper process does not answer. Run `tenfour doctor`.") from None
        finally:
            del self._replies[call_id]

    def _write(self, message: dict[str, Any]) -> None:
        if not self.running:
            raise Failure(STOPPED)
        self._outbox.put(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")

    def _speak(self) -> None:
        """In a thread, since a child that has stopped reading would block a writer for ever."""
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
        broken = error.get("data", {}).get("code") == "store"  # Any other fault is that one call's.
        raise (Failure if broken else Rejection)(error["message"])
    return reply["result"]
