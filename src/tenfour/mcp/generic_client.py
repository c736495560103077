"""Runs the tools in `tenfour mcp` itself, for a client that has no hook server."""

import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from tenfour.api import brief
from tenfour.config import names
from tenfour.errors import TenfourError
from tenfour.hosts import host_spec
from tenfour.hosts.request_handler import Json, RequestHandler
from tenfour.hosts.sessions.host_sessions import SlotReport

SLOT = "client"


class GenericClientHandler(RequestHandler):
    """Serves a client that Tenfour knows nothing about, as one agent that must ask for its mail."""

    def __init__(self, name: str | None, folder: str) -> None:
        super().__init__(host_spec.Host("mcp", guarded_tools={}), names.new_id())
        self._report = SlotReport(names.new_id(), folder, wanted=name, guarded=False)
        # Threads are reused, since glibc keeps a heap for each one that has used the store.
        self._threads = ThreadPoolExecutor(max_workers=sys.maxsize)

    def slot_of_call(self, meta: Json) -> str:
        with self.lock:
            if SLOT not in self.manager.reports:
                self.manager.report(SLOT, self._report)
        return SLOT

    def connect(self) -> socket.socket:
        ours, theirs = socket.socketpair()
        self._threads.submit(self.serve, theirs).add_done_callback(lambda done: done.result())  # Log a crash.
        return ours

    def brief(self) -> str | None:
        with suppress(TenfourError):  # Each tool call will say what is wrong.
            caller = self.manager[self.slot_of_call({})].caller
            with caller.hub.expire_and_read() as tx:
                return brief.without_hooks(tx, caller)
        return None

    def close(self) -> None:
        self._threads.shutdown()  # The last result's mail may have yet to be confirmed.
        super().close()
