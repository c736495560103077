"""Frames on a byte stream: a length, a type, and that many bytes.

What to send one peer for one channel: how far this machine has each stream, and what the peer lacks.

One connection to one machine: bytes in, bytes out. Its carrier must have proved both machines' keys.
"""

import hmac
import re
import struct
from collections import defaultdict
from collections.abc import Generator, Iterator
from contextlib import suppress
from enum import IntEnum

from tenfour.core.agents import machines
from tenfour.links import crypto, drops, membership, pairing
from tenfour.links.crypto import MachineIdentity
from tenfour.links.drops import Dropped
from tenfour.links.membership import Link
from tenfour.links.sync import clocks, entries, entry_log
from tenfour.links.sync.entries import Stream
from tenfour.links.sync.entry_log import StreamRange
from tenfour.links.sync.replica import Replica
from tenfour.store.database import Transaction

UNPROVED_FRAME_BYTES = 2 << 10
MEMBER_FRAME_BYTES = entries.MAX_ENTRY_BYTES + 64

_PREFIX = struct.Struct(">IB")


class FrameType(IntEnum):
    OFFER = 1
    PROOF = 2
    PART = 3
    HAVE = 4
    READY = 5
    ENTRY = 6


_TYPES = frozenset(FrameType)


class LinkProtocolError(Exception):
    """The peer broke the protocol, so the connection must close. Its one argument is the reason."""


def encode_frame(kind: FrameType, payload: bytes) -> bytes:
    return _PREFIX.pack(len(payload), kind) + payload


class FrameDecoder:
    """Judges a frame by its first five bytes, so that it keeps at most one frame of `limit` bytes."""

    def __init__(self) -> None:
        self.limit = UNPROVED_FRAME_BYTES
        self.buffer = bytearray()

    def feed(self, data: bytes) -> Iterator[tuple[FrameType, bytes]]:
        """The limit may be raised between one frame and the next."""
        rest = memoryview(data)
        while True:
            wanted = _PREFIX.size
            if len(self.buffer) >= _PREFIX.size:
                length, kind = _PREFIX.unpack_from(self.buffer)
                if length > self.limit:
                    raise LinkProtocolError("oversized frame")
                if kind not in _TYPES:
                    raise LinkProtocolError("malformed frame")
                wanted += length
                if len(self.buffer) == wanted:
                    payload = bytes(self.buffer[_PREFIX.size :])
                    self.buffer.clear()
                    yield FrameType(kind), payload
                    continue
            if not rest:
                return
            missing = wanted - len(self.buffer)
            self.buffer += rest[:missing]
            rest = rest[missing:]


ROUND_SECONDS = 0.5  # Seconds between acknowledgements.
HEAD_START_SECONDS = (
    2.0  # Seconds for an origin to reach the peer itself, so that not every member sends a copy.
)
BURST_BYTES = 1 << 20
PAGE_ENTRIES = 500
RANGES_PER_FRAME = 10_000  # In one frame.
CLOCK_INCARNATION = (1 << 63) - 1
"""No stream has this incarnation. A row with it gives that machine's clock, in milliseconds, as its head."""

_RANGE = struct.Struct(">32sqqq")

Frame = tuple[FrameType, bytes]


def _unpack_ranges(payload: bytes) -> list[StreamRange]:
    if len(payload) % _RANGE.size:
        raise LinkProtocolError("malformed frame")
    found = [StreamRange(machine.hex(), *rest) for machine, *rest in _RANGE.iter_unpack(payload)]
    if not all(each.incarnation >= 0 and 0 <= each.floor <= each.head < 1 << 62 for each in found):
        raise LinkProtocolError("malformed frame")
    return found


def _have_frames(extents: list[StreamRange]) -> Iterator[Frame]:
    rows = [_RANGE.pack(bytes.fromhex(machine), *rest) for machine, *rest in extents]
    for start in range(0, len(rows), RANGES_PER_FRAME):
        yield FrameType.HAVE, b"".join(rows[start : start + RANGES_PER_FRAME])


