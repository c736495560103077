"""Attaching files, saving them, and moving them to and from a server, on a caller's behalf.

Files are copied before the transaction that sends them begins, so that no writer waits for that. A caller on
a network names no path: it uploads each file, and attaches it as `SHA256/NAME`.
"""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from io import FileIO
from pathlib import Path

from tenfour.config import limits, names
from tenfour.core.actions import attachable
from tenfour.core.caller import Caller
from tenfour.core.mail import deliveries, messages
from tenfour.core.mail.attached import attachment_files, attachments
from tenfour.core.mail.attached.attachments import AttachedFile
from tenfour.core.records import Attachment
from tenfour.core.requests import lifecycle
from tenfour.core.states import ATTACHMENT_STATES
from tenfour.errors import Invalid, NotFound, Refused, StoreError, TenfourError, TimedOut
from tenfour.store.database import Store, Transaction
from tenfour.store.failures import DiskFull, is_out_of_room
from tenfour.system import LivenessLock, filesystem, sync

_SHA256 = re.compile("[0-9a-f]{64}")


# Attaching


@contextmanager
def staged(caller: Caller, given: Sequence[str]) -> Iterator[list[AttachedFile]]:
    """Yield these files, ready for `sending.post` or `request_owners.respond`. Call it outside a transaction.

    The copies that were not attached by the end are deleted.
    """
    limits.validate_attachments(count=len(given), size=0)
    with ExitStack() as cleanup:
        with _explaining_failures():
            if caller.is_remote:
                files = [_uploaded(caller, reference) for reference in given]
            else:
                with ExitStack() as originals:  # Windows lets nobody delete a file that is open.
                    sources = [(typed, _open(caller, typed, originals)) for typed in given]
                    files = _copy_in(caller.hub.store, sources, cleanup)
                for typed, file in zip(given, files, strict=True):
                    if caller.is_tool and file.draft:
                        attachable.require_no_secret(caller, typed, file.draft)
        limits.validate_attachments(count=len(files), size=sum(file.size for file in files))
        _require_room(caller)
        with caller.hub.read() as tx:
            for file in files:
                if not (file.draft or attachments.content_path(tx, file.sha256)):
                    raise Refused(
                        f"Nothing was sent, since {file.name} was deleted to make room. Send it again."
                    )
        yield files


def _open(caller: Caller, typed: str, cleanup: ExitStack) -> FileIO:
    path = filesystem.real_path(Path(caller.folder, os.path.expanduser(typed)))
    if caller.is_tool:
        attachable.require_allowed_path(caller, typed, path)
    file = cleanup.enter_context(open_to_attach(path, typed))
    # A folder on the way may have been replaced by a link since the check.
    if caller.is_tool and (opened := filesystem.path_of_open_file(file.fileno())) != path:
        attachable.require_allowed_path(caller, typed, opened)
    return file


def open_to_attach(path: Path, typed: str) -> FileIO:
    """Open a file whose links have been resolved, or say why it cannot be attached."""
    if os.path.isdir(path):
        raise Invalid(f"{typed!r:.200} is a folder. Attach the files in it, or an archive of it.")
    try:
        return attachment_files.open_regular(path)
    except OSError as error:
        if typed in ("-", "/dev/stdin") or typed.startswith(("/dev/fd/", "/proc/self/fd/")):
            raise Invalid("A pipe cannot be attached. Save its data in a file, and attach that.") from None
        raise Invalid(f"{typed!r:.200} cannot be attached: {error.strerror}. Check its name.") from None


