"""The protocol over WebSocket."""

import asyncio
from contextlib import ExitStack, suppress

from starlette.types import Receive, Scope, Send
from starlette.websockets import WebSocket, WebSocketDisconnect

from tenfour.rpc.calls import Reply
from tenfour.rpc.doorway import grant_of, refusal
from tenfour.rpc.service import Service, Visit
from tenfour.rpc.threads import exchange
from tenfour.system import logs


class Socket:
    """As on standard input: calls run in order, and one that waits lets others by."""

    def __init__(self, service: Service) -> None:
        self._service = service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        socket = WebSocket(scope, receive, send)
        with ExitStack() as opened:
            try:
                grant = await grant_of(self._service, socket)
                visit = opened.enter_context(self._service.visit(grant, lasting=True))
            except Exception as error:
                await socket.send_denial_response(refusal(logs.as_failure("A WebSocket", error), scope))
                return
            await socket.accept()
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
