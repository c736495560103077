"""Writing a backup, and noticing that a home was restored from one.

A backup is a new folder that is itself a home. To restore it, the user puts it in the old home's place. The
old write-ahead log and the lock files of live processes thus stay behind, and cannot damage the copy.

The store notes which file it lives in, and a backup holds a note that fits no file. A store that is opened
in another file has lost some of its history, so it suspends what may have been revoked or granted in that
time. This module does the core's part of that. `api.housekeeping` calls it, adds the parts of flows and
links, and tells the user.
"""

import os
import shlex
import shutil
import stat
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import apsw

from tenfour.config import home as homes
from tenfour.config import settings
from tenfour.core import feed, tokens
from tenfour.core.agents import chats
from tenfour.core.home_wide import home_state
from tenfour.core.mail import deliveries
from tenfour.core.mail.attached import attachments
from tenfour.core.requests import lifecycle
from tenfour.errors import Invalid, StoreError
from tenfour.store.database import Store, Transaction
from tenfour.store.failures import damaged
from tenfour.system import filesystem, sync_folder

# Besides attachments, nothing else is copied: not saved environments or logs, which may hold secrets, and not
# crews' worktrees, whose commits are in the repository.
FOLDERS = ("flows", "added-flows", "setup", "plans", "copies", "kept")

LISTED_TASKS = 20


# Writing a backup


def require_store(home: Path) -> None:
    """Fail if the home has no store. Call this before opening the home, which would make an empty one."""
    if not os.path.lexists(home / homes.DATABASE):
        raise Invalid(f"There is no store in {home}, so no backup was made. Check TENFOUR_HOME.")


def write(database: Path, target: Path) -> None:
    """Copy the home into `target`, which appears whole or not at all. Writers are not held up."""
    home = database.parent
    if os.path.lexists(target):
        raise Invalid(f"{target} exists, and was left alone. Name a new folder.")
    if filesystem.real_path(target).is_relative_to(filesystem.real_path(home)):
        raise Invalid(f"A backup inside {home} would be lost with it. Name a folder elsewhere.")
    with _translating_errors(database, target=target):
        with TemporaryDirectory(".partial", ".tenfour-", target.parent) as temporary:
            draft = Path(temporary, "home")
            homes.prepare(draft)
            _copy_attachments(home, draft, _copy_database(database, draft / database.name, shown=target))
            if (home / settings.FILE).exists():
                _copy_file(home / settings.FILE, draft / settings.FILE)
            for folder in filter(Path.exists, map(home.joinpath, FOLDERS)):
                shutil.copytree(folder, draft / folder.name, copy_function=_copy_if_there, ignore=_dangling)
            sync_folder(draft)
            draft.rename(target)
        sync_folder(target.parent)


@contextmanager
def _translating_errors(database: Path, *, target: Path) -> Iterator[None]:
    """Blame a failure to write on the backup's folder, where the store would blame it on the home."""
    try:
        yield
    except (apsw.CorruptError, apsw.NotADBError) as error:
        raise damaged(database, error) from error
    except (OSError, apsw.Error) as error:
        raise StoreError(
            f"No backup was made in {target.parent} ({getattr(error, 'strerror', None) or error}). "
            "Name a place in a folder that you can write to, on a disk with free space."
        ) from error


def _dangling(folder: str, names: list[str]) -> list[str]:
    """Return the links that lead nowhere. `ignore_dangling_symlinks` would drop relative links too."""
    return [name for name in names if not os.path.exists(os.path.join(folder, name))]


def _copy_attachments(home: Path, draft: Path, files: list[str]) -> None:
    if not files:
        return
    homes.prepare(draft, draft / homes.ATTACHMENTS)
    for name in files:
        _copy_if_there(home / homes.ATTACHMENTS / name, draft / homes.ATTACHMENTS / name)
    sync_folder(draft / homes.ATTACHMENTS)


def _copy_database(source: Path, target: Path, *, shown: Path) -> list[str]:
    """Copy the database, and return the files of the attachments that the copy lists."""
    target.touch(filesystem.PRIVATE_FILE)
    with (
        closing(Store(source.parent)) as store,
        closing(apsw.Connection(str(target))) as copy,
    ):
        with store.read() as tx, _translating_errors(source, target=shown):
            files = attachments.stored_files(tx)
            tx.copy_into(copy)
        if (verdict := copy.execute("PRAGMA integrity_check(1)").get) != "ok":
            raise damaged(source, " ".join(verdict.split()))
        copy.execute(home_state.MARK_AS_BACKUP)
    return files


def _copy_if_there(source: str | Path, target: str | Path) -> None:
    with suppress(FileNotFoundError):  # It has been pruned since it was listed.
        _copy_file(source, target)


def _copy_file(source: str | Path, target: str | Path) -> None:
    shutil.copyfile(source, target)
    with open(target, "r+b") as copy:
        os.fsync(copy.fileno())
    os.chmod(target, os.stat(source).st_mode & stat.S_IRWXU)


# After a restore


def adopt_file(tx: Transaction, file_id: str) -> bool:
    """Record the file that the store is in, and return whether that shows a restore."""
    earlier = home_state.file_id(tx)
    home_state.set_file_id(tx, file_id)
    if earlier in (None, file_id):
        return False
    home_state.mark_restored(tx)
    feed.record(tx, "agent", None, "found that this home was restored")
    return True


def last_restored(tx: Transaction) -> float:
    """Return the time of the latest restore, or 0."""
    return home_state.last_restored(tx)


def suspend_after_restore(tx: Transaction) -> None:
    """Mark unread mail as a repeat, freeze the open tasks, and suspend every token."""
    deliveries.mark_unread_as_repeats(tx)
    lifecycle.freeze_open_tasks(tx)
    tokens.suspend_all(tx)


def withdraw_permissions(tx: Transaction) -> list[str]:
    """Stop allowing machines and chats. Return a sentence for each, with the command that allows it again."""
    steps = []
    for key, label in tx.all("SELECT key, label FROM machines WHERE allowed AND seed IS NULL"):
        deliveries.disallow_machine(tx, None, key)
        steps.append(f"If you still trust the machine {label}, run `tenfour pairing allow {label}`.")
    for chat in chats.list_all(tx):
        if chat.name:
            chats.disable(tx, chat.name)
            command = f"tenfour chat add {chat.name} {shlex.quote(chat.key)}"
            steps.append(f"If this chat may still reach your agents, run `{command}`.")
    return steps


def pending_restore_steps(tx: Transaction) -> list[str]:
    """Say which tokens and tasks are still suspended, each with the commands by which the user decides."""
    steps = [
        f"Token {token.id}, of {token.agent}, is suspended. Run `tenfour token resume {token.id}` or, "
        f"if you had revoked it, `tenfour token revoke {token.id}`."
        for token in tokens.list_all(tx)
        if token.suspended
    ]
    if tasks := lifecycle.frozen_ids(tx):
        more = f" and {len(tasks) - LISTED_TASKS} more" if len(tasks) > LISTED_TASKS else ""
        steps.append(
            f"These tasks may have been done, and get no new owner: {', '.join(tasks[:LISTED_TASKS])}{more}. "
            "A linked channel's machines may yet say who has one. Otherwise offer it again with "
            "`tenfour reassign ID`, or have its asker cancel it."
        )
    return steps
