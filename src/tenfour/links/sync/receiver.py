"""Receives entries. Each is verified, waits for those that it follows, is stored once, and is applied.

An entry that arrives before its key, or before an entry that it follows, is early. It waits in
`early_entries`.

The times in an entry are converted to this machine's clock. A transport measures how far that is from an
origin's clock, just before it brings the origin's entries. A measurement includes the time that it took to
arrive, so mail can expire late by that much, but never early.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import apsw

from tenfour.config.settings import Settings
from tenfour.core.agents import machines
from tenfour.errors import Invalid, Refused
from tenfour.links import drops, membership, pairing
from tenfour.links.crypto import MachineIdentity
from tenfour.links.membership import Link
from tenfour.links.sync import (
    apply,
    commit_sync,
    entries,
    entry_log,
    member_list,
    payloads,
    request_sync,
    rosters,
)
from tenfour.links.sync.encode import OutgoingPayload
from tenfour.links.sync.entries import DecryptedEntry, Dropped, LinkEntry
from tenfour.links.sync.payloads import MailPayload
from tenfour.links.sync.request_sync import CheckPending, SchemaChecks
from tenfour.store.database import Transaction

TOLERANCE_SECONDS = 0.5  # A smaller difference is taken for the network's delay.
LARGEST_OFFSET = 100 * 365 * 86_400
EARLY_ENTRIES, EARLY_BYTES = 20_000, 64 << 20
_EARLY = "channel_id = ? AND machine = ? AND incarnation = ?"


class OriginClock(NamedTuple):
    """Converts the times in one entry from its origin's clock to this machine's."""

    now: float
    offset: float | None
    """Seconds by which this machine is ahead, if that has been measured."""
    written: float
    """When the entry was written, by its origin's clock."""

    def past(self, time: float) -> float:
        """Convert the time of something that has already happened."""
        return max(min(time + (self.offset or 0), self.now), 0)

    def future(self, time: float) -> float:
        """Convert a deadline. If the clock was never measured, the entry counts as written just now."""
        written = self.now if self.offset is None else self.past(self.written)
        return max(written + time - self.written, 1)

    def localize(self, mail: MailPayload) -> MailPayload:
        expires = None if mail.expires is None else self.future(mail.expires)
        return mail.model_copy(update={"time": self.past(mail.time), "expires": expires})


def _clock_offset(tx: Transaction, machine: str) -> float | None:
    offset: float | None = tx.value(
        "SELECT iif(seed IS NULL, clock_offset, 0) FROM machines WHERE key = ?", machine
    )
    return offset


def origin_clock(tx: Transaction, machine: str, written: float) -> OriginClock:
    return OriginClock(tx.now, _clock_offset(tx, machine), written)


def origin_time(tx: Transaction, machine: str) -> float | None:
    """Return what that machine's clock shows now, if it has been measured."""
    offset = _clock_offset(tx, machine)
    return None if offset is None else max(tx.now - offset, 0)


def set_clock_offset(tx: Transaction, machine: str, offset: float) -> None:
    """Store by how many seconds this machine's clock is ahead of another's."""
    if abs(offset) <= LARGEST_OFFSET:
        rounded = 0 if abs(offset) < TOLERANCE_SECONDS else offset
        machines.set_clock_offset(tx, machine, rounded, tolerance=TOLERANCE_SECONDS)


