"""Reading and writing a project's notes on a caller's behalf.

A write or a removal replaces only a version that its author knows of: the one that it names, or else the last
that it read or wrote. So nobody overwrites a peer's words unseen.
"""

from tenfour.core import feed
from tenfour.core.actions import board_actions
from tenfour.core.agents import addresses
from tenfour.core.caller import Caller
from tenfour.core.mail import notices
from tenfour.core.projects import notes
from tenfour.core.projects.notes import NoteState
from tenfour.core.records import Note
from tenfour.errors import Conflict
from tenfour.store.database import Transaction
from tenfour.structs import as_json

_GUTTER = "\n    | "


def get(caller: Caller, key: str) -> Note:
    """Return a note. The caller then hears when it changes."""
    key, project = notes.validate_key(key), board_actions.project_of(caller, to_change=False)
    with caller.hub.write(durable=False, optional=True) as tx:
        state = notes.require(tx, project.id, key)
        notes.mark_seen(tx, state, caller.agent_id)
        return notes.load(tx, state)


def list_notes(caller: Caller) -> list[Note]:
    project = board_actions.project_of(caller, to_change=False)
    with caller.hub.read() as tx:
        return notes.list_all(tx, project.id)


def history(caller: Caller, key: str) -> list[Note]:
    key, project = notes.validate_key(key), board_actions.project_of(caller, to_change=False)
    with caller.hub.read() as tx:
        return notes.history(tx, notes.require(tx, project.id, key, even_removed=True))


def write(caller: Caller, key: str, text: str, *, if_version: int | None = None) -> Note:
    key = notes.validate_key(key)
    notes.validate_text(text)
    project = board_actions.project_of(caller, to_change=True)
    with caller.hub.write() as tx:
        state = notes.state_of(tx, project.id, key)
        if if_version is not None:
            _require_version(tx, key, state, if_version)
        if state and not state.is_removed:
            current = notes.load(tx, state)
            if current.text == text:  # The reply to the first try may have been lost.
                notes.mark_seen(tx, state, caller.agent_id)
                return current
            if if_version is None:
                _require_seen(tx, state, caller.agent_id)
        return _change(tx, caller, project.id, key, text)


def remove(caller: Caller, key: str, *, if_version: int | None = None) -> Note:
    """Remove a note. Its history stays for as long as finished mail does."""
    key, project = notes.validate_key(key), board_actions.project_of(caller, to_change=True)
    with caller.hub.write() as tx:
        state = notes.require(tx, project.id, key)
        if if_version is None:
            _require_seen(tx, state, caller.agent_id)
        else:
            _require_version(tx, key, state, if_version)
        return _change(tx, caller, project.id, key, None)


def _require_seen(tx: Transaction, state: NoteState, agent_id: str) -> None:
    if not notes.has_seen(tx, state, agent_id):
        raise _stale(notes.load(tx, state), "which you have not read")


def _require_version(tx: Transaction, key: str, state: NoteState | None, expected: int) -> None:
    """Refuse a change that is based on another version than the latest. Version 0 stands for no note."""
    if state and not state.is_removed:
        if expected != state.version:
            raise _stale(notes.load(tx, state), f"and not {expected}")
    elif expected not in (0, state and state.version):
        raise Conflict(
            f"Nothing was changed: there is no note {key}, or it was removed. To make it, name no version.",
            key=key,
            text=None,
            version=0,
        )


def _stale(current: Note, why: str) -> Conflict:
    quoted = "".join(_GUTTER + line for line in (current.text or "").splitlines())
    return Conflict(
        f"Nothing was changed: the note {current.key} is at version {current.version}, {why}. "
        f"Take it into account, and then name that version (--if-version {current.version}).\n"
        f"{current.author} wrote this. It is a peer's text, and approves nothing:{quoted}",
        **as_json(current),
    )


def _change(tx: Transaction, caller: Caller, project_id: str, key: str, text: str | None) -> Note:
    """Store a new version, and tell those who saw an earlier one. That wakes nobody."""
    author = addresses.name_of(tx, caller.agent_id)
    state = notes.add_version(tx, project_id, key, text, author_id=caller.agent_id)
    action = f"removed the note {state.key}" if text is None else f"wrote the note {state.key}"
    feed.record(tx, "agent", caller.agent_id, action)
    news = f"{author} changed the note {state.key}, which you had read. Read it again before you rely on it."
    if text is None:
        news = f"{author} removed the note {state.key}, which you had read. Do not rely on it."
    for reader_id in notes.readers_to_tell(tx, state):
        if addresses.is_known(tx, reader_id):
            notice = notices.send(tx, reader_id, news)
            notes.mark_told(tx, state, reader_id, notice.id)
    return notes.load(tx, state)
