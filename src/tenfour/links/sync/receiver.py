"""Taking entries in: each is checked, waits for those that it follows, is stored once, and takes effect."""

from collections.abc import Iterable, Mapping

import apsw

from tenfour.config.settings import Settings
from tenfour.core.agents import machines
from tenfour.errors import Invalid, Refused
from tenfour.links import drops, membership, pairing
from tenfour.links.crypto import MachineIdentity
from tenfour.links.drops import Dropped
from tenfour.links.membership import Link
from tenfour.links.sync import apply, clocks, entries, entry_log, member_list, payloads, request_sync, rosters
from tenfour.links.sync.encode import OutgoingPayload
from tenfour.links.sync.entries import DecryptedEntry, LinkEntry
from tenfour.links.sync.schema_checks import CheckPending, SchemaChecks
from tenfour.store.database import Transaction

EARLY_ENTRIES, EARLY_BYTES = 20_000, 64 << 20

_EARLY = "channel_id = ? AND machine = ? AND incarnation = ?"


class EntryReceiver:
    """One batch, in one transaction."""

    def __init__(
        self,
        tx: Transaction,
        settings: Settings,
        me: MachineIdentity,
        channel_id: str,
        checks: SchemaChecks | None = None,
    ) -> None:
        self.checks = checks or SchemaChecks()
        self._tx, self._settings, self._me = tx, settings, me
        self._link: Link = membership.get(tx, channel_id)
        self._room: tuple[float, float] | None = None
        self._offsets: dict[str, float] = {}
        self._seen: set[str] = set()
        self.bounces: list[OutgoingPayload] = []
        """What entries call for at once, such as receipts for mail that nobody here can be given."""
        self.is_complete = True
        """False if an early entry found no room to wait in."""

    def take(self, batch: Iterable[bytes], clock_offsets: Mapping[str, float]) -> None:
        tx, has_moved = self._tx, False
        self._offsets = dict(clock_offsets)
        first = "UPDATE links SET first_heard = ? WHERE channel_id = ? AND first_heard IS NULL"
        for data in batch:
            try:
                entry = entries.parse(data)
                if entry.number <= entry_log.head(tx, self._link, entry.stream):
                    raise Dropped("replayed")
                entries.verify(self._link, entry)
                if not has_moved and entry.incarnation != entries.MEMBER_LIST:
                    tx.run(first, tx.now, self._link.channel_id)
                if self._place(entry):
                    has_moved = True
                else:
                    self._keep_for_later(entry)
                    if entry.machine in self._offsets:
                        clocks.set_offset(tx, entry.machine, self._offsets[entry.machine])
            except Dropped as dropped:
                drops.count(tx, str(dropped))
        if has_moved:
            self.retry_early()

    def _place(self, entry: LinkEntry) -> bool:
        """False if it is early, or must wait for a schema check. Later entries wait behind such a one."""
        if self.checks.is_pending:
            return False
        tx, link, me = self._tx, self._link, self._me
        is_charter = entry.incarnation == entries.MEMBER_LIST
        if is_charter and link.owner not in (None, entry.machine):
            raise Dropped("not from the owner")
        if (opened := self._open_if_due(entry)) is None:
            return False
        machines.register(tx, entry.machine, opened.envelope.host)
        if entry.machine in self._offsets:
            clocks.set_offset(tx, entry.machine, self._offsets.pop(entry.machine))
        clock = clocks.for_entry(tx, entry.machine, opened.envelope.time)
        machines.mark_heard(tx, entry.machine, clock.past(opened.envelope.time))
        # A stranger's entry is kept all the same, since members' entries may follow it.
        is_heeded = is_charter or entry.machine == me.key or membership.is_admitted(tx, link, entry.machine)
        try:
            with tx.savepoint():
                position = entry_log.append(tx, link, entry, heeded=is_heeded)
                if is_heeded:
                    self._heed(position, entry, opened)
                else:
                    pairing.request_admission(tx, self._settings, link, entry.machine)
        except CheckPending:
            return False
        if entry.toward == me.key:
            entry_log.mark_received(tx, link, entry, is_acknowledgement=bool(opened.envelope.acknowledges))
        if is_heeded and entry.machine != me.key:
            self._read_envelope(entry, opened.envelope, clock)
        if is_charter:
            self._link = membership.get(tx, link.channel_id)
            self.heed_the_admitted()
        return True

    def _open_if_due(self, entry: LinkEntry) -> DecryptedEntry | None:
        """Return the opened entry, unless its key or an entry that it follows has yet to arrive."""
        if self._link.paused and entry.incarnation != entries.MEMBER_LIST:
            return None
        if (
            not entry.is_latest_only
            and entry.number != entry_log.head(self._tx, self._link, entry.stream) + 1
        ):
            return None
        opened = entries.decrypt(self._link, entry)
        if opened and entry.toward in (None, self._me.key) and self._is_early(opened):
            return None
        return opened

    def _read_envelope(
        self, entry: LinkEntry, envelope: payloads.EntryEnvelope, clock: clocks.OriginClock
    ) -> None:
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

    def _is_early(self, opened: DecryptedEntry) -> bool:
        return any(
            toward in (None, self._me.key)
            and entry_log.head(self._tx, self._link, (machine, incarnation)) < number
            for machine, incarnation, number, toward in opened.envelope.after
        )

    def _heed(self, position: int, entry: LinkEntry, opened: DecryptedEntry) -> None:
        """An entry that cannot take effect is still carried: a later version may know what to do with it."""
        if entry.toward and self._me.key not in (entry.toward, entry.machine):
            return
        try:
            with self._tx.savepoint():
                told, text = entries.read_payload(self._me, entry, opened.contents)
                if isinstance(told, payloads.MailPayload):
                    told = clocks.for_entry(self._tx, entry.machine, opened.envelope.time).localize(told)
                self._apply(position, entry, told, text)
        except Dropped as dropped:
            drops.count(self._tx, str(dropped))
        except (Invalid, Refused, apsw.ConstraintError):
            drops.count(self._tx, "malformed")

    def _apply(self, position: int, entry: LinkEntry, told: payloads.Payload, text: str) -> None:
        tx, link, machine = self._tx, self._link, entry.machine
        expected = {
            payloads.RosterPayload: entries.ROSTER,
            payloads.MemberListPayload: entries.MEMBER_LIST,
        }.get(type(told))
        if expected != (entry.incarnation if entry.is_latest_only else None):
            raise Dropped("malformed")
        if isinstance(told, payloads.MailPayload) and told.kind == "request" and told.answer_schema:
            self.checks.require(told.answer_schema)
        if isinstance(told, payloads.MemberListPayload):
            member_list.apply_member_list(tx, self._me, link, machine, told)
        elif isinstance(told, payloads.MailPayload):
            self.bounces += filter(None, [apply.apply_mail(tx, link, entry, told, text)])
            entry_log.set_message_id(tx, position, told.id)
        elif isinstance(told, payloads.StatusPayload) and machine == self._me.key:
            request_sync.apply_own_status(tx, link, told)
        elif machine != self._me.key:  # Of what a restored home wrote, it needs no more than those back.
            self._follow(machine, told, text)

    def _follow(self, machine: str, told: payloads.Payload, text: str) -> None:
        tx, link = self._tx, self._link
        match told:
            case payloads.RosterPayload() if not link.closed:
                rosters.apply_roster(tx, link, machine, told)
            case payloads.WithdrawalPayload():
                apply.apply_withdrawal(tx, link, machine, told.id)
            case payloads.ReceiptsPayload():
                apply.apply_receipts(tx, link, machine, told)
                if told.open_after_gap is not None:
                    self.bounces += request_sync.answer_gap_report(tx, link, machine, told.open_after_gap)
            case payloads.ResponsePayload():
                request_sync.apply_response(tx, link, machine, told, text=text, checks=self.checks)
            case payloads.StatusPayload():
                request_sync.apply_status(tx, link, machine, told)
            case payloads.RejectionPayload():
                request_sync.apply_rejection(tx, link, machine, told, text)

    def heed_the_admitted(self) -> None:
        """What machines wrote before they were let in takes effect once they are."""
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
                if opened := entries.decrypt(self._link, entry):
                    self._heed(position, entry, opened)
            except CheckPending:
                return
            tx.run("UPDATE entries SET heeded = 1 WHERE position = ?", position)

    def _keep_for_later(self, entry: LinkEntry) -> None:
        tx, channel_id = self._tx, self._link.channel_id
        used = "SELECT count(*), total(octet_length(data)) FROM early_entries WHERE channel_id = ?"
        count, size = self._room or tx.all(used, channel_id)[0]
        if count >= EARLY_ENTRIES or size >= EARLY_BYTES:
            self._room, self.is_complete = (count, size), False
            raise Dropped("too early")
        self._room = count + 1, size + len(entry.data)
        row = (channel_id, *entry.stream, entry.number, tx.now, entry.data)
        if not tx.run("INSERT OR IGNORE INTO early_entries VALUES (?, ?, ?, ?, ?, ?)", *row):
            raise Dropped("replayed")

    def _early_streams(self) -> list[entries.Stream]:
        query = "SELECT DISTINCT machine, incarnation FROM early_entries WHERE channel_id = ?"
        return self._tx.all(query, self._link.channel_id)

    def _first_early(self, stream: entries.Stream) -> LinkEntry | None:
        tx, place = self._tx, (self._link.channel_id, *stream)
        tx.run(
            f"DELETE FROM early_entries WHERE {_EARLY} AND number <= ?",
            *place,
            entry_log.head(tx, self._link, stream),
        )
        data = tx.value(f"SELECT data FROM early_entries WHERE {_EARLY} ORDER BY number LIMIT 1", *place)
        return entries.parse(data) if data else None

    def retry_early(self) -> None:
        while sum(map(self._advance, self._early_streams())):
            self._room = None

    def _advance(self, stream: entries.Stream) -> int:
        """Place as much of one stream as can be. Returns how many."""
        placed = 0
        while entry := self._first_early(stream):
            try:
                if not self._place(entry):
                    break
                placed += 1
            except Dropped as dropped:
                drops.count(self._tx, str(dropped))
                spoiled = f"DELETE FROM early_entries WHERE {_EARLY} AND number = ?"
                self._tx.run(spoiled, self._link.channel_id, *stream, entry.number)
        return placed
