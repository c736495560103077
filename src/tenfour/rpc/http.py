"""The protocol over HTTP and WebSocket, with events by SSE."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect, HTTPConnection, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route, WebSocketRoute
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocket, WebSocketDisconnect

from tenfour.core import limits
from tenfour.core.records import as_json
from tenfour.core.tokens import Grant
from tenfour.errors import Invalid, Refused, TenfourError, TooLarge
from tenfour.links import urls
from tenfour.links.lines import PROTOCOL
from tenfour.rpc import openapi, protocol
from tenfour.rpc.calls import Reply
from tenfour.rpc.service import Service, Visit
from tenfour.rpc.threads import apart, exchange

KEEP_ALIVE_SECONDS = 15
_HEADERS = {"Tenfour-Protocol": str(PROTOCOL), "Cache-Control": "no-store"}


def app(service: Service, *, is_loopback: bool) -> Starlette:
    made = Starlette(
        routes=[
            Route("/healthz", lambda _: JSONResponse({"ok": True, "protocol": PROTOCOL}, headers=_HEADERS)),
            Route("/openapi.json", lambda _: JSONResponse(openapi.description())),
            Route("/rpc", _Guarded(service, _rpc), methods=["POST"]),
            Route("/rpc/{method}", _Guarded(service, _plain), methods=["POST"]),
            Route("/events", _Guarded(service, _events), methods=["GET"]),
            WebSocketRoute("/ws", _Socket(service)),
        ],
        middleware=[Middleware(_SameSite, is_loopback=is_loopback)],
    )
    made.state.service = service
    return made


def _json(body: object, status: int = 200) -> Response:
    headers = _HEADERS | ({"WWW-Authenticate": "Bearer"} if status == 401 else {})
    return Response(json.dumps(body), status, headers, "application/json")


def _refusal(error: TenfourError, scope: Scope) -> Response:
    reply = protocol.refusal(None, error)
    return _json(reply if scope["path"] == "/rpc" else _bare(reply), openapi.STATUSES.get(error.code, 500))


def _bare(reply: protocol.Json) -> protocol.Json:
    """A failure as `--json` prints it."""
    details = dict(reply["error"].get("data", {}))
    code = details.pop("code", "failed" if reply["error"]["code"] == protocol.INTERNAL_ERROR else "invalid")
    return details | {"error": {"code": code, "message": reply["error"]["message"]}}


class _SameSite:
    """Keeps other sites' pages out, also when they have pointed a name of their own at this machine."""

    def __init__(self, app: ASGIApp, is_loopback: bool) -> None:
        self._app, self._is_loopback = app, is_loopback

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope) if "headers" in scope else None
        if headers and (fault := self._fault(headers.get("host", "").lower(), headers.get("origin"))):
            await _refusal(Refused(fault), scope)(scope, receive, send)
        else:
            await self._app(scope, receive, send)

    def _fault(self, host: str, origin: str | None) -> str | None:
        if self._is_loopback and not urls.is_loopback(f"//{host}"):
            return "This server answers only as localhost. Use that name, or have your proxy send it as Host."
        if origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}"):
            return "This server answers no page of another origin. Call it from a program."
        return None


async def _grant(service: Service, connection: HTTPConnection) -> Grant:
    return await apart(service.bearer_of, connection.headers.get("authorization", ""))


class _Guarded:
    """No body is read before its token is checked."""

    def __init__(self, service: Service, handle: Callable[[Request, Visit, Send], Any]) -> None:
        self._service, self._handle = service, handle

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        try:
            with (
                self._service.visit(await _grant(self._service, request)) as visit,
                suppress(ClientDisconnect),
            ):
                await self._handle(request, visit, send)
        except TenfourError as error:
            await _refusal(error, scope)(scope, receive, send)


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
async def _watching(request: Request, visit: Visit) -> AsyncIterator["asyncio.Task[None]"]:
    """Ends the visit's waits when the client goes."""

    async def watch() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass
        visit.end()

    gone = asyncio.create_task(watch())
    try:
        yield gone
    finally:
        gone.cancel()


async def _answer(
    request: Request, visit: Visit, send: Send, data: bytes, response: Callable[[Any], Response]
) -> None:
    async def reply_with(reply: Reply) -> bool:
        is_there = not gone.done()
        await response(reply.message)(request.scope, request.receive, send)
        return is_there

    async with _watching(request, visit) as gone:
        await exchange(visit, data, reply_with)


