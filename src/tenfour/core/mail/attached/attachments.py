"""Attachments: which files each message carries, which of them are here, and the room that they may take.

The files of mail from another machine start as `remote`. `links` fetches them only while a reader's copy
waits for them, or after `save` has asked, so held mail costs nothing.

Every command imports this module, so `attachment_files`, which has the bytes, is imported where it is used.
"""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from tenfour.config import home as homes
from tenfour.config import limits
from tenfour.core.records import Attachment
from tenfour.core.states import AttachmentState
from tenfour.errors import StoreError
from tenfour.store.database import Store, Transaction
from tenfour.structs import Struct
from tenfour.system import sync_folder

TOPIC = "attachments"
"""This is notified when a file is wanted from another machine, is offered to one, or has arrived."""
IN_USE_SECONDS = 600  # A file stays this long after its mail was read, and a draft after it last grew.
DRAFT_SECONDS = 7 * 86_400
COLLECT_SECONDS = 86_400  # After this, an answer's file that was never fetched may make way for others.

Part = Literal["message", "answer", "response"]

# It first asks whether there are any, since most mail has none and SQLite makes a table even to sort nothing.
_AS_JSON = """iif(EXISTS (SELECT 1 FROM attachments WHERE {which}), (
    SELECT json_group_array(json_array(name, size, sha256, state,
        (SELECT file FROM attachment_contents WHERE attachment_contents.sha256 = attachments.sha256)
    ) ORDER BY attachments.id) FROM attachments WHERE {which}
), '[]')"""
_OF_PART = "SELECT " + _AS_JSON.format(which="seq = ?1 AND part = ?2")
COLUMN = _AS_JSON.format(which="attachments.seq = messages.seq AND part = 'message'")
"""For a row of `messages`, this is what `from_column` makes records of."""

_IS_AWAITED = """(wanted OR part = 'message' AND EXISTS (
    SELECT 1 FROM deliveries WHERE seq = attachments.seq AND state = 'held' AND reason = 'awaiting_files'
))"""
# This takes the time now, as ?1. A time far ahead of it is from before the clock was set back.
_IS_NEEDED = f"""(wanted AND part != 'response'
    OR wanted AND (SELECT abs(?1 - ended) < {COLLECT_SECONDS} FROM requests WHERE seq = attachments.seq)
    OR EXISTS (SELECT 1 FROM deliveries WHERE seq = attachments.seq
               AND (settled IS NULL OR abs(?1 - settled) < {IN_USE_SECONDS}))
    OR EXISTS (SELECT 1 FROM requests WHERE seq = attachments.seq
               AND (ended IS NULL OR abs(?1 - ended) < {IN_USE_SECONDS}))
    OR (SELECT abs(?1 - time) < {IN_USE_SECONDS} FROM messages WHERE seq = attachments.seq))"""


class AttachedFile(Struct):
    """A file that is to go with a message."""

    name: str
    size: int
    sha256: str
    draft: Path | None = None
    """This is where its bytes are, unless they are stored already or are on another machine."""


class FileSource(NamedTuple):
    """Where a file can be fetched: the machine, the linked channel, and the message that it came with."""

    machine: str
    via: str
    message_id: str


class WantedFile(Struct):
    source: FileSource
    name: str
    size: int
    sha256: str


def describe(files: Sequence[AttachedFile]) -> list[tuple[str, int, str]]:
    """Return what names each file in JSON: its name, size and SHA-256."""
    return [(file.name, file.size, file.sha256) for file in files]


def body_for(text: str, files: Sequence[AttachedFile]) -> str:
    """Return a message's text. Files may be sent with none, and it then names them."""
    if files and not text.strip():
        return f"Attached: {limits.abridge([file.name for file in files], ', ')}"
    return text


def from_description(text: str) -> list[AttachedFile]:
    return [AttachedFile(*each) for each in json.loads(text)]


# Adding files to a message


