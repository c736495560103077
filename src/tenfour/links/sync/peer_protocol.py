"""The sync protocol between two connected machines, as bytes in and bytes out.

The bytes are frames, each with a length, a type and a payload. The dialer sends an OFFER with a proof for
each of its channels, and the two sides exchange a PROOF for each channel that they share. For such a channel,
each side says in HAVE frames which streams it has, and then sends READY. From then on it is sent each ENTRY
that it lacks. PART closes one channel.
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
from tenfour.links.drops import DropReason
from tenfour.links.membership import Link
from tenfour.links.sync import entries, entry_log, receiver
from tenfour.links.sync.entries import Dropped, Stream
from tenfour.links.sync.entry_log import StreamRange
from tenfour.links.sync.replica import Replica
from tenfour.store.database import Transaction

UNPROVED_FRAME_BYTES = 2 << 10
MEMBER_FRAME_BYTES = entries.MAX_ENTRY_BYTES + 64

_PREFIX = struct.Struct(">IB")
ROUND_SECONDS = 0.5  # The time between two reports of what this machine has.
HEAD_START_SECONDS = 2.0  # An origin gets this long to reach the peer itself, which saves copies.

BURST_BYTES = 1 << 20
PAGE_ENTRIES = 500
RANGES_PER_FRAME = 10_000
CLOCK_INCARNATION = (1 << 63) - 1
"""No stream has this incarnation. A row with it gives that machine's clock, in milliseconds, as its head."""
TAG_BYTES = 16
ADMISSION_RETRY_SECONDS = 2.0
_RANGE = struct.Struct(">32sqqq")
_HOST = re.compile(machines.HOST.encode())


class FrameType(IntEnum):
    OFFER = 1
    PROOF = 2
    PART = 3
    HAVE = 4
    READY = 5
    ENTRY = 6


_TYPES = frozenset(FrameType)


class LinkProtocolError(Exception):
    """The peer broke the protocol, so the connection must close."""

    def __init__(self, reason: DropReason) -> None:
        super().__init__(reason)
        self.reason = reason


def encode_frame(kind: FrameType, payload: bytes) -> bytes:
    return _PREFIX.pack(len(payload), kind) + payload


class FrameDecoder:
    """Splits a byte stream into frames.

    It checks each length first, so it never buffers more than `limit`.
    """

    def __init__(self) -> None:
        self.limit = UNPROVED_FRAME_BYTES
        self.buffer = bytearray()

    def feed(self, data: bytes) -> Iterator[tuple[FrameType, bytes]]:
        """Yield the frames that this data completes. The caller may raise the limit between two frames."""
        rest = memoryview(data)
        while True:
            needed = _PREFIX.size
            if len(self.buffer) >= _PREFIX.size:
                length, kind = _PREFIX.unpack_from(self.buffer)
                if length > self.limit:
                    raise LinkProtocolError("oversized_frame")
                if kind not in _TYPES:
                    raise LinkProtocolError("malformed_frame")
                needed += length
                if len(self.buffer) == needed:
                    payload = bytes(self.buffer[_PREFIX.size :])
                    self.buffer.clear()
                    yield FrameType(kind), payload
                    continue
            if not rest:
                return
            missing = needed - len(self.buffer)
            self.buffer += rest[:missing]
            rest = rest[missing:]


Frame = tuple[FrameType, bytes]


def _unpack_ranges(payload: bytes) -> list[StreamRange]:
    if len(payload) % _RANGE.size:
        raise LinkProtocolError("malformed_frame")
    found = [StreamRange(machine.hex(), *rest) for machine, *rest in _RANGE.iter_unpack(payload)]
    if not all(each.incarnation >= 0 and 0 <= each.floor <= each.head < 1 << 62 for each in found):
        raise LinkProtocolError("malformed_frame")
    return found


def _have_frames(ranges: list[StreamRange]) -> Iterator[Frame]:
    rows = [_RANGE.pack(bytes.fromhex(machine), *rest) for machine, *rest in ranges]
    for start in range(0, len(rows), RANGES_PER_FRAME):
        yield FrameType.HAVE, b"".join(rows[start : start + RANGES_PER_FRAME])


