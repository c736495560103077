"""Changing a host's settings files without harming them."""

import codecs
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tenfour.errors import Invalid
from tenfour.hosts.documents import Document

# -E and -P, so that neither a host's PYTHONPATH nor a file in the agent's folder is imported.
COMMAND = [sys.executable, "-E", "-P", "-m", "tenfour"]


@dataclass(frozen=True)
class Outcome:
    host: str
    home: str
    changed: bool
    summary: str


@contextmanager
def editing(path: Path, parse: Callable[[str], Document]) -> Iterator[Document]:
    """The file is rewritten if the document changed, and left alone if it cannot be read."""
    old = path.read_bytes() if path.exists() else b""
    try:
        document = parse(old.decode("utf-8-sig"))
        before = document.text
        yield document
    except ValueError as error:
        raise Invalid(
            f"{path} cannot be edited ({error}), so it was left alone. Correct it and try again."
        ) from None
    if document.text != before:
        write(path, document.text.encode("utf-8-sig" if old.startswith(codecs.BOM_UTF8) else "utf-8"))


def write(path: Path, content: bytes, mode: int = 0o600) -> None:
    """Atomically. The mode is for a new file."""
    target = path.resolve()  # So that a symlink stays one.
    draft = target.with_name(f".{target.name}.tenfour")
    target.parent.mkdir(parents=True, exist_ok=True)
    draft.touch(mode)
    draft.write_bytes(content)
    if target.exists():
        shutil.copymode(target, draft)
    draft.replace(target)
