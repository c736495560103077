"""Carries JSON-RPC on standard input and output, one message a line.

Calls run in order, except that later calls go ahead while an earlier one waits.
"""

import json
import logging
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import BinaryIO, TextIO

from tenfour.config.limits import CALL_BYTES
from tenfour.errors import TooLarge
from tenfour.rpc import jsonrpc
from tenfour.system import standard_streams

LineHandler = Callable[[bytes, Callable[[], None]], None]
"""It takes a line, and a function to call if it begins to wait, so that the next line is read."""

log = logging.getLogger(__name__)


class LineTransport:
    """Takes over standard input, and writes whole lines to the output from any thread."""

    def __init__(self, output: TextIO) -> None:
        self._input, self._output = standard_streams.reserve_input(), output
        self._writing = threading.Lock()

    def serve(self, handle: LineHandler, *, on_end: Callable[[], None]) -> None:
        """Handle each line in a thread. When the input ends, `on_end` must end the calls that wait."""
        with ThreadPoolExecutor(max_workers=sys.maxsize) as calls:
            try:
                for line in _lines(self._input):
                    if line is None:
                        self.write(jsonrpc.error_reply(None, TooLarge()))
                        continue
                    done_or_waiting = threading.Event()
                    calls.submit(_run, handle, line, done_or_waiting.set)
                    done_or_waiting.wait()
            finally:
                on_end()

    def write(self, message: object) -> bool:
        return self.write_line(json.dumps(message))

    def write_line(self, line: str) -> bool:
        """Write the line, and return whether that worked."""
        with self._writing, suppress(OSError):
            print(line, file=self._output, flush=True)
            return True
        return False


def _run(handle: LineHandler, line: bytes, on_wait: Callable[[], None]) -> None:
    try:
        handle(line, on_wait)
    except Exception:  # The thread pool would hide it.
        log.exception("Finishing a call failed")
    finally:
        on_wait()


def _lines(given: BinaryIO) -> Iterator[bytes | None]:
    """Yield each line that is not blank, or None in place of one that is too long."""
    while line := given.readline(CALL_BYTES):
        if len(line) == CALL_BYTES and not line.endswith(b"\n"):
            while line and not line.endswith(b"\n"):
                line = given.readline(CALL_BYTES)
            yield None
        elif line.strip():
            yield line