def add(
    tx: Transaction,
    seq: int,
    files: Sequence[AttachedFile],
    *,
    part: Part = "message",
    source: FileSource | None = None,
) -> None:
    """Attach files to a stored message. Those with a `source` are on another machine."""
    for file in files:
        if file.draft and file.draft.exists():  # The same draft may be attached twice.
            store_content(tx, file.draft, name=file.name, size=file.size, sha256=file.sha256)
        elif file.draft and not content_path(tx, file.sha256):
            raise StoreError(f"Nothing was sent, since the copy of {file.name} was deleted. Try again.")
        tx.run(
            """INSERT INTO attachments (seq, part, name, size, sha256, state, source, via, known_as, wanted)
               VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)""",
            seq,
            part,
            file.name,
            file.size,
            file.sha256,
            _first_state(tx, file, source),
            *(source or (None, None, None)),
            part == "response",
        )
        tx.notify(TOPIC)


def _first_state(tx: Transaction, file: AttachedFile, source: FileSource | None) -> AttachmentState:
    if source is None:
        return "stored" if content_path(tx, file.sha256) else "gone"
    # Content that came from elsewhere is fetched anyway: knowing a hash must not give access to a file.
    query = "SELECT 1 FROM attachments WHERE sha256 = ? AND size = ? AND source = ? AND state = 'stored'"
    return "stored" if tx.value(query, file.sha256, file.size, source.machine) else "remote"


def store_content(tx: Transaction, draft: Path, *, name: str, size: int, sha256: str) -> None:
    """Move a whole draft into place. It replaces a file with the same content, which may be damaged."""
    from tenfour.core.mail.attached import attachment_files

    file = tx.value(
        """INSERT INTO attachment_contents VALUES (?, ?, ?, ?)
           ON CONFLICT DO UPDATE SET stored = excluded.stored RETURNING file""",
        sha256,
        size,
        sha256 + attachment_files.extension(name).lower(),
        tx.now,
    )
    attachment_files.move_into_place(draft, tx.home / homes.ATTACHMENTS / file)
    sync_folder(tx.home / homes.ATTACHMENTS)


# Reading


def from_column(tx: Transaction, column: str) -> list[Attachment]:
    """Make records. A network token is told no path, since that would be one on the server."""
    if column == "[]":
        return []
    found = []
    for name, size, sha256, state, file in json.loads(column):
        whole = _if_whole(tx, file, size=size, sha256=sha256) if state == "stored" and file else None
        if state == "stored" and not whole:
            state = "damaged"
        path = str(whole) if whole and not tx.token_id else None
        found.append(Attachment(name=name, size=size, sha256=sha256, state=state, path=path))
    return found


def of_message(tx: Transaction, seq: int, part: Part = "message") -> list[Attachment]:
    return from_column(tx, tx.value(_OF_PART, seq, part))


def are_same(stored: Sequence[Attachment], files: Sequence[AttachedFile]) -> bool:
    return [(each.name, each.size, each.sha256) for each in stored] == describe(files)


def were_in_response(tx: Transaction, seq: int, files: Sequence[AttachedFile]) -> bool:
    """Return whether each of these files has already been sent in response to a request."""
    query = "SELECT 1 FROM attachments WHERE seq = ? AND part != 'message' AND name = ? AND sha256 = ?"
    return all(tx.value(query, seq, file.name, file.sha256) for file in files)


def content_path(tx: Transaction, sha256: str) -> Path | None:
    """Return where a content is stored, unless it is not, or its file is damaged."""
    row = tx.one("SELECT file, size FROM attachment_contents WHERE sha256 = ?", sha256)
    return _if_whole(tx, row[0], size=row[1], sha256=sha256) if row else None


def _if_whole(tx: Transaction, file: str, *, size: int, sha256: str) -> Path | None:
    from tenfour.core.mail.attached import attachment_files

    path = tx.home / homes.ATTACHMENTS / file
    return path if attachment_files.is_whole(path, size=size, sha256=sha256) else None


def was_sent_by(tx: Transaction, agent_id: str, *, sha256: str, size: int) -> bool:
    """Return whether an agent has attached this content before, so that it need not upload it again."""
    query = """SELECT 1 FROM attachments JOIN messages USING (seq)
               WHERE sha256 = ? AND size = ? AND part = 'message' AND state = 'stored' AND sender_id = ?"""
    return bool(tx.value(query, sha256, size, agent_id) and content_path(tx, sha256))


# Files on other machines


def is_incomplete(tx: Transaction, seq: int) -> bool:
    """Return whether a file of this message has yet to be fetched."""
    query = "SELECT 1 FROM attachments WHERE seq = ? AND part = 'message' AND state = 'remote'"
    return bool(tx.value(query, seq))


