"""The command that a host's hooks run. It passes the event to the hook server, and prints the reply.

It runs as a script for every event, so it imports almost nothing. It never makes the host fail.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Protocol

    class RelaySocket(Protocol):
        """A connection to a hook server: a socket or, on Windows, a named pipe."""

        def settimeout(self, seconds: float, /) -> None: ...
        def recv(self, most: int, /) -> bytes: ...
        def sendall(self, data: bytes, /) -> None: ...
        def shutdown(self, how: int, /) -> None: ...
        def close(self) -> None: ...


TIMEOUT_SECONDS = 15.0  # Longer than the store waits for its lock, so that its own explanation arrives.
HOOK, TOOL, TAKEN = b"h", b"t", b"!"
# glibc would keep a heap for each of the hook server's threads, which adds up to 2 MB as they take turns.
SERVER_VARIABLES = {"MALLOC_ARENA_MAX": "1"}


def send(connection: "RelaySocket", data: bytes) -> None:
    connection.sendall(len(data).to_bytes(4) + data)


def receive(connection: "RelaySocket") -> bytes:
    return _exactly(connection, int.from_bytes(_exactly(connection, 4)))


def _exactly(connection: "RelaySocket", length: int) -> bytes:
    data = bytearray()
    while len(data) < length:
        if not (part := connection.recv(min(length - len(data), 1 << 16))):
            raise ConnectionError("its helper process has stopped")
        data += part
    return bytes(data)


if sys.platform == "win32":
    from tenfour.hosts.relay_windows import accept_connections as accept_connections
    from tenfour.hosts.relay_windows import connect as connect
    from tenfour.system.programs import caller_pid as caller_pid
else:
    from _socket import AF_UNIX, socket
    from errno import EAGAIN

    caller_pid = os.getppid

    def connect(host: str, pid: int) -> socket:
        """Connect to that host process's hook server, starting it if needed. This changes the folder."""
        home = os.path.abspath(os.path.expanduser(os.environ.get("TENFOUR_HOME") or "~/.tenfour"))
        os.environ["TENFOUR_HOME"] = home
        for folder in (home, f"{home}/hosts"):
            os.makedirs(folder, 0o700, exist_ok=True)
            if os.stat(folder).st_uid != os.geteuid():
                raise PermissionError(f"{folder} belongs to another user")
        os.chdir(folder)  # A socket's path may be only about 100 bytes long.
        return _try_connect(f"{host}{pid}") or _start_server(host, pid)

    def _try_connect(name: str) -> socket | None:
        connection = socket(AF_UNIX)
        connection.settimeout(TIMEOUT_SECONDS)
        if (error_number := connection.connect_ex(name)) == 0:
            connection.settimeout(None)
            return connection
        connection.close()
        if error_number == EAGAIN:  # Its queue is full.
            raise TimeoutError("its helper process does not answer")
        return None

    def _start_server(host: str, pid: int) -> socket:
        import fcntl
        import subprocess

        name = f"{host}{pid}"
        with open("start.lock", "w", opener=lambda path, flags: os.open(path, flags, 0o600)) as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if connection := _try_connect(name):
                return connection
            if os.path.lexists(name):
                os.unlink(name)
            # Bound here and handed down, so that callers can queue while the hook server starts.
            listener, connection = socket(AF_UNIX), socket(AF_UNIX)
            listener.bind(name)
            listener.listen(128)
            connection.connect(name)
            subprocess.Popen(
                [sys.executable, "-E", "-P", "-m", "tenfour.hosts.hook_server", host, str(pid)],
                env=os.environ | SERVER_VARIABLES,
                stdin=listener.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
            listener.close()
            return connection

    def accept_connections(name: str) -> "Iterator[socket]":
        """Yield each connection to the hook server, whose standard input is the listening socket."""
        from socket import socket

        from tenfour.system import standard_streams

        listener = socket(fileno=standard_streams.reserve_input().fileno())  # No child may keep it open.
        while True:
            yield listener.accept()[0]


def _tell(problem: str) -> None:
    """Print a reply that the host shows to the user."""
    import json

    words = f"{problem} Run `tenfour doctor`."
    with open(os.path.join(os.path.dirname(__file__), sys.argv[1], "facts.json"), "rb") as file:
        as_progress = json.load(file).get("shows_only_progress")
    print(json.dumps({"type": "progress", "message": words} if as_progress else {"systemMessage": words}))


def main() -> None:
    event = sys.stdin.buffer.read()
    try:
        # A plugin that has a process of its own gives the host's process id.
        connection = connect(sys.argv[1], int(sys.argv[2]) if sys.argv[2:] else caller_pid())
        connection.settimeout(TIMEOUT_SECONDS)
        send(connection, HOOK + event)
        sys.stdout.buffer.write(receive(connection))
        sys.stdout.buffer.flush()
    except OSError as error:
        if isinstance(error, TimeoutError):  # It may have worked until now.
            _tell("Tenfour did not answer in time, so the session went on without mail and guards.")
        elif b'"SessionStart"' in event:  # Once for each conversation is enough.
            _tell(f"Tenfour is not working ({error}).")
    else:
        try:  # noqa: SIM105
            connection.sendall(TAKEN)
        except OSError:
            pass


if __name__ == "__main__":
    main()
