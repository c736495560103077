"""What a broker sees: entries gathered into bundles, cut into parts that it accepts, and encrypted whole.

An entry's own header names its writer and its reader. In a bundle that is hidden too.
"""

import itertools
import os
import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from nacl.exceptions import CryptoError
from nacl.secret import Aead

from tenfour.links.drops import Dropped
from tenfour.links.membership import Link

PART_BYTES = 128 << 10
WRAPPING_BYTES = 256  # Room for a part's header and seal, and for the headers of NATS.
UNFINISHED, UNFINISHED_BYTES, UNFINISHED_SECONDS = 1_024, 64 << 20, 600

_HEADER = struct.Struct(">8sQ?HH")
_LENGTH = struct.Struct(">I")


class BundlePart(NamedTuple):
    subject: str
    id: str
    data: bytes


class Bundle(NamedTuple):
    is_note: bool
    items: list[bytes]


@dataclass
class _Unfinished:
    sequence: int
    begun: float
    pieces: dict[int, bytes] = field(default_factory=dict)


class Bundler:
    def __init__(self, link: Link, max_payload: int) -> None:
        self._box = Aead(link.derive("bundles"))
        self._size = max(min(PART_BYTES, max_payload - WRAPPING_BYTES), WRAPPING_BYTES)
        self._writer, self._serials = os.urandom(8), itertools.count()
        self._unfinished: dict[tuple[bytes, int], _Unfinished] = {}
        self._held = 0

    def pack(self, subject: str, items: Iterable[bytes], *, is_note: bool = False) -> Iterator[BundlePart]:
        """Each part's subject ends in its index, so that no part takes the place of its fellow."""
        for whole in self._gather(items):
            serial, starts = next(self._serials), range(0, len(whole), self._size)
            for index, start in enumerate(starts):
                header = _HEADER.pack(self._writer, serial, is_note, index, len(starts))
                sealed = self._box.encrypt(header + whole[start : start + self._size])
                yield BundlePart(f"{subject}.{index}", sealed.nonce.hex(), bytes(sealed))

    def _gather(self, items: Iterable[bytes]) -> Iterator[bytearray]:
        """A bundle needs several parts only if one item does."""
        whole = bytearray()
        for item in items:
            if whole and len(whole) + _LENGTH.size + len(item) > self._size:
                yield whole
                whole = bytearray()
            whole += _LENGTH.pack(len(item)) + item
        if whole:
            yield whole

    def unpack(self, data: bytes, sequence: int, now: float) -> Bundle | None:
        """The bundle that this part completes, unless it was packed here. Parts may come in any order."""
        try:
            opened = self._box.decrypt(data)
            writer, serial, is_note, index, count = _HEADER.unpack_from(opened)
        except (CryptoError, ValueError, struct.error):
            raise Dropped("malformed") from None
        if writer == self._writer:
            return None
        piece = opened[_HEADER.size :]
        if count == 1:
            return Bundle(is_note, _items(piece))
        pieces = self._unfinished.setdefault((writer, serial), _Unfinished(sequence, now)).pieces
        if index not in pieces:
            pieces[index] = piece
            self._held += len(piece)
        if len(pieces) == count:
            self._forget((writer, serial))
            return Bundle(is_note, _items(b"".join(pieces[each] for each in sorted(pieces))))
        while self._held > UNFINISHED_BYTES or len(self._unfinished) > UNFINISHED:
            self._forget(next(iter(self._unfinished)))
        return None

    def done_up_to(self, sequence: int, now: float) -> int:
        """Where a reader that has got this far must go on from after a restart, to miss no part."""
        for name, each in list(self._unfinished.items()):
            if abs(now - each.begun) > UNFINISHED_SECONDS:  # Its writer died, and will send it anew.
                self._forget(name)
        return min([sequence, *(each.sequence - 1 for each in self._unfinished.values() if each.sequence)])

    def _forget(self, name: tuple[bytes, int]) -> None:
        self._held -= sum(map(len, self._unfinished.pop(name).pieces.values()))


def _items(whole: bytes) -> list[bytes]:
    items, start = [], _LENGTH.size
    while start < len(whole):
        [length] = _LENGTH.unpack_from(whole, start - _LENGTH.size)
        if not length or start + length > len(whole):
            raise Dropped("malformed")
        items.append(whole[start : start + length])
        start += length + _LENGTH.size
    return items
