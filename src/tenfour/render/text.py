"""The building blocks of text for display: escaping, quoting, times, paths and tables."""

import re
from collections.abc import Sequence
from datetime import date, datetime
from pathlib import Path

GUTTER = "\n    | "
"""What starts each further line of quoted text."""
# Control characters but tab and newline, other line breaks, and marks that reorder text.
_UNSAFE = "[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"


def sanitize(text: str) -> str:
    """Escape each character that a terminal would act on."""
    if text.replace("\n", "").isprintable():  # Most text is, and then the pattern need not be compiled.
        return text
    return re.sub(_UNSAFE, lambda found: ascii(found[0])[1:-1], text)


def quoted(body: str) -> str:
    """Sanitize text, and mark each line after the first as part of it."""
    return sanitize(body.replace("\r\n", "\n").rstrip("\n")).replace("\n", GUTTER)


def one_line(words: str, longest: int) -> str:
    """Sanitize text, and make it one line of at most about `longest` characters."""
    line = " ".join(words.split())
    return sanitize(line if len(line) <= longest else f"{line[:longest]}...")


def byte_size(size: int) -> str:
    if size < 1 << 10:
        return "1 byte" if size == 1 else f"{size} bytes"
    return f"{size / (1 << 10):.1f} KiB" if size < 1 << 20 else f"{size / (1 << 20):.1f} MiB"


def timestamp(time: datetime) -> str:
    return f"[{time.astimezone():%H:%M:%S}]"


def time_or_date(time: datetime | None) -> str:
    if time is None:
        return "never"
    local = time.astimezone()
    return f"{local:%H:%M:%S}" if local.date() == date.today() else f"{local:%Y-%m-%d %H:%M}"


def table(rows: Sequence[Sequence[str]]) -> str:
    """Align rows in columns. The first row is the heading. A column that is empty below it is left out."""
    cells = ([sanitize(cell).replace("\n", " ") for cell in row] for row in rows)
    columns = [column for column in zip(*cells, strict=True) if any(column[1:])]
    widths = [max(map(_width, column)) for column in columns]
    lines = zip(*columns, strict=True)
    return "\n".join("  ".join(map(_padded, line, widths)).rstrip() for line in lines)


def _width(text: str) -> int:
    """Count the columns that text takes in a terminal: two for a wide character, and none for a mark."""
    if text.isascii():
        return len(text)
    import unicodedata

    shown = (
        each
        for each in unicodedata.normalize("NFC", text)
        if unicodedata.category(each) not in ("Mn", "Me", "Cf")
    )
    return sum(2 if unicodedata.east_asian_width(each) in ("W", "F") else 1 for each in shown)


def _padded(text: str, width: int) -> str:
    return text + " " * (width - _width(text))


def short_path(folder: str) -> str:
    """Write a path in the user's home folder with a ~."""
    path = Path(folder)
    if path.is_relative_to(Path.home()):
        return ("~" / path.relative_to(Path.home())).as_posix()
    return folder
