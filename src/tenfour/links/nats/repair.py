"""Making up for what the broker lost or pruned. Machines tell each other by signed notes, which are not kept.

Each machine's tally says how much it has written. One that has read all that the broker has, and is still
short, sends it a want. The answer is the floors of what is gone for good, and then the entries again.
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
from tenfour.links.sync.payloads import MAX_MACHINES, Count, Key, Time, WireModel
from tenfour.store.database import Transaction

StreamNumbers = Annotated[list[tuple[Key, Count, Count]], Field(max_length=entry_log.MAX_STREAMS)]
"""A machine, an incarnation, and a number in that stream."""

_KEY_BYTES, _SIGNATURE_BYTES = 32, 64
_READER_DIGITS = 16
_STREAMS_FOR = f"""FROM streams WHERE channel_id = ?1 AND machine = ?2 AND incarnation > {entries.MEMBER_LIST}
                   AND (toward IS NULL OR toward = ?3)"""


class TallyNote(WireModel):
    kind: Literal["tally"] = "tally"
    written: dict[str, Count]
    """By the start of the reader's key, or by "" for what is for everyone."""
    time: Time | None = None
    """Its machine's clock, as it was published."""


class ResendNote(WireModel):
    kind: Literal["want"] = "want"
    machines: Annotated[list[Key], Field(max_length=MAX_MACHINES)]
    heads: StreamNumbers


class FloorsNote(WireModel):
    kind: Literal["floors"] = "floors"
    floors: StreamNumbers


RepairNote = TallyNote | ResendNote | FloorsNote
_NOTE: TypeAdapter[RepairNote] = TypeAdapter(Annotated[RepairNote, Field(discriminator="kind")])


def sign(me: MachineIdentity, link: Link, note: RepairNote) -> bytes:
    text = note.model_dump_json().encode()
    return bytes.fromhex(me.key) + me.sign(link.derive("notes") + text) + text


def read(link: Link, data: bytes) -> tuple[str, RepairNote]:
    """The machine that signed it, and the note."""
    key, signature = data[:_KEY_BYTES], data[_KEY_BYTES : _KEY_BYTES + _SIGNATURE_BYTES]
    text = data[_KEY_BYTES + _SIGNATURE_BYTES :]
    try:
        crypto.verify_signature(key.hex(), link.derive("notes") + text, signature)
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
    tx: Transaction, link: Link, me: MachineIdentity, origin: str, theirs: TallyNote
) -> ResendNote | None:
    """What to ask of a machine with this tally, if anything.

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


def answer(tx: Transaction, link: Link, asker: str, wanted: ResendNote) -> tuple[FloorsNote, list[int]]:
    """What the asker need not wait for, and the positions of what it lacks."""
    heads = defaultdict(int, {(machine, incarnation): head for machine, incarnation, head in wanted.heads})
    floors, positions = [], []
    for machine in set(wanted.machines):
        for stream_id, incarnation, floor in tx.all(
            f"SELECT id, incarnation, floor {_STREAMS_FOR}", link.channel_id, machine, asker
        ):
            if floor > (head := heads[machine, incarnation]):
                floors.append((machine, incarnation, floor))
            lacking = "SELECT position FROM entries WHERE stream_id = ? AND number > ?"
            positions += tx.column(lacking, stream_id, head)
    return FloorsNote(floors=floors[: entry_log.MAX_STREAMS]), sorted(positions)
