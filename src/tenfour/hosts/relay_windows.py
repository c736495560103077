"""Connects the relay to its hook server on Windows, by a named pipe whose name is in a file in the home."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

from tenfour.config import home as homes
from tenfour.errors import StoreError
from tenfour.system import FileLock, programs, windows

assert sys.platform == "win32"

TIMEOUT_SECONDS = 15.0


def connect(host: str, pid: int) -> windows.Pipe:
    """Connect to that host process's hook server, starting it if needed."""
    home = homes.locate()
    os.environ["TENFOUR_HOME"] = str(home)
    try:
        homes.prepare(home, home / "hosts")
    except StoreError as error:
        raise PermissionError(error) from None
    address = home / "hosts" / f"{host}{pid}"
    return _try_connect(address) or _start_server(address, host, pid)


def _try_connect(address: Path) -> windows.Pipe | None:
    with suppress(FileNotFoundError):
        return windows.connect_pipe(address.read_text("ascii"), TIMEOUT_SECONDS)
    return None


def _start_server(address: Path, host: str, pid: int) -> windows.Pipe:
    with closing(FileLock(address.with_name("start.lock"), TIMEOUT_SECONDS)) as lock, lock:
        if connection := _try_connect(address):
            return connection
        address.write_text(os.urandom(16).hex(), "ascii")
        command, null = [sys.executable, "-E", "-P", "-m", "tenfour.hosts.hook_server"], subprocess.DEVNULL
        programs.detach([*command, host, str(pid)], cwd=address.parent, stdin=null, stdout=null, stderr=null)
        give_up = time.monotonic() + TIMEOUT_SECONDS
        while not (connection := _try_connect(address)):
            if time.monotonic() > give_up:
                raise TimeoutError("its helper process did not start")
            time.sleep(0.02)
        return connection


def accept_connections(name: str) -> Iterator[windows.Pipe]:
    """Yield each connection to the hook server. The file with the pipe's name is in the current folder."""
    return iter(windows.PipeServer(Path(name).read_text("ascii")).accept, None)
