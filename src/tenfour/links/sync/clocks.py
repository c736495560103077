"""Other machines' clocks, so that a time that crosses means the same moment here.

A carrier measures how far this machine's clock is from an origin's, just before it brings that origin's
entries. A measurement includes the time that it took to arrive, so mail can expire late by that, never early.
"""

from typing import NamedTuple

from tenfour.links.sync.payloads import MailPayload
from tenfour.store.database import Transaction

TOLERANCE = 0.5  # Seconds. A smaller difference is taken for the network's delay.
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

    def localize(self, letter: MailPayload) -> MailPayload:
        expires = None if letter.expires is None else self.future(letter.expires)
        return letter.model_copy(update={"time": self.past(letter.time), "expires": expires})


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
    if abs(offset) <= LARGEST_OFFSET:
        tx.run(
            """UPDATE machines SET clock_offset = ?1
               WHERE key = ?2 AND (clock_offset IS NULL OR abs(clock_offset - ?1) >= ?3)""",
            0 if abs(offset) < TOLERANCE else offset,
            machine,
            TOLERANCE,
        )
