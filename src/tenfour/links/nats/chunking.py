"""Splits data that is too large for one NATS message into chunks, and joins the chunks again.

Each user frames a chunk's index and count in its own way: a channel's bundles encrypt them with the data,
and remote calls put them in a header.
"""

import math
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from tenfour.errors import TooLarge

Key = TypeVar("Key", bound=Hashable)
Tag = TypeVar("Tag")


def split(data: bytes, size: int) -> list[bytes]:
    """Return the data in chunks of at most `size` bytes. Empty data makes one empty chunk."""
    return [data[start : start + size] for start in range(0, len(data), size)] or [b""]


@dataclass
class _PartialMessage(Generic[Tag]):
    tag: Tag
    size: int = 0
    chunks: dict[int, bytes] = field(default_factory=dict)


class Reassembler(Generic[Key, Tag]):
    """Joins chunks that arrive in any order, in bounded memory.

    When more than `max_messages` are unfinished, or they hold more than `max_bytes`, the oldest is discarded.
    """

    def __init__(
        self, *, max_messages: int, max_bytes: float = math.inf, max_message_bytes: float = math.inf
    ) -> None:
        self._max_messages, self._max_bytes = max_messages, max_bytes
        self._max_message_bytes = max_message_bytes
        self._partial: dict[Key, _PartialMessage[Tag]] = {}  # The oldest comes first.
        self._size = 0

    def add(self, key: Key, chunk: bytes, *, index: int, count: int, tag: Tag) -> bytes | None:
        """Add a chunk, numbered from 0, to the message `key`. Return the whole message if that completes it.

        The `tag` of a message's first chunk is kept for `unfinished`. A chunk that is repeated or out of
        range is ignored. A message of more than `max_message_bytes` is discarded, and raises TooLarge.
        """
        if not 0 <= index < count:
            return None
        message = self._partial.setdefault(key, _PartialMessage(tag))
        if index not in message.chunks:
            message.chunks[index] = chunk
            message.size += len(chunk)
            self._size += len(chunk)
        if message.size > self._max_message_bytes:
            self.discard(key)
            raise TooLarge
        if len(message.chunks) == count:
            self.discard(key)
            return b"".join(message.chunks[each] for each in sorted(message.chunks))
        while self._size > self._max_bytes or len(self._partial) > self._max_messages:
            self.discard(next(iter(self._partial)))
        return None

    def unfinished(self) -> dict[Key, Tag]:
        """Return the tag of each message that still lacks a chunk."""
        return {key: message.tag for key, message in self._partial.items()}

    def discard(self, key: Key) -> None:
        self._size -= self._partial.pop(key).size
