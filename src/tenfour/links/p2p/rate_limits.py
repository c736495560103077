"""Limits how many handshakes are accepted, and how fast a peer may send."""

import time
from collections.abc import Callable

MAX_UNPROVED = 32
"""How many connections may be open at once without having proved a secret."""
MAX_SOURCES = 1024


class TokenBucket:
    """Allows `rate` units a second, and `burst` units at once."""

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
        """Take an amount at once, and return the seconds until the bucket has made up for it."""
        self._refill()
        self._left -= amount
        return max(0, -self._left / self._rate)


class HandshakeLimiter:
    """Refuses callers before the costly handshake. One source cannot use up the others' share."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._overall = TokenBucket(20, 64, clock)
        self._sources: dict[str, TokenBucket] = {}  # The least recent first.
        self._unproved = 0

    def admits(self, source: str) -> bool:
        """Return whether to accept a caller. One that is accepted holds a slot until `release`."""
        bucket = self._sources.pop(source, TokenBucket(1, 10, self._clock))
        self._sources[source] = bucket
        if len(self._sources) > MAX_SOURCES:
            del self._sources[next(iter(self._sources))]
        admitted = self._unproved < MAX_UNPROVED and bucket.allows() and self._overall.allows()
        if admitted:
            self._unproved += 1
        return admitted

    def release(self) -> None:
        self._unproved -= 1
