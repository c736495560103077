"""Keeps trying the machines that have been heard of, more slowly each time."""

import asyncio
import random
from collections.abc import Awaitable, Callable

from tenfour.links.p2p.cards import Card

LEADS, TRIES = 256, 8
"""For machines that have never proved membership. One that has is tried for ever."""
SOONEST, LATEST = 0.5, 30.0


class Dialler:
    def __init__(self, tasks: asyncio.TaskGroup, visit: Callable[[Card], Awaitable[bool]]) -> None:
        """`visit` dials, and returns whether that was worth it once the connection has ended."""
        self._tasks, self._visit = tasks, visit
        self._leads: dict[str, tuple[Card, asyncio.Task[None]]] = {}
        self.remembered: set[str] = set()

    def card(self, key: str) -> Card | None:
        return self._leads[key][0] if key in self._leads else None

    def meet(self, card: Card, *, afresh: bool = False) -> None:
        """A card that says something new starts the tries over."""
        if card.key in self._leads:
            older, task = self._leads[card.key]
            card = card.added_to(older)
            if not afresh and (card.relay, {*card.addresses}) == (older.relay, {*older.addresses}):
                return
            task.cancel()
        elif len(hearsay := [key for key in self._leads if key not in self.remembered]) >= LEADS:
            self._leads.pop(hearsay[0])[1].cancel()
        self._leads[card.key] = card, self._tasks.create_task(self._pursue(card))

    async def _pursue(self, card: Card) -> None:
        failures = 0
        while failures < TRIES or card.key in self.remembered:
            failures = 0 if await self._visit(card) else failures + 1
            await asyncio.sleep(min(SOONEST * 2 ** min(failures, TRIES), LATEST) * random.uniform(0.5, 1))
        del self._leads[card.key]
