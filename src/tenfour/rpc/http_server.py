"""Serves JSON-RPC over HTTP and WebSocket, MCP over HTTP, and streams of events as server-sent events.

`make_app` builds the routes. `TcpServer` serves them with Uvicorn, and bounds how many clients connect and
how long one may stall.
"""

import asyncio
import json
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager, suppress
from typing import Any, cast
from urllib.parse import urlsplit

import uvicorn
from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect, HTTPConnection, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route, WebSocketRoute
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocket, WebSocketDisconnect
from uvicorn.protocols.http.h11_impl import H11Protocol

from tenfour.config import limits
from tenfour.core.tokens import Grant
from tenfour.errors import Invalid, Refused, TenfourError, TooLarge
from tenfour.links import urls
from tenfour.remote.rpc_client import PROTOCOL
from tenfour.rpc import jsonrpc, openapi
from tenfour.rpc.call_handler import RpcReply
from tenfour.rpc.token_dispatcher import ClientConnection, Dispatcher, answer_in_thread, in_thread
from tenfour.structs import as_json
from tenfour.system import logs

HEADERS = {"Tenfour-Protocol": str(PROTOCOL), "Cache-Control": "no-store"}
KEEP_ALIVE_SECONDS = 15
HOST, PORT = "127.0.0.1", 8104
MAX_CONNECTIONS = 512
TIMEOUT_SECONDS = 30.0
WAS_RESET = "tenfour.was_reset"
"""A request's scope has this key once its connection has broken, as opposed to being closed."""

_FULL = (
    b"HTTP/1.1 503 Service Unavailable\r\nRetry-After: 1\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
)


def make_app(dispatcher: Dispatcher, *, is_loopback: bool) -> Starlette:
    """Return the ASGI application. With `is_loopback`, it answers only under a loopback name."""
    return Starlette(
        routes=[
            Route("/healthz", lambda _: JSONResponse({"ok": True, "protocol": PROTOCOL}, headers=HEADERS)),
            Route("/openapi.json", lambda _: JSONResponse(openapi.description())),
            Route("/rpc", _AuthenticatedEndpoint(dispatcher, _post_jsonrpc), methods=["POST"]),
            Route("/rpc/{method}", _AuthenticatedEndpoint(dispatcher, _post_method), methods=["POST"]),
            Route("/events", _AuthenticatedEndpoint(dispatcher, _get_events), methods=["GET"]),
            Route("/mcp", _AuthenticatedEndpoint(dispatcher, _post_mcp), methods=["POST"]),
            WebSocketRoute("/ws", _WebSocketEndpoint(dispatcher)),
        ],
        middleware=[Middleware(_SameOriginMiddleware, is_loopback=is_loopback)],
    )


def _json_response(body: object, status: int = 200) -> Response:
    headers = HEADERS | ({"WWW-Authenticate": "Bearer"} if status == 401 else {})
    return Response(json.dumps(body), status, headers, "application/json")


def _error_response(error: TenfourError, scope: Scope) -> Response:
    reply = jsonrpc.error_reply(None, error)
    return _json_response(
        reply if scope["path"] == "/rpc" else _without_envelope(reply), openapi.STATUSES.get(error.code, 500)
    )


def _without_envelope(reply: jsonrpc.Json) -> jsonrpc.Json:
    """Return an error reply in the form that `--json` prints."""
    details = dict(reply["error"].get("data", {}))
    code = details.pop("code", "failed" if reply["error"]["code"] == jsonrpc.INTERNAL_ERROR else "invalid")
    return details | {"error": {"code": code, "message": reply["error"]["message"]}}


class _SameOriginMiddleware:
    """Refuses pages of other sites, also when such a site has pointed its own name at this machine."""

    def __init__(self, app: ASGIApp, is_loopback: bool) -> None:
        self._app, self._is_loopback = app, is_loopback

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope) if "headers" in scope else None
        if headers and (
            reason := self._reason_to_refuse(headers.get("host", "").lower(), headers.get("origin"))
        ):
            await _error_response(Refused(reason), scope)(scope, receive, send)
        else:
            await self._app(scope, receive, send)

    def _reason_to_refuse(self, host: str, origin: str | None) -> str | None:
        if self._is_loopback and not urls.is_loopback(f"//{host}"):
            return "This server answers only as localhost. Use that name, or have your proxy send it as Host."
        if origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}"):
            return "This server answers no page of another origin. Call it from a program."
        return None


