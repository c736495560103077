"""Finding the members of a channel through a relay, from the secret alone.

The secret and the relay's address give a key: the beacon. Each member calls it now and then. Whoever
answers swaps cards with a caller that proves the secret, and if nobody answers, the caller takes the post.
A relay routes a key to its newest holder, so when two have taken it, the older meets the newer and resigns.
"""

import asyncio
import hmac
import random
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import iroh

from tenfour.links.p2p import endpoints, peer_addresses
from tenfour.links.p2p.peer_addresses import PeerAddress
from tenfour.links.p2p.rate_limits import HandshakeLimiter

PROTOCOL = b"tenfour/beacon/1"
ANSWER_SECONDS = 2.0  # Seconds. An empty post shows only as silence.
TIMEOUT_SECONDS = 10.0
MIN_PAUSE, MAX_PAUSE_ALONE, MAX_PAUSE = 1.0, 20.0, 60.0
CALL_BYTES, REPLY_BYTES = 2 << 10, 128 << 10
_PROOF_BYTES = 32


class BeaconCallbacks(NamedTuple):
    """What a beacon needs of the machine that it works for."""

    cards: Callable[[], list[PeerAddress]]
    """Its own, then those of the channel's other machines that it is linked to."""
    meet: Callable[[PeerAddress], None]
    note_relay: Callable[[str, bool], None]
    """Takes whether a relay answered."""


class Beacon:
    def __init__(self, channel_key: bytes, relay: str, member: BeaconCallbacks) -> None:
        self._channel_key, self._relay, self._member = channel_key, relay, member
        self._seed = hmac.digest(channel_key, f"key {relay}".encode(), "sha256")
        self.card = PeerAddress(endpoints.public_key(self._seed), relay, ())
        self._gate = HandshakeLimiter()
        self._stirred = asyncio.Event()

    def stir(self) -> None:
        """Call again now, since whoever held the post may have gone."""
        self._stirred.set()

    async def run(self) -> None:
        post: asyncio.Task[None] | None = None
        pause = MIN_PAUSE
        async with asyncio.TaskGroup() as tasks:
            while True:
                self._stirred.clear()
                with suppress(*endpoints.PEER_ERRORS):
                    answer = await self._call()
                    if not answer and not post:
                        post, pause = tasks.create_task(self._hold()), MIN_PAUSE
                    elif answer and post and answer[0].key != self._member.cards()[0].key:
                        post.cancel()
                        post = None
                    for card in answer:
                        self._member.meet(card)
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._stirred.wait(), pause * random.uniform(0.8, 1.2))
                pause = min(2 * pause, MAX_PAUSE if self._member.cards()[1:] else MAX_PAUSE_ALONE)

    def _proof(self, caller: str) -> bytes:
        return hmac.digest(self._channel_key, f"call {caller} {self.card.key}".encode(), "sha256")

    async def _call(self) -> list[PeerAddress]:
        # From a new endpoint each time: an old one would remember a path to the last holder.
        async with (
            endpoints.open_endpoint(None, [], [self._relay]) as caller,
            asyncio.timeout(TIMEOUT_SECONDS),
        ):
            try:
                await caller.online()
            finally:
                self._member.note_relay(self._relay, bool(endpoints.address_of(caller).relay))
            try:
                connection = await asyncio.wait_for(
                    endpoints.dial(caller, self.card, PROTOCOL), ANSWER_SECONDS
                )
            except TimeoutError:
                return []
            stream = await connection.open_bi()
            call = self._proof(endpoints.address_of(caller).key) + peer_addresses.encode(
                self._member.cards()[0]
            )
            await stream.send().write_all(call)
            await stream.send().finish()
            return [*map(peer_addresses.decode, (await stream.recv().read_to_end(REPLY_BYTES)).splitlines())]

    async def _hold(self) -> None:
        async with (
            endpoints.open_endpoint(self._seed, [PROTOCOL], [self._relay]) as post,
            asyncio.TaskGroup() as calls,
        ):
            async for incoming in endpoints.incoming_connections(post, self._gate):
                calls.create_task(self._answer(incoming))

    async def _answer(self, incoming: iroh.Incoming) -> None:
        with suppress(*endpoints.PEER_ERRORS):
            async with asyncio.timeout(TIMEOUT_SECONDS):
                connection = await (await incoming.accept()).connect()
                endpoints.allow_one_stream(connection, CALL_BYTES)
                stream = await connection.accept_bi()
                call = await stream.recv().read_to_end(CALL_BYTES)
                if hmac.compare_digest(call[:_PROOF_BYTES], self._proof(endpoints.peer_key(connection))):
                    self._member.meet(peer_addresses.decode(call[_PROOF_BYTES:]))
                    await stream.send().write_all(
                        b"\n".join(map(peer_addresses.encode, self._member.cards()))
                    )
                    await stream.send().finish()
                    await connection.closed()
        self._gate.release()