class EntrySender:
    def __init__(self, own_key: str) -> None:
        self._own_key = own_key
        self._claimed: dict[Stream, int] = {}  # The peer's heads, by its own word.
        self._known: dict[Stream, int] = {}  # Those, and what has been sent since.
        self._revision: int | None = None
        self._is_asked = self._has_asked = False
        self._rounded = 0.0
        # Positions in the log, up to which: all is sent; this machine's own is sent; all is
        # acknowledged; nothing need give its origin a head start.
        self._sent = self._own_sent = self._acknowledged = self._ripe = 0
        self.has_more = False

    def note(self, stream: Stream, head: int) -> None:
        if len(self._claimed) > 2 * entry_log.MAX_STREAMS:
            raise LinkProtocolError("too many streams")
        for heads in (self._claimed, self._known):
            heads[stream] = max(heads.get(stream, 0), head)

    def start(self, tx: Transaction, link: Link) -> None:
        """The peer has listed all that it has, and wants the rest, whatever it was sent before."""
        self._known = dict(self._claimed)
        self._sent = self._own_sent = entry_log.first_missing(tx, link, self._known)
        self._ripe, self._is_asked, self.has_more = entry_log.last_position(tx), True, True

    def outgoing(self, tx: Transaction, link: Link, *, is_admitted: bool) -> Iterator[Frame]:
        is_revised, self._revision = link.revision != self._revision, link.revision
        if link.owner:
            yield from self._charter(tx, link, (link.owner, entries.MEMBER_LIST))
        if not is_admitted:
            self._has_asked = self.has_more = False
            return
        is_round = abs(tx.now - self._rounded) >= ROUND_SECONDS
        if is_round:
            self._rounded = tx.now
        if is_revised or is_round or not self._has_asked:
            since = self._acknowledged if self._has_asked and not is_revised else None
            yield from _have_frames(entry_log.stream_ranges(tx, link, since))
            self._acknowledged = entry_log.last_position(tx)
        if not self._has_asked:
            self._has_asked = True
            yield FrameType.READY, b""
        if self._is_asked and (is_round or self.has_more):
            self._sent = yield from self._entries(tx, link, self._sent, None)
        if self._is_asked and not self.has_more:
            start = max(self._sent, self._own_sent)
            self._own_sent = yield from self._entries(tx, link, start, self._own_key)

    def _charter(self, tx: Transaction, link: Link, stream: Stream) -> Iterator[Frame]:
        """Also for a peer that is not admitted, which learns from it its code, or that it is let in."""
        if (number := entry_log.head(tx, link, stream)) > self._known.get(stream, 0):
            self._known[stream] = number
            yield FrameType.ENTRY, entry_log.latest(tx, link, stream)

    def _entries(
        self, tx: Transaction, link: Link, position: int, only_from: str | None
    ) -> Generator[Frame, None, int]:
        """Returns the position up to which the peer now lacks nothing."""
        page, size = entry_log.entries_after(tx, link, position, only_from, PAGE_ENTRIES), 0
        self.has_more = len(page) == PAGE_ENTRIES
        origins: set[str] = set()
        for place, machine, incarnation, number, stored in page:
            if size >= BURST_BYTES:
                self.has_more = True
                return position
            if number > self._known.get((machine, incarnation), 0):
                if (
                    machine != self._own_key
                    and place > self._ripe
                    and abs(tx.now - stored) < HEAD_START_SECONDS
                ):
                    self.has_more = False
                    return position
                if machine not in origins:
                    origins.add(machine)
                    if (reading := clocks.current_time(tx, machine)) is not None:
                        yield from _have_frames(
                            [StreamRange(machine, CLOCK_INCARNATION, 0, int(reading * 1000))]
                        )
                data = entry_log.load(tx, place)
                self._known[machine, incarnation] = number
                size += len(data)
                yield FrameType.ENTRY, data
            position = place
        return position if self.has_more else entry_log.last_position(tx)


