"""A backup is a new folder that is itself a home, so restoring is putting it in the old one's place.

The old log and the marks of live processes thus stay behind with the old home: neither can meet the copy.
The copy is marked, so that the first process to open it knows of the restore (see `core/restores.py`).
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
from tenfour.core import restores
from tenfour.errors import Invalid, StoreError
from tenfour.store.database import Store
from tenfour.store.failures import damaged
from tenfour.system import filesystem, sync_folder

# Nothing else is copied: not saved environments or logs, which may hold secrets, and not crews' worktrees,
# whose commits are in the repository.
FOLDERS = ("flows", "setup")


def require_store(home: Path) -> None:
    """Call it before the home is opened, which would make an empty store to back up."""
    if not os.path.lexists(home / homes.DATABASE):
        raise Invalid(f"There is no store in {home}, so no backup was made. Check TENFOUR_HOME.")


def write(database: Path, target: Path) -> None:
    """It holds up no writer. `target` appears whole or not at all."""
    home = database.parent
    if os.path.lexists(target):
        raise Invalid(f"{target} exists, and was left alone. Name a new folder.")
    if filesystem.real_path(target).is_relative_to(filesystem.real_path(home)):
        raise Invalid(f"A backup inside {home} would be lost with it. Name a folder elsewhere.")
    with _explaining(database, target=target):
        with TemporaryDirectory(".partial", ".tenfour-", target.parent) as aside:
            homes.prepare(draft := Path(aside, "home"))
            _copy_database(database, draft / database.name, shown=target)
            if (home / settings.FILE).exists():
                _copy_file(home / settings.FILE, draft / settings.FILE)
            for folder in filter(Path.exists, map(home.joinpath, FOLDERS)):
                shutil.copytree(folder, draft / folder.name, copy_function=_copy_file, ignore=_dangling)
            sync_folder(draft)
            draft.rename(target)
        sync_folder(target.parent)


@contextmanager
def _explaining(database: Path, *, target: Path) -> Iterator[None]:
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
    """`ignore_dangling_symlinks` would leave out every relative link too."""
    return [name for name in names if not os.path.exists(os.path.join(folder, name))]


def _copy_database(source: Path, target: Path, *, shown: Path) -> None:
    target.touch(filesystem.PRIVATE_FILE)
    with (
        closing(Store(source.parent)) as store,
        closing(apsw.Connection(str(target))) as copy,
    ):
        with store.read() as tx, _explaining(source, target=shown):
            tx.copy_into(copy)
        if (verdict := copy.execute("PRAGMA integrity_check(1)").get) != "ok":
            raise damaged(source, " ".join(verdict.split()))
        copy.execute(restores.MARK_AS_BACKUP)


def _copy_file(source: str | Path, target: str | Path) -> None:
    shutil.copyfile(source, target)
    with open(target, "r+b") as copy:
        os.fsync(copy.fileno())
    os.chmod(target, os.stat(source).st_mode & stat.S_IRWXU)
