"""Converts times from other machines' clocks, so that they mean the same moment on this one.

A transport measures how far this machine's clock is from an origin's, just before it brings that origin's
entries. A measurement includes the time that it took to arrive, so mail can expire late by that much, but
never early.
"""

from typing import NamedTuple

from tenfour.core.agents import machines
from tenfour.links.sync.payloads import MailPayload
from tenfour.store.database import Transaction

TOLERANCE_SECONDS = 0.5  # A smaller difference is taken for the network's delay.
LARGEST_OFFSET = 100 * 365 * 86_400


class OriginClock(NamedTuple):
    """Converts the times in one entry from its origin's clock to this machine's."""

    now: float
    offset: float | None
    """Seconds by which this machine is ahead, if that has been measured."""
    written: float
    """When the entry was written, by its origin's clock."""

    def past(self, time: float) -> float:
        """Convert the time of something that has already happened."""
        return max(min(time + (self.offset or 0), self.now), 0)

    def future(self, time: float) -> float:
        """Convert a deadline. If the clock was never measured, the entry counts as written just now."""
        written = self.now if self.offset is None else self.past(self.written)
        return max(written + time - self.written, 1)

    def localize(self, mail: MailPayload) -> MailPayload:
        expires = None if mail.expires is None else self.future(mail.expires)
        return mail.model_copy(update={"time": self.past(mail.time), "expires": expires})


def _offset(tx: Transaction, machine: str) -> float | None:
    offset: float | None = tx.value(
        "SELECT iif(seed IS NULL, clock_offset, 0) FROM machines WHERE key = ?", machine
    )
    return offset


def for_entry(tx: Transaction, machine: str, written: float) -> OriginClock:
    return OriginClock(tx.now, _offset(tx, machine), written)


def current_time(tx: Transaction, machine: str) -> float | None:
    """Return what that machine's clock shows now, if it has been measured."""
    offset = _offset(tx, machine)
    return None if offset is None else max(tx.now - offset, 0)


def set_offset(tx: Transaction, machine: str, offset: float) -> None:
    """Store by how many seconds this machine's clock is ahead of another's."""
    if abs(offset) <= LARGEST_OFFSET:
        rounded = 0 if abs(offset) < TOLERANCE_SECONDS else offset
        machines.set_clock_offset(tx, machine, rounded, tolerance=TOLERANCE_SECONDS)
