"""A channel's two JetStream streams, and the consumers that read them.

The streams' names come from the secret, and reveal nothing. The consumers are ephemeral, because the store
records where to continue.
"""

import asyncio
import hmac
import json
import math
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

import nats.errors
from nats.aio.client import Client
from nats.aio.subscription import Subscription
from nats.js import api
from nats.js.errors import APIError, NoStreamResponseError, ServiceUnavailableError

from tenfour.config import limits
from tenfour.config.settings import Settings
from tenfour.errors import TenfourError, Unreachable
from tenfour.links.nats import broker

_TAG_BYTES = 12
PULL_BATCH = 128
PULL_SECONDS = 3_600  # Long, since NATS 2.9 drops a pull in silence if a message comes just as it expires.
HEARTBEAT_SECONDS = 3
ANSWER_SECONDS = 3
ABANDONED_SECONDS = 30
IDLE, EXPIRED = "100", "408"


class StreamNames:
    def __init__(self, root: bytes) -> None:
        self._key = hmac.digest(root, b"subjects", "sha256")
        tag = self._tag("")
        self.mail, self.latest = f"TENFOUR_MAIL_{tag}", f"TENFOUR_LATEST_{tag}"
        self.subjects = {self.mail: f"tenfour.mail.{tag}", self.latest: f"tenfour.latest.{tag}"}
        self._files = f"tenfour.files.{tag}"
        self.file_replies = f"{self._files}.replies"

    def _tag(self, text: str) -> str:
        return hmac.digest(self._key, text.encode(), "sha256")[:_TAG_BYTES].hex()

    def to(self, machine: str | None) -> str:
        """Return the subject of the mail for one machine, or for everyone."""
        return f"{self.subjects[self.mail]}.{self._tag(machine) if machine else 'all'}"

    def files(self, machine: str) -> str:
        """Return the subject on which a machine takes requests for parts of files. No stream keeps those."""
        return f"{self._files}.{self._tag(machine)}"

    def slot(self, machine: str, name: str) -> str:
        """Return a subject on which each message replaces the last."""
        return f"{self.subjects[self.latest]}.{self._tag(f'{machine} {name}')}"


async def ensure_streams(
    client: Client, names: StreamNames, settings: Settings
) -> tuple[api.StreamInfo, api.StreamInfo]:
    """Create the mail stream and the stream of latest entries if need be, and return both."""
    age = min(settings.retention, limits.LONGEST_DURATION)  # NATS counts nanoseconds in 64 bits.

    async def ensure(name: str, **more: int) -> api.StreamInfo:
        return await broker.ensure_stream(client, name, f"{names.subjects[name]}.>", max_age=age, **more)

    return await ensure(names.mail), await ensure(names.latest, max_msgs_per_subject=1)


def explain_error(error: Exception) -> str:
    """Say what went wrong with the broker, and what to check."""
    match error:
        case TenfourError():
            return str(error)
        case ServiceUnavailableError(description=None):
            return "JetStream is off, for the server or for this account. Start nats-server with -js."
        case APIError():
            return f"JetStream says: {error.description}. See the broker's log and its limits."
        case nats.errors.TimeoutError() | NoStreamResponseError():
            return "JetStream does not answer. Check the network, the cluster, and this user's permissions."
    return f"The broker failed ({error}). See its log."


async def check_broker(url: str, root: bytes, settings: Settings) -> None:
    """Raise an error if the broker cannot carry the channel."""
    client = await broker.connect(url, settings)
    try:
        await ensure_streams(client, StreamNames(root), settings)
    except nats.errors.Error as error:
        shown = broker.parse_url(url).shown
        raise Unreachable(f"The broker at {shown} cannot carry the channel. {explain_error(error)}") from None
    finally:
        await broker.close(client)


class StreamMessage(NamedTuple):
    sequence: int
    data: bytes
    published: float
    """When the broker stored the message, by `time.monotonic`."""


class ConsumerLost(nats.errors.Error):
    """The consumer is gone, or a message from it was lost."""


def raise_if_cancelled() -> None:
    """Raise a pending cancellation, which nats-py can swallow on a reply or a closed connection."""
    if (task := asyncio.current_task()) and task.cancelling():
        raise asyncio.CancelledError


