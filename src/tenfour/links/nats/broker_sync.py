"""Decides what one channel receives from its broker and publishes to it, with no I/O.

It also recovers entries that the broker lost or pruned, by signed notes that are not kept in the log. Each
machine publishes a tally of how many entries it has written. A machine that has read all that the broker has,
and still has fewer, asks it to resend. The reply is the floors of what is gone for good, followed by the
entries.
"""

import time
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated, Literal

from pydantic import Field, TypeAdapter

from tenfour.core.mail import outbox
from tenfour.links import crypto, drops, membership
from tenfour.links.crypto import MachineIdentity
from tenfour.links.membership import Link
from tenfour.links.nats import broker_state, jetstream
from tenfour.links.nats.bundles import BundlePart, Bundler
from tenfour.links.nats.jetstream import StreamConsumer, StreamMessage, StreamNames
from tenfour.links.sync import entries, entry_log, rosters
from tenfour.links.sync.entries import Dropped
from tenfour.links.sync.payloads import MAX_MACHINES, Count, MachineKey, Time, WireModel
from tenfour.links.sync.replica import BATCH, BATCH_BYTES, Replica
from tenfour.store.database import Transaction

StreamNumbers = Annotated[list[tuple[MachineKey, Count, Count]], Field(max_length=entry_log.MAX_STREAMS)]
"""Rows of a machine, an incarnation, and a number in that stream."""

_KEY_BYTES, _SIGNATURE_BYTES = 32, 64
_READER_DIGITS = 16
_STREAMS_FOR = f"""FROM streams WHERE channel_id = ?1 AND machine = ?2 AND incarnation > {entries.MEMBER_LIST}
                   AND (toward IS NULL OR toward = ?3)"""
TALLY_SECONDS = 2.0
SETTLE_SECONDS = 1.0  # A tally may overtake the entries that it counts, which use the other stream.
ASK_AGAIN_SECONDS = 30.0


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


def sign_note(me: MachineIdentity, link: Link, note: RepairNote) -> bytes:
    text = note.model_dump_json().encode()
    return bytes.fromhex(me.key) + me.sign(link.derive("notes") + text) + text


def read_note(link: Link, data: bytes) -> tuple[str, RepairNote]:
    """Verify a note, and return it with the key of the machine that signed it."""
    key, signature = data[:_KEY_BYTES], data[_KEY_BYTES : _KEY_BYTES + _SIGNATURE_BYTES]
    text = data[_KEY_BYTES + _SIGNATURE_BYTES :]
    try:
        if not crypto.is_signed_by(key.hex(), link.derive("notes") + text, signature):
            raise Dropped("wrongly_signed")
        return key.hex(), _NOTE.validate_json(text)
    except ValueError:
        raise Dropped("malformed") from None


def _own_tally(tx: Transaction, link: Link, me: MachineIdentity) -> TallyNote:
    written: Counter[str] = Counter()
    for toward, head in tx.all(
        "SELECT toward, head FROM streams WHERE channel_id = ? AND machine = ? AND incarnation > ?",
        link.channel_id,
        me.key,
        entries.MEMBER_LIST,
    ):
        written[(toward or "")[:_READER_DIGITS]] += head
    return TallyNote(written=written, time=tx.now)


