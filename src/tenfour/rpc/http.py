"""The protocol over HTTP, with events by SSE."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route, WebSocketRoute
from starlette.types import Message, Receive, Scope, Send

from tenfour.core import limits
from tenfour.core.structs import as_json
from tenfour.errors import Invalid, TenfourError, TooLarge
from tenfour.links.lines import PROTOCOL
from tenfour.rpc import openapi
from tenfour.rpc.calls import Reply
from tenfour.rpc.doorway import HEADERS, SameSite, bare, grant_of, json_response, refusal
from tenfour.rpc.service import Service, Visit
from tenfour.rpc.threads import apart, exchange
from tenfour.rpc.websocket import Socket
from tenfour.system import logs

KEEP_ALIVE_SECONDS = 15


def app(service: Service, *, is_loopback: bool) -> Starlette:
    made = Starlette(
        routes=[
            Route("/healthz", lambda _: JSONResponse({"ok": True, "protocol": PROTOCOL}, headers=HEADERS)),
            Route("/openapi.json", lambda _: JSONResponse(openapi.description())),
            Route("/rpc", _Guarded(service, _rpc), methods=["POST"]),
            Route("/rpc/{method}", _Guarded(service, _plain), methods=["POST"]),
            Route("/events", _Guarded(service, _events), methods=["GET"]),
            WebSocketRoute("/ws", Socket(service)),
        ],
        middleware=[Middleware(SameSite, is_loopback=is_loopback)],
    )
    made.state.service = service
    return made


class _Guarded:
    """No body is read before its token is checked."""

    def __init__(self, service: Service, handle: Callable[[Request, Visit, Send], Any]) -> None:
        self._service, self._handle = service, handle

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        has_begun = False

        async def send_and_note(message: Message) -> None:
            nonlocal has_begun
            has_begun = True
            await send(message)

        try:
            with (
                self._service.visit(await grant_of(self._service, request)) as visit,
                suppress(ClientDisconnect),
            ):
                await self._handle(request, visit, send_and_note)
        except Exception as error:
            failure = logs.as_failure("An HTTP request", error)
            if not has_begun:  # Otherwise the connection closes, which the client sees.
                await refusal(failure, scope)(scope, receive, send)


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
        return Response(status_code=204) if message is None else json_response(message)

    await _answer(request, visit, send, await _body(request), response)


async def _plain(request: Request, visit: Visit, send: Send) -> None:
    """One method with no envelope, which is what generated clients expect."""

    def response(message: Any) -> Response:
        if "result" in message:
            return json_response(message["result"])
        failure = bare(message)
        return json_response(failure, openapi.STATUSES.get(failure["error"]["code"], 500))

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
    headers = HEADERS | {"Content-Type": "text/event-stream", "X-Accel-Buffering": "no"}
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
