"""Starts `tenfour mcp`. Calls go to the host's hook server or, for any other client, to a local handler."""

import socket
import threading
from contextlib import closing, suppress

import psutil

from tenfour.api import brief
from tenfour.config import names
from tenfour.core.caller import current_folder
from tenfour.errors import Invalid, TenfourError
from tenfour.hosts import host_spec, registry, relay
from tenfour.hosts.host_sessions import SlotReport
from tenfour.hosts.request_handler import Json, RequestHandler
from tenfour.system import programs

SLOT = "client"


class GenericClientHandler(RequestHandler):
    """Serves a client that Tenfour knows nothing about, as one agent that must ask for its mail."""

    def __init__(self, name: str | None, folder: str) -> None:
        super().__init__(host_spec.Host("mcp", guarded_tools={}), names.new_id())
        self._report = SlotReport(names.new_id(), folder, wanted=name, guarded=False)

    def slot_of_call(self, meta: Json) -> str:
        with self.lock:
            if SLOT not in self.manager.reports:
                self.manager.report(SLOT, self._report)
        return SLOT

    def connect(self) -> socket.socket:
        ours, theirs = socket.socketpair()
        threading.Thread(target=self.serve, args=(theirs,), daemon=True).start()
        return ours

    def brief(self) -> str | None:
        with suppress(TenfourError):  # Each tool call will say what is wrong.
            caller = self.manager[self.slot_of_call({})].caller
            with caller.hub.expire_and_read() as tx:
                return brief.without_hooks(tx, caller)
        return None


def _true_host(named: str, parent: psutil.Process) -> str | None:
    """Return the host that started this server, which may only be reading the named host's settings.

    A program that is no host gets None, and is served as any MCP client is.
    """
    if registry.load(named).is_parent(parent):
        return named
    others = (host for host in registry.load_all() if host.starts_others_servers)
    return next((host.name for host in others if host.is_parent(parent)), None)


def run(name: str | None, host: str | None) -> None:
    """Serve MCP until the client leaves."""
    folder, parent = str(current_folder()), programs.caller_pid()
    if host and not registry.load(host).has_hook_commands:
        raise Invalid(f"{host} does not use MCP. Run `tenfour setup {host}`, or leave out --host.")
    host = host and _true_host(host, psutil.Process(parent))
    if host:
        with suppress(OSError):  # Before the slow import, so that the host's sessions are listed at once.
            relay.connect(host, parent).close()

    import anyio

    from tenfour.mcp import mcp_server

    if host:
        anyio.run(mcp_server.serve, lambda: relay.connect(host, parent), brief.INTRODUCTION, folder)
        return
    with closing(GenericClientHandler(name and names.validate(name, "@"), folder)) as handler:
        anyio.run(mcp_server.serve, handler.connect, handler.brief(), folder)
