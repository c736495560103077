"""The process that runs one launch of a worker, started as `tenfour _worker`.

It reads a `LaunchRequest` as one line of JSON, and prints a `LaunchResult` as one. If its standard input
closes, its launcher has died, and it kills the worker.
"""

import json
import logging
import os
import subprocess
import sys
import threading
from collections.abc import Callable
from dataclasses import asdict
from tempfile import TemporaryFile
from typing import IO

import psutil

from tenfour.config import limits, log_file
from tenfour.system import process_tree, programs
from tenfour.workers.headless_turn import HeadlessTurn
from tenfour.workers.launching import HostConversation, LaunchRequest, Worker

EXIT_TIMEOUT = 2.0  # Seconds that a host's children get to exit by themselves after it has.

log = logging.getLogger(__name__)


def _kill_worker() -> None:
    process_tree.kill(os.environ[process_tree.MARKER], os.getpid())


def _clean_up_after(host: subprocess.Popen[bytes]) -> None:
    """Once the host has exited, kill what it left running, which would hold its output open."""
    host.wait()
    psutil.wait_procs(process_tree.find(os.environ[process_tree.MARKER], os.getpid()), EXIT_TIMEOUT)
    _kill_worker()


def _read_output(turn: HeadlessTurn, output: IO[bytes]) -> None:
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
            cleaner = threading.Thread(target=_clean_up_after, args=(host,), daemon=True)
            cleaner.start()
            _read_output(turn, host.stdout)
            if turn.is_over:
                _kill_worker()
            cleaner.join()
        stderr.seek(max(stderr.seek(0, os.SEEK_END) - 4_000, 0))
        log.info("The worker exited with status %s", host.returncode)
        turn.finish(host.returncode, stderr.read().decode(errors="replace"))


def main(turn_class_of: Callable[[str], type[HeadlessTurn]]) -> int:
    """Run the launch that standard input asks for. `turn_class_of` takes the name of a host."""
    log_file.start("worker")
    given = json.loads(sys.stdin.readline())
    request = LaunchRequest(
        Worker(**given["worker"]), given["prompt"], HostConversation(**given["conversation"])
    )
    threading.Thread(target=process_tree.kill_when_input_closes, args=(os.getpid(),), daemon=True).start()
    host = request.worker.host
    turn = turn_class_of(host)(request) if host else HeadlessTurn(request)
    try:
        _run(turn)
    except (OSError, ValueError) as error:
        log.warning("The worker could not run: %s", error)
        _kill_worker()
        turn.fail(str(error))
    print(json.dumps(asdict(turn.outcome)), flush=True)
    return 0
