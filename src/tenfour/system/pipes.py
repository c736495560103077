"""Windows's named pipes, open to this user alone and only from this machine."""

import _winapi
import math
import sys

import win32con
import win32pipe

from tenfour.system import access

assert sys.platform == "win32"

_BUFFER = 1 << 16
_NO_IMPERSONATION = 0x100000  # SECURITY_SQOS_PRESENT, at the anonymous level.


def _address(name: str) -> str:
    return rf"\\.\pipe\tenfour-{name}"


def create(name: str, *, alone: bool = False) -> int:
    """A server's end."""
    mode = win32pipe.PIPE_ACCESS_DUPLEX | win32con.FILE_FLAG_OVERLAPPED
    most = 1 if alone else win32pipe.PIPE_UNLIMITED_INSTANCES
    with access.AsOSError():
        pipe = win32pipe.CreateNamedPipe(
            _address(name),
            mode,
            win32pipe.PIPE_REJECT_REMOTE_CLIENTS,
            most,
            _BUFFER,
            _BUFFER,
            0,
            access.private(),
        )
    return int(pipe.Detach())


def dial(name: str) -> int:
    """A client's end."""
    rights = win32con.GENERIC_READ | win32con.GENERIC_WRITE
    flags = win32con.FILE_FLAG_OVERLAPPED | _NO_IMPERSONATION
    return _winapi.CreateFile(_address(name), rights, 0, _winapi.NULL, win32con.OPEN_EXISTING, flags, 0)


def disconnect(pipe: int) -> None:
    with access.AsOSError():
        win32pipe.DisconnectNamedPipe(pipe)


def milliseconds(seconds: float) -> int:
    return _winapi.INFINITE if seconds == math.inf else math.ceil(max(seconds, 0) * 1000)


def is_done(operation: "_winapi.Overlapped", seconds: float) -> bool:
    """Of Windows's waits, Ctrl-C ends only this one."""
    return _winapi.WaitForMultipleObjects([operation.event], False, milliseconds(seconds)) == 0
