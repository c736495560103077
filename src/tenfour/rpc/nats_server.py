"""Serves JSON-RPC over NATS. A call is a request to the server's subject, with its token in a header."""

import asyncio
import json
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

import nats.errors
from nats.aio.client import Client
from nats.aio.msg import Msg

from tenfour.config import limits
from tenfour.core.tokens import Grant
from tenfour.errors import Busy, Conflict
from tenfour.remote import client_transports, nats_requests, work_queue
from tenfour.rpc import jsonrpc
from tenfour.rpc.dispatcher import CALLS_AT_ONCE, Dispatcher
from tenfour.rpc.jsonrpc import RpcReply
from tenfour.rpc.threads import answer_in_thread, in_thread
from tenfour.structs import as_json
from tenfour.system import logs


class NatsServer:
    """Answers the calls to one server, and tells callers which flows it offers as a worker."""

    def __init__(self, dispatcher: Dispatcher, client: Client) -> None:
        self._dispatcher, self._client = dispatcher, client
        self._joiner = nats_requests.MessageJoiner(limits.CALL_BYTES)
        self._tasks: set[asyncio.Task[None]] = set()

    async def listen(self, name: str) -> None:
        subject = client_transports.RPC_SUBJECT.format(name)
        with suppress(nats.errors.NoRespondersError, nats.errors.TimeoutError):
            await self._client.request(subject, timeout=2)
            raise Conflict(f"Another server on this broker is named {name}. Choose another name.")
        # In a group, so that no call is carried out twice even if two servers do share a name.
        await self._client.subscribe(subject, queue=name, cb=self._on_request)
        offered = self._dispatcher.offers.listed
        for flow in {wanted for each in offered for wanted in (each.name, f"{each.name}@{each.version}")}:
            await self._client.subscribe(
                work_queue.OFFER_SUBJECT.format(work_queue.subject_of(flow)), cb=self._on_offer_request
            )

    async def close(self) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=3)

    async def _authenticate(self, message: Msg) -> Grant:
        headers = {name.lower(): value for name, value in (message.headers or {}).items()}
        return await in_thread(self._dispatcher.authenticate, headers.get("authorization", ""))

    async def _send(self, to: Msg, text: str) -> bool:
        with suppress(nats.errors.Error):
            await nats_requests.send(self._client, to.reply, text.encode())
            return self._client.is_connected
        return False

    async def _send_failure(self, to: Msg, error: Exception) -> None:
        await self._send(to, json.dumps(jsonrpc.error_reply(None, logs.as_failure("A NATS request", error))))

    async def _on_request(self, message: Msg) -> None:
        if not message.reply:
            return
        try:
            grant = await self._authenticate(message)  # No chunk is kept without a valid token.
            if len(self._tasks) > 2 * CALLS_AT_ONCE:
                raise Busy("The server has too many calls under way. Try again shortly.")
            if (data := self._joiner.add(message)) is not None:
                self._start_task(self._answer(message, grant, data))
        except Exception as error:
            await self._send_failure(message, error)

    def _start_task(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)

    async def _answer(self, message: Msg, grant: Grant, data: bytes) -> None:
        async def reply_with(reply: RpcReply) -> bool:
            return not gone.done() and await self._send(message, "" if reply.message is None else reply.text)

        try:
            with self._dispatcher.connection(grant) as connection:
                gone = asyncio.create_task(nats_requests.until_caller_leaves(self._client, message))
                gone.add_done_callback(lambda _: connection.end())
                try:
                    await answer_in_thread(connection, data, reply_with)
                finally:
                    gone.cancel()
        except Exception as error:
            await self._send_failure(message, error)

    async def _on_offer_request(self, message: Msg) -> None:
        name = message.subject.split(".")[2]
        try:
            with self._dispatcher.connection(await self._authenticate(message)) as connection:
                hello = as_json(await in_thread(connection.call, "hello", {}))
            hello["flows"] = [each for each in hello["flows"] if each["name"].lower() == name]
            await self._send(message, json.dumps({"jsonrpc": "2.0", "id": None, "result": hello}))
        except Exception as error:
            await self._send_failure(message, error)
