"""Talks to the app server that Codex's windows share, which Codex calls its daemon, and finds the windows."""

import itertools
import json
import os
import queue
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import psutil
from websockets.exceptions import WebSocketException
from websockets.sync.client import unix_connect

from tenfour.hosts import codex

ANSWER_SECONDS = 10
_NOT_WINDOWS = {
    "exec",
    "e",
    "review",
    "queue",
    "login",
    "app-server",
    "mcp-server",
    "--no-daemon",
    "-c",
    "--config",
}


def is_daemon(process: psutil.Process) -> bool:
    """Say whether the process is a shared app server that can be reached. On Windows, none can."""
    return hasattr(socket, "AF_UNIX") and "--managed-daemon" in process.cmdline()


def windows(daemon: psutil.Process) -> Iterator[psutil.Process]:
    """Yield the terminal programs that use this app server, which does not list its clients."""

    def settings_of(process: psutil.Process) -> str | None:
        variables = process.environ()
        return variables.get("CODEX_HOME") or variables.get("HOME")

    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if (
                process.name() == daemon.name()
                and _NOT_WINDOWS.isdisjoint(process.cmdline()[1:])
                and settings_of(process) == settings_of(daemon)
                # One that has a hook server of its own runs its own threads.
                and not os.path.exists(f"codex{process.pid}")
                and daemon not in process.parents()  # It runs helpers under its own name.
            ):
                yield process


class AppServerClient:
    """A connection to the app server. A call raises ConnectionError if it is refused or not answered."""

    def __init__(self, on_notification: Callable[[str, dict[str, Any]], None]) -> None:
        # Resolved, because the link's own path may be too long for a socket.
        path = os.path.realpath(codex.folder() / "app-server-control/app-server-control.sock")
        try:
            self._socket = unix_connect(path, compression=None, max_size=None, ping_interval=None)
        except WebSocketException as error:
            raise ConnectionError(error) from None
        self._ids = itertools.count()
        self._replies: dict[int, queue.SimpleQueue[dict[str, Any]]] = {}
        threading.Thread(target=self._listen, args=(on_notification,), daemon=True).start()
        self.call("initialize", **codex.HELLO)

    def _listen(self, on_notification: Callable[[str, dict[str, Any]], None]) -> None:
        with suppress(WebSocketException):
            for message in map(json.loads, self._socket):
                if "id" not in message:
                    on_notification(message["method"], message.get("params") or {})
                # One with both an id and a method is a question for the user, and is never answered here.
                elif "method" not in message and (replies := self._replies.get(message["id"])):
                    replies.put(message)

    def call(self, method: str, **params: Any) -> Any:
        number = next(self._ids)
        replies = self._replies[number] = queue.SimpleQueue()
        try:
            self._socket.send(json.dumps({"id": number, "method": method, "params": params}))
            return replies.get(timeout=ANSWER_SECONDS)["result"]
        except (WebSocketException, queue.Empty, KeyError):
            raise ConnectionError(f"Codex's daemon did not carry out {method}") from None
        finally:
            del self._replies[number]
