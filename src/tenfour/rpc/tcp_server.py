"""The listening socket, and the bounds on those who connect to it."""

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
    try:
        parts = urlsplit(f"//{':' * typed.strip().isdecimal()}{typed.strip()}")
        if parts.path or parts.query or parts.username:
            raise ValueError
        return parts.hostname or HOST, PORT if parts.port is None else parts.port
    except ValueError:
        raise Invalid(f"{typed!r:.80} is not an address. Write HOST:PORT, such as {HOST}:{PORT}.") from None


def bind(typed: str) -> socket.socket:
    host, port = parse_address(typed)
    try:
        made = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, UnicodeError) as error:
        raise TenfourError(f"Cannot listen on {host}:{port} ({error}). Choose another address.") from None
    made.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return made


def url_of(listening: socket.socket, *, is_secure: bool = False) -> str:
    host, port = listening.getsockname()[:2]
    return f"http{'s' * is_secure}://{f'[{host}]' if ':' in host else host}:{port}"


class _BoundedProtocol(H11Protocol):
    """Uvicorn would wait for ever on a client that sends half a request, or reads none of a reply."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._watch = self.loop.call_later(TIMEOUT_SECONDS, self._look, 0, None)
        if len(self.connections) > MAX_CONNECTIONS:
            transport.write(_FULL)
            transport.close()

    def _look(self, was_unsent: int, earlier: object) -> None:
        """It goes on after an upgrade to WebSocket, where only the unsent bytes count."""
        is_http, cycle = self.transport.get_protocol() is self, self.cycle
        is_owed = is_http and (cycle is None or cycle.response_complete or cycle.more_body)
        unsent = self.transport.get_write_buffer_size()
        if (unsent == was_unsent if unsent else is_owed and cycle is earlier) or self._is_shut(unsent):
            self.transport.abort()
        else:
            self._watch = self.loop.call_later(TIMEOUT_SECONDS, self._look, unsent, cycle)

    def _is_shut(self, unsent: int) -> bool:
        return self.transport.is_closing() and not unsent

    def connection_lost(self, exc: Exception | None) -> None:
        self._watch.cancel()
        super().connection_lost(exc)


class TcpServer(uvicorn.Server):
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
    """Until SIGINT or SIGTERM. Give `Service.dismiss_all` as `on_stop`, so that open streams end at once."""
    TcpServer(app, on_stop).run([listening])