def try_again(tx: Transaction, seq: int, part: Part = "message", *, is_wanted: bool = False) -> bool:
    """Let the files that are not here be fetched again, and return whether there are any.

    With `is_wanted`, they are fetched even if no reader's copy waits for them.
    """
    query = "SELECT id, state, sha256 FROM attachments WHERE seq = ? AND part = ? AND source IS NOT NULL"
    lacking = [
        row_id
        for row_id, state, sha256 in tx.all(query, seq, part)
        if state != "stored" or not content_path(tx, sha256)
    ]
    for row_id in lacking:
        tx.run(
            "UPDATE attachments SET state = 'remote', wanted = max(wanted, ?) WHERE id = ?", is_wanted, row_id
        )
        tx.notify(TOPIC)
    return bool(lacking)


def wanted(tx: Transaction) -> list[WantedFile]:
    """List the files to fetch, the smallest first."""
    rows = tx.all(
        f"""SELECT source, via, known_as, name, size, sha256 FROM attachments INDEXED BY remote_attachments
            WHERE state = 'remote' AND {_IS_AWAITED} ORDER BY size, id"""
    )
    return [WantedFile(FileSource(*row[:3]), *row[3:]) for row in rows]


def is_wanted(tx: Transaction, seq: int) -> bool:
    """Return whether a file of this message is on its way, to `save` or to an asker's machine."""
    return bool(
        tx.value("SELECT 1 FROM attachments WHERE seq = ? AND wanted AND state IN ('stored', 'remote')", seq)
    )


def answer_arriving_from(tx: Transaction, seq: int) -> str | None:
    """Return the machine from which the files of a request's answer are being fetched, if they are."""
    query = f"""SELECT source FROM attachments
                WHERE sha256 IN (SELECT sha256 FROM attachments WHERE seq = ?1 AND part = 'answer')
                AND known_as = (SELECT id FROM messages WHERE seq = ?1)
                AND state = 'remote' AND {_IS_AWAITED}"""
    source: str | None = tx.value(query, seq)
    return source


def end_fetch(tx: Transaction, file: WantedFile, state: AttachmentState) -> list[int]:
    """Record what came of fetching a file, and return the numbers of the messages that lacked it."""
    tx.notify(TOPIC)
    return tx.column(
        """UPDATE attachments SET state = ?1, wanted = 0 WHERE sha256 = ?2 AND size = ?3 AND source = ?4
           AND state != 'stored' AND (?1 = 'stored' OR known_as = ?5) RETURNING seq""",
        state,
        file.sha256,
        file.size,
        file.source.machine,
        file.source.message_id,
    )


def offered_path(tx: Transaction, asker: FileSource, sha256: str) -> Path | None:
    """Return a file only if this machine sent it to that one, with that message and through that channel."""
    is_offered = tx.value(
        """SELECT 1 FROM messages JOIN attachments USING (seq)
           WHERE messages.id = ?3 AND messages.via = ?2 AND sha256 = ?4 AND state = 'stored'
           AND source IS NULL AND CASE part
               WHEN 'message' THEN origin IS NULL AND coalesce(toward, ?1) = ?1
               WHEN 'response' THEN origin = ?1
           END""",
        *asker,
        sha256,
    )
    return content_path(tx, sha256) if is_offered else None


def mark_collected(tx: Transaction, seq: int, sha256: str) -> None:
    """Record that the asker's machine has a file of a response, which may then be pruned here."""
    tx.run(
        "UPDATE attachments SET wanted = 0 WHERE seq = ? AND sha256 = ? AND part = 'response'", seq, sha256
    )


def is_uncollected(tx: Transaction, seq: int) -> bool:
    """Return whether the asker's machine is not known to have every file of the responses to a request."""
    query = (
        """SELECT 1 FROM attachments WHERE seq = ? AND part = 'response' AND state = 'stored' AND wanted"""
    )
    return bool(tx.value(query, seq))


def sent_to(tx: Transaction, machine: str) -> list[int]:
    """List the messages whose files, or whose response's files, were sent to that machine alone."""
    return tx.column(
        """SELECT DISTINCT seq FROM attachments CROSS JOIN messages USING (seq) WHERE source IS NULL
           AND CASE part
               WHEN 'message' THEN toward = ?1 AND origin IS NULL
               WHEN 'response' THEN origin = ?1
           END""",
        machine,
    )


