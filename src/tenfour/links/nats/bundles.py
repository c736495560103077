"""Bundles, which are all that a broker sees: entries that are gathered, split into parts and encrypted.

An entry's own header names its origin and its reader. A bundle hides that too.
"""

import itertools
import os
import struct
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from nacl.exceptions import CryptoError
from nacl.secret import Aead

from tenfour.links.membership import Link
from tenfour.links.nats import chunking
from tenfour.links.sync.entries import Dropped

PART_BYTES = 128 << 10
WRAPPING_BYTES = 256  # Room for a part's header and seal, and for the headers of NATS.
UNFINISHED, UNFINISHED_BYTES, UNFINISHED_SECONDS = 1_024, 64 << 20, 600

_HEADER = struct.Struct(">8sQ?HH")
_LENGTH = struct.Struct(">I")


class BundlePart(NamedTuple):
    """One NATS message. The broker uses its `id` to drop repeats."""

    subject: str
    id: str
    data: bytes


class Bundle(NamedTuple):
    """Several entries or, if `is_note`, several repair notes."""

    is_note: bool
    items: list[bytes]


class _FirstPart(NamedTuple):
    """Where in the stream, and when, the first part of a bundle was read."""

    sequence: int
    time: float


class Bundler:
    def __init__(self, link: Link, max_payload: int) -> None:
        self._box = Aead(link.derive("bundles"))
        self._size = max(min(PART_BYTES, max_payload - WRAPPING_BYTES), WRAPPING_BYTES)
        self._writer, self._serials = os.urandom(8), itertools.count()
        self._reassembler = chunking.Reassembler[tuple[bytes, int], _FirstPart](
            max_messages=UNFINISHED, max_bytes=UNFINISHED_BYTES
        )

    def pack(self, subject: str, items: Iterable[bytes], *, is_note: bool = False) -> Iterator[BundlePart]:
        """Yield the parts that carry these items, each with its own subject so that none replaces another."""
        for whole in self._gather(items):
            serial, chunks = next(self._serials), chunking.split(bytes(whole), self._size)
            for index, chunk in enumerate(chunks):
                header = _HEADER.pack(self._writer, serial, is_note, index, len(chunks))
                sealed = self._box.encrypt(header + chunk)
                yield BundlePart(f"{subject}.{index}", sealed.nonce.hex(), bytes(sealed))

    def _gather(self, items: Iterable[bytes]) -> Iterator[bytearray]:
        """Join items into bundles, so that a bundle needs several parts only if one item does."""
        whole = bytearray()
        for item in items:
            if whole and len(whole) + _LENGTH.size + len(item) > self._size:
                yield whole
                whole = bytearray()
            whole += _LENGTH.pack(len(item)) + item
        if whole:
            yield whole

    def unpack(self, data: bytes, sequence: int, now: float) -> Bundle | None:
        """Return the bundle that this part completes, unless this bundler packed it."""
        try:
            opened = self._box.decrypt(data)
            writer, serial, is_note, index, count = _HEADER.unpack_from(opened)
        except (CryptoError, ValueError, struct.error):
            raise Dropped("malformed") from None
        if writer == self._writer:
            return None
        whole = self._reassembler.add(
            (writer, serial), opened[_HEADER.size :], index=index, count=count, tag=_FirstPart(sequence, now)
        )
        return None if whole is None else Bundle(is_note, _items(whole))

    def done_up_to(self, sequence: int, now: float) -> int:
        """Return the sequence after which a reader that has got this far must restart, to miss no part."""
        for key, first in self._reassembler.unfinished().items():
            if abs(now - first.time) > UNFINISHED_SECONDS:  # Its writer died, and will send it again.
                self._reassembler.discard(key)
            elif first.sequence:
                sequence = min(sequence, first.sequence - 1)
        return sequence


def _items(whole: bytes) -> list[bytes]:
    items, start = [], _LENGTH.size
    while start < len(whole):
        [length] = _LENGTH.unpack_from(whole, start - _LENGTH.size)
        if not length or start + length > len(whole):
            raise Dropped("malformed")
        items.append(whole[start : start + length])
        start += length + _LENGTH.size
    return items
