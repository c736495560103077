"""Runs each synchronous call in a thread of its own, since it may wait for hours."""

import asyncio
import sys
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from tenfour.rpc.jsonrpc import CallHandler, RpcReply
from tenfour.system import logs

T = TypeVar("T")

_POOL = ThreadPoolExecutor(max_workers=sys.maxsize)  # The dispatcher bounds the calls.


def in_thread(function: Callable[..., T], *arguments: Any) -> "asyncio.Future[T]":
    """Run a function in a thread. It fails only with a TenfourError, since SystemExit would end the loop."""

    def run() -> T:
        try:
            return function(*arguments)
        except BaseException as error:
            raise logs.as_failure("A call", error) from None

    return asyncio.get_running_loop().run_in_executor(_POOL, run)


async def answer_in_thread(
    calls: CallHandler,
    data: bytes,
    send: Callable[[RpcReply], Awaitable[bool]],
    on_wait: Callable[[], None] = lambda: None,
) -> None:
    """Answer one message. Its mail is confirmed only if `send` says that the reply went out."""
    reply, was_sent = await in_thread(calls.answer, data, on_wait), False
    try:
        was_sent = await send(reply)
    finally:
        if reply.holds_mail:
            await in_thread(lambda: reply.settle(was_sent=was_sent))
