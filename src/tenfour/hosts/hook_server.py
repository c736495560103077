"""The hook server, which keeps the sessions of one host process whose hooks are commands.

The relay starts it, in the folder that holds its socket. It ends when the host's process does.
"""

import logging
import os
import sys
import threading
from collections.abc import Callable
from contextlib import closing, suppress

import psutil

from tenfour.api import housekeeping
from tenfour.config import log_file
from tenfour.hosts import registry, relay
from tenfour.hosts.request_handler import RequestHandler

log = logging.getLogger("tenfour.hosts.hook_server")


def _accept(address: str, handler: RequestHandler) -> None:
    for connection in relay.accept_connections(address):
        threading.Thread(target=handler.serve, args=(connection,), daemon=True).start()


def _until_one_ends(*jobs: Callable[[], object]) -> None:
    """Run each job in a thread, and return as soon as one of them ends."""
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
    """Serve the host of that name and process id."""
    log_file.start("hook-server")
    housekeeping.keep_process_light()
    host, address = registry.load(name), f"{name}{pid}"
    for variable in relay.SERVER_VARIABLES:  # They are not for the programs that this starts.
        os.environ.pop(variable, None)
    try:
        process = psutil.Process(int(pid))
        with suppress(psutil.AccessDenied):  # An MCP server, which may have started this, is given little.
            os.environ.update(process.environ() | dict(os.environ))
        with closing(registry.hook_handler(name)(host, process)) as handler:
            handler.start()
            # If it can accept no more, it must end, so that callers start another instead of queuing.
            _until_one_ends(lambda: _accept(address, handler), process.wait)
    except psutil.NoSuchProcess:
        pass  # The host has ended already.
    finally:
        os.unlink(address)


if __name__ == "__main__":
    main(*sys.argv[1:])