class StreamConsumer:
    """Reads the messages on some subjects in the stream's order, no faster than they are taken."""

    def __init__(self, stream: str, subjects: str, after: int) -> None:
        self.stream, self._subjects = stream, subjects
        self.taken = self._fetched = after
        self._arrived: deque[StreamMessage] = deque()
        self._has_more = True
        self._last_at_start = math.inf
        self._broker_clock_offset = 0.0
        self._has_room = asyncio.Event()

    @property
    def is_behind(self) -> bool:
        """Whether the next message may still be on the broker."""
        return self._has_more and not self._arrived

    @property
    def is_drained(self) -> bool:
        return not self._has_more and not self._arrived

    @property
    def has_caught_up(self) -> bool:
        """Whether everything that the stream held at the start has been taken."""
        return self.is_drained or self.taken >= self._last_at_start

    @property
    def next_sequence(self) -> int | None:
        return self._arrived[0].sequence if self._arrived else None

    def take(self) -> StreamMessage:
        message = self._arrived.popleft()
        self.taken = message.sequence
        if len(self._arrived) < PULL_BATCH:
            self._has_room.set()
        return message

    async def follow(self, client: Client, last: int, wake: Callable[[], None]) -> None:
        """Fetch messages until something fails, calling `wake` after each.

        `last` is the stream's last sequence, which a power cut on the broker can set back.
        """
        self._fetched, self._last_at_start = min(self._fetched, last), last
        consumer = await client.jetstream(timeout=ANSWER_SECONDS).add_consumer(
            self.stream,
            filter_subject=f"{self._subjects}.>",
            deliver_policy=api.DeliverPolicy.BY_START_SEQUENCE,
            opt_start_seq=self._fetched + 1,
            ack_policy=api.AckPolicy.NONE,
            inactive_threshold=ABANDONED_SECONDS,
            num_replicas=1,
            mem_storage=True,
        )
        self._broker_clock_offset = time.monotonic() - consumer.created.timestamp()
        self._has_more = bool(consumer.num_pending)
        wake()
        inbox = await client.subscribe(client.new_inbox())
        try:
            await self._pull(client, consumer.name, inbox, wake)
        finally:
            self._has_more = True
            with suppress(nats.errors.Error):
                await inbox.unsubscribe()

    async def _pull(
        self, client: Client, consumer: str, inbox: Subscription, wake: Callable[[], None]
    ) -> None:
        """Pull without the library's `fetch`, which holds messages back until its batch is full."""
        times = {"expires": PULL_SECONDS * 10**9, "idle_heartbeat": HEARTBEAT_SECONDS * 10**9}
        request = json.dumps({"batch": PULL_BATCH, **times}).encode()
        count = 0
        while True:
            raise_if_cancelled()
            while len(self._arrived) >= PULL_BATCH:
                self._has_room.clear()
                await self._has_room.wait()
            await client.publish(
                f"$JS.API.CONSUMER.MSG.NEXT.{self.stream}.{consumer}", request, inbox.subject
            )
            last, status = count + PULL_BATCH, None
            while count < last and status != EXPIRED:
                message = await inbox.next_msg(HEARTBEAT_SECONDS + ANSWER_SECONDS)
                raise_if_cancelled()
                if message.reply:
                    metadata = message.metadata
                    if metadata.sequence.consumer != (count := count + 1):
                        raise ConsumerLost("a message was lost on the way")
                    self._fetched, self._has_more = metadata.sequence.stream, bool(metadata.num_pending)
                    published = metadata.timestamp.timestamp() + self._broker_clock_offset
                    self._arrived.append(StreamMessage(self._fetched, message.data, published))
                elif (status := (message.headers or {}).get(api.Header.STATUS)) in (IDLE, EXPIRED):
                    self._has_more = False
                else:
                    raise ConsumerLost(f"its consumer ended with status {status}")
                wake()


def merge_in_order(*readers: StreamConsumer) -> Iterator[StreamMessage]:
    """Yield the messages of several consumers of one stream, in the stream's order.

    Otherwise one consumer could run far ahead of the entries that its own entries follow.
    """
    while not any(reader.is_behind for reader in readers):
        if not (ready := [reader for reader in readers if reader.next_sequence]):
            return
        yield min(ready, key=lambda reader: reader.next_sequence or 0).take()