def crosses(tx: Transaction, channel_id: str) -> bool:
    """Return whether any file goes through a linked channel, in either direction."""
    query = (
        "SELECT 1 FROM attachments CROSS JOIN messages USING (seq) WHERE ? IN (messages.via, attachments.via)"
    )
    return bool(tx.value(f"{query} LIMIT 1", channel_id))


# The quota, and pruning


def make_room(tx: Transaction, quota: int) -> bool:
    """Return whether the stored files and the drafts fit in the quota, once old files have made way.

    Only the files of mail that is done with are pruned, the oldest first, and only if that is enough.
    """

    if _used_bytes(tx) <= quota:
        return True
    _delete_idle_drafts(tx, IN_USE_SECONDS)
    excess, chosen = _used_bytes(tx) - quota, []
    for sha256, size in tx.all(
        f"""SELECT sha256, size FROM attachment_contents WHERE NOT EXISTS (
                SELECT 1 FROM attachments WHERE attachments.sha256 = attachment_contents.sha256
                AND state = 'stored' AND {_IS_NEEDED}
            ) ORDER BY stored""",
        tx.now,
    ):
        if excess > 0:
            chosen.append(sha256)
            excess -= size
    if excess > 0:
        return False
    for sha256 in chosen:
        tx.run("DELETE FROM attachment_contents WHERE sha256 = ?", sha256)
        tx.run("UPDATE attachments SET state = 'pruned' WHERE sha256 = ? AND state = 'stored'", sha256)
    tx.after_commit.append(_delete_unlisted_files)
    return True


def _used_bytes(tx: Transaction) -> int:
    from tenfour.core.mail.attached import attachment_files

    drafts = {draft.sha256: draft.size for draft in attachment_files.list_drafts(tx.home)}
    new = sum(size for sha256, size in drafts.items() if not content_path(tx, sha256))
    return new + int(tx.value("SELECT total(size) FROM attachment_contents"))


def unread_bytes_from(tx: Transaction, sender: str) -> int:
    """Return the size of the unread files that came from a machine, given its key, or from an agent."""
    query = """SELECT total(size) FROM attachment_contents WHERE sha256 IN (
                   SELECT sha256 FROM attachments CROSS JOIN messages USING (seq)
                   WHERE coalesce(source, sender_id) = ? AND part = 'message' AND state = 'stored'
                   AND EXISTS (SELECT 1 FROM deliveries WHERE seq = attachments.seq AND settled IS NULL)
               )"""
    return int(tx.value(query, sender))


def prune(tx: Transaction) -> None:
    """Delete the contents that no message carries any more."""
    if tx.run(
        """DELETE FROM attachment_contents WHERE NOT EXISTS (
               SELECT 1 FROM attachments
               WHERE attachments.sha256 = attachment_contents.sha256 AND state = 'stored'
           )"""
    ):
        tx.after_commit.append(_delete_unlisted_files)


def prune_leftovers(tx: Transaction, quota: int) -> None:
    """Delete what a failed send or an abandoned transfer left, and keep to a quota that was lowered."""
    if (tx.home / homes.ATTACHMENTS).exists():
        _delete_idle_drafts(tx, DRAFT_SECONDS)
        make_room(tx, quota)
        tx.after_commit.append(_delete_unlisted_files)


def _delete_unlisted_files(store: Store) -> None:
    """Delete files once their rows are gone for good. The lock ensures that none is being added."""
    with store.write(durable=False, optional=True) as tx:
        listed = set(stored_files(tx))
        for path in (tx.home / homes.ATTACHMENTS).glob("*"):
            if path.name not in listed:
                with suppress(OSError):
                    path.unlink()


def stored_files(tx: Transaction) -> list[str]:
    """List the names of the files in the folder `attachments`."""
    return tx.column("SELECT file FROM attachment_contents")


def _delete_idle_drafts(tx: Transaction, seconds: float) -> None:
    from tenfour.core.mail.attached import attachment_files

    attachment_files.delete_idle_drafts(
        tx.home, seconds=seconds, is_alive=lambda owner: bool(tx.value("SELECT alive(?)", owner))
    )
