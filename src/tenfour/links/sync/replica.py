"""A process's way to write entries and take them in. It does no I/O, so any carrier can use it."""

import secrets
from collections.abc import Iterable, Mapping, Sequence
from functools import partial

from tenfour.config.settings import Settings
from tenfour.core import maintenance
from tenfour.core.mail import outbox
from tenfour.core.requests import attempts
from tenfour.links import crypto, membership, pairing
from tenfour.links.crypto import MachineIdentity
from tenfour.links.membership import Link
from tenfour.links.sync import encode, entries, entry_log, member_list, pruning, request_sync, rosters
from tenfour.links.sync.encode import OutgoingPayload
from tenfour.links.sync.payloads import EntryEnvelope, MailPayload, ReceiptsPayload, RosterPayload
from tenfour.links.sync.receiver import EntryReceiver
from tenfour.links.sync.schema_checks import SchemaChecks
from tenfour.store.database import Store, Transaction

TICK_SECONDS = 1.0
"""The longest that a carrier may go without calling `flush`."""
PRUNE_SECONDS = 600.0
ACKNOWLEDGE_SECONDS = 300.0  # Only pruning waits for an acknowledgement, so there is no hurry.
BATCH, BATCH_BYTES = 1_000, 8 << 20


class Replica:
    """Its incarnations are random and die with it, so a restored or copied home reuses no number."""

    def __init__(self, settings: Settings, *, brokered: bool = False) -> None:
        """It writes for the channels that are on a broker, or else for those that are not."""
        self.settings, self._brokered = settings, brokered
        self._incarnations: dict[tuple[bytes, str | None], int] = {}
        self._rosters: dict[str, tuple[RosterPayload, float]] = {}
        self._ticked = self._pruned = 0.0
        self._acknowledged: dict[str, float] = {}
        self._resumed: set[str] = set()

    def flush(self, tx: Transaction) -> None:
        """Make entries of all that waits to cross. Receipts and presence gather for up to a tick."""
        is_tick = abs(tx.now - self._ticked) >= TICK_SECONDS / 2
        if not is_tick and not tx.value("SELECT 1 FROM outbox LIMIT 1"):
            return
        me = crypto.own_identity(tx)
        if is_tick:
            self._ticked = tx.now
            membership.report_new_machines(tx, self.settings)
            attempts.requeue_orphans(tx)  # An asker elsewhere cannot see that an owner here has died.
            if abs(tx.now - self._pruned) >= PRUNE_SECONDS and not pruning.prune(tx, self.settings):
                self._pruned = tx.now
        for link in membership.open_links(tx, brokered=self._brokered):
            if link.paused:
                continue
            if link.channel_id not in self._resumed:  # The last process may have ended during a schema check.
                self._resumed.add(link.channel_id)
                self._check_later(tx, link, self._take_in_waiting(tx, link, SchemaChecks()))
            if membership.is_admitted(tx, link, me.key):
                self._empty_outbox(tx, me, link)
                if is_tick:
                    self._report(tx, me, link)
            elif is_tick and self._may_ask(tx, me, link):
                self._announce(tx, me, link, is_urgent=True)  # Through a broker, this is how it asks to join.

    def _report(self, tx: Transaction, me: MachineIdentity, link: Link) -> None:
        """Write what has gathered since the last tick: presence, receipts, gaps and acknowledgements."""
        self._announce(tx, me, link, is_urgent=False)
        parcels = [*encode.receipts(tx, link), *request_sync.gap_reports(tx, link)]
        if abs(tx.now - self._acknowledged.get(link.channel_id, 0.0)) >= ACKNOWLEDGE_SECONDS:
            self._acknowledged[link.channel_id] = tx.now
            parcels += encode.acknowledgements(tx, link, me.key)
        for parcel in parcels:
            self._write(tx, me, link, parcel)

    def _may_ask(self, tx: Transaction, me: MachineIdentity, link: Link) -> bool:
        _, when = self._rosters.get(link.channel_id, (None, 0.0))
        return abs(tx.now - when) > pairing.ASK_SECONDS or not entry_log.head(
            tx, link, (me.key, entries.ROSTER)
        )

    def _empty_outbox(self, tx: Transaction, me: MachineIdentity, link: Link) -> None:
        waiting = tx.all(
            "SELECT id, kind, seq FROM outbox WHERE channel_id = ? ORDER BY id LIMIT +?",
            link.channel_id,
            BATCH,
        )
        kinds = {kind for _, kind, _ in waiting}
        if "charter" in kinds:
            self._replace(
                tx, me, link, entries.MEMBER_LIST, OutgoingPayload(member_list.compose(tx, me, link))
            )
            intake = EntryReceiver(tx, self.settings, me, link.channel_id)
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
                parcel = encode.from_outbox(tx, kind, seq, details)
                self._write(tx, me, link, parcel)
                if copy := encode.copy_for_owner(parcel, me.key):
                    self._write(tx, me, link, copy)
                size += len(parcel.text)
                if kind == "standing":  # It says how things stand now, which covers every move so far.
                    announced.add((kind, seq))
        if size > BATCH_BYTES or len(waiting) == BATCH:
            tx.notify(outbox.TOPIC)

    def _announce(self, tx: Transaction, me: MachineIdentity, link: Link, *, is_urgent: bool) -> None:
        least, most = rosters.intervals(tx, link)
        last, when = self._rosters.get(link.channel_id, (None, 0.0))
        if is_urgent or abs(tx.now - when) >= least:
            roster = rosters.compose(tx, link, most)
            if is_urgent or roster != last or abs(tx.now - when) >= most:
                self._replace(tx, me, link, entries.ROSTER, OutgoingPayload(roster))
                self._rosters[link.channel_id] = roster, tx.now

    def _replace(
        self, tx: Transaction, me: MachineIdentity, link: Link, incarnation: int, parcel: OutgoingPayload
    ) -> None:
        """Numbered by the clock, so that a restored home's next one outranks those that it lost.

        But a charter with more keys outranks any with fewer, so that a restore undoes no revocation.
        """
        rank = len(link.keyring) << 44 if incarnation == entries.MEMBER_LIST else 0
        number = max(entry_log.head(tx, link, (me.key, incarnation)) + 1, rank + int(tx.now * 1000))
        envelope = EntryEnvelope(
            host=me.host, time=tx.now, after=[], joined=membership.linked_since(tx, link)
        )
        entry_log.append(
            tx, link, entries.build(me, link, (incarnation, number, None), envelope, parcel.news), heeded=True
        )

    def _write(self, tx: Transaction, me: MachineIdentity, link: Link, parcel: OutgoingPayload) -> None:
        news, toward, text, acknowledges = parcel
        if (incarnation := self._incarnations.get((link.root, toward))) is None:
            incarnation = self._incarnations[link.root, toward] = (
                secrets.randbits(62) + entries.MEMBER_LIST + 1
            )
        stream, is_ordered = (me.key, incarnation), not isinstance(news, ReceiptsPayload)
        after = entry_log.last_written(tx, link, toward) if is_ordered else []
        if isinstance(news, MailPayload) and news.reply_to:
            after += entry_log.entry_of_message(tx, link, news.reply_to)
        envelope = EntryEnvelope(
            host=me.host,
            time=tx.now,
            after=[each for each in after if each[:2] != stream],
            joined=membership.linked_since(tx, link),
            acknowledges=list(acknowledges),
        )
        place = (incarnation, entry_log.head(tx, link, stream) + 1, toward)
        entry = entries.build(me, link, place, envelope, news, text)
        position = entry_log.append(tx, link, entry, heeded=True, is_followed=is_ordered)
        if isinstance(news, MailPayload):
            entry_log.set_message_id(tx, position, news.id)

    def _bounce(self, tx: Transaction, me: MachineIdentity, link: Link, intake: EntryReceiver) -> None:
        for parcel in intake.bounces:
            self._write(tx, me, membership.get(tx, link.channel_id), parcel)

    def take_in(
        self,
        tx: Transaction,
        link: Link,
        batch: Sequence[bytes],
        floors: Iterable[entry_log.StreamRange] = (),
        *,
        clock_offsets: Mapping[str, float] | None = None,
    ) -> bool:
        """Entries in any order, repeats and rubbish included. `floors` are what their carrier has pruned.

        `clock_offsets` are what the carrier has measured of their origins' clocks.
        False means that too many are waiting for earlier ones, so some of these must be brought again.
        """
        me = crypto.own_identity(tx)
        intake = EntryReceiver(tx, self.settings, me, link.channel_id)
        skipped = [
            entry_log.raise_floor(tx, link, (each.machine, each.incarnation), each.floor, own_key=me.key)
            for each in floors
        ]
        if any(skipped):
            intake.retry_early()
        intake.take(batch, clock_offsets or {})
        newest = tx.value("SELECT coalesce(max(seq), 0) FROM messages")
        maintenance.prune_after_growth(tx, self.settings, newest=newest, size=sum(map(len, batch)))
        self._bounce(tx, me, link, intake)
        self._check_later(tx, link, intake)
        return intake.is_complete

    def _check_later(self, tx: Transaction, link: Link, intake: EntryReceiver) -> None:
        if intake.checks.is_pending:
            tx.after_commit.append(partial(self._check_and_take_in, link.channel_id, intake.checks))

    def _check_and_take_in(self, channel_id: str, checks: SchemaChecks, store: Store) -> None:
        while checks.is_pending:
            checks.run_pending()
            with store.write(durable=False) as tx:
                for link in membership.open_links(tx, brokered=self._brokered):
                    if link.channel_id == channel_id:  # Unless it was closed meanwhile.
                        self._take_in_waiting(tx, link, checks)

    def _take_in_waiting(self, tx: Transaction, link: Link, checks: SchemaChecks) -> EntryReceiver:
        me = crypto.own_identity(tx)
        intake = EntryReceiver(tx, self.settings, me, link.channel_id, checks)
        intake.heed_the_admitted()
        intake.retry_early()
        self._bounce(tx, me, link, intake)
        return intake
