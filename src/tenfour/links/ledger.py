"""A process's way to write entries and take them in. It does no I/O, so any carrier can use it."""

import secrets
from collections.abc import Iterable, Mapping, Sequence
from functools import partial

from tenfour.core import crossing, upkeep, work
from tenfour.core.settings import Settings
from tenfour.links import (
    charters,
    departures,
    entries,
    gaps,
    identity,
    log,
    membership,
    newcomers,
    pairing,
    pruning,
    rosters,
)
from tenfour.links.departures import Parcel
from tenfour.links.identity import Identity
from tenfour.links.intake import Intake
from tenfour.links.membership import Link
from tenfour.links.news import Envelope, Mail, Receipts, Roster
from tenfour.links.schema_checks import SchemaChecks
from tenfour.store.database import Store, Transaction

TICK = 1.0
"""The longest that a carrier may go without calling `flush`."""
PRUNE_SECONDS = 600.0
ACKNOWLEDGE_SECONDS = 300.0  # Only pruning waits for an acknowledgement, so there is no hurry.
BATCH, BATCH_BYTES = 1_000, 8 << 20


class Ledger:
    """Its incarnations are random and die with it, so a restored or copied home reuses no number."""

    def __init__(self, settings: Settings, *, brokered: bool = False) -> None:
        """It writes for the channels that are on a broker, or else for those that are not."""
        self.settings, self._brokered = settings, brokered
        self._incarnations: dict[tuple[bytes, str | None], int] = {}
        self._rosters: dict[str, tuple[Roster, float]] = {}
        self._ticked = self._pruned = 0.0
        self._acknowledged: dict[str, float] = {}
        self._resumed: set[str] = set()

    def flush(self, tx: Transaction) -> None:
        """Make entries of all that waits to cross. Receipts and presence gather for up to a tick."""
        is_tick = abs(tx.now - self._ticked) >= TICK / 2
        if not is_tick and not tx.value("SELECT 1 FROM outbox LIMIT 1"):
            return
        me = identity.mine(tx)
        if is_tick:
            self._ticked = tx.now
            newcomers.tell_user(tx, self.settings)
            work.recover(tx)  # An asker elsewhere cannot see that an owner here has died.
            if abs(tx.now - self._pruned) >= PRUNE_SECONDS and not pruning.prune(tx, self.settings):
                self._pruned = tx.now
        for link in membership.linked(tx, brokered=self._brokered):
            if link.paused:
                continue
            if link.channel_id not in self._resumed:  # The last process may have ended during a schema check.
                self._resumed.add(link.channel_id)
                self._check_later(tx, link, self._take_in_waiting(tx, link, SchemaChecks()))
            if membership.admits(tx, link, me.key):
                self._empty_outbox(tx, me, link)
                if is_tick:
                    self._report(tx, me, link)
            elif is_tick and self._may_ask(tx, me, link):
                self._announce(tx, me, link, is_urgent=True)  # Through a broker, this is how it asks to join.

    def _report(self, tx: Transaction, me: Identity, link: Link) -> None:
        """Write what has gathered since the last tick: presence, receipts, gaps and acknowledgements."""
        self._announce(tx, me, link, is_urgent=False)
        parcels = [*departures.receipts(tx, link), *gaps.reports(tx, link)]
        if abs(tx.now - self._acknowledged.get(link.channel_id, 0.0)) >= ACKNOWLEDGE_SECONDS:
            self._acknowledged[link.channel_id] = tx.now
            parcels += departures.acknowledgements(tx, link, me.key)
        for parcel in parcels:
            self._write(tx, me, link, parcel)

    def _may_ask(self, tx: Transaction, me: Identity, link: Link) -> bool:
        _, when = self._rosters.get(link.channel_id, (None, 0.0))
        return abs(tx.now - when) > pairing.ASK_SECONDS or not log.head(tx, link, (me.key, entries.PRESENCE))

    def _empty_outbox(self, tx: Transaction, me: Identity, link: Link) -> None:
        waiting = tx.all(
            "SELECT id, kind, seq FROM outbox WHERE channel_id = ? ORDER BY id LIMIT +?",
            link.channel_id,
            BATCH,
        )
        kinds = {kind for _, kind, _ in waiting}
        if "charter" in kinds:
            self._replace(tx, me, link, entries.CHARTER, Parcel(charters.compose(tx, me, link)))
            intake = Intake(tx, self.settings, me, link.channel_id)
            intake.heed_the_admitted()
            self._bounce(tx, me, link, intake)
            self._check_later(tx, link, intake)
        if "presence" in kinds:
            self._announce(tx, me, link, is_urgent=True)
        size, announced = 0, set()
        for row_id, kind, seq in waiting:
            if size > BATCH_BYTES:  # Other writers are waiting for the lock.
                break
            details = tx.value("DELETE FROM outbox WHERE id = ? RETURNING details", row_id)
            if seq and (kind, seq) not in announced:
                parcel = departures.pack(tx, kind, seq, details)
                self._write(tx, me, link, parcel)
                if copy := departures.copy_for_owner(parcel, me.key):
                    self._write(tx, me, link, copy)
                size += len(parcel.text)
                if kind == "standing":  # It says how things stand now, which covers every move so far.
                    announced.add((kind, seq))
        if size > BATCH_BYTES or len(waiting) == BATCH:
            tx.rings.add(crossing.TOPIC)

    def _announce(self, tx: Transaction, me: Identity, link: Link, *, is_urgent: bool) -> None:
        least, most = rosters.pace(tx, link)
        last, when = self._rosters.get(link.channel_id, (None, 0.0))
        if is_urgent or abs(tx.now - when) >= least:
            roster = rosters.compose(tx, link, most)
            if is_urgent or roster != last or abs(tx.now - when) >= most:
                self._replace(tx, me, link, entries.PRESENCE, Parcel(roster))
                self._rosters[link.channel_id] = roster, tx.now

    def _replace(self, tx: Transaction, me: Identity, link: Link, incarnation: int, parcel: Parcel) -> None:
        """Numbered by the clock, so that a restored home's next one outranks those that it lost.

        But a charter with more keys outranks any with fewer, so that a restore undoes no revocation.
        """
        rank = len(link.keyring) << 44 if incarnation == entries.CHARTER else 0
        number = max(log.head(tx, link, (me.key, incarnation)) + 1, rank + int(tx.now * 1000))
        envelope = Envelope(host=me.host, time=tx.now, after=[], joined=membership.linked_since(tx, link))
        log.append(
            tx, link, entries.write(me, link, (incarnation, number, None), envelope, parcel.news), heeded=True
        )

    def _write(self, tx: Transaction, me: Identity, link: Link, parcel: Parcel) -> None:
        news, toward, text, acknowledges = parcel
        if (incarnation := self._incarnations.get((link.root, toward))) is None:
            incarnation = self._incarnations[link.root, toward] = secrets.randbits(62) + entries.CHARTER + 1
        stream, is_ordered = (me.key, incarnation), not isinstance(news, Receipts)
        after = log.last_written(tx, link, toward) if is_ordered else []
        if isinstance(news, Mail) and news.reply_to:
            after += log.carrying(tx, link, news.reply_to)
        envelope = Envelope(
            host=me.host,
            time=tx.now,
            after=[each for each in after if each[:2] != stream],
            joined=membership.linked_since(tx, link),
            acknowledges=list(acknowledges),
        )
        place = (incarnation, log.head(tx, link, stream) + 1, toward)
        entry = entries.write(me, link, place, envelope, news, text)
        position = log.append(tx, link, entry, heeded=True, is_followed=is_ordered)
        if isinstance(news, Mail):
            log.note_message(tx, position, news.id)

    def _bounce(self, tx: Transaction, me: Identity, link: Link, intake: Intake) -> None:
        for parcel in intake.bounces:
            self._write(tx, me, membership.current(tx, link.channel_id), parcel)

    def take_in(
        self,
        tx: Transaction,
        link: Link,
        batch: Sequence[bytes],
        floors: Iterable[log.Extent] = (),
        *,
        clock_offsets: Mapping[str, float] | None = None,
    ) -> bool:
        """Entries in any order, repeats and rubbish included. `floors` are what their carrier has pruned.

        `clock_offsets` are what the carrier has measured of their origins' clocks.
        False means that too many are waiting for earlier ones, so some of these must be brought again.
        """
        me = identity.mine(tx)
        intake = Intake(tx, self.settings, me, link.channel_id)
        skipped = [
            log.raise_floor(tx, link, (each.machine, each.incarnation), each.floor, own_key=me.key)
            for each in floors
        ]
        if any(skipped):
            intake.retry_early()
        intake.take(batch, clock_offsets or {})
        newest = tx.value("SELECT coalesce(max(seq), 0) FROM messages")
        upkeep.tidy_after_growth(tx, self.settings, newest=newest, size=sum(map(len, batch)))
        self._bounce(tx, me, link, intake)
        self._check_later(tx, link, intake)
        return intake.is_complete

    def _check_later(self, tx: Transaction, link: Link, intake: Intake) -> None:
        if intake.checks.is_pending:
            tx.after_commit.append(partial(self._check_and_take_in, link.channel_id, intake.checks))

    def _check_and_take_in(self, channel_id: str, checks: SchemaChecks, store: Store) -> None:
        while checks.is_pending:
            checks.run_pending()
            with store.write(durable=False) as tx:
                for link in membership.linked(tx, brokered=self._brokered):
                    if link.channel_id == channel_id:  # Unless it was closed meanwhile.
                        self._take_in_waiting(tx, link, checks)

    def _take_in_waiting(self, tx: Transaction, link: Link, checks: SchemaChecks) -> Intake:
        me = identity.mine(tx)
        intake = Intake(tx, self.settings, me, link.channel_id, checks)
        intake.heed_the_admitted()
        intake.retry_early()
        self._bounce(tx, me, link, intake)
        return intake
