"""Keeps the sessions of one host process whose hooks are commands, and ends when that process does.

`relay` starts it, in the folder where its address is.
"""

import logging
import os
import sys
import threading
from collections.abc import Callable
from contextlib import closing, suppress

import psutil

from tenfour.config import log_file
from tenfour.hosts import registry, relay
from tenfour.hosts.request_handler import RequestHandler

log = logging.getLogger("tenfour.hosts.hook_server")


def _accept(address: str, handler: RequestHandler) -> None:
    for connection in relay.callers(address):
        threading.Thread(target=handler.serve, args=(connection,), daemon=True).start()


def _until_one_ends(*jobs: Callable[[], object]) -> None:
    ended = threading.Event()

    def run(job: Callable[[], object]) -> None:
        try:
            job()
        except Exception as error:
            log.error("The hook server failed", exc_info=error)
        finally:
            ended.set()

    for job in jobs:
        threading.Thread(target=run, args=(job,), daemon=True).start()
    ended.wait()


def main(name: str, pid: str) -> None:
    log_file.start("hook-server")
    host, address = registry.load(name), f"{name}{pid}"
    try:
        process = psutil.Process(int(pid))
        with suppress(psutil.AccessDenied):  # An MCP server, which may have started this, is given little.
            os.environ.update(process.environ() | dict(os.environ))
        assert host.hooked
        with closing(host.hooked()(host, process)) as handler:
            handler.start()
            # If it can accept no more, it must end, so that callers start another instead of queuing.
            _until_one_ends(lambda: _accept(address, handler), process.wait)
    except psutil.NoSuchProcess:
        pass  # The host has ended already.
    finally:
        os.unlink(address)


if __name__ == "__main__":
    main(*sys.argv[1:])
