"""Sends requests and replies of any size over NATS, so that each end notices when the other is gone.

Data that exceeds the broker's payload goes in chunks, with a header such as `Tenfour-Part: 2/3`. While a
server works on a request it pings the caller, which answers each ping.
"""

import asyncio
import re
from collections.abc import Mapping
from contextlib import suppress

import nats.errors
from nats.aio.client import Client
from nats.aio.msg import Msg

from tenfour.errors import Unreachable
from tenfour.links.nats import chunking

PART = "Tenfour-Part"
PING = "Tenfour-Ping"
TAKES_PINGS = "Tenfour-Takes-Pings"
PING_SECONDS = 2
SILENCE_SECONDS = 30
HEADER_BYTES = 4_096
MAX_UNFINISHED = 32


class NoResponders(Unreachable):
    """The broker reports that nobody subscribes to the subject."""


async def send(
    client: Client, subject: str, data: bytes, *, reply: str = "", headers: Mapping[str, str] | None = None
) -> None:
    """Publish the data, in numbered chunks if it is too large for one message."""
    chunks = chunking.split(data, max(client.max_payload - HEADER_BYTES, client.max_payload // 2))
    for number, chunk in enumerate(chunks, 1):
        chunk_headers = dict(headers or {})
        if len(chunks) > 1:
            chunk_headers[PART] = f"{number}/{len(chunks)}"
        await client.publish(subject, chunk, reply, chunk_headers or None)


class MessageJoiner:
    """Joins the chunks that `send` made, which share a reply subject."""

    def __init__(self, max_bytes: float) -> None:
        self._chunks = chunking.Reassembler[str, None](
            max_messages=MAX_UNFINISHED, max_message_bytes=max_bytes
        )

    def add(self, message: Msg) -> bytes | None:
        """Return the whole data if this message completes it. A message with a bad header is ignored."""
        part = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", (message.headers or {}).get(PART, "1/1"))
        if not part:
            return None
        return self._chunks.add(
            message.reply, message.data, index=int(part[1]) - 1, count=int(part[2]), tag=None
        )


def has_no_responders(message: Msg) -> bool:
    return (message.headers or {}).get("Status") == "503"


async def request(
    client: Client,
    subject: str,
    data: bytes,
    *,
    headers: Mapping[str, str] | None = None,
    timeout: float = SILENCE_SECONDS,
) -> bytes:
    """Send a request and return its reply. Fail after `timeout` seconds with no reply and no ping."""
    joiner = MessageJoiner(float("inf"))
    try:
        inbox = await client.subscribe(client.new_inbox())
        try:
            await send(
                client, subject, data, reply=inbox.subject, headers={**(headers or {}), TAKES_PINGS: "1"}
            )
            while True:
                message = await inbox.next_msg(timeout)
                if has_no_responders(message):
                    raise NoResponders(f"Nobody serves {subject} on the broker. Check the server's name.")
                if PING in (message.headers or {}):
                    await client.publish(message.reply)
                elif (whole := joiner.add(message)) is not None:
                    return whole
        finally:
            with suppress(nats.errors.Error):
                await inbox.unsubscribe()
    except nats.errors.Error as error:
        raise Unreachable(f"No reply came on {subject} ({error}). Check the broker and the server.") from None


async def until_caller_leaves(client: Client, request: Msg) -> None:
    """Ping the sender of a request, and return once it no longer waits for the reply."""
    if TAKES_PINGS not in (request.headers or {}):  # A plain NATS client would take a ping for the reply.
        await asyncio.Event().wait()
    with suppress(nats.errors.NoRespondersError):
        while True:
            await asyncio.sleep(PING_SECONDS)
            with suppress(nats.errors.TimeoutError, nats.errors.OutboundBufferLimitError):
                await client.request(request.reply, timeout=PING_SECONDS, headers={PING: "1"})
