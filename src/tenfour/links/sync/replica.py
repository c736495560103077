"""The interface between a transport and the log: `flush` writes entries, and `receive` takes them in."""

import secrets
from collections.abc import Iterable, Mapping, Sequence
from functools import partial

from tenfour.config.settings import Settings
from tenfour.core import maintenance
from tenfour.core.mail import messages, outbox
from tenfour.core.requests import request_owners
from tenfour.links import crypto, membership, pairing
from tenfour.links.crypto import MachineIdentity
from tenfour.links.membership import Link
from tenfour.links.sync import commit_sync, encode, entries, entry_log, member_list, request_sync, rosters
from tenfour.links.sync.encode import OutgoingPayload
from tenfour.links.sync.payloads import (
    EntryEnvelope,
    MailPayload,
    MemberListPayload,
    ReceiptsPayload,
    RosterPayload,
)
from tenfour.links.sync.receiver import EntryReceiver
from tenfour.links.sync.request_sync import SchemaChecks
from tenfour.store.database import Store, Transaction

TICK_SECONDS = 1.0
"""The longest that a transport may go without calling `flush`."""
PRUNE_SECONDS = 600.0
ACKNOWLEDGE_SECONDS = 300.0  # Only pruning waits for an acknowledgement, so there is no hurry.
BATCH, BATCH_BYTES = 1_000, 8 << 20


