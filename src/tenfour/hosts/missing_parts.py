"""Keeps the names of the private parts of a host that its plugin could not find, for `doctor`.

Each is a file, because processes in different modes see different parts and report them at the same time.
"""

from pathlib import Path

from tenfour import __version__
from tenfour.errors import Invalid


def _folder(home: Path, host: str) -> Path:
    return home / "missing-parts" / f"{host}-{__version__}"  # What an older plugin missed no longer counts.


def record(home: Path, host: str, found: dict[str, bool]) -> None:
    """Note the parts that are missing, and forget those that were found."""
    if not all(name.isascii() and name.isidentifier() for name in found):
        raise Invalid("Name each part with letters, digits and underscores.")
    folder = _folder(home, host)
    for name, is_present in found.items():
        if is_present:
            (folder / name).unlink(missing_ok=True)
        else:
            folder.mkdir(parents=True, exist_ok=True)
            (folder / name).touch()


def read(home: Path, host: str) -> set[str]:
    """Return the names of the parts that are missing."""
    return {path.name for path in _folder(home, host).glob("*")}
