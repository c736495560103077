"""Finds the desk that `tenfour mcp` passes calls to: its host's attendant, or else one of its own."""

import socket
import threading
from contextlib import closing, suppress

import psutil

from tenfour.api import handover
from tenfour.api.caller import current_folder
from tenfour.core import names
from tenfour.errors import Invalid, TenfourError
from tenfour.hosts import host as hosts
from tenfour.hosts import relay
from tenfour.hosts.bridge import Report
from tenfour.hosts.desk import Desk, Json
from tenfour.system import programs

SLOT = "client"


class PullOnlyDesk(Desk):
    """For a client that Tenfour knows nothing about: one agent, which asks for its mail."""

    def __init__(self, name: str | None, folder: str) -> None:
        super().__init__(hosts.Host("mcp", shapes={}), names.new_id())
        self._report = Report(names.new_id(), folder, wanted=name, guarded=False)

    def slot_of_call(self, meta: Json) -> str:
        with self.lock:
            if SLOT not in self.bridge.reports:
                self.bridge.report(SLOT, self._report)
        return SLOT

    def connect(self) -> socket.socket:
        ours, theirs = socket.socketpair()
        threading.Thread(target=self.serve, args=(theirs,), daemon=True).start()
        return ours

    def brief(self) -> str | None:
        with suppress(TenfourError):  # Each tool call will say what is wrong.
            caller = self.bridge[self.slot_of_call({})].caller
            with caller.hub.read() as tx:
                return handover.brief(tx, caller.agent_id, pushed=False)
        return None


def run(name: str | None, host: str | None) -> None:
    folder, parent = str(current_folder()), programs.caller_pid()
    if host and not hosts.load(host).hooked:
        raise Invalid(f"{host} does not use MCP. Run `tenfour setup {host}`, or leave out --host.")
    if host and not hosts.load(host).is_parent(psutil.Process(parent)):
        host = None  # Another program reads that host's settings, and is served as any MCP client is.
    if host:
        with suppress(OSError):  # Before the slow import, so that the host's sessions are listed at once.
            relay.connect(host, parent).close()

    import anyio

    from tenfour.mcp import server

    if host:
        anyio.run(server.serve, lambda: relay.connect(host, parent), handover.INTRODUCTION, folder)
        return
    with closing(PullOnlyDesk(name and names.checked(name, "@"), folder)) as desk:
        anyio.run(server.serve, desk.connect, desk.brief(), folder)
