"""One channel's traffic with its broker, as far as that happens in transactions. It does no I/O."""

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
SETTLE_SECONDS = 1.0  # A tally may overtake the entries that it counts, which are in the other stream.
ASK_AGAIN_SECONDS = 30.0


class BrokerSync:
    def __init__(self, tx: Transaction, ledger: Replica, link: Link, stream: str, max_payload: int) -> None:
        self._ledger, self._link, self._me = ledger, link, crypto.own_identity(tx)
        names = self._names = StreamNames(link.root)
        self._saved = broker_state.load_progress(tx, link, stream)
        self._shared = StreamConsumer(names.mail, names.to(None), self._saved.shared)
        self._private = StreamConsumer(names.mail, names.to(self._me.key), self._saved.private)
        self._latest = StreamConsumer(names.latest, names.subjects[names.latest], 0)
        self.lanes = (self._latest, self._shared, self._private)
        self.has_looked = False
        """Whether it has read who else is there."""
        self._bundler = Bundler(link, max_payload)
        self._sent = self._saved.sent
        self._tallied, self._renewed, self._has_news = 0.0, 0.0, False
        self._tallies: dict[str, tuple[TallyNote, float]] = {}
        self._asked: dict[str, tuple[ResendNote, float]] = {}
        self._notes: list[tuple[str, RepairNote]] = []
        self._owed: dict[str, deque[int]] = {}
        self._clocks: dict[str, float] = {}  # Each machine's, less `time.monotonic`.

    def take(self, tx: Transaction) -> None:
        """Take in what the lanes have brought, up to a batch."""
        batch: list[bytes] = []
        size = 0
        for arrival, is_latest in self._arrivals():
            try:
                bundle = self._bundler.unpack(arrival.data, 0 if is_latest else arrival.sequence, tx.now)
                if bundle and bundle.is_note:
                    for item in bundle.items:
                        machine, note = repair.read(self._link, item)
                        self._heed(tx, machine, note, arrival.published)
                elif bundle:
                    batch += [item for item in bundle.items if not (is_latest and self._has(tx, item))]
                    size += sum(map(len, bundle.items))
            except Dropped as dropped:
                drops.count(tx, str(dropped))
            if len(batch) >= BATCH or size >= BATCH_BYTES:  # Other writers are waiting for the lock.
                tx.notify(outbox.TOPIC)
                break
        if batch:
            own_clock = tx.now - time.monotonic()
            offsets = {machine: own_clock - clock for machine, clock in self._clocks.items()}
            # What finds no room to wait in is asked for again.
            self._ledger.take_in(tx, self._link, batch, clock_offsets=offsets)

    def _arrivals(self) -> Iterator[tuple[StreamMessage, bool]]:
        """The latest first, since a charter holds the keys to the rest.

        Their lane may never seem drained: NATS 2.9 counts a message as pending after another has replaced it.
        """
        yield from ((arrival, True) for arrival in consumers.merged(self._latest))
        self.has_looked |= self._latest.has_caught_up
        if self.has_looked:
            yield from ((arrival, False) for arrival in consumers.merged(self._shared, self._private))

    def _has(self, tx: Transaction, item: bytes) -> bool:
        """The latest are read again at each start, which is no replay to count."""
        with suppress(Dropped):
            entry = entries.parse(item)
            return entry.number <= entry_log.head(tx, self._link, entry.stream)
        return False

    def _heed(self, tx: Transaction, machine: str, note: RepairNote, published: float) -> None:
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
                self._owed[machine] = deque(positions)
            case FloorsNote():
                extents = [entry_log.StreamRange(key, each, floor, floor) for key, each, floor in note.floors]
                self._ledger.take_in(tx, link, [], extents)

    def give(self, tx: Transaction) -> list[BundlePart]:
        """What to publish next. Call it only once the broker has all that it last gave."""
        self._save(tx)
        link, names, pack = self._link, self._names, self._bundler.pack
        self._ask(tx)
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
        if self._owed:
            machine = next(iter(self._owed))
            mail[machine][:0] = self._repay(tx, machine)
        for reader, items in mail.items():
            parts += pack(names.to(reader), items)
        self._has_news |= bool(mail)
        if not entry_log.entries_after(tx, link, self._sent, self._me.key, 1):
            self._sent = entry_log.last_position(
                tx
            )  # Or each look would pass over all that has come in since.
            parts += self._tally(tx)
        return parts

    def _next_batch(self, tx: Transaction) -> Iterator[entries.LinkEntry]:
        """Of this machine's entries, in an order that needs no waiting. They count as sent from now on."""
        size = 0
        for position, *_ in entry_log.entries_after(tx, self._link, self._sent, self._me.key, BATCH):
            self._sent = position
            yield entries.parse(data := entry_log.load(tx, position))
            if (size := size + len(data)) > BATCH_BYTES:
                return

    def _save(self, tx: Transaction) -> None:
        shared, private = (self._bundler.done_up_to(lane.taken, tx.now) for lane in self.lanes[1:])
        if (progress := broker_state.BrokerProgress(self._sent, shared, private)) != self._saved:
            broker_state.save_progress(tx, self._link, progress)
            self._saved = progress

    def _pack_latest(self, data: bytes) -> Iterator[BundlePart]:
        return self._bundler.pack(
            self._names.slot(self._me.key, str(entries.parse(data).incarnation)), [data]
        )

    def _repay(self, tx: Transaction, machine: str) -> list[bytes]:
        """One batch of what that machine asked for. It then goes to the back of the queue."""
        positions, size = self._owed.pop(machine), 0
        found: list[bytes] = []
        while positions and len(found) < BATCH and size < BATCH_BYTES:
            if data := tx.value("SELECT data FROM entries WHERE position = ?", positions.popleft()):
                found.append(data)
                size += len(data)
        if positions:
            self._owed[machine] = positions
        if self._owed:
            tx.notify(outbox.TOPIC)
        return found

    def _ask(self, tx: Transaction) -> None:
        """Once for each tally, so that wants do not pile up for a machine that is off."""
        due = [name for name, (_, heard) in self._tallies.items() if abs(tx.now - heard) >= SETTLE_SECONDS]
        if not due or not (self.has_looked and self._shared.is_drained and self._private.is_drained):
            return
        link = membership.get(tx, self._link.channel_id)
        if not membership.is_admitted(tx, link, self._me.key):
            return
        for machine in due:
            tally, _ = self._tallies.pop(machine)
            if not (want := repair.resend_request(tx, link, self._me, machine, tally)):
                continue
            last, when = self._asked.get(machine, (None, 0.0))
            if want == last and abs(tx.now - when) < ASK_AGAIN_SECONDS:
                self._tallies[machine] = tally, tx.now
            else:
                self._asked[machine] = want, tx.now
                self._notes.append((machine, want))

    def _tally(self, tx: Transaction) -> Iterator[BundlePart]:
        """Soon after news, and at each heartbeat. Then the rest of our latest go too, lest they age out."""
        if (since := abs(tx.now - self._tallied)) < TALLY_SECONDS:
            return
        link, me = self._link, self._me
        least, most = rosters.intervals(tx, link)
        if since < (least if self._has_news else most):
            return
        if abs(tx.now - self._renewed) >= most:
            self._renewed = tx.now
            for stream in ((me.key, entries.MEMBER_LIST), (me.key, entries.ROSTER)):
                if entry_log.head(tx, link, stream):
                    yield from self._pack_latest(entry_log.latest(tx, link, stream))
        self._tallied, self._has_news = tx.now, False
        note = repair.sign(me, link, repair.tally(tx, link, me))
        yield from self._bundler.pack(self._names.slot(me.key, "tally"), [note], is_note=True)
