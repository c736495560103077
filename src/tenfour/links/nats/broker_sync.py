"""Decides what one channel receives from its broker and publishes to it. It does no I/O."""

import time
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import suppress

from tenfour.core.mail import outbox
from tenfour.links import crypto, drops, membership
from tenfour.links.drops import Dropped
from tenfour.links.membership import Link
from tenfour.links.nats import broker_state, consumers, repair
from tenfour.links.nats.bundles import BundlePart, Bundler
from tenfour.links.nats.channel_streams import StreamNames
from tenfour.links.nats.consumers import StreamConsumer, StreamMessage
from tenfour.links.nats.repair import FloorsNote, RepairNote, ResendNote, TallyNote
from tenfour.links.sync import entries, entry_log, rosters
from tenfour.links.sync.replica import BATCH, BATCH_BYTES, Replica
from tenfour.store.database import Transaction

TALLY_SECONDS = 2.0
SETTLE_SECONDS = 1.0  # A tally may overtake the entries that it counts, which use the other stream.
ASK_AGAIN_SECONDS = 30.0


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
                        machine, note = repair.read(self._link, item)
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
        yield from ((message, True) for message in consumers.merged(self._latest))
        self.has_read_latest |= self._latest.has_caught_up
        if self.has_read_latest:
            yield from ((message, False) for message in consumers.merged(self._shared, self._private))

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
                floors, positions = repair.answer(tx, link, machine, note)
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
            parts += pack(names.to(machine), [repair.sign(self._me, link, note)], is_note=True)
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
            if not (request := repair.resend_request(tx, link, self._me, origin=machine, theirs=tally)):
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
        note = repair.sign(me, link, repair.tally(tx, link, me))
        yield from self._bundler.pack(self._names.slot(me.key, "tally"), [note], is_note=True)
