"""Reads the log that Copilot CLI keeps of each conversation, with one JSON event on each line."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from tenfour.hosts import copilot
from tenfour.hosts.host_files import GrowingFile

REWOUND = "tenfour.rewound"
"""The type of an event that is in no log. It says that the user has taken turns back."""


class EventLog:
    """One conversation's log. The file appears with the first prompt."""

    def __init__(self, conversation: str) -> None:
        self._file = GrowingFile(copilot.folder() / "session-state" / conversation / "events.jsonl")

    def new_events(self) -> Iterator[dict[str, Any]]:
        """Yield the events that were added since the last call. A line that is no event is passed over."""
        if self._file.has_shrunk:
            self._file.skip_to_end()
            yield {"type": REWOUND, "data": {}}
        yield from filter(None, map(_parse, self._file.new_lines()))


def _parse(line: bytes) -> dict[str, Any] | None:
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        event: dict[str, Any] = json.loads(line)
        if isinstance(event["type"], str) and isinstance(event["data"], dict):
            return event
    return None