TAG_BYTES = 16
ADMISSION_RETRY_SECONDS = 2.0

_HOST = re.compile(machines.HOST.encode())


def proof(link: Link, prover: str, verifier: str) -> bytes:
    """Worthless to any other pair of machines, and in the other direction."""
    return hmac.digest(link.derive("proofs"), bytes.fromhex(prover + verifier), "sha256")[:TAG_BYTES]


def _tag(link: Link) -> bytes:
    return link.derive("frames")[:TAG_BYTES]


class PeerSync:
    """The dialler offers a proof for each of its channels. The listener answers only those that it shares."""

    def __init__(self, ledger: Replica, peer: str, *, dialled: bool) -> None:
        self._ledger, self._peer, self._dialled = ledger, peer, dialled
        self._decoder = FrameDecoder()
        self._offer = b""  # The last one, whichever side made it.
        self._links: dict[bytes, Link] = {}  # These four are by each channel's tag.
        self._answered: set[bytes] = set()
        self._supplies: dict[bytes, EntrySender] = {}
        self._noted: set[bytes] = set()
        self._said = bytearray()
        self._knocked = 0.0
        self._clock_offsets: dict[str, float] = {}

    @property
    def proved(self) -> set[str]:
        """The ids of the channels whose secret the peer knows."""
        return {self._links[tag].channel_id for tag in self._supplies}

    @property
    def has_more(self) -> bool:
        return any(each.has_more for each in self._supplies.values())

    def feed(self, tx: Transaction, data: bytes) -> None:
        self._follow_links(tx)
        batches: defaultdict[bytes, list[bytes]] = defaultdict(list)
        try:
            for kind, payload in self._decoder.feed(data):
                if kind == FrameType.ENTRY and self._decoder.limit == MEMBER_FRAME_BYTES:
                    batches[payload[:TAG_BYTES]].append(payload[TAG_BYTES:])
                else:
                    self._take_entries(tx, batches)
                    self._hear(tx, kind, payload)
            self._take_entries(tx, batches)
        except (LinkProtocolError, Dropped) as fault:
            drops.count(tx, str(fault))
            raise LinkProtocolError(str(fault)) from None
        if self._supplies:
            machines.mark_heard(tx, self._peer)

    def _hear(self, tx: Transaction, kind: FrameType, payload: bytes) -> None:
        tag, rest = payload[:TAG_BYTES], payload[TAG_BYTES:]
        if kind == FrameType.OFFER and not self._dialled and len(payload) == membership.MAX_LINKS * TAG_BYTES:
            self._offer = payload
            self._answer_offer(crypto.own_identity(tx))
        elif kind == FrameType.PROOF and _HOST.fullmatch(rest):
            self._take_proof(tx, tag, rest.decode())
        elif kind == FrameType.PART and not rest:
            self._supplies.pop(tag, None)
            self._answered.discard(tag)
        elif kind not in (FrameType.HAVE, FrameType.READY) or self._decoder.limit != MEMBER_FRAME_BYTES:
            raise LinkProtocolError("malformed frame")
        elif tag in self._supplies:  # Otherwise it has just been closed here.
            link = membership.get(tx, self._links[tag].channel_id)
            if kind == FrameType.READY:
                self._supplies[tag].start(tx, link)
                return
            extents = _unpack_ranges(rest)
            for machine, incarnation, _, head in extents:
                self._supplies[tag].note((machine, incarnation), head)
                if incarnation == CLOCK_INCARNATION and membership.is_admitted(tx, link, self._peer):
                    self._clock_offsets[machine] = tx.now - head / 1000
            floors = [each for each in extents if each.floor]
            if floors and membership.is_admitted(tx, link, self._peer):
                self._ledger.take_in(tx, link, [], floors)

    def _take_proof(self, tx: Transaction, given: bytes, host: str) -> None:
        me = crypto.own_identity(tx)
        for tag, link in self._links.items():
            if hmac.compare_digest(given, proof(link, self._peer, me.key)):
                machines.register(tx, self._peer, host)
                self._decoder.limit, self._supplies[tag], self._knocked = (
                    MEMBER_FRAME_BYTES,
                    EntrySender(me.key),
                    0,
                )
                if self._dialled:
                    self._prove(me, link)
                return
        if self._decoder.limit != MEMBER_FRAME_BYTES:
            drops.count(tx, "wrong proof")

    def _take_entries(self, tx: Transaction, batches: dict[bytes, list[bytes]]) -> None:
        while batches:
            tag, batch = batches.popitem()
            if tag not in self._supplies:
                continue
            parsed = []
            for data in batch:
                with suppress(Dropped):  # The ledger counts it.
                    parsed.append(entry := entries.parse(data))
                    self._supplies[tag].note(entry.stream, entry.number)
            link = membership.get(tx, self._links[tag].channel_id)
            if not membership.is_admitted(tx, link, self._peer):
                batch = [entry.data for entry in parsed if entry.incarnation == entries.MEMBER_LIST]
            if not self._ledger.take_in(tx, link, batch, clock_offsets=self._clock_offsets):
                raise LinkProtocolError("out of order")

    def outgoing(self, tx: Transaction) -> bytes:
        self._follow_links(tx)
        may_knock = abs(tx.now - self._knocked) >= ADMISSION_RETRY_SECONDS
        for tag, each in self._supplies.items():
            link = self._links[tag]
            is_admitted = membership.is_admitted(tx, link, self._peer)
            if not is_admitted and may_knock:
                self._knocked = tx.now
                pairing.request_admission(tx, self._ledger.settings, link, self._peer)
            if is_admitted and tag not in self._noted:
                self._noted.add(tag)
                membership.record_connection(tx, link, self._peer)
            for kind, payload in each.outgoing(tx, link, is_admitted=is_admitted and not link.paused):
                self._said += encode_frame(kind, tag + payload)
        said, self._said = bytes(self._said), bytearray()
        return said

    def _follow_links(self, tx: Transaction) -> None:
        before, self._links = (
            self._links,
            {_tag(link): link for link in membership.open_links(tx, brokered=False)},
        )
        if before.keys() == self._links.keys():
            return
        me = crypto.own_identity(tx)
        if self._dialled:
            self._said += encode_frame(FrameType.OFFER, self._compose_offer(me))
        for tag in (self._answered | self._supplies.keys()) - self._links.keys():
            self._supplies.pop(tag, None)
            self._answered.discard(tag)
            self._said += encode_frame(FrameType.PART, tag)
        self._answer_offer(me)

    def _compose_offer(self, me: MachineIdentity) -> bytes:
        """Always of one size, so that it does not even show how many channels there are."""
        proofs = [proof(link, me.key, self._peer) for link in self._links.values()]
        blanks = (
            hmac.digest(me.seed, f"blank {self._peer} {index}".encode(), "sha256")[:TAG_BYTES]
            for index in range(len(proofs), membership.MAX_LINKS)
        )
        return b"".join(sorted([*proofs, *blanks]))

    def _answer_offer(self, me: MachineIdentity) -> None:
        offered = {self._offer[start : start + TAG_BYTES] for start in range(0, len(self._offer), TAG_BYTES)}
        for tag, link in self._links.items():
            if tag not in self._answered and proof(link, self._peer, me.key) in offered:
                self._answered.add(tag)
                self._prove(me, link)

    def _prove(self, me: MachineIdentity, link: Link) -> None:
        self._said += encode_frame(FrameType.PROOF, proof(link, me.key, self._peer) + me.host.encode())
