"""Reads the files that a host keeps for itself: its settings, and the logs of its conversations."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any


def read_settings(file: Path, *keys: str) -> dict[str, Any]:
    """Return the mapping under these keys in a JSON file with comments. It is empty if it cannot be read."""
    with suppress(OSError, ValueError):
        text = file.read_text("utf-8-sig")
        from tenfour.hosts.setup.json_yaml_editor import JsonYamlEditor  # Its parser is slow to import.

        return dict(JsonYamlEditor(text, is_json=True, allows_comments=True).get(keys, dict))
    return {}


def disabled_hooks(files: Iterable[Path]) -> Iterator[str]:
    """Yield a problem for each of these files that sets `disableAllHooks`, which several hosts know."""
    for file in files:
        if read_settings(file).get("disableAllHooks"):
            yield f"{file} sets disableAllHooks, so no mail arrives and nothing is guarded. Remove that."


class GrowingFile:
    """A file to which a host adds lines while it is read. It need not exist yet."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._position = 0

    def _size(self) -> int:
        with suppress(OSError):
            return self._path.stat().st_size
        return 0

    def skip_to_end(self) -> None:
        self._position = self._size()

    @property
    def has_shrunk(self) -> bool:
        return self._size() < self._position

    def new_lines(self) -> Iterator[bytes]:
        """Yield the lines that were added since the last call. Half a line waits for its other half."""
        if self._size() <= self._position:
            return
        with suppress(OSError), self._path.open("rb") as file:
            file.seek(self._position)
            while (line := file.readline()).endswith(b"\n"):
                self._position += len(line)
                yield line