async def _authenticate(dispatcher: Dispatcher, connection: HTTPConnection) -> Grant:
    return await in_thread(dispatcher.authenticate, connection.headers.get("authorization", ""))


class _WebSocketEndpoint:
    """Serves a WebSocket. Calls run in order, except that later ones go ahead while an earlier one waits."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        websocket = WebSocket(scope, receive, send)
        with ExitStack() as opened:
            try:
                grant = await _authenticate(self._dispatcher, websocket)
                connection = opened.enter_context(self._dispatcher.connection(grant, persistent=True))
            except Exception as error:
                await websocket.send_denial_response(
                    _error_response(logs.as_failure("A WebSocket", error), scope)
                )
                return
            await websocket.accept()
            async with asyncio.TaskGroup() as calls:
                loop = asyncio.get_running_loop()
                reading = calls.create_task(self._read(websocket, connection, calls))
                connection.on_disconnect = lambda: loop.call_soon_threadsafe(reading.cancel)
        with suppress(RuntimeError, WebSocketDisconnect):
            await websocket.close(1008, "The token was revoked, or the server is stopping.")

    async def _read(
        self, websocket: WebSocket, connection: ClientConnection, calls: asyncio.TaskGroup
    ) -> None:
        async def reply_with(reply: RpcReply) -> bool:
            with suppress(RuntimeError, WebSocketDisconnect):
                if reply.message is not None:
                    await websocket.send_text(reply.text)
                return True
            return False

        def begin(data: bytes) -> asyncio.Event:
            loop, done_or_waiting = asyncio.get_running_loop(), asyncio.Event()

            def on_wait() -> None:
                loop.call_soon_threadsafe(done_or_waiting.set)

            task = calls.create_task(answer_in_thread(connection, data, reply_with, on_wait))
            task.add_done_callback(lambda _: done_or_waiting.set())
            return done_or_waiting

        try:
            while (message := await websocket.receive())["type"] == "websocket.receive":
                await begin(message.get("bytes") or (message.get("text") or "").encode()).wait()
        finally:
            connection.end()


class _AuthenticatedEndpoint:
    """Checks a request's token before its body is read, and turns any failure into a reply."""

    def __init__(
        self, dispatcher: Dispatcher, handle: Callable[[Request, ClientConnection, Send], Any]
    ) -> None:
        self._dispatcher, self._handle = dispatcher, handle

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        has_begun = False

        async def send_and_note(message: Message) -> None:
            nonlocal has_begun
            has_begun = True
            await send(message)

        try:
            with (
                self._dispatcher.connection(await _authenticate(self._dispatcher, request)) as connection,
                suppress(ClientDisconnect),
            ):
                await self._handle(request, connection, send_and_note)
        except Exception as error:
            failure = logs.as_failure("An HTTP request", error)
            if not has_begun:  # Otherwise the connection closes, which the client sees.
                await _error_response(failure, scope)(scope, receive, send)


async def _body(request: Request) -> bytes:
    if int(request.headers.get("content-length", 0)) > limits.CALL_BYTES:
        raise TooLarge
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > limits.CALL_BYTES:
            raise TooLarge
    return bytes(body)


@asynccontextmanager
async def _watch_for_disconnect(
    request: Request, connection: ClientConnection
) -> AsyncIterator["asyncio.Task[bool]"]:
    """End the connection's waits when the client hangs up. Yield a task that is done from then on.

    Its result says whether the client closed in good order: it had not cancelled its call, and did not
    reset the connection, as one does that leaves data unread.
    """

    async def watch() -> bool:
        while (await request.receive())["type"] != "http.disconnect":
            pass
        was_cancelled = connection.is_ended
        connection.end()
        return not (was_cancelled or request.scope.get(WAS_RESET))

    gone = asyncio.create_task(watch())
    try:
        yield gone
    finally:
        gone.cancel()


