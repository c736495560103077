"""The way from a relay to its attendant on Windows: a named pipe, whose name is in a file in the home."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

from tenfour.config import home as homes
from tenfour.errors import StoreError
from tenfour.system import FileLock, named_pipes, programs

assert sys.platform == "win32"

TIMEOUT_SECONDS = 15.0


def connect(host: str, pid: int) -> named_pipes.Pipe:
    """To the attendant of that host process, which is started if need be."""
    home = homes.locate()
    os.environ["TENFOUR_HOME"] = str(home)
    try:
        homes.prepare(home, home / "hosts")
    except StoreError as error:
        raise PermissionError(error) from None
    address = home / "hosts" / f"{host}{pid}"
    return _dial(address) or _start(address, host, pid)


def _dial(address: Path) -> named_pipes.Pipe | None:
    with suppress(FileNotFoundError):
        return named_pipes.connect(address.read_text("ascii"), TIMEOUT_SECONDS)
    return None


def _start(address: Path, host: str, pid: int) -> named_pipes.Pipe:
    with closing(FileLock(address.with_name("start.lock"), TIMEOUT_SECONDS)) as lock, lock:
        if connection := _dial(address):
            return connection
        address.write_text(os.urandom(16).hex(), "ascii")
        command, null = [sys.executable, "-E", "-P", "-m", "tenfour.hosts.hook_server"], subprocess.DEVNULL
        programs.detach([*command, host, str(pid)], cwd=address.parent, stdin=null, stdout=null, stderr=null)
        give_up = time.monotonic() + TIMEOUT_SECONDS
        while not (connection := _dial(address)):
            if time.monotonic() > give_up:
                raise TimeoutError("its helper process did not start")
            time.sleep(0.02)
        return connection


def callers(name: str) -> Iterator[named_pipes.Pipe]:
    """For the attendant, whose current folder holds the file."""
    return iter(named_pipes.PipeServer(Path(name).read_text("ascii")).accept, None)
