"""The places that an attempt holds among the `max_workers` of the flows around it."""

import asyncio
from collections.abc import Sequence
from typing import Any


class Slots:
    """It is used only in the engine's thread."""

    def __init__(self, pools: Sequence[asyncio.Semaphore]) -> None:
        """`pools` has the innermost flow first, so that no flow waits on one that waits on it."""
        self._pools = pools
        self._held: list[asyncio.Semaphore] = []
        self._waiter: asyncio.Task[Any] | None = None

    async def take(self) -> None:
        self._waiter = asyncio.current_task()
        try:
            for pool in self._pools:
                await pool.acquire()
                self._held.append(pool)
        finally:
            self._waiter = None

    def release(self) -> None:
        while self._held:
            self._held.pop().release()

    def close(self) -> None:
        """Release them for good, even if the step's thread is just asking for them again."""
        self._pools = ()
        if self._waiter:
            self._waiter.cancel()
        self.release()
