"""Recovers entries that the broker lost or pruned, by signed notes that are not kept in the log.

Each machine publishes a tally of how many entries it has written. A machine that has read all that the broker
has, and still has fewer, asks it to resend. The reply is the floors of what is gone for good, followed by the
entries.
"""

from collections import Counter, defaultdict
from contextlib import suppress
from typing import Annotated, Literal

from pydantic import Field, TypeAdapter

from tenfour.links import crypto
from tenfour.links.crypto import MachineIdentity
from tenfour.links.drops import Dropped
from tenfour.links.membership import Link
from tenfour.links.sync import entries, entry_log
from tenfour.links.sync.payloads import MAX_MACHINES, Count, MachineKey, Time, WireModel
from tenfour.store.database import Transaction

StreamNumbers = Annotated[list[tuple[MachineKey, Count, Count]], Field(max_length=entry_log.MAX_STREAMS)]
"""Rows of a machine, an incarnation, and a number in that stream."""

_KEY_BYTES, _SIGNATURE_BYTES = 32, 64
_READER_DIGITS = 16
_STREAMS_FOR = f"""FROM streams WHERE channel_id = ?1 AND machine = ?2 AND incarnation > {entries.MEMBER_LIST}
                   AND (toward IS NULL OR toward = ?3)"""


class TallyNote(WireModel):
    """Says how many entries a machine has written."""

    kind: Literal["tally"] = "tally"
    written: dict[str, Count]
    """The number of entries for each reader, by the start of its key, or by "" for everyone."""
    time: Time | None = None
    """The machine's clock when it published the note."""


class ResendNote(WireModel):
    """Asks for the entries of these machines that come after these heads."""

    kind: Literal["want"] = "want"
    machines: Annotated[list[MachineKey], Field(max_length=MAX_MACHINES)]
    heads: StreamNumbers


class FloorsNote(WireModel):
    """Says which entries have been pruned, so that the asker stops waiting for them."""

    kind: Literal["floors"] = "floors"
    floors: StreamNumbers


RepairNote = TallyNote | ResendNote | FloorsNote
_NOTE: TypeAdapter[RepairNote] = TypeAdapter(Annotated[RepairNote, Field(discriminator="kind")])


def sign(me: MachineIdentity, link: Link, note: RepairNote) -> bytes:
    text = note.model_dump_json().encode()
    return bytes.fromhex(me.key) + me.sign(link.derive("notes") + text) + text


def read(link: Link, data: bytes) -> tuple[str, RepairNote]:
    """Verify a note, and return it with the key of the machine that signed it."""
    key, signature = data[:_KEY_BYTES], data[_KEY_BYTES : _KEY_BYTES + _SIGNATURE_BYTES]
    text = data[_KEY_BYTES + _SIGNATURE_BYTES :]
    try:
        if not crypto.is_signed_by(key.hex(), link.derive("notes") + text, signature):
            raise Dropped("wrongly signed")
        return key.hex(), _NOTE.validate_json(text)
    except ValueError:
        raise Dropped("malformed") from None


def tally(tx: Transaction, link: Link, me: MachineIdentity) -> TallyNote:
    written: Counter[str] = Counter()
    for toward, head in tx.all(
        "SELECT toward, head FROM streams WHERE channel_id = ? AND machine = ? AND incarnation > ?",
        link.channel_id,
        me.key,
        entries.MEMBER_LIST,
    ):
        written[(toward or "")[:_READER_DIGITS]] += head
    return TallyNote(written=written, time=tx.now)


def resend_request(
    tx: Transaction, link: Link, me: MachineIdentity, *, origin: str, theirs: TallyNote
) -> ResendNote | None:
    """Return what to ask of the machine that sent this tally, if anything.

    Its entries may follow those of a machine that is gone. It has had those too, so it is asked for them.
    """
    have = sum(tx.column(f"SELECT head {_STREAMS_FOR}", link.channel_id, origin, me.key))
    early = tx.all(
        """SELECT min(number), data FROM early_entries WHERE channel_id = ? AND machine = ?
           GROUP BY incarnation""",
        link.channel_id,
        origin,
    )
    if not early and have >= theirs.written.get("", 0) + theirs.written.get(me.key[:_READER_DIGITS], 0):
        return None
    machines = {origin: None}
    for _, data in early:
        with suppress(Dropped):
            if opened := entries.decrypt(link, entries.parse(data)):
                machines |= dict.fromkeys(machine for machine, *_ in opened.envelope.after)
    asked = list(machines)[:MAX_MACHINES]
    query = f"SELECT machine, incarnation, head {_STREAMS_FOR}"
    heads = [row for machine in asked for row in tx.all(query, link.channel_id, machine, me.key)]
    return ResendNote(machines=asked, heads=heads[: entry_log.MAX_STREAMS])


def answer(tx: Transaction, link: Link, asker: str, request: ResendNote) -> tuple[FloorsNote, list[int]]:
    """Return the floors that the asker must skip to, and the positions of the entries that it lacks."""
    heads = defaultdict(int, {(machine, incarnation): head for machine, incarnation, head in request.heads})
    floors, positions = [], []
    for machine in set(request.machines):
        for stream_id, incarnation, floor in tx.all(
            f"SELECT id, incarnation, floor {_STREAMS_FOR}", link.channel_id, machine, asker
        ):
            if floor > (head := heads[machine, incarnation]):
                floors.append((machine, incarnation, floor))
            lacking = "SELECT position FROM entries WHERE stream_id = ? AND number > ?"
            positions += tx.column(lacking, stream_id, head)
    return FloorsNote(floors=floors[: entry_log.MAX_STREAMS]), sorted(positions)
