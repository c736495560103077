"""Writes to another program's Unix socket or, on Windows, its named pipe."""

import socket
import sys

TIMEOUT_SECONDS = 5.0


def send_to_socket(address: str, data: bytes) -> None:
    if sys.platform == "win32":
        with open(address, "r+b", buffering=0) as pipe:
            pipe.write(data)
    else:
        with socket.socket(socket.AF_UNIX) as inbox:
            inbox.settimeout(TIMEOUT_SECONDS)
            inbox.connect(address)
            inbox.sendall(data)
