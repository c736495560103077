"""What to send one peer for one channel: how far this machine has each stream, and what the peer lacks."""

import struct
from collections.abc import Generator, Iterator

from tenfour.links import clocks, entries, log
from tenfour.links.entries import Stream
from tenfour.links.frames import Breach, Type
from tenfour.links.log import Extent
from tenfour.links.membership import Link
from tenfour.store.database import Transaction

ROUND = 0.5  # Seconds between acknowledgements.
HEAD_START = 2.0  # Seconds for an origin to reach the peer itself, so that not every member sends a copy.
BURST_BYTES = 1 << 20
PAGE = 500
EXTENTS = 10_000  # In one frame.
CLOCK = (1 << 63) - 1
"""No stream has this incarnation. A row with it gives that machine's clock, in milliseconds, as its head."""

_EXTENT = struct.Struct(">32sqqq")

Said = tuple[Type, bytes]


def unpack(payload: bytes) -> list[Extent]:
    if len(payload) % _EXTENT.size:
        raise Breach("malformed frame")
    found = [Extent(machine.hex(), *rest) for machine, *rest in _EXTENT.iter_unpack(payload)]
    if not all(each.incarnation >= 0 and 0 <= each.floor <= each.head < 1 << 62 for each in found):
        raise Breach("malformed frame")
    return found


def _have(extents: list[Extent]) -> Iterator[Said]:
    rows = [_EXTENT.pack(bytes.fromhex(machine), *rest) for machine, *rest in extents]
    for start in range(0, len(rows), EXTENTS):
        yield Type.HAVE, b"".join(rows[start : start + EXTENTS])


class Supply:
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
        if len(self._claimed) > 2 * log.STREAMS:
            raise Breach("too many streams")
        for heads in (self._claimed, self._known):
            heads[stream] = max(heads.get(stream, 0), head)

    def start(self, tx: Transaction, link: Link) -> None:
        """The peer has listed all that it has, and wants the rest, whatever it was sent before."""
        self._known = dict(self._claimed)
        self._sent = self._own_sent = log.start_for(tx, link, self._known)
        self._ripe, self._is_asked, self.has_more = log.end(tx), True, True

    def outgoing(self, tx: Transaction, link: Link, *, is_admitted: bool) -> Iterator[Said]:
        is_revised, self._revision = link.revision != self._revision, link.revision
        if link.owner:
            yield from self._charter(tx, link, (link.owner, entries.CHARTER))
        if not is_admitted:
            self._has_asked = self.has_more = False
            return
        is_round = abs(tx.now - self._rounded) >= ROUND
        if is_round:
            self._rounded = tx.now
        if is_revised or is_round or not self._has_asked:
            since = self._acknowledged if self._has_asked and not is_revised else None
            yield from _have(log.extents(tx, link, since))
            self._acknowledged = log.end(tx)
        if not self._has_asked:
            self._has_asked = True
            yield Type.READY, b""
        if self._is_asked and (is_round or self.has_more):
            self._sent = yield from self._entries(tx, link, self._sent, None)
        if self._is_asked and not self.has_more:
            start = max(self._sent, self._own_sent)
            self._own_sent = yield from self._entries(tx, link, start, self._own_key)

    def _charter(self, tx: Transaction, link: Link, stream: Stream) -> Iterator[Said]:
        """Also for a peer that is not admitted, which learns from it its code, or that it is let in."""
        if (number := log.head(tx, link, stream)) > self._known.get(stream, 0):
            self._known[stream] = number
            yield Type.ENTRY, log.latest(tx, link, stream)

    def _entries(
        self, tx: Transaction, link: Link, position: int, only_from: str | None
    ) -> Generator[Said, None, int]:
        """Returns the position up to which the peer now lacks nothing."""
        page, size = log.after(tx, link, position, only_from, PAGE), 0
        self.has_more = len(page) == PAGE
        origins: set[str] = set()
        for place, machine, incarnation, number, stored in page:
            if size >= BURST_BYTES:
                self.has_more = True
                return position
            if number > self._known.get((machine, incarnation), 0):
                if machine != self._own_key and place > self._ripe and abs(tx.now - stored) < HEAD_START:
                    self.has_more = False
                    return position
                if machine not in origins:
                    origins.add(machine)
                    if (reading := clocks.reading(tx, machine)) is not None:
                        yield from _have([Extent(machine, CLOCK, 0, int(reading * 1000))])
                data = log.load(tx, place)
                self._known[machine, incarnation] = number
                size += len(data)
                yield Type.ENTRY, data
            position = place
        return position if self.has_more else log.end(tx)