class Replica:
    """One process's writer and receiver of entries.

    Its incarnations are random and end with it, so a restored or copied home never reuses an entry's number.
    """

    def __init__(self, settings: Settings, *, brokered: bool = False) -> None:
        """Serve either the channels that are on a broker, or those that are not."""
        self.settings, self._brokered = settings, brokered
        self._incarnations: dict[tuple[bytes, str | None], int] = {}
        self._rosters: dict[str, tuple[RosterPayload, float]] = {}
        self._ticked = self._pruned = 0.0
        self._acknowledged: dict[str, float] = {}
        self._resumed: set[str] = set()

    def flush(self, tx: Transaction) -> None:
        """Turn the outbox into entries. Receipts and rosters are gathered for up to one tick."""
        is_tick = abs(tx.now - self._ticked) >= TICK_SECONDS / 2
        if not is_tick and not tx.value("SELECT 1 FROM outbox LIMIT 1"):
            return
        me = crypto.own_identity(tx)
        if is_tick:
            self._ticked = tx.now
            membership.report_new_machines(tx, self.settings)
            request_owners.requeue_orphans(tx)  # A remote asker cannot see that a local owner has died.
            if abs(tx.now - self._pruned) >= PRUNE_SECONDS and not entry_log.prune(tx, self.settings):
                self._pruned = tx.now
        for link in membership.open_links(tx, brokered=self._brokered):
            if link.paused:
                continue
            if link.channel_id not in self._resumed:  # The last process may have ended during a schema check.
                self._resumed.add(link.channel_id)
                self._check_later(tx, link, self._retry_waiting(tx, link, SchemaChecks()))
            if membership.is_admitted(tx, link, me.key):
                self._drain_outbox(tx, me, link)
                if is_tick:
                    self._write_periodic(tx, me, link)
            elif is_tick and self._may_ask_to_join(tx, me, link):
                # Through a broker, a roster is how a machine asks to join.
                self._write_roster(tx, me, link, is_urgent=True)

    def _write_periodic(self, tx: Transaction, me: MachineIdentity, link: Link) -> None:
        """Write what has gathered since the last tick: the roster, receipts, gaps and acknowledgements."""
        self._write_roster(tx, me, link, is_urgent=False)
        gathered = [*encode.owed_receipts(tx, link), *request_sync.gap_reports(tx, link)]
        gathered += commit_sync.unwritten(tx, link)
        if abs(tx.now - self._acknowledged.get(link.channel_id, 0.0)) >= ACKNOWLEDGE_SECONDS:
            self._acknowledged[link.channel_id] = tx.now
            gathered += encode.acknowledgements(tx, link, me.key)
        for outgoing in gathered:
            self._write(tx, me, link, outgoing)

    def _may_ask_to_join(self, tx: Transaction, me: MachineIdentity, link: Link) -> bool:
        _, when = self._rosters.get(link.channel_id, (None, 0.0))
        return abs(tx.now - when) > pairing.ASK_SECONDS or not entry_log.head(
            tx, link, (me.key, entries.ROSTER)
        )

    def _drain_outbox(self, tx: Transaction, me: MachineIdentity, link: Link) -> None:
        waiting = tx.all(
            "SELECT id, kind, seq FROM outbox WHERE channel_id = ? ORDER BY id LIMIT +?",
            link.channel_id,
            BATCH,
        )
        kinds = {kind for _, kind, _ in waiting}
        if "charter" in kinds:
            self._write_latest(tx, me, link, member_list.compose(tx, me, link))
            receiver = EntryReceiver(tx, self.settings, me, link.channel_id)
            receiver.apply_admitted()
            self._write_replies(tx, me, link, receiver)
            self._check_later(tx, link, receiver)
        if "presence" in kinds:
            self._write_roster(tx, me, link, is_urgent=True)
        size, written_statuses = 0, set()
        for row_id, kind, seq in waiting:
            if size > BATCH_BYTES:  # Other writers are waiting for the lock.
                break
            details = outbox.take(tx, row_id)
            if seq and (kind, seq) not in written_statuses:
                outgoing = encode.from_outbox(tx, kind, seq, details)
                self._write(tx, me, link, outgoing)
                if copy := encode.copy_for_owner(outgoing, me.key):
                    self._write(tx, me, link, copy)
                size += len(outgoing.text)
                if kind == "standing":  # The current status covers every earlier change.
                    written_statuses.add((kind, seq))
        if size > BATCH_BYTES or len(waiting) == BATCH:
            tx.notify(outbox.TOPIC)

    def _write_roster(self, tx: Transaction, me: MachineIdentity, link: Link, *, is_urgent: bool) -> None:
        least, most = rosters.intervals(tx, link)
        last, when = self._rosters.get(link.channel_id, (None, 0.0))
        if is_urgent or abs(tx.now - when) >= least:
            roster = rosters.compose(tx, link, most)
            if is_urgent or roster != last or abs(tx.now - when) >= most:
                self._write_latest(tx, me, link, roster)
                self._rosters[link.channel_id] = roster, tx.now

    def _write_latest(
        self, tx: Transaction, me: MachineIdentity, link: Link, payload: RosterPayload | MemberListPayload
    ) -> None:
        """Write an entry that replaces its predecessor.

        It is numbered by the clock, so that a restored home's next one outranks those that it lost. A member
        list with more keys outranks any with fewer, so that a restore undoes no revocation.
        """
        incarnation = entries.ROSTER if isinstance(payload, RosterPayload) else entries.MEMBER_LIST
        rank = len(link.keyring) << 44 if incarnation == entries.MEMBER_LIST else 0
        number = max(entry_log.head(tx, link, (me.key, incarnation)) + 1, rank + int(tx.now * 1000))
        envelope = EntryEnvelope(
            host=me.host, time=tx.now, after=[], joined=membership.linked_since(tx, link)
        )
        entry = entries.build(
            me, link, incarnation=incarnation, number=number, envelope=envelope, payload=payload
        )
        entry_log.append(tx, link, entry, applied=True)

    def _write(self, tx: Transaction, me: MachineIdentity, link: Link, outgoing: OutgoingPayload) -> None:
        """Append an entry to this process's stream for its reader."""
        payload, toward, text, acknowledges = outgoing
        if (incarnation := self._incarnations.get((link.root, toward))) is None:
            incarnation = self._incarnations[link.root, toward] = (
                secrets.randbits(62) + entries.MEMBER_LIST + 1
            )
        stream, is_ordered = (me.key, incarnation), not isinstance(payload, ReceiptsPayload)
        after = entry_log.last_written(tx, link, toward) if is_ordered else []
        if isinstance(payload, MailPayload) and payload.reply_to:
            after += entry_log.entry_of_message(tx, link, payload.reply_to)
        envelope = EntryEnvelope(
            host=me.host,
            time=tx.now,
            after=[each for each in after if each[:2] != stream],
            joined=membership.linked_since(tx, link),
            acknowledges=list(acknowledges),
        )
        entry = entries.build(
            me,
            link,
            incarnation=incarnation,
            number=entry_log.head(tx, link, stream) + 1,
            envelope=envelope,
            payload=payload,
            text=text,
            toward=toward,
        )
        position = entry_log.append(tx, link, entry, applied=True, is_followed=is_ordered)
        if isinstance(payload, MailPayload):
            entry_log.set_message_id(tx, position, payload.id)

    def _write_replies(
        self, tx: Transaction, me: MachineIdentity, link: Link, receiver: EntryReceiver
    ) -> None:
        for outgoing in receiver.replies:
            self._write(tx, me, membership.get(tx, link.channel_id), outgoing)

    def receive(
        self,
        tx: Transaction,
        link: Link,
        batch: Sequence[bytes],
        *,
        floors: Iterable[entry_log.StreamRange] = (),
        clock_offsets: Mapping[str, float] | None = None,
    ) -> bool:
        """Receive entries, which may be out of order, repeated or invalid.

        `floors` says what the sender has pruned, and `clock_offsets` is what the transport has measured of
        the origins' clocks. The result is False if too many entries are waiting, so that some of these must
        be sent again.
        """
        me = crypto.own_identity(tx)
        receiver = EntryReceiver(tx, self.settings, me, link.channel_id)
        skipped = [
            entry_log.raise_floor(tx, link, (each.machine, each.incarnation), each.floor, own_key=me.key)
            for each in floors
        ]
        if any(skipped):
            receiver.retry_early()
        receiver.receive_batch(batch, clock_offsets or {})
        newest = messages.latest_seq(tx)
        maintenance.prune_after_growth(tx, self.settings, newest=newest, size=sum(map(len, batch)))
        self._write_replies(tx, me, link, receiver)
        self._check_later(tx, link, receiver)
        return receiver.is_complete

    def _check_later(self, tx: Transaction, link: Link, receiver: EntryReceiver) -> None:
        """Run the pending schema check, if there is one, after the transaction has committed."""
        if receiver.checks.is_pending:
            tx.after_commit.append(partial(self._check_and_retry, link.channel_id, receiver.checks))

    def _check_and_retry(self, channel_id: str, checks: SchemaChecks, store: Store) -> None:
        while checks.is_pending:
            checks.run_pending()
            with store.write(durable=False) as tx:
                for link in membership.open_links(tx, brokered=self._brokered):
                    if link.channel_id == channel_id:  # Unless it was closed meanwhile.
                        self._retry_waiting(tx, link, checks)

    def _retry_waiting(self, tx: Transaction, link: Link, checks: SchemaChecks) -> EntryReceiver:
        me = crypto.own_identity(tx)
        receiver = EntryReceiver(tx, self.settings, me, link.channel_id, checks=checks)
        receiver.apply_admitted()
        receiver.retry_early()
        self._write_replies(tx, me, link, receiver)
        return receiver