def _copy_in(store: Store, sources: list[tuple[str, FileIO]], cleanup: ExitStack) -> list[AttachedFile]:
    expected = sum(os.fstat(source.fileno()).st_size for _, source in sources)
    limits.validate_attachments(count=len(sources), size=expected)
    home = store.home
    folder = attachment_files.incoming_folder(home)
    attachment_files.require_free_space(home, expected)
    files, total = [], 0
    for typed, source in sources:
        owner = names.new_id()
        # A draft goes by its age, which would be wrong after a suspend or a change of the clock.
        cleanup.callback(LivenessLock(store.liveness.folder / owner).close)
        cleanup.callback((folder / owner).unlink, missing_ok=True)
        with FileIO(folder / owner, "x") as target:
            sha256, size = attachment_files.copy(source, target, most=limits.ATTACHMENT_BYTES - total)
        total += size
        limits.validate_attachments(count=len(sources), size=total)  # A file may have grown.
        draft = attachment_files.draft_of(home, owner=owner, sha256=sha256, size=size)
        cleanup.callback(draft.path.unlink, missing_ok=True)
        (folder / owner).rename(draft.path)
        files.append(AttachedFile(attachment_files.safe_name(Path(typed).name), size, sha256, draft.path))
    return files


def _require_room(caller: Caller) -> None:
    quota = caller.hub.settings.reloaded().attachment_quota
    with caller.hub.write(durable=False) as tx:
        if not attachments.make_room(tx, quota):
            raise Refused(
                f"Nothing was sent, since the files would pass the quota of {quota >> 20:,} MiB, and those "
                "that are stored are unread or in use. Try later, or raise retention.attachment_megabytes."
            )


@contextmanager
def _explaining_failures() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if is_out_of_room(error):
            raise DiskFull(
                "Nothing was sent, since the disk of Tenfour's home is too full for the files. "
                "Free some space and try again."
            ) from None
        raise StoreError(
            f"Nothing was sent, since the files could not be copied: {error.strerror}."
        ) from None


# Through a server


def upload(caller: Caller, *, sha256: str, size: int, offset: int, data: bytes) -> int:
    """Add data to the caller's upload if it goes on where that ends. Return how much of the file is here."""
    if not _SHA256.fullmatch(sha256):
        raise Invalid("Give sha256 as 64 hexadecimal digits, in lower case.")
    limits.validate_attachments(count=1, size=size)
    if offset + len(data) > size:
        raise Invalid("The data goes past the file's size. Check offset and size.")
    hub, home = caller.hub, caller.hub.store.home
    draft = attachment_files.draft_of(home, owner=caller.agent_id, sha256=sha256, size=size)
    with _explaining_failures():
        if not draft.path.exists():
            with hub.read() as tx:
                if attachments.was_sent_by(tx, caller.agent_id, sha256=sha256, size=size):
                    return size
            _begin_upload(caller, draft)
        # The lock keeps two calls from adding the same part, and one from adding to a file that was sent.
        with hub.write(durable=False):
            if data and offset == draft.length:
                with attachment_files.open_draft(home, draft) as target:
                    attachment_files.write_all(target, data)
            return draft.length


def _begin_upload(caller: Caller, draft: attachment_files.Draft) -> None:
    """Start an upload. One token gets none while it holds half of the quota, so it cannot shut others out."""
    home = caller.hub.store.home
    with caller.hub.read() as tx:
        unread = attachments.unread_bytes_from(tx, caller.agent_id)
    own = [each for each in attachment_files.list_drafts(home) if each.owner == caller.agent_id]
    own.sort(key=lambda each: each.path.stat().st_mtime)
    # Its oldest uploads make way once they are more than one message could carry.
    while len(own) >= limits.ATTACHMENTS or sum(each.size for each in own) > limits.ATTACHMENT_BYTES:
        own.pop(0).path.unlink(missing_ok=True)
    if unread > caller.hub.settings.attachment_quota // 2:
        raise Refused("Your unread files take half of the server's quota. Try again once they are read.")
    attachment_files.open_draft(home, draft).close()
    try:
        _require_room(caller)
    except TenfourError:
        draft.path.unlink(missing_ok=True)
        raise


