"""Changing a host's settings files without harming them."""

import codecs
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from tenfour.errors import Invalid
from tenfour.hosts.documents import Document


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
            f"{path} cannot be read ({error}), so it was left alone. Correct it and try again."
        ) from None
    if document.text != before:
        _write(path, document.text.encode("utf-8-sig" if old.startswith(codecs.BOM_UTF8) else "utf-8"))


def _write(path: Path, content: bytes) -> None:
    target = path.resolve()  # So that a symlink stays one.
    draft = target.with_name(f".{target.name}.tenfour")
    draft.touch(0o600)  # It may hold keys.
    draft.write_bytes(content)
    if target.exists():
        shutil.copymode(target, draft)
    draft.replace(target)
