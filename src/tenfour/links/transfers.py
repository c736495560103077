"""Fetches attachments from other machines, and serves this one's, over any transport.

The machine that lacks a file asks its sender for one part after another, a few at a time. So a sender keeps
no state, memory is bounded, and after any cut the fetch goes on from the length of its draft. A transport
only has to bring the reply to a request, apart from its mail. Both are sealed so that only the two machines
can read them, and the whole file must have the SHA-256 that its signed entry gave.
"""

import asyncio
import hashlib
import logging
import time
from collections import deque
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from enum import IntEnum
from io import FileIO
from typing import Annotated

from nacl.exceptions import CryptoError
from nacl.secret import Aead
from pydantic import Field

from tenfour.config import limits
from tenfour.core.agents import addresses, machines
from tenfour.core.hub import RECHECK_SECONDS, Hub
from tenfour.core.mail import deliveries, messages, notices, receipts
from tenfour.core.mail.attached import attachment_files, attachments
from tenfour.core.mail.attached.attachment_files import Draft
from tenfour.core.mail.attached.attachments import FileSource, WantedFile
from tenfour.core.requests import lifecycle
from tenfour.core.states import AttachmentState
from tenfour.errors import Invalid, StoreError, Unreachable
from tenfour.links import crypto, membership
from tenfour.links.crypto import MachineIdentity
from tenfour.links.membership import Link
from tenfour.links.sync import entries
from tenfour.links.sync.entries import Dropped
from tenfour.links.sync.payloads import Count, Id, Sha256, WireModel
from tenfour.store.database import Transaction
from tenfour.store.failures import is_out_of_room
from tenfour.system import sync
from tenfour.system.async_listener import on_notification

log = logging.getLogger(__name__)

REQUEST_BYTES = 1 << 10
WRAPPING_BYTES = 256  # Room for a reply's seal and status, and for a transport's headers.
SMALLEST_PART = 16 << 10
PARTS_IN_FLIGHT = 4
PART_SECONDS = 0.25  # Parts shrink until they come this fast, so that mail waits little on a slow network.
REPLY_SECONDS = 10.0
RETRY_SECONDS = 1.0
SYNC_BYTES = 32 << 20  # Flushing as it goes keeps one long flush from delaying the store's.
SMALL_FILE_BYTES = 4 << 20
FETCHES = 8
_KEY_BYTES = 32

Exchange = Callable[[str, bytes], Awaitable[bytes]]
"""Sends a request to the machine with this key, and returns its reply. It may raise `Unreachable`."""


class PartStatus(IntEnum):
    """The first byte of a reply."""

    DATA = 0
    LATER = 1
    GONE = 2
    WITHDRAWN = 3


class PartRequest(WireModel):
    """Asks for a part of a file or, with an `outcome`, says how fetching it ended."""

    id: Id
    sha256: Sha256
    offset: Count = 0
    length: Annotated[int, Field(ge=0, le=limits.ATTACHMENT_PART_BYTES)] = 0
    outcome: AttachmentState | None = None


def seal_request(me: MachineIdentity, link: Link, machine: str, request: PartRequest) -> bytes:
    """Seal a request to one machine, and again under the channel's key, which hides who asks."""
    key = link.derive("files")
    sealed = entries.seal(me, machine, request.model_dump_json().encode(), key)
    return bytes(Aead(key).encrypt(bytes.fromhex(me.key) + sealed))


# Serving


def reply_to(hub: Hub, channel_ids: Collection[str], data: bytes) -> bytes:
    """Return the reply to a request in one of these channels. It is empty if the request cannot be read."""
    try:
        with hub.read() as tx:
            me = crypto.own_identity(tx)
            link, machine, request = _open_request(tx, me, channel_ids, data)
            asker = FileSource(machine, link.channel_id, request.id)
            status = _status_for(tx, link, asker, request.sha256)
            path = attachments.offered_path(tx, asker, request.sha256) if status == PartStatus.DATA else None
        if path and request.outcome:
            _record_outcome(hub, asker, request.sha256, request.outcome)
        part = b""
        try:
            if path and request.offset < limits.ATTACHMENT_BYTES:
                part = attachment_files.read_part(path, offset=request.offset, length=request.length)
        except FileNotFoundError:
            status = PartStatus.GONE
    except (Dropped, StoreError, OSError):
        return b""
    return entries.seal(me, machine, bytes([status]) + part, data)


def _open_request(
    tx: Transaction, me: MachineIdentity, channel_ids: Collection[str], data: bytes
) -> tuple[Link, str, PartRequest]:
    for link in membership.open_links(tx):
        if link.channel_id in channel_ids and len(data) <= REQUEST_BYTES:
            with suppress(CryptoError, ValueError):
                key = link.derive("files")
                opened = Aead(key).decrypt(data)
                machine = opened[:_KEY_BYTES].hex()
                text = entries.unseal(me, machine, opened[_KEY_BYTES:], key)
                return link, machine, PartRequest.model_validate_json(text)
    raise Dropped("malformed")


