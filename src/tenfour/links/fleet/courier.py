"""One channel's traffic with its broker, as far as that happens in transactions. It does no I/O."""

import time
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import suppress

from tenfour.core import crossing
from tenfour.links import drops, entries, identity, log, membership, rosters
from tenfour.links.drops import Dropped
from tenfour.links.fleet import book, lanes, repair
from tenfour.links.fleet.bundles import Bundler, Part
from tenfour.links.fleet.lanes import Arrival, Lane
from tenfour.links.fleet.repair import Floors, Note, Tally, Want
from tenfour.links.fleet.streams import Names
from tenfour.links.ledger import BATCH, BATCH_BYTES, Ledger
from tenfour.links.membership import Link
from tenfour.store.database import Transaction

TALLY_SECONDS = 2.0
SETTLE_SECONDS = 1.0  # A tally may overtake the entries that it counts, which are in the other stream.
ASK_AGAIN_SECONDS = 30.0


class Courier:
    def __init__(self, tx: Transaction, ledger: Ledger, link: Link, stream: str, max_payload: int) -> None:
        self._ledger, self._link, self._me = ledger, link, identity.mine(tx)
        names = self._names = Names(link.root)
        self._saved = book.progress(tx, link, stream)
        self._shared = Lane(names.mail, names.to(None), self._saved.shared)
        self._private = Lane(names.mail, names.to(self._me.key), self._saved.private)
        self._latest = Lane(names.latest, names.subjects[names.latest], 0)
        self.lanes = (self._latest, self._shared, self._private)
        self.has_looked = False
        """Whether it has read who else is there."""
        self._bundler = Bundler(link, max_payload)
        self._sent = self._saved.sent
        self._tallied, self._renewed, self._has_news = 0.0, 0.0, False
        self._tallies: dict[str, tuple[Tally, float]] = {}
        self._asked: dict[str, tuple[Want, float]] = {}
        self._notes: list[tuple[str, Note]] = []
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
                tx.rings.add(crossing.TOPIC)
                break
        if batch:
            own_clock = tx.now - time.monotonic()
            offsets = {machine: own_clock - clock for machine, clock in self._clocks.items()}
            # What finds no room to wait in is asked for again.
            self._ledger.take_in(tx, self._link, batch, clock_offsets=offsets)

    def _arrivals(self) -> Iterator[tuple[Arrival, bool]]:
        """The latest first, since a charter holds the keys to the rest.

        Their lane may never seem drained: NATS 2.9 counts a message as pending after another has replaced it.
        """
        yield from ((arrival, True) for arrival in lanes.merged(self._latest))
        self.has_looked |= self._latest.has_caught_up
        if self.has_looked:
            yield from ((arrival, False) for arrival in lanes.merged(self._shared, self._private))

    def _has(self, tx: Transaction, item: bytes) -> bool:
        """The latest are read again at each start, which is no replay to count."""
        with suppress(Dropped):
            entry = entries.parse(item)
            return entry.number <= log.head(tx, self._link, entry.stream)
        return False

    def _heed(self, tx: Transaction, machine: str, note: Note, published: float) -> None:
        link = membership.current(tx, self._link.channel_id)
        if machine == self._me.key or not membership.admits(tx, link, machine):
            return
        match note:
            case Tally():
                self._tallies[machine] = note, tx.now
                if note.time is not None:
                    self._clocks[machine] = note.time - published
            case Want():
                floors, positions = repair.answer(tx, link, machine, note)
                if floors.floors:
                    self._notes.append((machine, floors))
                self._owed[machine] = deque(positions)
            case Floors():
                extents = [log.Extent(key, each, floor, floor) for key, each, floor in note.floors]
                self._ledger.take_in(tx, link, [], extents)

    def give(self, tx: Transaction) -> list[Part]:
        """What to publish next. Call it only once the broker has all that it last gave."""
        self._save(tx)
        link, names, pack = self._link, self._names, self._bundler.pack
        self._ask(tx)
        parts: list[Part] = []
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
        if not log.after(tx, link, self._sent, self._me.key, 1):
            self._sent = log.end(tx)  # Or each look would pass over all that has come in since.
            parts += self._tally(tx)
        return parts

    def _next_batch(self, tx: Transaction) -> Iterator[entries.Entry]:
        """Of this machine's entries, in an order that needs no waiting. They count as sent from now on."""
        size = 0
        for position, *_ in log.after(tx, self._link, self._sent, self._me.key, BATCH):
            self._sent = position
            yield entries.parse(data := log.load(tx, position))
            if (size := size + len(data)) > BATCH_BYTES:
                return

    def _save(self, tx: Transaction) -> None:
        shared, private = (self._bundler.done_up_to(lane.taken, tx.now) for lane in self.lanes[1:])
        if (progress := book.Progress(self._sent, shared, private)) != self._saved:
            book.advance(tx, self._link, progress)
            self._saved = progress

    def _pack_latest(self, data: bytes) -> Iterator[Part]:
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
            tx.rings.add(crossing.TOPIC)
        return found

    def _ask(self, tx: Transaction) -> None:
        """Once for each tally, so that wants do not pile up for a machine that is off."""
        due = [name for name, (_, heard) in self._tallies.items() if abs(tx.now - heard) >= SETTLE_SECONDS]
        if not due or not (self.has_looked and self._shared.is_drained and self._private.is_drained):
            return
        link = membership.current(tx, self._link.channel_id)
        if not membership.admits(tx, link, self._me.key):
            return
        for machine in due:
            tally, _ = self._tallies.pop(machine)
            if not (want := repair.want(tx, link, self._me, machine, tally)):
                continue
            last, when = self._asked.get(machine, (None, 0.0))
            if want == last and abs(tx.now - when) < ASK_AGAIN_SECONDS:
                self._tallies[machine] = tally, tx.now
            else:
                self._asked[machine] = want, tx.now
                self._notes.append((machine, want))

    def _tally(self, tx: Transaction) -> Iterator[Part]:
        """Soon after news, and at each heartbeat. Then the rest of our latest go too, lest they age out."""
        if (since := abs(tx.now - self._tallied)) < TALLY_SECONDS:
            return
        link, me = self._link, self._me
        least, most = rosters.pace(tx, link)
        if since < (least if self._has_news else most):
            return
        if abs(tx.now - self._renewed) >= most:
            self._renewed = tx.now
            for stream in ((me.key, entries.CHARTER), (me.key, entries.PRESENCE)):
                if log.head(tx, link, stream):
                    yield from self._pack_latest(log.latest(tx, link, stream))
        self._tallied, self._has_news = tx.now, False
        note = repair.sign(me, link, repair.tally(tx, link, me))
        yield from self._bundler.pack(self._names.slot(me.key, "tally"), [note], is_note=True)
