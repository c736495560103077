"""Keeps the sessions of one host process whose hooks are commands, and ends when that process does.

`relay` starts it, with the listening socket as its standard input.
"""

import os
import socket
import sys
import threading
from contextlib import closing, suppress

import psutil

from tenfour.hosts import host as hosts
from tenfour.hosts.desk import Desk


def _accept(listener: socket.socket, desk: Desk) -> None:
    while True:
        connection, _ = listener.accept()
        threading.Thread(target=desk.serve, args=(connection,), daemon=True).start()


def main(name: str, pid: str) -> None:
    host, listener = hosts.load(name), socket.socket(fileno=sys.stdin.fileno())
    try:
        process = psutil.Process(int(pid))
        with suppress(psutil.AccessDenied):  # An MCP server, which may have started this, is given little.
            os.environ.update(process.environ() | dict(os.environ))
        assert host.hooked
        with closing(host.hooked()(host, process)) as desk:
            desk.start()
            threading.Thread(target=_accept, args=(listener, desk), daemon=True).start()
            process.wait()
    finally:
        os.unlink(listener.getsockname())


if __name__ == "__main__":
    main(*sys.argv[1:])
