"""The client's end of a WebSocket (RFC 6455) on a local socket, which is how Codex's app server listens.

The hook server keeps this open for as long as Codex runs. The `websockets` package would add 8 MB to it, for
TLS, proxies and extensions, none of which a local socket has.
"""

import os
import socket
import struct
import threading
from base64 import b64encode
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import cycle

OPEN_SECONDS = 10

_TEXT, _CLOSE, _PING, _PONG = 0x1, 0x8, 0x9, 0xA
_IS_LAST = _IS_MASKED = 0x80
_TWO_BYTE_LENGTH, _EIGHT_BYTE_LENGTH = 126, 127


class LocalWebSocket:
    """One thread receives, and any may send. Each method raises OSError once the connection is lost."""

    def __init__(self, path: str) -> None:
        self._sending = threading.Lock()
        with ExitStack() as opened:
            self._socket = opened.enter_context(socket.socket(socket.AF_UNIX))
            self._incoming = opened.enter_context(self._socket.makefile("rb"))
            self._socket.settimeout(OPEN_SECONDS)
            self._socket.connect(path)
            self._upgrade()
            self._socket.settimeout(None)
            self._opened = opened.pop_all()

    def _upgrade(self) -> None:
        self._socket.sendall(
            b"GET / HTTP/1.1\r\nHost: localhost\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
            b"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: %s\r\n\r\n" % b64encode(os.urandom(16))
        )
        if not self._incoming.readline().startswith(b"HTTP/1.1 101"):
            raise ConnectionError("it refused the WebSocket")
        while self._incoming.readline().strip():
            pass  # The hash in these headers guards against a cache on the way, and there is none.

    def send(self, text: str) -> None:
        self._send_frame(_TEXT, text.encode())

    def messages(self) -> Iterator[bytes]:
        """Yield each message until the server ends the connection, and then close it."""
        with self._opened:
            parts: list[bytes] = []
            while True:
                is_last, opcode, payload = self._receive_frame()
                if opcode == _CLOSE:
                    self._send_frame(_CLOSE, b"")
                    return
                if opcode == _PING:
                    self._send_frame(_PONG, payload)
                elif opcode != _PONG:
                    parts.append(payload)
                    if is_last:
                        yield b"".join(parts)
                        parts = []

    def _send_frame(self, opcode: int, payload: bytes) -> None:
        first, length = _IS_LAST | opcode, len(payload)
        if length < _TWO_BYTE_LENGTH:
            header = struct.pack("!BB", first, _IS_MASKED | length)
        elif length < 1 << 16:
            header = struct.pack("!BBH", first, _IS_MASKED | _TWO_BYTE_LENGTH, length)
        else:
            header = struct.pack("!BBQ", first, _IS_MASKED | _EIGHT_BYTE_LENGTH, length)
        mask = os.urandom(4)
        masked = bytes(byte ^ key for byte, key in zip(payload, cycle(mask)))
        with self._sending:
            self._socket.sendall(header + mask + masked)

    def _receive_frame(self) -> tuple[bool, int, bytes]:
        """Return whether the next frame ends its message, its opcode and its payload. No server masks one."""
        first, length = self._read(2)
        if length == _TWO_BYTE_LENGTH:
            length = int.from_bytes(self._read(2))
        elif length == _EIGHT_BYTE_LENGTH:
            length = int.from_bytes(self._read(8))
        return bool(first & _IS_LAST), first & 0x0F, self._read(length)

    def _read(self, length: int) -> bytes:
        data = self._incoming.read(length)
        if len(data) < length:
            raise ConnectionError("it closed the WebSocket")
        return data
