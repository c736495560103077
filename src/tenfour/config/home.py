"""Finds and creates the home: the folder that holds the store, which is private to one user."""

import os
from pathlib import Path

from tenfour.errors import StoreError
from tenfour.system import PRIVATE_FOLDER, is_mine, make_private

DEFAULT = "~/.tenfour"
DATABASE = "tenfour.db"
ATTACHMENTS = "attachments"
INCOMING = "incoming"


def locate(given: str | os.PathLike[str] | None = None) -> Path:
    return Path(given or os.environ.get("TENFOUR_HOME") or DEFAULT).expanduser().absolute()


def prepare(home: Path, *subfolders: Path) -> None:
    """Create the home and these folders in it, where they are missing."""
    home.mkdir(PRIVATE_FOLDER, parents=True, exist_ok=True)
    if not is_mine(home):
        raise StoreError(
            f"{home} belongs to another user. Run as that user, or set TENFOUR_HOME to a folder of your own."
        )
    # A folder that already holds something is the user's to change; `doctor` points it out.
    if not os.listdir(home) and os.access(home, os.W_OK):
        make_private(home)
    for folder in subfolders:
        folder.mkdir(PRIVATE_FOLDER, exist_ok=True)
