"""Windows's named pipes, which only this user can open, and only from this machine."""

import _winapi
import math
import sys
import time
from contextlib import suppress

import win32con
import win32pipe

from tenfour.system import windows_security

assert sys.platform == "win32"

_BUFFER = 1 << 16
_NO_IMPERSONATION = 0x100000  # SECURITY_SQOS_PRESENT, at the anonymous level.


def _address(name: str) -> str:
    return rf"\\.\pipe\tenfour-{name}"


def create(name: str, *, alone: bool = False) -> int:
    """Create a pipe and return the server's handle. With `alone`, it takes one client at a time."""
    mode = win32pipe.PIPE_ACCESS_DUPLEX | win32con.FILE_FLAG_OVERLAPPED
    instances = 1 if alone else win32pipe.PIPE_UNLIMITED_INSTANCES
    with windows_security.AsOSError():
        pipe = win32pipe.CreateNamedPipe(
            _address(name),
            mode,
            win32pipe.PIPE_REJECT_REMOTE_CLIENTS,
            instances,
            _BUFFER,
            _BUFFER,
            0,
            windows_security.private(),
        )
    return int(pipe.Detach())


def open_client(name: str) -> int:
    """Open a pipe and return the client's handle."""
    rights = win32con.GENERIC_READ | win32con.GENERIC_WRITE
    flags = win32con.FILE_FLAG_OVERLAPPED | _NO_IMPERSONATION
    return _winapi.CreateFile(_address(name), rights, 0, _winapi.NULL, win32con.OPEN_EXISTING, flags, 0)


def disconnect(pipe: int) -> None:
    with windows_security.AsOSError():
        win32pipe.DisconnectNamedPipe(pipe)


def milliseconds(seconds: float) -> int:
    return _winapi.INFINITE if seconds == math.inf else math.ceil(max(seconds, 0) * 1000)


def is_done(operation: "_winapi.Overlapped", seconds: float) -> bool:
    """Wait for an operation to finish. This is the only kind of wait that Ctrl-C can interrupt."""
    return _winapi.WaitForMultipleObjects([operation.event], False, milliseconds(seconds)) == 0


class Pipe:
    """One end of a connection, with the methods of a socket. One thread may read while another writes."""

    def __init__(self, handle: int) -> None:
        self._handle = handle
        self._timeout = math.inf
        self._reading: _winapi.Overlapped | None = None

    def settimeout(self, seconds: float) -> None:
        self._timeout = seconds

    def recv(self, size: int) -> bytes:
        try:
            self._reading = reading = _winapi.ReadFile(self._handle, size, overlapped=True)[0]
            self._finish(reading)
        except BrokenPipeError:
            return b""
        return reading.getbuffer() or b""

    def sendall(self, data: bytes) -> None:
        self._finish(_winapi.WriteFile(self._handle, data, overlapped=True)[0])

    def _finish(self, operation: "_winapi.Overlapped") -> None:
        if not (in_time := is_done(operation, self._timeout)):
            operation.cancel()
        operation.GetOverlappedResult(True)
        if not in_time:
            raise TimeoutError("timed out")

    def shutdown(self, _how: int) -> None:
        if self._reading:
            self._reading.cancel()

    def close(self) -> None:
        handle, self._handle = self._handle, _winapi.NULL  # Its number may soon be another's.
        if handle:
            _winapi.CloseHandle(handle)


def connect(name: str, timeout: float) -> Pipe:
    """Connect to this user's pipe. Raise FileNotFoundError if nobody listens."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            pipe = Pipe(handle := open_client(name))
            break
        except OSError as error:  # A listener is busy from one caller's arrival until its next `accept`.
            if error.winerror != _winapi.ERROR_PIPE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.005)
    if not windows_security.is_mine(handle):  # Any user may take a name that is free.
        pipe.close()
        raise FileNotFoundError(name)
    return pipe


class PipeServer:
    """Accepts connections on a named pipe."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._next = create(name)

    def accept(self) -> Pipe:
        with suppress(BrokenPipeError):  # The caller has been and gone, which its reader will find.
            is_done(_winapi.ConnectNamedPipe(self._next, overlapped=True), math.inf)
        taken, self._next = self._next, create(self._name)
        return Pipe(taken)
