"""The Windows side of `system`: access lists, named pipes, locks, listeners and syncing.

Files and pipes are kept private by access lists that name only the user's SID. A pipe can be opened only from
this machine.
"""

import _winapi
import math
import os
import sys
import time
from contextlib import suppress
from functools import cache
from io import FileIO
from pathlib import Path
from typing import Any

import pywintypes
import win32api
import win32con
import win32event
import win32file
import win32pipe
import win32security as security
import winerror

assert sys.platform == "win32"

PRIVATE_FOLDER = 0o777  # So that it inherits the home's list. For 0o700, Python would write its own.

_BUFFER = 1 << 16
_NO_IMPERSONATION = 0x100000  # SECURITY_SQOS_PRESENT, at the anonymous level.
_OWNER, _LIST = security.OWNER_SECURITY_INFORMATION, security.DACL_SECURITY_INFORMATION
# The system and the administrators, who are like root; and two names for a file's owner.
_HARMLESS = ("S-1-5-18", "S-1-5-32-544", "S-1-3-0", "S-1-3-4")


class AsOSError:
    """A context in which pywin32's errors become the ones that the rest of Tenfour explains."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        if isinstance(error, pywintypes.error):
            raise OSError(0, error.strerror, None, error.winerror) from None


@cache
def _identities() -> tuple[str, str]:
    """Return the SIDs of the user and of the owner of new files, which differ in an elevated process."""
    token = security.OpenProcessToken(win32api.GetCurrentProcess(), security.TOKEN_QUERY)
    user, _ = security.GetTokenInformation(token, security.TokenUser)
    owner = security.GetTokenInformation(token, security.TokenOwner)
    return security.ConvertSidToStringSid(user), security.ConvertSidToStringSid(owner)


def user_sid() -> str:
    return _identities()[0]


def _descriptor(inheritance: str) -> Any:
    return security.ConvertStringSecurityDescriptorToSecurityDescriptor(
        f"O:{user_sid()}D:P(A;{inheritance};FA;;;{user_sid()})", security.SDDL_REVISION_1
    )


def private_attributes() -> Any:
    """Return the security attributes for a new object that only this user may open."""
    attributes = pywintypes.SECURITY_ATTRIBUTES()
    attributes.SECURITY_DESCRIPTOR = _descriptor("")
    attributes.bInheritHandle = False
    return attributes


def is_mine(what: Path | int) -> bool:
    """Return whether this user owns a path, or the pipe behind a handle."""
    with AsOSError():
        if isinstance(what, Path):
            found = security.GetNamedSecurityInfo(str(what), security.SE_FILE_OBJECT, _OWNER)
        else:
            found = security.GetSecurityInfo(what, security.SE_KERNEL_OBJECT, _OWNER)
        return security.ConvertSidToStringSid(found.GetSecurityDescriptorOwner()) in _identities()


def make_private(folder: Path) -> None:
    """Make a folder private, and with it everything that is created there later."""
    with AsOSError():
        for part in (_LIST, _OWNER):  # The list comes first, since it grants the right to set the owner.
            security.SetFileSecurity(str(folder), part, _descriptor("OICI"))


def is_exposed(path: Path) -> bool:
    with AsOSError():
        found = security.GetNamedSecurityInfo(str(path), security.SE_FILE_OBJECT, _LIST)
    if (entries := found.GetSecurityDescriptorDacl()) is None:  # No list lets everyone in.
        return True
    return any(
        kind == security.ACCESS_ALLOWED_ACE_TYPE
        and security.ConvertSidToStringSid(sid) not in (user_sid(), *_HARMLESS)
        for (kind, _), *_, sid in map(entries.GetAce, range(entries.GetAceCount()))
    )


def privacy_command(paths: list[Path]) -> str:
    home = paths[0] if paths[0].is_dir() else paths[0].parent
    grant = f'icacls "{home}" /inheritance:r /grant:r "*{user_sid()}:(OI)(CI)F"'
    return f'icacls "{home}" /reset /t, and then: {grant}'


def _pipe_address(name: str) -> str:
    return rf"\\.\pipe\tenfour-{name}"


def create_pipe(name: str, *, alone: bool = False) -> int:
    """Create a pipe and return the server's handle. With `alone`, it takes one client at a time."""
    mode = win32pipe.PIPE_ACCESS_DUPLEX | win32con.FILE_FLAG_OVERLAPPED
    instances = 1 if alone else win32pipe.PIPE_UNLIMITED_INSTANCES
    with AsOSError():
        pipe = win32pipe.CreateNamedPipe(
            _pipe_address(name),
            mode,
            win32pipe.PIPE_REJECT_REMOTE_CLIENTS,
            instances,
            _BUFFER,
            _BUFFER,
            0,
            private_attributes(),
        )
    return int(pipe.Detach())


