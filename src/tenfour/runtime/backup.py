"""A backup is a new folder that is itself a home, so restoring is putting it in the old one's place.

The old log and the marks of live processes thus stay behind with the old home: neither can meet the copy.
"""

import os
import shutil
import stat
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import apsw

from tenfour.core import settings
from tenfour.errors import Invalid, StoreError
from tenfour.store import home as homes
from tenfour.store.faults import damaged
from tenfour.system import sync_folder

FOLDERS = ("flows", "setup")  # Crews' worktrees are left out: their commits are in the repository.


def require_store(home: Path) -> None:
    """Call it before the home is opened, which would make an empty store to back up."""
    if not os.path.lexists(home / homes.DATABASE):
        raise Invalid(f"There is no store in {home}, so no backup was made. Check TENFOUR_HOME.")


def write(database: Path, target: Path) -> None:
    """It holds up no writer. `target` appears whole or not at all."""
    home = database.parent
    if os.path.lexists(target):
        raise Invalid(f"{target} exists, and was left alone. Name a new folder.")
    if Path(os.path.realpath(target)).is_relative_to(home.resolve()):
        raise Invalid(f"A backup inside {home} would be lost with it. Name a folder elsewhere.")
    try:
        with TemporaryDirectory(".partial", ".tenfour-", target.parent) as aside:
            homes.prepare(draft := Path(aside, "home"))
            _copy_database(database, draft / database.name)
            if (home / settings.FILE).exists():
                _copy_file(home / settings.FILE, draft / settings.FILE)
            for folder in filter(Path.exists, map(home.joinpath, FOLDERS)):
                shutil.copytree(folder, draft / folder.name, copy_function=_copy_file, ignore=_dangling)
            sync_folder(draft)
            draft.rename(target)
        sync_folder(target.parent)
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


def _copy_database(source: Path, target: Path) -> None:
    target.touch(homes.PRIVATE_FILE)
    with (
        closing(apsw.Connection(str(source), flags=apsw.SQLITE_OPEN_READONLY)) as original,
        closing(apsw.Connection(str(target))) as copy,
    ):
        with copy.backup("main", original, "main") as backup:
            backup.step()  # All at once, from one snapshot. In steps, each commit would start it again.
        if (verdict := copy.execute("PRAGMA integrity_check(1)").get) != "ok":
            raise damaged(source, " ".join(verdict.split()))


def _copy_file(source: str | Path, target: str | Path) -> None:
    shutil.copyfile(source, target)
    with open(target, "r+b") as copy:
        os.fsync(copy.fileno())
    os.chmod(target, os.stat(source).st_mode & stat.S_IRWXU)
