"""Serves JSON-RPC over HTTP and WebSocket, and streams of events as server-sent events."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager, suppress
from typing import Any

from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect, HTTPConnection, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route, WebSocketRoute
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocket, WebSocketDisconnect

from tenfour.config import limits
from tenfour.core.tokens import Grant
from tenfour.errors import Invalid, Refused, TenfourError, TooLarge
from tenfour.links import urls
from tenfour.remote.client_transports import PROTOCOL
from tenfour.rpc import jsonrpc, openapi
from tenfour.rpc.dispatcher import ClientConnection, Dispatcher
from tenfour.rpc.jsonrpc import RpcReply
from tenfour.rpc.threads import answer_in_thread, in_thread
from tenfour.structs import as_json
from tenfour.system import logs

HEADERS = {"Tenfour-Protocol": str(PROTOCOL), "Cache-Control": "no-store"}
KEEP_ALIVE_SECONDS = 15


def make_app(dispatcher: Dispatcher, *, is_loopback: bool) -> Starlette:
    """Return the ASGI application. With `is_loopback`, it answers only under a loopback name."""
    return Starlette(
        routes=[
            Route("/healthz", lambda _: JSONResponse({"ok": True, "protocol": PROTOCOL}, headers=HEADERS)),
            Route("/openapi.json", lambda _: JSONResponse(openapi.description())),
            Route("/rpc", _AuthenticatedEndpoint(dispatcher, _post_jsonrpc), methods=["POST"]),
            Route("/rpc/{method}", _AuthenticatedEndpoint(dispatcher, _post_method), methods=["POST"]),
            Route("/events", _AuthenticatedEndpoint(dispatcher, _get_events), methods=["GET"]),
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
) -> AsyncIterator["asyncio.Task[None]"]:
    """End the connection's waits when the client hangs up. Yield a task that is done from then on."""

    async def watch() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass
        connection.end()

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
