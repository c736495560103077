"""Starts `tenfour mcp`. Calls go to the host's hook server or, for any other client, to a local handler."""

import logging
import sys
from contextlib import closing, suppress
from functools import partial

from tenfour.api.mcp_tools import INTRODUCTION
from tenfour.config import log_file, names
from tenfour.errors import Invalid, TenfourError
from tenfour.hosts import registry, relay
from tenfour.mcp import mcp_server
from tenfour.system.filesystem import current_folder

INTERRUPTED = 130

log = logging.getLogger(__name__)


def main(host: str) -> int:
    """Run the command as a host gives it, and return its exit status. `cli.main` would load the store."""
    log_file.start("mcp")
    try:
        run(None, host)
    except TenfourError as error:
        if not isinstance(error, Invalid):
            log.error("The process ended", exc_info=error)
        print(f"tenfour: {error}", file=sys.stderr)
        return error.exit_status
    except KeyboardInterrupt:
        return INTERRUPTED
    return 0


def run(name: str | None, host: str | None) -> None:
    """Serve MCP until the client leaves."""
    folder, parent = str(current_folder()), relay.caller_pid()
    if host and not registry.load(host).has_hook_commands:
        raise Invalid(f"{host} does not use MCP. Run `tenfour setup {host}`, or leave out --host.")
    if host := host and _true_host(host, parent):
        connect = partial(relay.connect, host, parent)
        with suppress(OSError):  # This starts the hook server, so that the host's sessions are listed.
            connect().close()
        mcp_server.serve(connect, INTRODUCTION, folder)
        return

    from tenfour.api import housekeeping
    from tenfour.mcp.generic_client import GenericClientHandler

    housekeeping.keep_process_light()
    with closing(GenericClientHandler(name and names.validate(name, "@"), folder)) as handler:
        mcp_server.serve(handler.connect, handler.brief(), folder)


def _true_host(named: str, parent: int) -> str | None:
    """Return the host that started this server, which may only be reading the named host's settings.

    A program that is no host gets None, and is served as any MCP client is.
    """
    if registry.load(named).is_parent(parent):
        return named
    others = (host for host in registry.load_all() if host.starts_others_servers)
    return next((host.name for host in others if host.is_parent(parent)), None)