def _status_for(tx: Transaction, link: Link, asker: FileSource, sha256: str) -> PartStatus:
    if link.paused or not membership.is_admitted(tx, link, asker.machine):
        return PartStatus.LATER
    header = messages.by_id(tx, asker.message_id)
    if not header or not attachments.offered_path(tx, asker, sha256):
        return PartStatus.GONE
    return PartStatus.WITHDRAWN if messages.is_withdrawn(tx, header) else PartStatus.DATA


def _record_outcome(hub: Hub, asker: FileSource, sha256: str, outcome: AttachmentState) -> None:
    """Note what became of a response's file. A response has no receipt, so a failure is told by a notice."""
    with hub.write(durable=False) as tx:
        header = messages.by_id(tx, asker.message_id)
        if not header or not header.origin:
            return
        if outcome == "stored":
            attachments.mark_collected(tx, header.seq, sha256)
            return
        owner_id, reason = lifecycle.status_of(tx, header).owner_id, deliveries.FILE_REASONS.get(outcome)
        if owner_id and reason:
            asker_name = addresses.name_of(tx, str(header.sender_id))
            text = (
                f"{asker_name} got your response to {header.id} without a file: {receipts.explain(reason)}."
            )
            notices.send(tx, owner_id, text, about=header)


# Fetching


class _Unavailable(Exception):
    """The sender will never give the file."""

    def __init__(self, status: PartStatus) -> None:
        self.status = status