async def _answer(
    request: Request,
    connection: ClientConnection,
    send: Send,
    *,
    data: bytes,
    response: Callable[[Any], Response],
) -> None:
    async def reply_with(reply: RpcReply) -> bool:
        is_there = not gone.done()
        await response(reply.message)(request.scope, request.receive, send)
        return is_there

    async with _watch_for_disconnect(request, connection) as gone:
        await answer_in_thread(connection, data, reply_with)


async def _post_jsonrpc(request: Request, connection: ClientConnection, send: Send) -> None:
    def response(message: Any) -> Response:
        return Response(status_code=204) if message is None else _json_response(message)

    await _answer(request, connection, send, data=await _body(request), response=response)


async def _post_method(request: Request, connection: ClientConnection, send: Send) -> None:
    """Answer a call that has no JSON-RPC envelope, which is what generated clients send."""

    def response(message: Any) -> Response:
        if "result" in message:
            return _json_response(message["result"])
        failure = _without_envelope(message)
        return _json_response(failure, openapi.STATUSES.get(failure["error"]["code"], 500))

    try:
        params = json.loads(await _body(request) or b"{}")
        data = json.dumps(
            {"jsonrpc": "2.0", "id": 0, "method": request.path_params["method"], "params": params}
        )
    except (ValueError, RecursionError):
        params = None
    if not isinstance(params, dict):
        raise Invalid("Send the parameters as one JSON object.")
    await _answer(request, connection, send, data=data.encode(), response=response)


async def _post_mcp(request: Request, connection: ClientConnection, send: Send) -> None:
    if connection.grant.is_user:  # What a model sent with the control room's token would pass for the user's.
        raise Refused("The tools are for agents. Run `tenfour serve`, and make the agent a token.")
    from tenfour.rpc.mcp_endpoint import McpExchange

    body = await _body(request)
    async with _watch_for_disconnect(request, connection) as gone:
        await McpExchange(connection, body, gone).answer(request.scope, send)


async def _get_events(request: Request, connection: ClientConnection, send: Send) -> None:
    """Stream a run's events, or the feed. They are read as the client takes them, so none pile up."""
    run = request.query_params.get("run")
    after = request.headers.get("last-event-id") or request.query_params.get("after")

    def page(timeout: float) -> tuple[list[tuple[str, str, Any]], bool]:
        if run is not None:
            found = connection.call("run_events", {"run": run, "after": after, "timeout": timeout})
            return [(event.id, event.type, event) for event in found.events], found.more
        seq = int(after) if after and after.isdecimal() and len(after) < 16 else after
        events = connection.call("feed", {"after": seq, "limit": 500, "timeout": timeout})
        return [(str(event.seq), event.kind, event) for event in events], True

    async def write(text: str, *, more: bool = True) -> None:
        await send({"type": "http.response.body", "body": text.encode(), "more_body": more})

    if run is None and not after:
        after = str(
            max((event.seq for event in await in_thread(connection.call, "feed", {"limit": 1})), default=0)
        )
    events, more = await in_thread(page, 0)
    headers = HEADERS | {"Content-Type": "text/event-stream", "X-Accel-Buffering": "no"}
    await send({"type": "http.response.start", "status": 200, "headers": Headers(headers).raw})
    async with _watch_for_disconnect(request, connection):
        with suppress(TenfourError):  # The client learns why when it comes back.
            while not connection.is_ended:
                lines = (
                    f"id: {i}\nevent: {kind}\ndata: {json.dumps(as_json(e))}\n\n" for i, kind, e in events
                )
                await write("".join(lines) or (f"id: {after}\n\n" if after else ":\n\n"))
                if not more:
                    await write("event: end\ndata: {}\n\n")
                    break
                after = events[-1][0] if events else after
                events, more = await in_thread(page, KEEP_ALIVE_SECONDS)
    await write("", more=False)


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
        """Drop the connection if it has made no progress since the last check.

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
        if exc and self.cycle:
            cast(Scope, self.cycle.scope)[WAS_RESET] = True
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
