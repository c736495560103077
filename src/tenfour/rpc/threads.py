"""The core is synchronous, and its calls may wait for hours, so each gets a thread."""

import asyncio
import sys
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from tenfour.rpc.calls import Calls, Reply
from tenfour.system import logs

T = TypeVar("T")

_POOL = ThreadPoolExecutor(max_workers=sys.maxsize)  # The service bounds the calls.


def apart(function: Callable[..., T], *arguments: Any) -> "asyncio.Future[T]":
    """Run a function in a thread. It fails only with a TenfourError, since SystemExit would end the loop."""

    def run() -> T:
        try:
            return function(*arguments)
        except BaseException as error:
            raise logs.as_failure("A call", error) from None

    return asyncio.get_running_loop().run_in_executor(_POOL, run)


async def exchange(
    calls: Calls,
    data: bytes,
    send: Callable[[Reply], Awaitable[bool]],
    make_way: Callable[[], None] = lambda: None,
) -> None:
    """Answer one message. Its mail is confirmed only if `send` says that the reply went out."""
    reply, was_sent = await apart(calls.answer, data, make_way), False
    try:
        was_sent = await send(reply)
    finally:
        if reply.holds_mail:
            await apart(lambda: reply.settle(was_sent=was_sent))
