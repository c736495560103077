"""Keeps the sessions of one host process whose hooks are commands, and ends when that process does.

`relay` starts it, in the folder where its address is.
"""

import os
import sys
import threading
from contextlib import closing, suppress

import psutil

from tenfour.hosts import host as hosts
from tenfour.hosts import relay
from tenfour.hosts.desk import Desk


def _accept(address: str, desk: Desk) -> None:
    for connection in relay.callers(address):
        threading.Thread(target=desk.serve, args=(connection,), daemon=True).start()


def main(name: str, pid: str) -> None:
    host, address = hosts.load(name), f"{name}{pid}"
    try:
        process = psutil.Process(int(pid))
        with suppress(psutil.AccessDenied):  # An MCP server, which may have started this, is given little.
            os.environ.update(process.environ() | dict(os.environ))
        assert host.hooked
        with closing(host.hooked()(host, process)) as desk:
            desk.start()
            threading.Thread(target=_accept, args=(address, desk), daemon=True).start()
            process.wait()
    finally:
        os.unlink(address)


if __name__ == "__main__":
    main(*sys.argv[1:])
