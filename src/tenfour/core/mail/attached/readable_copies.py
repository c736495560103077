"""Copies of attachments, for a worker that Tenfour has launched.

Most hosts keep a worker to the folders that it was started with, and the store's holds everyone's files. So
each launch is given a folder of its own, and the files of its mail are copied there as the mail is handed
over. The folder's path is the same in each launch, since hosts put it in a prompt that providers cache.
"""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tenfour.config import home as homes
from tenfour.errors import StoreError
from tenfour.store import liveness

FOLDER = "readable"
ABANDONED_SECONDS = 7 * 86_400


def folder_of(home: Path, agent_id: str) -> Path:
    """Return an agent's folder, which exists only while it is launched."""
    return Path(os.path.realpath(home), FOLDER, agent_id)


@contextmanager
def for_launch(home: Path, agent_id: str) -> Iterator[str]:
    """Yield an agent's folder, and delete it with its copies afterwards."""
    folder = folder_of(home, agent_id)
    with ExitStack() as cleanup:
        try:
            cleanup.enter_context(liveness.using(home, agent_id))
            homes.prepare(home, folder.parent, folder)
            os.utime(folder)  # It may be left from a launch that was killed.
        except OSError as error:
            raise StoreError(f"{folder} could not be made: {error.strerror}. Check that disk.") from None
        cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
        yield str(folder)


def write(stored: str, copy: Path) -> None:
    """Copy a stored file. The worker may have put a link in the copy's place, which is not followed."""
    try:
        copy.unlink(missing_ok=True)
        with open(stored, "rb") as source, open(copy, "xb") as target:
            shutil.copyfileobj(source, target)
    except OSError as error:
        with suppress(OSError):
            copy.unlink()
        raise StoreError(f"An attachment could not be copied to {copy}: {error.strerror}.") from None


def delete_abandoned(home: Path) -> None:
    """Delete the folders of launches that were killed long ago."""
    for folder in (home / FOLDER).glob("*"):
        with suppress(OSError):
            is_old = abs(time.time() - folder.stat().st_mtime) > ABANDONED_SECONDS
            if is_old and not liveness.is_in_use(home, folder.name):
                shutil.rmtree(folder)
