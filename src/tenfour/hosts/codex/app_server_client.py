"""Calls the app server that Codex's windows share, over the WebSocket on its local socket."""

import itertools
import json
import os
import queue
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from websockets.exceptions import WebSocketException
from websockets.sync.client import unix_connect

from tenfour.hosts import codex

ANSWER_SECONDS = 10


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
