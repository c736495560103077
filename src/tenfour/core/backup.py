"""Writing a backup, which is a new folder that is itself a home.

To restore it, the user puts it in the old home's place. The old write-ahead log and the lock files of live
processes thus stay behind, and cannot damage the copy. The copy is marked, so that the first process to open
it knows of the restore (see `restores`).
"""

import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import apsw

from tenfour.config import home as homes
from tenfour.config import settings
from tenfour.core.common import home_state
from tenfour.errors import Invalid, StoreError
from tenfour.store.database import Store
from tenfour.store.failures import damaged
from tenfour.system import filesystem, sync_folder

# Nothing else is copied: not saved environments or logs, which may hold secrets, and not crews' worktrees,
# whose commits are in the repository.
FOLDERS = ("flows", "setup")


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
            _copy_database(database, draft / database.name, shown=target)
            if (home / settings.FILE).exists():
                _copy_file(home / settings.FILE, draft / settings.FILE)
            for folder in filter(Path.exists, map(home.joinpath, FOLDERS)):
                shutil.copytree(folder, draft / folder.name, copy_function=_copy_file, ignore=_dangling)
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


def _copy_database(source: Path, target: Path, *, shown: Path) -> None:
    target.touch(filesystem.PRIVATE_FILE)
    with (
        closing(Store(source.parent)) as store,
        closing(apsw.Connection(str(target))) as copy,
    ):
        with store.read() as tx, _translating_errors(source, target=shown):
            tx.copy_into(copy)
        if (verdict := copy.execute("PRAGMA integrity_check(1)").get) != "ok":
            raise damaged(source, " ".join(verdict.split()))
        copy.execute(home_state.MARK_AS_BACKUP)


def _copy_file(source: str | Path, target: str | Path) -> None:
    shutil.copyfile(source, target)
    with open(target, "r+b") as copy:
        os.fsync(copy.fileno())
    os.chmod(target, os.stat(source).st_mode & stat.S_IRWXU)
