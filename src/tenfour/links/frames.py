"""Frames on a byte stream: a length, a type, and that many bytes."""

import struct
from collections.abc import Iterator
from enum import IntEnum

from tenfour.links import entries

STRANGER_BYTES = 2 << 10
MEMBER_BYTES = entries.ENTRY_BYTES + 64

_PREFIX = struct.Struct(">IB")


class Type(IntEnum):
    OFFER = 1
    PROOF = 2
    PART = 3
    HAVE = 4
    READY = 5
    ENTRY = 6


_TYPES = frozenset(Type)


class Breach(Exception):
    """The peer broke the protocol, so the connection must close. Its one argument is the reason."""


def encode(kind: Type, payload: bytes) -> bytes:
    return _PREFIX.pack(len(payload), kind) + payload


class Decoder:
    """Judges a frame by its first five bytes, so that it keeps at most one frame of `limit` bytes."""

    def __init__(self) -> None:
        self.limit = STRANGER_BYTES
        self.buffer = bytearray()

    def feed(self, data: bytes) -> Iterator[tuple[Type, bytes]]:
        """The limit may be raised between one frame and the next."""
        rest = memoryview(data)
        while True:
            wanted = _PREFIX.size
            if len(self.buffer) >= _PREFIX.size:
                length, kind = _PREFIX.unpack_from(self.buffer)
                if length > self.limit:
                    raise Breach("oversized frame")
                if kind not in _TYPES:
                    raise Breach("malformed frame")
                wanted += length
                if len(self.buffer) == wanted:
                    payload = bytes(self.buffer[_PREFIX.size :])
                    self.buffer.clear()
                    yield Type(kind), payload
                    continue
            if not rest:
                return
            missing = wanted - len(self.buffer)
            self.buffer += rest[:missing]
            rest = rest[missing:]
