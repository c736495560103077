"""A project's notes as text. A note is a peer's words, so it is quoted under its author, and labelled."""

from typing import Any

from tenfour.core.records import Note
from tenfour.render.board_text import PEER_TEXT
from tenfour.render.text import GUTTER, one_line, quoted, table, time_or_date

START_CHARACTERS = 60


def headline(note: Note) -> str:
    change = "removed" if note.removed else "written"
    return f"Note {note.key}, version {note.version}, {change} by {note.author} at {time_or_date(note.time)}"


def format_note(note: Note) -> str:
    return headline(note) + (GUTTER + quoted(note.text) if note.text else "")


def format_notes(notes: list[Note]) -> str:
    rows = [
        (
            note.key,
            str(note.version),
            note.author,
            time_or_date(note.time),
            one_line((note.text or "")[: 4 * START_CHARACTERS], START_CHARACTERS),
        )
        for note in notes
    ]
    return table([("KEY", "VERSION", "AUTHOR", "TIME", "START"), *rows])


def format_note_result(operation: str, result: Any) -> str:
    """Return what one of the `note` commands prints."""
    match operation:
        case "note_get":
            return f"{PEER_TEXT}\n{format_note(result)}"
        case "note_history":
            return "\n".join([PEER_TEXT, *map(format_note, result)])
        case "note_list":
            return f"{PEER_TEXT}\n{format_notes(result)}"
    return headline(result)