class EntrySender:
    """Tracks what one peer has of one channel, and produces the frames that it lacks."""

    def __init__(self, own_key: str) -> None:
        self._own_key = own_key
        self._claimed: dict[Stream, int] = {}  # The heads that the peer has reported.
        self._known: dict[Stream, int] = {}  # The same, plus what has been sent to it since.
        self._revision: int | None = None
        self._peer_is_ready = self._sent_ready = False
        self._last_round = 0.0
        # These four are positions in the log.
        self._sent = 0  # The peer has been sent every entry up to here.
        self._own_sent = 0  # It has been sent this machine's own entries up to here.
        self._acknowledged = 0  # It has been told what this machine has up to here.
        self._head_start_after = 0  # Only entries after this one wait for their origin's head start.
        self.has_more = False

    def record_head(self, stream: Stream, head: int) -> None:
        if len(self._claimed) > 2 * entry_log.MAX_STREAMS:
            raise LinkProtocolError("too_many_streams")
        for heads in (self._claimed, self._known):
            heads[stream] = max(heads.get(stream, 0), head)

    def start(self, tx: Transaction, link: Link) -> None:
        """Handle READY: send everything that the peer has not reported, even if it was sent before."""
        self._known = dict(self._claimed)
        self._sent = self._own_sent = entry_log.first_missing(tx, link, self._known)
        self._head_start_after, self._peer_is_ready, self.has_more = entry_log.last_position(tx), True, True

    def outgoing(self, tx: Transaction, link: Link, *, is_admitted: bool) -> Iterator[Frame]:
        is_revised, self._revision = link.revision != self._revision, link.revision
        if link.owner:
            yield from self._member_list(tx, link, (link.owner, entries.MEMBER_LIST))
        if not is_admitted:
            self._sent_ready = self.has_more = False
            return
        is_round = abs(tx.now - self._last_round) >= ROUND_SECONDS
        if is_round:
            self._last_round = tx.now
        if is_revised or is_round or not self._sent_ready:
            since = self._acknowledged if self._sent_ready and not is_revised else None
            yield from _have_frames(entry_log.stream_ranges(tx, link, since))
            self._acknowledged = entry_log.last_position(tx)
        if not self._sent_ready:
            self._sent_ready = True
            yield FrameType.READY, b""
        if self._peer_is_ready and (is_round or self.has_more):
            self._sent = yield from self._entries(tx, link, self._sent, None)
        if self._peer_is_ready and not self.has_more:
            start = max(self._sent, self._own_sent)
            self._own_sent = yield from self._entries(tx, link, start, self._own_key)

    def _member_list(self, tx: Transaction, link: Link, stream: Stream) -> Iterator[Frame]:
        """Yield the member list if the peer lacks it. A waiting peer learns its code from it."""
        if (number := entry_log.head(tx, link, stream)) > self._known.get(stream, 0):
            self._known[stream] = number
            yield FrameType.ENTRY, entry_log.latest(tx, link, stream)

    def _entries(
        self, tx: Transaction, link: Link, position: int, only_from: str | None
    ) -> Generator[Frame, None, int]:
        """Yield the entries that the peer lacks, and return the position up to which it has them all."""
        page, size = entry_log.entries_after(tx, link, position, origin=only_from, limit=PAGE_ENTRIES), 0
        self.has_more = len(page) == PAGE_ENTRIES
        origins: set[str] = set()
        for entry_position, machine, incarnation, number, stored in page:
            if size >= BURST_BYTES:
                self.has_more = True
                return position
            if number > self._known.get((machine, incarnation), 0):
                if (
                    machine != self._own_key
                    and entry_position > self._head_start_after
                    and abs(tx.now - stored) < HEAD_START_SECONDS
                ):
                    self.has_more = False
                    return position
                if machine not in origins:
                    origins.add(machine)
                    if (reading := receiver.origin_time(tx, machine)) is not None:
                        yield from _have_frames(
                            [StreamRange(machine, CLOCK_INCARNATION, 0, int(reading * 1000))]
                        )
                data = entry_log.load(tx, entry_position)
                self._known[machine, incarnation] = number
                size += len(data)
                yield FrameType.ENTRY, data
            position = entry_position
        return position if self.has_more else entry_log.last_position(tx)


def proof(link: Link, prover: str, verifier: str) -> bytes:
    """Return the proof that a machine knows the secret. It is valid for one pair, in one direction."""
    return hmac.digest(link.derive("proofs"), bytes.fromhex(prover + verifier), "sha256")[:TAG_BYTES]


def _tag(link: Link) -> bytes:
    return link.derive("frames")[:TAG_BYTES]