class EntryReceiver:
    """Receives one batch of a channel's entries, within one transaction."""

    def __init__(
        self,
        tx: Transaction,
        settings: Settings,
        me: MachineIdentity,
        channel_id: str,
        *,
        checks: SchemaChecks | None = None,
    ) -> None:
        self.checks = checks or SchemaChecks()
        self._tx, self._settings, self._me = tx, settings, me
        self._link: Link = membership.get(tx, channel_id)
        self._early_usage: tuple[float, float] | None = None
        self._offsets: dict[str, float] = {}
        self._seen: set[str] = set()
        self.replies: list[OutgoingPayload] = []
        """Payloads to send back at once, such as the receipt for mail whose recipient has left."""
        self.is_complete = True
        """False if an early entry was dropped because too many were waiting."""

    def receive_batch(self, batch: Iterable[bytes], clock_offsets: Mapping[str, float]) -> None:
        tx, has_stored = self._tx, False
        self._offsets = dict(clock_offsets)
        for data in batch:
            try:
                entry = entries.parse(data)
                if entry.number <= entry_log.head(tx, self._link, entry.stream):
                    raise Dropped("replayed")
                entries.verify(self._link, entry)
                if not has_stored and entry.incarnation != entries.MEMBER_LIST:
                    membership.mark_first_heard(tx, self._link)
                if self._store_if_ready(entry):
                    has_stored = True
                else:
                    self._keep_for_later(entry)
                    if entry.machine in self._offsets:
                        set_clock_offset(tx, entry.machine, self._offsets[entry.machine])
            except Dropped as dropped:
                drops.count(tx, dropped.reason)
        if has_stored:
            self.retry_early()

    def _store_if_ready(self, entry: LinkEntry) -> bool:
        """Store and apply an entry, or return False if it is early or waits for a schema check."""
        if self.checks.is_pending:
            return False
        tx, link, me = self._tx, self._link, self._me
        is_member_list = entry.incarnation == entries.MEMBER_LIST
        if is_member_list and link.owner not in (None, entry.machine):
            raise Dropped("not_from_owner")
        if (decrypted := self._decrypt_if_ready(entry)) is None:
            return False
        machines.register(tx, entry.machine, decrypted.envelope.host)
        if entry.machine in self._offsets:
            set_clock_offset(tx, entry.machine, self._offsets.pop(entry.machine))
        clock = origin_clock(tx, entry.machine, decrypted.envelope.time)
        machines.mark_heard(tx, entry.machine, clock.past(decrypted.envelope.time))
        # The entry of a machine that is not admitted is stored too, since members' entries may follow it.
        is_admitted = (
            is_member_list or entry.machine == me.key or membership.is_admitted(tx, link, entry.machine)
        )
        try:
            with tx.savepoint():
                position = entry_log.append(tx, link, entry, applied=is_admitted)
                if is_admitted:
                    self._try_apply(position, entry, decrypted)
                else:
                    pairing.request_admission(tx, self._settings, link, entry.machine)
        except CheckPending:
            return False
        if entry.toward == me.key:
            entry_log.mark_received(tx, link, entry, is_acknowledgement=bool(decrypted.envelope.acknowledges))
        if is_admitted and entry.machine != me.key:
            self._read_envelope(entry, decrypted.envelope, clock)
        if is_member_list:
            self._link = membership.get(tx, link.channel_id)
            self.apply_admitted()
        return True

    def _decrypt_if_ready(self, entry: LinkEntry) -> DecryptedEntry | None:
        """Return the decrypted entry, unless its key or an entry that it follows has yet to arrive."""
        if self._link.paused and entry.incarnation != entries.MEMBER_LIST:
            return None
        if (
            not entry.is_latest_only
            and entry.number != entry_log.head(self._tx, self._link, entry.stream) + 1
        ):
            return None
        decrypted = entries.decrypt(self._link, entry)
        if decrypted and entry.toward in (None, self._me.key) and self._is_early(decrypted):
            return None
        return decrypted

    def _read_envelope(self, entry: LinkEntry, envelope: payloads.EntryEnvelope, clock: OriginClock) -> None:
        """Act on what an entry tells every member, whichever machine its contents are for."""
        tx, link = self._tx, self._link
        if entry.machine not in self._seen:
            self._seen.add(entry.machine)
            membership.record_writer(tx, link, entry.machine, envelope.joined and clock.past(envelope.joined))
        if entry.toward:
            for incarnation, number in envelope.acknowledges:
                entry_log.mark_acknowledged(
                    tx, link, (entry.toward, incarnation), reader=entry.machine, number=number
                )

    def _is_early(self, decrypted: DecryptedEntry) -> bool:
        return any(
            toward in (None, self._me.key)
            and entry_log.head(self._tx, self._link, (machine, incarnation)) < number
            for machine, incarnation, number, toward in decrypted.envelope.after
        )

    def _try_apply(self, position: int, entry: LinkEntry, decrypted: DecryptedEntry) -> None:
        """Apply an entry, if it is for this machine.

        One that cannot be applied stays in the log and is passed on, since a later version may understand it.
        """
        if entry.toward and self._me.key not in (entry.toward, entry.machine):
            return
        try:
            with self._tx.savepoint():
                payload, text = entries.read_payload(self._me, entry, decrypted.contents)
                if isinstance(payload, payloads.MailPayload):
                    payload = origin_clock(self._tx, entry.machine, decrypted.envelope.time).localize(payload)
                self._apply(position, entry, payload, text)
        except Dropped as dropped:
            drops.count(self._tx, dropped.reason)
        except (Invalid, Refused, apsw.ConstraintError):
            drops.count(self._tx, "malformed")

    def _apply(self, position: int, entry: LinkEntry, payload: payloads.Payload, text: str) -> None:
        tx, link, machine = self._tx, self._link, entry.machine
        expected = {
            payloads.RosterPayload: entries.ROSTER,
            payloads.MemberListPayload: entries.MEMBER_LIST,
        }.get(type(payload))
        if expected != (entry.incarnation if entry.is_latest_only else None):
            raise Dropped("malformed")
        if isinstance(payload, payloads.MailPayload) and payload.kind == "request" and payload.answer_schema:
            self.checks.require(payload.answer_schema)
        if isinstance(payload, payloads.MemberListPayload):
            member_list.apply_member_list(tx, self._me, link, owner=machine, payload=payload)
        elif isinstance(payload, payloads.MailPayload):
            if receipt := apply.apply_mail(tx, link, entry, payload, body=text):
                self.replies.append(receipt)
            entry_log.set_message_id(tx, position, payload.id)
        elif isinstance(payload, payloads.StatusPayload) and machine == self._me.key:
            request_sync.apply_own_status(tx, link, payload)
        elif machine != self._me.key:  # A restored home needs none of its other payloads back.
            self._apply_remote(machine, payload, text)

    def _apply_remote(self, machine: str, payload: payloads.Payload, text: str) -> None:
        tx, link = self._tx, self._link
        match payload:
            case payloads.RosterPayload() if not link.closed:
                rosters.apply_roster(tx, link, machine, payload)
            case payloads.WithdrawalPayload():
                apply.apply_withdrawal(tx, link, machine, payload.id)
            case payloads.ReceiptsPayload():
                apply.apply_receipts(tx, link, machine, payload)
                if payload.open_after_gap is not None:
                    self.replies += request_sync.answer_gap_report(tx, link, machine, payload.open_after_gap)
            case payloads.ResponsePayload():
                request_sync.apply_response(tx, link, machine, payload, text=text, checks=self.checks)
            case payloads.StatusPayload():
                request_sync.apply_status(tx, link, machine, payload)
            case payloads.RejectionPayload():
                request_sync.apply_rejection(tx, link, machine, payload, why=text)
            case payloads.CommitsPayload():
                commit_sync.apply_commits(tx, link, machine, payload)

    def apply_admitted(self) -> None:
        """Apply the entries that machines wrote before they were admitted."""
        tx = self._tx
        if not membership.is_admitted(tx, self._link, self._me.key):
            return
        for position in tx.column(
            """SELECT position FROM entries INDEXED BY unheeded_entries CROSS JOIN streams ON id = stream_id
               JOIN admissions USING (channel_id, machine)
               WHERE NOT heeded AND channel_id = ? AND state = 'admitted' ORDER BY position""",
            self._link.channel_id,
        ):
            entry = entries.parse(entry_log.load(tx, position))
            try:
                if decrypted := entries.decrypt(self._link, entry):
                    self._try_apply(position, entry, decrypted)
            except CheckPending:
                return
            tx.run("UPDATE entries SET heeded = 1 WHERE position = ?", position)

    def _keep_for_later(self, entry: LinkEntry) -> None:
        tx, channel_id = self._tx, self._link.channel_id
        used = "SELECT count(*), total(octet_length(data)) FROM early_entries WHERE channel_id = ?"
        count, size = self._early_usage or tx.all(used, channel_id)[0]
        if count >= EARLY_ENTRIES or size >= EARLY_BYTES:
            self._early_usage, self.is_complete = (count, size), False
            raise Dropped("too_early")
        self._early_usage = count + 1, size + len(entry.data)
        row = (channel_id, *entry.stream, entry.number, tx.now, entry.data)
        if not tx.run("INSERT OR IGNORE INTO early_entries VALUES (?, ?, ?, ?, ?, ?)", *row):
            raise Dropped("replayed")

    def _early_streams(self) -> list[entries.Stream]:
        query = "SELECT DISTINCT machine, incarnation FROM early_entries WHERE channel_id = ?"
        return self._tx.all(query, self._link.channel_id)

    def _first_early(self, stream: entries.Stream) -> LinkEntry | None:
        tx, stream_key = self._tx, (self._link.channel_id, *stream)
        tx.run(
            f"DELETE FROM early_entries WHERE {_EARLY} AND number <= ?",
            *stream_key,
            entry_log.head(tx, self._link, stream),
        )
        data = tx.value(f"SELECT data FROM early_entries WHERE {_EARLY} ORDER BY number LIMIT 1", *stream_key)
        return entries.parse(data) if data else None

    def retry_early(self) -> None:
        """Store the early entries that no longer have to wait."""
        while sum(map(self._advance, self._early_streams())):
            self._early_usage = None

    def _advance(self, stream: entries.Stream) -> int:
        """Store as many of a stream's early entries as are ready, and return how many."""
        stored = 0
        while entry := self._first_early(stream):
            try:
                if not self._store_if_ready(entry):
                    break
                stored += 1
            except Dropped as dropped:
                drops.count(self._tx, dropped.reason)
                delete = f"DELETE FROM early_entries WHERE {_EARLY} AND number = ?"
                self._tx.run(delete, self._link.channel_id, *stream, entry.number)
        return stored