def open_pipe(name: str) -> int:
    """Open a pipe and return the client's handle."""
    rights = win32con.GENERIC_READ | win32con.GENERIC_WRITE
    flags = win32con.FILE_FLAG_OVERLAPPED | _NO_IMPERSONATION
    return _winapi.CreateFile(_pipe_address(name), rights, 0, _winapi.NULL, win32con.OPEN_EXISTING, flags, 0)


def disconnect_pipe(pipe: int) -> None:
    with AsOSError():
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


def connect_pipe(name: str, timeout: float) -> Pipe:
    """Connect to this user's pipe. Raise FileNotFoundError if nobody listens."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            pipe = Pipe(handle := open_pipe(name))
            break
        except OSError as error:  # A listener is busy from one caller's arrival until its next `accept`.
            if error.winerror != _winapi.ERROR_PIPE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.005)
    if not is_mine(handle):  # Any user may take a name that is free.
        pipe.close()
        raise FileNotFoundError(name)
    return pipe


class PipeServer:
    """Accepts connections on a named pipe."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._next = create_pipe(name)

    def accept(self) -> Pipe:
        with suppress(BrokenPipeError):  # The caller has been and gone, which its reader will find.
            is_done(_winapi.ConnectNamedPipe(self._next, overlapped=True), math.inf)
        taken, self._next = self._next, create_pipe(self._name)
        return Pipe(taken)


class FileLock:
    """An exclusive lock whose waiters queue in the kernel. SQLite's own busy handler can starve one."""

    def __init__(self, path: Path, timeout: float) -> None:
        self._timeout = timeout
        # The mutex is named for the file's identity, which every spelling of its path shares.
        with path.open("ab") as file, AsOSError():
            identity = os.fstat(file.fileno()).st_ino
            name = rf"Global\tenfour-{user_sid()}-{identity}"
            self._mutex: Any = win32event.CreateMutex(private_attributes(), False, name)

    def __enter__(self) -> None:
        """Wait for the lock. Windows passes it on if its holder dies."""
        waited = win32event.WaitForSingleObject(self._mutex, milliseconds(self._timeout))
        if waited == win32event.WAIT_TIMEOUT:
            raise TimeoutError

    def __exit__(self, *_: object) -> None:
        win32event.ReleaseMutex(self._mutex)

    def close(self) -> None:
        self._mutex.Close()


class LivenessLock:
    """A file that is open for writing until it is closed, or its process ends."""

    def __init__(self, path: Path) -> None:
        self._path = path
        for _ in range(100):
            with suppress(PermissionError):  # A dead one had this name, and somebody is looking at it.
                self._file = FileIO(path, "a")
                return
            time.sleep(0.01)
        self._file = FileIO(path, "a")

    def close(self) -> None:
        self._file.close()
        with suppress(OSError):
            self._path.unlink()


def is_held(path: str) -> bool:
    """Return whether a process holds this `LivenessLock`, by opening it in a mode that allows no writer."""
    sharing = win32con.FILE_SHARE_READ | win32con.FILE_SHARE_DELETE
    try:
        with AsOSError():
            win32file.CreateFile(
                path, win32con.GENERIC_READ, sharing, None, win32con.OPEN_EXISTING, 0, None
            ).Close()
    except (FileNotFoundError, PermissionError) as error:  # It may also be gone, or being deleted.
        return error.winerror == winerror.ERROR_SHARING_VIOLATION
    return False


class Listener:
    """A named pipe on which one process sleeps until a client connects. An empty file lists it."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._pipe = create_pipe(path.name, alone=True)
        self._connecting = _winapi.ConnectNamedPipe(self._pipe, overlapped=True)
        path.touch()

    def wait(self, seconds: float) -> bool:
        """Sleep for up to this long, and return whether a notification came."""
        if not is_done(self._connecting, seconds):
            return False
        disconnect_pipe(self._pipe)
        self._connecting = _winapi.ConnectNamedPipe(self._pipe, overlapped=True)
        return True

    def notify(self) -> None:
        notify_listener(str(self._path))

    def close(self) -> None:
        with suppress(OSError):
            self._path.unlink()
        self._connecting.cancel()
        _winapi.CloseHandle(self._pipe)


def notify_listener(path: str) -> None:
    with suppress(OSError):  # A busy pipe has already been notified.
        try:
            _winapi.CloseHandle(open_pipe(os.path.basename(path)))
        except FileNotFoundError:  # Its waiter is dead.
            os.unlink(path)


def is_stopped(pid: int) -> bool:
    """Return False, since no key suspends a program in a Windows console."""
    return False


def sync(file: FileIO) -> None:
    os.fsync(file)


def sync_folder(path: Path) -> None:
    """Do nothing. NTFS logs a rename, and the next sync of any file flushes that log."""