class FileFetcher:
    """Fetches the wanted files of one transport's channels.

    Each machine is asked for one small file and one large one at a time, so that neither kind waits for the
    other.
    """

    def __init__(
        self,
        hub: Hub,
        exchange: Exchange,
        can_reach: Callable[[FileSource], bool],
        *,
        largest_part: int = limits.ATTACHMENT_PART_BYTES,
    ) -> None:
        self._hub, self._exchange, self._can_reach = hub, exchange, can_reach
        self._largest_part = min(largest_part, limits.ATTACHMENT_PART_BYTES)
        self._busy: set[tuple[str, bool]] = set()
        self._wakeup = asyncio.Event()

    def wake(self) -> None:
        """Look for work at once, as when a machine has connected."""
        self._wakeup.set()

    async def run(self) -> None:
        """Fetch each file as it comes to be wanted, until the task is cancelled."""
        with (
            self._hub.store.notifier.listening(attachments.TOPIC) as listener,
            on_notification(listener, self.wake),
        ):
            async with asyncio.TaskGroup() as tasks:
                while True:
                    self._wakeup.clear()
                    with suppress(StoreError):
                        self._start_fetches(tasks)
                    with suppress(TimeoutError):
                        async with asyncio.timeout(RECHECK_SECONDS):
                            await self._wakeup.wait()

    def _start_fetches(self, tasks: asyncio.TaskGroup) -> None:
        with self._hub.read() as tx:
            wanted = attachments.wanted(tx)
            revoked = [file for file in wanted if _is_revoked(tx, file.source)]
            ready = [file for file in wanted if machines.is_online(tx, file.source.machine)]
        if revoked:
            with self._hub.write() as tx:
                for file in revoked:
                    deliveries.settle_fetch(tx, file, "gone")
            self.wake()
            return
        for file in ready:
            slot = file.source.machine, file.size <= SMALL_FILE_BYTES
            if slot not in self._busy and len(self._busy) < FETCHES and self._can_reach(file.source):
                self._busy.add(slot)
                tasks.create_task(self._fetch_in_slot(file, slot))

    async def _fetch_in_slot(self, file: WantedFile, slot: tuple[str, bool]) -> None:
        try:
            await self.fetch(file)
        except (Unreachable, OSError, Dropped, StoreError) as error:  # A timeout is an OSError.
            log.debug("Fetching a file of %s stopped: %s", file.source.message_id, error)
            await asyncio.sleep(RETRY_SECONDS)
        self._busy.discard(slot)
        self.wake()

    async def fetch(self, file: WantedFile) -> None:
        """Fetch what is missing of a file, and record the outcome. A cut raises, and leaves the draft."""
        with self._hub.read() as tx:
            me, link = crypto.own_identity(tx), membership.find(tx, file.source.via)
        if link is None or link.paused:
            raise Unreachable("The link is closed or paused.")
        owner = hashlib.sha256(f"{file.source.via} {file.source.machine}".encode()).hexdigest()[:24]
        draft = attachment_files.draft_of(
            self._hub.store.home, owner=owner, sha256=file.sha256, size=file.size
        )
        state: AttachmentState | None
        is_withdrawn = False
        try:
            state = await self._fill(me, link, file, draft)
        except _Unavailable as error:
            state, is_withdrawn = "gone", error.status == PartStatus.WITHDRAWN
        except OSError as error:
            if not is_out_of_room(error):
                raise
            state = "disk_full"
        if state != "stored":
            draft.path.unlink(missing_ok=True)
        if state is None:
            return
        with self._hub.write() as tx:
            if state == "stored":
                attachments.store_content(tx, draft.path, name=file.name, size=file.size, sha256=file.sha256)
            deliveries.settle_fetch(tx, file, state, is_withdrawn=is_withdrawn)
        await self._ask(
            me, link, file, PartRequest(id=file.source.message_id, sha256=file.sha256, outcome=state)
        )

    async def _fill(
        self, me: MachineIdentity, link: Link, file: WantedFile, draft: Draft
    ) -> AttachmentState | None:
        """Complete the draft. The result is None if the draft is of no use, and nothing is decided."""
        had = draft.length
        with attachment_files.open_draft(self._hub.store.home, draft) as target:
            if not had and not self._has_room_for(file):
                return "over_quota"
            digest = await asyncio.to_thread(attachment_files.hash_of, draft.path)
            if not await self._download(me, link, file, target=target, offset=had, on_part=digest.update):
                return None
        if digest.hexdigest() == file.sha256:
            return "stored"
        return None if had else "gone"  # A power cut may have damaged what was here, so that starts again.

    def _has_room_for(self, file: WantedFile) -> bool:
        """One machine gets no more room while its unread files take half, so it cannot shut others out."""
        settings = self._hub.settings
        with suppress(Invalid):  # A file that is being edited changes nothing.
            settings = settings.reloaded()
        quota = settings.attachment_quota
        with self._hub.write(durable=False) as tx:
            is_over_share = attachments.unread_bytes_from(tx, file.source.machine) > quota // 2
            return not is_over_share and attachments.make_room(tx, quota)

    async def _download(
        self,
        me: MachineIdentity,
        link: Link,
        file: WantedFile,
        *,
        target: FileIO,
        offset: int,
        on_part: Callable[[bytes], None],
    ) -> bool:
        """Add the parts from `offset` on to the target. Return False if the file stopped being wanted."""

        async def timed(start: int, length: int) -> tuple[bytes, float]:
            began = time.monotonic()
            request = PartRequest(id=file.source.message_id, sha256=file.sha256, offset=start, length=length)
            return await self._ask(me, link, file, request), time.monotonic() - began

        asked: deque[asyncio.Task[tuple[bytes, float]]] = deque()
        size, unsynced = min(SMALLEST_PART, self._largest_part), 0
        try:
            while asked or offset < file.size:
                while len(asked) < PARTS_IN_FLIGHT and offset < file.size:
                    length = min(size, file.size - offset)
                    asked.append(asyncio.create_task(timed(offset, length)))
                    offset += length
                part, seconds = await asked.popleft()
                attachment_files.write_all(target, part)
                on_part(part)
                size = min(
                    size * 2 if seconds < PART_SECONDS else max(size // 2, SMALLEST_PART), self._largest_part
                )
                unsynced += len(part)
                if unsynced >= SYNC_BYTES and offset < file.size:
                    unsynced = 0
                    await asyncio.to_thread(sync, target)
                    with self._hub.read() as tx:
                        if file not in attachments.wanted(tx):
                            return False
        finally:
            for task in asked:
                task.cancel()
            await asyncio.gather(*asked, return_exceptions=True)
        await asyncio.to_thread(sync, target)
        return True

    async def _ask(self, me: MachineIdentity, link: Link, file: WantedFile, request: PartRequest) -> bytes:
        data = seal_request(me, link, file.source.machine, request)
        async with asyncio.timeout(REPLY_SECONDS):
            sealed = await self._exchange(file.source.machine, data)
        reply = entries.unseal(me, file.source.machine, sealed, data)
        if request.outcome:
            return b""
        status = reply[0] if reply else PartStatus.LATER
        if status in (PartStatus.GONE, PartStatus.WITHDRAWN):
            raise _Unavailable(PartStatus(status))
        if status != PartStatus.DATA:
            raise Unreachable("The sender cannot give the file yet.")
        if len(reply) - 1 != request.length:
            raise _Unavailable(PartStatus.GONE)
        return reply[1:]


def _is_revoked(tx: Transaction, source: FileSource) -> bool:
    query = "SELECT 1 FROM admissions WHERE channel_id = ? AND machine = ? AND state = 'revoked'"
    return bool(tx.value(query, source.via, source.machine))
