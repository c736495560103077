"""Reads the log that Copilot CLI keeps of each conversation, with one JSON event on each line."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from tenfour.hosts import copilot

REWOUND = "tenfour.rewound"
"""The type of an event that is in no log. It says that the user has taken turns back."""


class EventLog:
    """One conversation's log. The file appears with the first prompt."""

    def __init__(self, conversation: str) -> None:
        self._path = copilot.folder() / "session-state" / conversation / "events.jsonl"
        self._position = 0

    def new_events(self) -> Iterator[dict[str, Any]]:
        """Yield the events that were added since the last call. A line that is no event is passed over."""
        with suppress(OSError):
            size = self._path.stat().st_size if self._path.exists() else 0
            if size < self._position:
                self._position = size
                yield {"type": REWOUND, "data": {}}
            if size == self._position:
                return
            with self._path.open("rb") as file:
                file.seek(self._position)
                while (line := file.readline()).endswith(b"\n"):
                    self._position += len(line)
                    if event := _parse(line):
                        yield event


def _parse(line: bytes) -> dict[str, Any] | None:
    with suppress(ValueError, LookupError, TypeError):
        event: dict[str, Any] = json.loads(line)
        if isinstance(event["type"], str) and isinstance(event["data"], dict):
            return event
    return None
