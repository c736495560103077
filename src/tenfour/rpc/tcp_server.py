"""Listens on a TCP port with Uvicorn, and bounds the number and the slowness of its clients."""

import asyncio
import socket
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.h11_impl import H11Protocol

from tenfour.config import limits
from tenfour.errors import Invalid, TenfourError

HOST, PORT = "127.0.0.1", 8104
MAX_CONNECTIONS = 512
TIMEOUT_SECONDS = 30.0

_FULL = (
    b"HTTP/1.1 503 Service Unavailable\r\nRetry-After: 1\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
)


def parse_address(typed: str) -> tuple[str, int]:
    """Return the host and port in HOST:PORT, HOST or PORT, with defaults for what is left out."""
    address = typed.strip()
    try:
        parts = urlsplit(f"//:{address}" if address.isdecimal() else f"//{address}")
        if parts.path or parts.query or parts.username:
            raise ValueError
        return parts.hostname or HOST, PORT if parts.port is None else parts.port
    except ValueError:
        raise Invalid(f"{typed!r:.80} is not an address. Write HOST:PORT, such as {HOST}:{PORT}.") from None


def bind(typed: str) -> socket.socket:
    host, port = parse_address(typed)
    try:
        listening = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except (OSError, UnicodeError) as error:
        raise TenfourError(f"Cannot listen on {host}:{port} ({error}). Choose another address.") from None
    listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listening


def url_of(listening: socket.socket, *, is_secure: bool = False) -> str:
    host, port = listening.getsockname()[:2]
    scheme = "https" if is_secure else "http"
    return f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"


class _BoundedProtocol(H11Protocol):
    """Drops clients that send half a request or read no reply, on which Uvicorn would wait for ever."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._timer = self.loop.call_later(TIMEOUT_SECONDS, self._check_progress, 0, None)
        if len(self.connections) > MAX_CONNECTIONS:
            transport.write(_FULL)
            transport.close()

    def _check_progress(self, was_unsent: int, earlier_cycle: object) -> None:
        """Drop the connection if it has listening no progress since the last check.

        The checks go on after an upgrade to WebSocket, where only the unsent bytes count.
        """
        unsent = self.transport.get_write_buffer_size()
        if unsent:
            is_stalled = unsent == was_unsent
        else:
            is_stalled = self.transport.is_closing() or (self._awaits_input() and self.cycle is earlier_cycle)
        if is_stalled:
            self.transport.abort()
        else:
            self._timer = self.loop.call_later(TIMEOUT_SECONDS, self._check_progress, unsent, self.cycle)

    def _awaits_input(self) -> bool:
        """Say whether it is the HTTP client's turn to send a request, or the rest of one."""
        if self.transport.get_protocol() is not self:
            return False
        return self.cycle is None or self.cycle.response_complete or self.cycle.more_body

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)


class TcpServer(uvicorn.Server):
    """Serves an ASGI application, and calls `on_stop` before it waits for open connections to end."""

    def __init__(self, app: ASGIApp, on_stop: Callable[[], None], **tls: Any) -> None:
        self._on_stop = on_stop
        config = uvicorn.Config(
            app,
            http=_BoundedProtocol,
            ws="websockets-sansio",
            ws_max_size=limits.CALL_BYTES,
            ws_per_message_deflate=False,
            lifespan="off",
            log_config=None,  # Its errors go to our log.
            log_level="error",
            access_log=False,
            server_header=False,
            proxy_headers=False,
            timeout_keep_alive=int(TIMEOUT_SECONDS) or 1,
            timeout_graceful_shutdown=3,
            **tls,
        )
        try:
            config.load()
        except OSError as error:
            raise Invalid(f"The certificate or its key cannot be used ({error}). Give PEM files.") from None
        super().__init__(config)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._on_stop()
        await super().shutdown(sockets)


def run(app: ASGIApp, listening: socket.socket, on_stop: Callable[[], None] = lambda: None) -> None:
    """Serve until SIGINT or SIGTERM. Give `Dispatcher.disconnect_all` as `on_stop`, to end open streams."""
    TcpServer(app, on_stop).run([listening])