class PeerSync:
    """One end of the protocol. The transport must already have authenticated both machines' keys."""

    def __init__(self, replica: Replica, peer: str, *, dialed: bool) -> None:
        self._replica, self._peer, self._dialed = replica, peer, dialed
        self._decoder = FrameDecoder()
        self._offer = b""  # The last one, whichever side made it.
        self._links: dict[bytes, Link] = {}  # This and the next three are keyed by a channel's tag.
        self._answered: set[bytes] = set()
        self._senders: dict[bytes, EntrySender] = {}
        self._recorded: set[bytes] = set()
        self._output = bytearray()
        self._admission_requested = 0.0
        self._clock_offsets: dict[str, float] = {}

    @property
    def proved(self) -> set[str]:
        """The ids of the channels whose secret the peer knows."""
        return {self._links[tag].channel_id for tag in self._senders}

    @property
    def has_more(self) -> bool:
        return any(each.has_more for each in self._senders.values())

    def feed(self, tx: Transaction, data: bytes) -> None:
        """Process bytes from the peer. LinkProtocolError means that the connection must close."""
        self._follow_links(tx)
        batches: defaultdict[bytes, list[bytes]] = defaultdict(list)
        try:
            for kind, payload in self._decoder.feed(data):
                if kind == FrameType.ENTRY and self._decoder.limit == MEMBER_FRAME_BYTES:
                    batches[payload[:TAG_BYTES]].append(payload[TAG_BYTES:])
                else:
                    self._receive_entries(tx, batches)
                    self._handle_frame(tx, kind, payload)
            self._receive_entries(tx, batches)
        except (LinkProtocolError, Dropped) as error:
            drops.count(tx, error.reason)
            raise LinkProtocolError(error.reason) from None
        if self._senders:
            machines.mark_heard(tx, self._peer)

    def _handle_frame(self, tx: Transaction, kind: FrameType, payload: bytes) -> None:
        tag, rest = payload[:TAG_BYTES], payload[TAG_BYTES:]
        if kind == FrameType.OFFER and not self._dialed and len(payload) == membership.MAX_LINKS * TAG_BYTES:
            self._offer = payload
            self._answer_offer(crypto.own_identity(tx))
        elif kind == FrameType.PROOF and _HOST.fullmatch(rest):
            self._check_proof(tx, tag, rest.decode())
        elif kind == FrameType.PART and not rest:
            self._senders.pop(tag, None)
            self._answered.discard(tag)
        elif kind not in (FrameType.HAVE, FrameType.READY) or self._decoder.limit != MEMBER_FRAME_BYTES:
            raise LinkProtocolError("malformed_frame")
        elif tag in self._senders:  # Otherwise it has just been closed here.
            link = membership.get(tx, self._links[tag].channel_id)
            if kind == FrameType.READY:
                self._senders[tag].start(tx, link)
                return
            ranges = _unpack_ranges(rest)
            for machine, incarnation, _, head in ranges:
                self._senders[tag].record_head((machine, incarnation), head)
                if incarnation == CLOCK_INCARNATION and membership.is_admitted(tx, link, self._peer):
                    self._clock_offsets[machine] = tx.now - head / 1000
            floors = [each for each in ranges if each.floor]
            if floors and membership.is_admitted(tx, link, self._peer):
                self._replica.receive(tx, link, [], floors=floors)

    def _check_proof(self, tx: Transaction, given: bytes, host: str) -> None:
        me = crypto.own_identity(tx)
        for tag, link in self._links.items():
            if hmac.compare_digest(given, proof(link, self._peer, me.key)):
                machines.register(tx, self._peer, host)
                self._decoder.limit = MEMBER_FRAME_BYTES
                self._senders[tag] = EntrySender(me.key)
                self._admission_requested = 0
                if self._dialed:
                    self._prove(me, link)
                return
        if self._decoder.limit != MEMBER_FRAME_BYTES:
            drops.count(tx, "wrong_proof")

    def _receive_entries(self, tx: Transaction, batches: dict[bytes, list[bytes]]) -> None:
        while batches:
            tag, batch = batches.popitem()
            if tag not in self._senders:
                continue
            parsed = []
            for data in batch:
                with suppress(Dropped):  # The replica counts it.
                    parsed.append(entry := entries.parse(data))
                    self._senders[tag].record_head(entry.stream, entry.number)
            link = membership.get(tx, self._links[tag].channel_id)
            if not membership.is_admitted(tx, link, self._peer):
                batch = [entry.data for entry in parsed if entry.incarnation == entries.MEMBER_LIST]
            if not self._replica.receive(tx, link, batch, clock_offsets=self._clock_offsets):
                raise LinkProtocolError("out_of_order")

    def outgoing(self, tx: Transaction) -> bytes:
        """Return the bytes to send to the peer now."""
        self._follow_links(tx)
        may_request = abs(tx.now - self._admission_requested) >= ADMISSION_RETRY_SECONDS
        for tag, each in self._senders.items():
            link = self._links[tag]
            is_admitted = membership.is_admitted(tx, link, self._peer)
            if not is_admitted and may_request:
                self._admission_requested = tx.now
                pairing.request_admission(tx, self._replica.settings, link, self._peer)
            if is_admitted and tag not in self._recorded:
                self._recorded.add(tag)
                membership.record_connection(tx, link, self._peer)
            for kind, payload in each.outgoing(tx, link, is_admitted=is_admitted and not link.paused):
                self._output += encode_frame(kind, tag + payload)
        output, self._output = bytes(self._output), bytearray()
        return output

    def _follow_links(self, tx: Transaction) -> None:
        """Offer the channels that have been linked since the last call, and leave the closed ones."""
        before = self._links
        self._links = {_tag(link): link for link in membership.open_links(tx, brokered=False)}
        if before.keys() == self._links.keys():
            return
        me = crypto.own_identity(tx)
        if self._dialed:
            self._output += encode_frame(FrameType.OFFER, self._compose_offer(me))
        for tag in (self._answered | self._senders.keys()) - self._links.keys():
            self._senders.pop(tag, None)
            self._answered.discard(tag)
            self._output += encode_frame(FrameType.PART, tag)
        self._answer_offer(me)

    def _compose_offer(self, me: MachineIdentity) -> bytes:
        """Return the proofs, padded to a fixed size so that the number of channels stays hidden."""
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
        self._output += encode_frame(FrameType.PROOF, proof(link, me.key, self._peer) + me.host.encode())
