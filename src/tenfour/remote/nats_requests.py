"""Requests and replies over NATS, of any size, whose two ends each notice when the other is gone.

What exceeds the broker's payload goes in parts, with a header such as `Tenfour-Part: 2/3`.
"""

import asyncio
from collections.abc import Mapping
from contextlib import suppress

import nats.errors
from nats.aio.client import Client
from nats.aio.msg import Msg

from tenfour.errors import TooLarge, Unreachable

PART = "Tenfour-Part"
PING = "Tenfour-Ping"
TAKES_PINGS = "Tenfour-Takes-Pings"
PING_SECONDS = 2
SILENCE_SECONDS = 30
HEADER_BYTES = 4_096
MAX_UNFINISHED = 32


class NoResponders(Unreachable):
    """The broker is sure that nobody listens."""


async def send(
    client: Client, subject: str, data: bytes, reply: str = "", headers: Mapping[str, str] | None = None
) -> None:
    size = max(client.max_payload - HEADER_BYTES, client.max_payload // 2)
    starts = range(0, len(data) or 1, size)
    for number, start in enumerate(starts, 1):
        part = {PART: f"{number}/{len(starts)}"} if len(starts) > 1 else {}
        await client.publish(subject, data[start : start + size], reply, {**(headers or {}), **part} or None)


class Assembler:
    """Joins the parts that share a reply subject."""

    def __init__(self, limit: float) -> None:
        self._limit = limit
        self._unfinished: dict[str, tuple[int, bytearray]] = {}

    def add(self, message: Msg) -> bytes | None:
        """The whole, once it is there. One that lacks a part is dropped, and its sender hears nothing."""
        number, _, total = (message.headers or {}).get(PART, "1/1").partition("/")
        count, data = self._unfinished.pop(message.reply, (0, bytearray()))
        if number != str(count + 1):
            return None
        data += message.data
        if len(data) > self._limit:
            raise TooLarge
        if number == total:
            return bytes(data)
        if len(self._unfinished) >= MAX_UNFINISHED:
            del self._unfinished[next(iter(self._unfinished))]
        self._unfinished[message.reply] = count + 1, data
        return None


def has_no_responders(message: Msg) -> bool:
    return (message.headers or {}).get("Status") == "503"


async def request(
    client: Client,
    subject: str,
    data: bytes,
    headers: Mapping[str, str] | None = None,
    silence: float = SILENCE_SECONDS,
) -> bytes:
    """Waits for as long as the other end keeps pinging."""
    assembler = Assembler(float("inf"))
    try:
        inbox = await client.subscribe(client.new_inbox())
        try:
            await send(client, subject, data, inbox.subject, {**(headers or {}), TAKES_PINGS: "1"})
            while True:
                message = await inbox.next_msg(silence)
                if has_no_responders(message):
                    raise NoResponders(f"Nobody serves {subject} on the broker. Check the server's name.")
                if PING in (message.headers or {}):
                    await client.publish(message.reply)
                elif (whole := assembler.add(message)) is not None:
                    return whole
        finally:
            with suppress(nats.errors.Error):
                await inbox.unsubscribe()
    except nats.errors.Error as error:
        raise Unreachable(f"No reply came on {subject} ({error}). Check the broker and the server.") from None


async def until_caller_leaves(client: Client, request: Msg) -> None:
    """Returns once nobody waits for its reply."""
    if TAKES_PINGS not in (request.headers or {}):  # A plain NATS client would take a ping for the reply.
        await asyncio.Event().wait()
    with suppress(nats.errors.NoRespondersError):
        while True:
            await asyncio.sleep(PING_SECONDS)
            with suppress(nats.errors.TimeoutError, nats.errors.OutboundBufferLimitError):
                await client.request(request.reply, timeout=PING_SECONDS, headers={PING: "1"})
