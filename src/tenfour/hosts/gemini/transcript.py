"""Follows the file in which Gemini CLI records a conversation, for what no hook reports.

Each line is a JSON record, which is written before the next hook runs.
"""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from tenfour.hosts.host_files import GrowingFile

Change = Literal["cancelled", "compacted"]

# Neither has a record of its own kind, so each is known by the fixed words that Gemini CLI adds.
_CANCELLED = "Request cancelled."
_AFTER_SUMMARY = b'"text":"Got it. Thanks for the additional context!"'


class Transcript:
    """Reads what is added to one conversation's file from now on."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.reply_id = ""
        """The id of the model's latest reply. A subagent's replies are in another file."""
        self.model = ""
        self.is_rewound = False
        """Whether the latest request was taken out of the conversation, as it is when it fails."""
        self._file = GrowingFile(Path(path))
        self._file.skip_to_end()

    def read_on(self) -> set[Change]:
        """Read the new records, and return what they show to have happened."""
        changes: set[Change] = set()
        for line in self._file.new_lines():
            if _AFTER_SUMMARY in line:
                changes.add("compacted")
            with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
                changes |= self._note(json.loads(line))
        return changes

    def _note(self, record: dict[str, Any]) -> set[Change]:
        if "$rewindTo" in record:
            self.is_rewound = True
        elif record.get("type") == "gemini":
            self.reply_id, self.is_rewound = str(record["id"]), False
            self.model = str(record.get("model") or self.model)
        elif record.get("type") == "info" and record["content"] == _CANCELLED:
            return {"cancelled"}
        return set()