def _resend_request(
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


def _answer_resend(
    tx: Transaction, link: Link, asker: str, request: ResendNote
) -> tuple[FloorsNote, list[int]]:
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


class BrokerSync:
    """The state of one channel's traffic, for as long as one connection lasts."""

    def __init__(
        self, tx: Transaction, replica: Replica, link: Link, *, stream: str, max_payload: int
    ) -> None:
        self._replica, self._link, self._me = replica, link, crypto.own_identity(tx)
        names = self._names = StreamNames(link.root)
        self._saved = broker_state.load_progress(tx, link, stream)
        self._shared = StreamConsumer(names.mail, names.to(None), self._saved.shared)
        self._private = StreamConsumer(names.mail, names.to(self._me.key), self._saved.private)
        self._latest = StreamConsumer(names.latest, names.subjects[names.latest], 0)
        self.readers = (self._latest, self._shared, self._private)
        self.has_read_latest = False
        """Whether the other machines' rosters and the member list have been read."""
        self._bundler = Bundler(link, max_payload)
        self._sent = self._saved.sent
        self._tallied, self._renewed, self._has_sent_mail = 0.0, 0.0, False
        self._tallies: dict[str, tuple[TallyNote, float]] = {}
        self._asked: dict[str, tuple[ResendNote, float]] = {}
        self._notes: list[tuple[str, RepairNote]] = []
        self._to_resend: dict[str, deque[int]] = {}
        self._clocks: dict[str, float] = {}  # Each machine's clock, minus `time.monotonic`.

    def receive_messages(self, tx: Transaction) -> None:
        """Receive up to one batch of the messages that the consumers have fetched."""
        batch: list[bytes] = []
        size = 0
        for message, is_latest in self._messages():
            try:
                bundle = self._bundler.unpack(message.data, 0 if is_latest else message.sequence, tx.now)
                if bundle and bundle.is_note:
                    for item in bundle.items:
                        machine, note = read_note(self._link, item)
                        self._apply_note(tx, machine, note, message.published)
                elif bundle:
                    batch += [item for item in bundle.items if not (is_latest and self._is_stored(tx, item))]
                    size += sum(map(len, bundle.items))
            except Dropped as dropped:
                drops.count(tx, dropped.reason)
            if len(batch) >= BATCH or size >= BATCH_BYTES:  # Other writers are waiting for the lock.
                tx.notify(outbox.TOPIC)
                break
        if batch:
            own_clock = tx.now - time.monotonic()
            offsets = {machine: own_clock - clock for machine, clock in self._clocks.items()}
            # Entries that are dropped for lack of room are requested again later.
            self._replica.receive(tx, self._link, batch, clock_offsets=offsets)

    def _messages(self) -> Iterator[tuple[StreamMessage, bool]]:
        """Yield each message, and whether it is from the stream of latest entries.

        That stream comes first, since the member list holds the keys to the rest. Its consumer may never seem
        drained, because NATS 2.9 counts a message as pending after another has replaced it.
        """
        yield from ((message, True) for message in jetstream.merge_in_order(self._latest))
        self.has_read_latest |= self._latest.has_caught_up
        if self.has_read_latest:
            yield from ((message, False) for message in jetstream.merge_in_order(self._shared, self._private))

    def _is_stored(self, tx: Transaction, item: bytes) -> bool:
        """Return whether an entry is stored. The latest are read at each start, which is not a replay."""
        with suppress(Dropped):
            entry = entries.parse(item)
            return entry.number <= entry_log.head(tx, self._link, entry.stream)
        return False

    def _apply_note(self, tx: Transaction, machine: str, note: RepairNote, published: float) -> None:
        link = membership.get(tx, self._link.channel_id)
        if machine == self._me.key or not membership.is_admitted(tx, link, machine):
            return
        match note:
            case TallyNote():
                self._tallies[machine] = note, tx.now
                if note.time is not None:
                    self._clocks[machine] = note.time - published
            case ResendNote():
                floors, positions = _answer_resend(tx, link, machine, note)
                if floors.floors:
                    self._notes.append((machine, floors))
                self._to_resend[machine] = deque(positions)
            case FloorsNote():
                floors_to_skip = [
                    entry_log.StreamRange(key, each, floor, floor) for key, each, floor in note.floors
                ]
                self._replica.receive(tx, link, [], floors=floors_to_skip)

    def parts_to_publish(self, tx: Transaction) -> list[BundlePart]:
        """Return what to publish next. Call this only once the broker has stored the previous parts."""
        self._save_progress(tx)
        link, names, pack = self._link, self._names, self._bundler.pack
        self._request_missing(tx)
        parts: list[BundlePart] = []
        for machine, note in self._notes:
            parts += pack(names.to(machine), [sign_note(self._me, link, note)], is_note=True)
        self._notes.clear()
        mail: defaultdict[str | None, list[bytes]] = defaultdict(list)
        for entry in self._next_batch(tx):
            if entry.is_latest_only:
                parts += self._pack_latest(entry.data)
            else:
                mail[entry.toward].append(entry.data)
        if self._to_resend:
            machine = next(iter(self._to_resend))
            mail[machine][:0] = self._next_resent(tx, machine)
        for reader, items in mail.items():
            parts += pack(names.to(reader), items)
        self._has_sent_mail |= bool(mail)
        if not entry_log.entries_after(tx, link, self._sent, origin=self._me.key, limit=1):
            self._sent = entry_log.last_position(tx)  # This saves scanning the received entries again.
            parts += self._tally(tx)
        return parts

    def _next_batch(self, tx: Transaction) -> Iterator[entries.LinkEntry]:
        """Yield this machine's unsent entries in the order of writing, and count them as sent."""
        size = 0
        for position, *_ in entry_log.entries_after(
            tx, self._link, self._sent, origin=self._me.key, limit=BATCH
        ):
            self._sent = position
            yield entries.parse(data := entry_log.load(tx, position))
            if (size := size + len(data)) > BATCH_BYTES:
                return

    def _save_progress(self, tx: Transaction) -> None:
        shared, private = (self._bundler.done_up_to(reader.taken, tx.now) for reader in self.readers[1:])
        if (progress := broker_state.BrokerProgress(self._sent, shared, private)) != self._saved:
            broker_state.save_progress(tx, self._link, progress)
            self._saved = progress

    def _pack_latest(self, data: bytes) -> Iterator[BundlePart]:
        return self._bundler.pack(
            self._names.slot(self._me.key, str(entries.parse(data).incarnation)), [data]
        )

    def _next_resent(self, tx: Transaction, machine: str) -> list[bytes]:
        """Return one batch of what a machine has asked for, and move it to the back of the queue."""
        positions, size = self._to_resend.pop(machine), 0
        found: list[bytes] = []
        while positions and len(found) < BATCH and size < BATCH_BYTES:
            if data := tx.value("SELECT data FROM entries WHERE position = ?", positions.popleft()):
                found.append(data)
                size += len(data)
        if positions:
            self._to_resend[machine] = positions
        if self._to_resend:
            tx.notify(outbox.TOPIC)
        return found

    def _request_missing(self, tx: Transaction) -> None:
        """Ask for missing entries, once for each tally, so that requests to an offline machine stay few."""
        due = [name for name, (_, heard) in self._tallies.items() if abs(tx.now - heard) >= SETTLE_SECONDS]
        if not due or not (self.has_read_latest and self._shared.is_drained and self._private.is_drained):
            return
        link = membership.get(tx, self._link.channel_id)
        if not membership.is_admitted(tx, link, self._me.key):
            return
        for machine in due:
            tally, _ = self._tallies.pop(machine)
            if not (request := _resend_request(tx, link, self._me, origin=machine, theirs=tally)):
                continue
            last, when = self._asked.get(machine, (None, 0.0))
            if request == last and abs(tx.now - when) < ASK_AGAIN_SECONDS:
                self._tallies[machine] = tally, tx.now
            else:
                self._asked[machine] = request, tx.now
                self._notes.append((machine, request))

    def _tally(self, tx: Transaction) -> Iterator[BundlePart]:
        """Yield a tally, soon after sending mail and at each heartbeat.

        A heartbeat also publishes the roster and the member list again, so that they do not expire from the
        stream.
        """
        if (since := abs(tx.now - self._tallied)) < TALLY_SECONDS:
            return
        link, me = self._link, self._me
        least, most = rosters.intervals(tx, link)
        if since < (least if self._has_sent_mail else most):
            return
        if abs(tx.now - self._renewed) >= most:
            self._renewed = tx.now
            for stream in ((me.key, entries.MEMBER_LIST), (me.key, entries.ROSTER)):
                if entry_log.head(tx, link, stream):
                    yield from self._pack_latest(entry_log.latest(tx, link, stream))
        self._tallied, self._has_sent_mail = tx.now, False
        note = sign_note(me, link, _own_tally(tx, link, me))
        yield from self._bundler.pack(self._names.slot(me.key, "tally"), [note], is_note=True)