async def _rpc(request: Request, visit: Visit, send: Send) -> None:
    def response(message: Any) -> Response:
        return Response(status_code=204) if message is None else _json(message)

    await _answer(request, visit, send, await _body(request), response)


async def _plain(request: Request, visit: Visit, send: Send) -> None:
    """One method with no envelope, which is what generated clients expect."""

    def response(message: Any) -> Response:
        if "result" in message:
            return _json(message["result"])
        bare = _bare(message)
        return _json(bare, openapi.STATUSES.get(bare["error"]["code"], 500))

    try:
        params = json.loads(await _body(request) or b"{}")
        data = json.dumps(
            {"jsonrpc": "2.0", "id": 0, "method": request.path_params["method"], "params": params}
        )
    except (ValueError, RecursionError):
        params = None
    if not isinstance(params, dict):
        raise Invalid("Send the parameters as one JSON object.")
    await _answer(request, visit, send, data.encode(), response)


async def _events(request: Request, visit: Visit, send: Send) -> None:
    """Events are read from the store as the client takes them, so a slow one makes nothing pile up."""
    run = request.query_params.get("run")
    after = request.headers.get("last-event-id") or request.query_params.get("after")

    def page(timeout: float) -> tuple[list[tuple[str, str, Any]], bool]:
        if run is not None:
            found = visit.call("run_events", {"run": run, "after": after, "timeout": timeout})
            return [(event.id, event.type, event) for event in found.events], found.more
        seq = int(after) if after and after.isdecimal() and len(after) < 16 else after
        events = visit.call("feed", {"after": seq, "limit": 500, "timeout": timeout})
        return [(str(event.seq), event.kind, event) for event in events], True

    async def write(text: str, *, more: bool = True) -> None:
        await send({"type": "http.response.body", "body": text.encode(), "more_body": more})

    if run is None and not after:
        after = str(max((event.seq for event in await apart(visit.call, "feed", {"limit": 1})), default=0))
    events, more = await apart(page, 0)
    headers = _HEADERS | {"Content-Type": "text/event-stream", "X-Accel-Buffering": "no"}
    await send({"type": "http.response.start", "status": 200, "headers": Headers(headers).raw})
    async with _watching(request, visit):
        with suppress(TenfourError):  # The client learns why when it comes back.
            while not visit.is_ended:
                lines = (
                    f"id: {i}\nevent: {kind}\ndata: {json.dumps(as_json(e))}\n\n" for i, kind, e in events
                )
                await write("".join(lines) or (f"id: {after}\n\n" if after else ":\n\n"))
                if not more:
                    await write("event: end\ndata: {}\n\n")
                    break
                after = events[-1][0] if events else after
                events, more = await apart(page, KEEP_ALIVE_SECONDS)
    await write("", more=False)


class _Socket:
    """As on standard input: calls run in order, and one that waits lets others by."""

    def __init__(self, service: Service) -> None:
        self._service = service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        socket = WebSocket(scope, receive, send)
        try:
            grant = await _grant(self._service, socket)
        except TenfourError as error:
            await socket.send_denial_response(_refusal(error, scope))
            return
        await socket.accept()
        with self._service.visit(grant, lasting=True) as visit:
            async with asyncio.TaskGroup() as calls:
                loop, reading = (
                    asyncio.get_running_loop(),
                    calls.create_task(self._read(socket, visit, calls)),
                )
                visit.on_dismissal = lambda: loop.call_soon_threadsafe(reading.cancel)
        with suppress(RuntimeError, WebSocketDisconnect):
            await socket.close(1008, "The token was revoked, or the server is stopping.")

    async def _read(self, socket: WebSocket, visit: Visit, calls: asyncio.TaskGroup) -> None:
        async def reply_with(reply: Reply) -> bool:
            with suppress(RuntimeError, WebSocketDisconnect):
                if reply.message is not None:
                    await socket.send_text(reply.text)
                return True
            return False

        def begin(data: bytes) -> asyncio.Event:
            loop, done_or_waiting = asyncio.get_running_loop(), asyncio.Event()

            def make_way() -> None:
                loop.call_soon_threadsafe(done_or_waiting.set)

            task = calls.create_task(exchange(visit, data, reply_with, make_way))
            task.add_done_callback(lambda _: done_or_waiting.set())
            return done_or_waiting

        try:
            while (message := await socket.receive())["type"] == "websocket.receive":
                await begin(message.get("bytes") or (message.get("text") or "").encode()).wait()
        finally:
            visit.end()
