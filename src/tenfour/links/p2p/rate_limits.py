"""Limits on who gets a handshake, and on how fast a peer may send."""

import time
from collections.abc import Callable

MAX_UNPROVED = 32
"""Connections at once that have not proved membership."""
MAX_SOURCES = 1024


class TokenBucket:
    """Allows `rate` a second, and `burst` at once."""

    def __init__(self, rate: float, burst: float, clock: Callable[[], float] = time.monotonic) -> None:
        self._rate, self._burst, self._clock = rate, burst, clock
        self._left, self._filled = burst, clock()

    def _refill(self) -> None:
        now = self._clock()
        self._left = min(self._burst, self._left + (now - self._filled) * self._rate)
        self._filled = now

    def allows(self) -> bool:
        self._refill()
        if allowed := self._left >= 1:
            self._left -= 1
        return allowed

    def delay_for(self, amount: float) -> float:
        """Takes it at once, and returns the seconds to wait until it is paid for."""
        self._refill()
        self._left -= amount
        return max(0, -self._left / self._rate)


class HandshakeLimiter:
    """Decides before the handshake, which is the costly part. One source cannot use up the others' share."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._everyone = TokenBucket(20, 64, clock)
        self._sources: dict[str, TokenBucket] = {}  # The least recent first.
        self._inside = 0

    def admits(self, source: str) -> bool:
        """Whoever is admitted takes a place until `release`."""
        bucket = self._sources.pop(source, TokenBucket(1, 10, self._clock))
        self._sources[source] = bucket
        if len(self._sources) > MAX_SOURCES:
            del self._sources[next(iter(self._sources))]
        admitted = self._inside < MAX_UNPROVED and bucket.allows() and self._everyone.allows()
        self._inside += admitted
        return admitted

    def release(self) -> None:
        self._inside -= 1
