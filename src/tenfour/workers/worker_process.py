"""Runs one turn of a worker: an order comes in on a line, and a report goes out on one.

If its standard input closes, whoever launched it has died, and it ends the worker.
"""

import json
import logging
import os
import subprocess
import sys
import threading
from dataclasses import asdict
from importlib import import_module
from tempfile import TemporaryFile
from typing import IO

import psutil

from tenfour.config import limits, log_file
from tenfour.system import process_tree, programs
from tenfour.workers.headless_turn import HeadlessTurn
from tenfour.workers.launching import HostConversation, LaunchRequest, Worker

GRACE = 2.0  # Seconds in which what a host started may notice its end, and tidy up.

log = logging.getLogger("tenfour.workers.worker_process")


def _end_worker() -> None:
    process_tree.kill(os.environ[process_tree.MARKER], os.getpid())


def _watch_launcher() -> None:
    os.read(sys.stdin.fileno(), 1)
    _end_worker()
    os._exit(1)


def _clear_up_after(host: subprocess.Popen[bytes]) -> None:
    """What it left running would otherwise hold its output open."""
    host.wait()
    psutil.wait_procs(process_tree.find(os.environ[process_tree.MARKER], os.getpid()), GRACE)
    _end_worker()


def _listen(turn: HeadlessTurn, output: IO[bytes]) -> None:
    while not turn.is_over and (line := output.readline(limits.OUTPUT_BYTES)):
        # A host's own words are mixed with its model's. All that a plain command prints is its answer.
        turn.on_line(line.decode(errors="replace" if turn.request.worker.host else "surrogateescape"))


def _run(turn: HeadlessTurn) -> None:
    with TemporaryFile() as given, TemporaryFile() as stderr:
        given.write(turn.input().encode(errors="replace"))
        given.seek(0)
        command = programs.runnable(turn.command())
        variables = os.environ | turn.variables()
        with subprocess.Popen(
            command, env=variables, stdin=given, stdout=subprocess.PIPE, stderr=stderr
        ) as host:
            assert host.stdout
            log.info("Launched %s as process %s", os.path.basename(command[0]), host.pid)
            clearing = threading.Thread(target=_clear_up_after, args=(host,), daemon=True)
            clearing.start()
            _listen(turn, host.stdout)
            if turn.is_over:
                _end_worker()
            clearing.join()
        stderr.seek(max(stderr.seek(0, os.SEEK_END) - 4_000, 0))
        log.info("The worker exited with status %s", host.returncode)
        turn.finish(host.returncode, stderr.read().decode(errors="replace"))


def main() -> None:
    log_file.start("worker")
    given = json.loads(sys.stdin.readline())
    request = LaunchRequest(
        Worker(**given["worker"]), given["prompt"], HostConversation(**given["conversation"])
    )
    threading.Thread(target=_watch_launcher, daemon=True).start()
    host = request.worker.host
    turn = (
        import_module(f"tenfour.hosts.{host}.headless").Headless(request) if host else HeadlessTurn(request)
    )
    try:
        _run(turn)
    except (OSError, ValueError) as error:
        log.warning("The worker could not run: %s", error)
        _end_worker()
        turn.fail(str(error))
    print(json.dumps(asdict(turn.outcome)), flush=True)


if __name__ == "__main__":
    main()
