"""The environment that each run, schedule, resident and spawn was created in, kept while the work is.

The variables are in an encrypted file under the home, and its key is in the work's row of the store. So a
backup, which copies only the store, holds no variables, and a search through the home's files finds no
secret. Work with the same environment shares one file. Files are written and deleted under the write lock.
"""

import hashlib
import json
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from tenfour.config import environment
from tenfour.config import home as homes
from tenfour.store.database import Store, Transaction
from tenfour.system import filesystem, sync, sync_folder

FOLDER = "environments"
COMPARED = 8  # The latest saves, with which a new one may share its file.


class EnvironmentOwner(NamedTuple):
    """The piece of background work that an environment is kept for."""

    kind: Literal["run", "schedule", "resident", "spawn"]
    id: str | int


class SavedEnvironment(NamedTuple):
    """What a process needs in order to run as the command that created the work would have."""

    variables: dict[str, str]
    python: list[str]
    """The interpreter and its options, which decide what Python steps can import."""


def current() -> SavedEnvironment:
    """Return this process's environment, without the variables of any agent's session."""
    return SavedEnvironment(environment.outside_sessions(), environment.python_for_steps())


def neutral(home: Path) -> SavedEnvironment:
    """Return an environment that holds nothing of any project."""
    return SavedEnvironment(environment.project_neutral(home), [sys.executable, "-P"])


def save(tx: Transaction, home: Path, owner: EnvironmentOwner, saved: SavedEnvironment) -> None:
    """Give the work this environment, in place of any that it had."""
    latest = tx.column("SELECT key FROM environments ORDER BY rowid DESC LIMIT ?", COMPARED)
    key = next((each for each in latest if _read(home, each) == saved), None) or _write(home, saved)
    tx.run(f"INSERT OR REPLACE INTO environments ({owner.kind}_id, key) VALUES (?, ?)", owner.id, key)


def key_of(tx: Transaction, owner: EnvironmentOwner) -> bytes | None:
    """Return a value that changes whenever the work's environment does."""
    key: bytes | None = tx.value(f"SELECT key FROM environments WHERE {owner.kind}_id = ?", owner.id)
    return key


def load(tx: Transaction, home: Path, owner: EnvironmentOwner) -> SavedEnvironment | None:
    """Return None for work that Tenfour 0.1 stored, or that was restored from a backup."""
    key = key_of(tx, owner)
    return _read(home, key) if key else None


def delete_unused(store: Store) -> None:
    """Delete the files of work that is gone. Call it once the removal of that work has been committed."""
    with store.write(durable=False) as tx:
        used = {_file(store.home, key) for key in tx.column("SELECT DISTINCT key FROM environments")}
        for file in set((store.home / FOLDER).glob("*")) - used:
            with suppress(OSError):  # Without its key it cannot be read, and the next call tries again.
                file.unlink()


def _file(home: Path, key: bytes) -> Path:
    return home / FOLDER / hashlib.sha256(key).hexdigest()


def _read(home: Path, key: bytes) -> SavedEnvironment | None:
    from nacl.exceptions import CryptoError
    from nacl.secret import Aead

    try:
        return SavedEnvironment(**json.loads(Aead(key).decrypt(_file(home, key).read_bytes())))
    except (FileNotFoundError, CryptoError):
        return None


def _write(home: Path, saved: SavedEnvironment) -> bytes:
    from nacl.secret import Aead

    key = os.urandom(Aead.KEY_SIZE)
    file = _file(home, key)
    homes.prepare(home, file.parent)
    filesystem.write_atomically(file, Aead(key).encrypt(json.dumps(saved._asdict()).encode()))
    with open(file, "r+b", buffering=0) as written:
        sync(written)
    sync_folder(file.parent)
    return key