def _uploaded(caller: Caller, reference: str) -> AttachedFile:
    sha256, _, typed_name = reference.partition("/")
    name = attachment_files.safe_name(typed_name)
    for draft in attachment_files.list_drafts(caller.hub.store.home):
        if (draft.owner, draft.sha256, draft.size) == (caller.agent_id, sha256, draft.length):
            if attachment_files.hash_of(draft.path).hexdigest() != sha256:
                draft.path.unlink()
                raise Invalid(f"What was uploaded as {name} does not have that SHA-256. Upload it again.")
            with FileIO(draft.path, "a") as file:
                sync(file)
            return AttachedFile(name, draft.size, sha256, draft.path)
    with caller.hub.read() as tx:
        if stored := attachments.content_path(tx, sha256):
            size = stored.stat().st_size
            if attachments.was_sent_by(tx, caller.agent_id, sha256=sha256, size=size):
                return AttachedFile(name, size, sha256)
    raise Invalid(
        f"{reference!r:.100} is not a file that you have uploaded, and a server reads no path. "
        "Call attachment_upload, then attach SHA256/NAME."
    )


def download(caller: Caller, message_id: str, *, sha256: str, offset: int) -> bytes:
    """Return a part of a file, if it is one of those that `save` would give the caller."""
    with caller.hub.read() as tx:
        *_, files = _files_to_save(tx, caller, message_id)
        is_attached = any((file.sha256, file.state) == (sha256, "stored") for file in files)
        path = attachments.content_path(tx, sha256) if is_attached else None
    if not path:
        raise NotFound(f"Message {message_id} has no such file here. Call attachment_list first.")
    return attachment_files.read_part(path, offset=offset, length=limits.ATTACHMENT_PART_BYTES)


# Saving


def save(caller: Caller, message_id: str, folder: str, *, timeout: float | None) -> list[Attachment]:
    """Copy a message's files into a folder, and return them with the paths of the copies."""
    files = collect(caller, message_id, timeout=timeout)
    target = filesystem.real_path(Path(caller.folder, os.path.expanduser(folder)))
    saved = []
    with explaining_save(target):
        for file in files:
            path = attachment_files.save_copy(
                Path(str(file.path)), target, name=file.name, sha256=file.sha256
            )
            saved.append(file._replace(path=str(path)))
    return saved


@contextmanager
def explaining_save(folder: Path) -> Iterator[None]:
    """Create the folder to save in, and explain a failure to write there."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise TenfourError(
            f"The files could not all be saved in {folder}: {error.strerror}. "
            "Name a folder that you can write to, on a disk with free space."
        ) from None


def collect(caller: Caller, message_id: str, *, timeout: float | None) -> list[Attachment]:
    """Return a message's files once they are all here. Those on another machine are fetched."""
    hub = caller.hub
    with hub.expire_and_read() as tx:
        header, part, files = _files_to_save(tx, caller, message_id)
    if not files:
        raise NotFound(f"Message {header.id} has no attachments. Check the id in `tenfour history`.")

    def has_settled(tx: Transaction) -> bool:
        return all(file.state != "remote" for file in attachments.of_message(tx, header.seq, part))

    if any(file.state != "stored" for file in files):
        with hub.write() as tx:
            is_fetching = deliveries.fetch_files(tx, header, part)
        if is_fetching:
            caller.callbacks.tell("Waiting for the files, which come while their sender's machine is online.")
            if not hub.wait(attachments.TOPIC, has_settled, timeout, caller.interrupt):
                raise TimedOut(f"The files of {header.id} have not all arrived. They go on coming.")
        with hub.read() as tx:
            files = attachments.of_message(tx, header.seq, part)
    for file in files:
        if file.state == "damaged":
            raise StoreError(f"{file.name} was changed or deleted after it was stored. Have it sent again.")
        if file.state != "stored":
            raise Refused(f"Nothing was saved, since {file.name} is {ATTACHMENT_STATES[file.state]}.")
    return files


def _files_to_save(
    tx: Transaction, caller: Caller, message_id: str
) -> tuple[messages.Header, attachments.Part, list[Attachment]]:
    """Return a message's files. For a request's asker, or if it has none itself, they are its answer's."""
    header = messages.find(tx, caller.agent_id, message_id)
    files = attachments.of_message(tx, header.seq)
    means_answer = header.kind == "request" and (not files or caller.agent_id == header.sender_id)
    if means_answer and (answered := lifecycle.view(tx, caller.agent_id, header).answer_attachments):
        return header, "answer", answered
    return header, "message", files
