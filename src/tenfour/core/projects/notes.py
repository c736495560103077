"""A project's notes: named pieces of text, each with its earlier versions and with who has seen which."""

import re
from typing import NamedTuple

from tenfour.config import limits, names
from tenfour.core.records import Note, to_datetime
from tenfour.errors import Invalid, NotFound, Refused
from tenfour.store.database import Row, Transaction

_KEY = r"[A-Za-z0-9_][A-Za-z0-9._/-]{0,63}"
_VERSIONS = "notes JOIN note_versions ON note_id = notes.id LEFT JOIN agents ON agents.id = author_id"
_LATEST = "note_versions.version = notes.version"
_COLUMNS = "key, note_versions.version, coalesce(agents.name, author), time, coalesce(octet_length(text), 0)"


class NoteState(NamedTuple):
    """A note's latest version, which may be its removal."""

    id: int
    key: str
    version: int
    is_removed: bool


def validate_key(typed: str) -> str:
    """Return a key. It is a plain word, since the brief shows it to models."""
    if not re.fullmatch(_KEY, key := typed.strip()):
        raise Invalid(
            f"{typed!r:.80} is not a valid key. Use up to 64 letters (a-z), digits, '_', '-', '.' and '/', "
            "starting with a letter, a digit or '_'."
        )
    return key


def validate_text(text: str) -> None:
    if not text or text.isspace():
        raise Invalid("The note is empty. Give it some text, or remove it with `tenfour note remove KEY`.")
    if len(text) > limits.NOTE_BYTES or len(text.encode()) > limits.NOTE_BYTES:
        raise Invalid(
            f"The note is over the limit of {limits.NOTE_BYTES >> 10} KiB. "
            "Split it, or save the text in a file and note its path."
        )


# Reading


def state_of(tx: Transaction, project_id: str, key: str) -> NoteState | None:
    row = tx.one(
        "SELECT id, key, version, removed FROM notes WHERE project_id = ? AND key = ?", project_id, key
    )
    return NoteState(*row) if row else None


def require(tx: Transaction, project_id: str, key: str, *, even_removed: bool = False) -> NoteState:
    state = state_of(tx, project_id, key)
    if state is None:
        hint = names.suggestion(key, keys(tx, project_id)) or " See `tenfour note list`."
        raise NotFound(f"This project has no note {key}.{hint}")
    if state.is_removed and not even_removed:
        author = load(tx, state).author
        raise NotFound(f"{author} removed the note {key}. `tenfour note history {key}` has what it said.")
    return state


def keys(tx: Transaction, project_id: str) -> list[str]:
    """List the keys of a project's notes, the latest to have changed first."""
    return tx.column(
        f"""SELECT key FROM notes JOIN note_versions ON note_id = notes.id AND {_LATEST}
            WHERE project_id = ? AND NOT removed ORDER BY note_versions.rowid DESC""",
        project_id,
    )


def load(tx: Transaction, state: NoteState) -> Note:
    [row] = tx.all(f"SELECT {_COLUMNS}, text FROM {_VERSIONS} WHERE notes.id = ? AND {_LATEST}", state.id)
    return _from_row(row)


def history(tx: Transaction, state: NoteState) -> list[Note]:
    """List the versions that are kept, oldest first."""
    query = f"SELECT {_COLUMNS}, text FROM {_VERSIONS} WHERE notes.id = ? ORDER BY note_versions.version"
    return [_from_row(row) for row in tx.all(query, state.id)]


def list_all(tx: Transaction, project_id: str) -> list[Note]:
    """List a project's notes by key. Their texts are left out if one reply could not hold them all."""
    current = f"{_VERSIONS} WHERE notes.project_id = ?1 AND NOT removed AND {_LATEST}"
    fits = tx.value(f"SELECT total(octet_length(text)) FROM {current}", project_id) <= limits.MESSAGE_BYTES
    rows = tx.all(f"SELECT {_COLUMNS}, iif(?2, text, NULL) FROM {current} ORDER BY key", project_id, fits)
    return [_from_row(row) for row in rows]


def _from_row(row: Row) -> Note:
    key, version, author, time, size, text = row
    return Note(
        key=key,
        text=text,
        version=version,
        author=author,
        time=to_datetime(time),
        size=size,
        removed=not size,
    )


# Writing


def add_version(tx: Transaction, project_id: str, key: str, text: str | None, *, author_id: str) -> NoteState:
    """Store a note's next version, which its author has then seen. With no text, that is its removal."""
    [row] = tx.all(
        """INSERT INTO notes (project_id, key, version) VALUES (?1, ?2, 1)
           ON CONFLICT DO UPDATE SET version = version + 1, removed = ?3
           RETURNING id, key, version, removed""",
        project_id,
        key,
        text is None,
    )
    if tx.value("SELECT count(*) FROM notes WHERE project_id = ? AND NOT removed", project_id) > limits.NOTES:
        raise Refused(
            f"This project is at the limit of {limits.NOTES:,} notes. Remove some with `tenfour note remove`."
        )
    state = NoteState(*row)
    insert = "INSERT INTO note_versions SELECT ?, ?, id, name, ?, ? FROM agents WHERE id = ?"
    tx.run(insert, state.id, state.version, tx.now, text, author_id)
    oldest = state.version - limits.NOTE_VERSIONS
    tx.run("DELETE FROM note_versions WHERE note_id = ? AND version <= ?", state.id, oldest)
    mark_seen(tx, state, author_id)
    return state


def prune(tx: Transaction, cutoff: float) -> None:
    """Delete the notes that were removed, and the versions that were replaced, before the cutoff."""
    tx.run(
        f"""DELETE FROM notes WHERE removed
            AND (SELECT time FROM note_versions WHERE note_id = notes.id AND {_LATEST}) < ?""",
        cutoff,
    )
    tx.run(
        """DELETE FROM note_versions WHERE (note_id, version) IN (
               SELECT note_id, version - 1 FROM note_versions WHERE time < ?
           )""",
        cutoff,
    )


# Readers


def mark_seen(tx: Transaction, state: NoteState, agent_id: str) -> None:
    insert = "INSERT OR REPLACE INTO note_readers (note_id, agent_id, version) VALUES (?, ?, ?)"
    tx.run(insert, state.id, agent_id, state.version)


def has_seen(tx: Transaction, state: NoteState, agent_id: str) -> bool:
    """Return whether an agent has read or written the latest version."""
    query = "SELECT version = ? FROM note_readers WHERE note_id = ? AND agent_id = ?"
    return bool(tx.value(query, state.version, state.id, agent_id))


def readers_to_tell(tx: Transaction, state: NoteState) -> list[str]:
    """List those who saw only an earlier version, unless a notice of a change still waits for them."""
    return tx.column(
        """SELECT agent_id FROM note_readers WHERE note_id = ? AND version < ? AND NOT EXISTS (
               SELECT 1 FROM messages JOIN deliveries USING (seq)
               WHERE messages.id = notice_id AND state = 'queued' AND taken_by IS NULL
           )""",
        state.id,
        state.version,
    )


def mark_told(tx: Transaction, state: NoteState, agent_id: str, notice_id: str) -> None:
    update = "UPDATE note_readers SET notice_id = ? WHERE note_id = ? AND agent_id = ?"
    tx.run(update, notice_id, state.id, agent_id)
