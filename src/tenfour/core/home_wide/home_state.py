"""The facts that hold for the whole home. They are the one row of the table `machine`."""

from tenfour.store.database import Transaction

MARK_AS_BACKUP = "UPDATE machine SET file_id = 'backup'"
"""A backup runs this statement on its copy, so that the copy counts as restored when it is opened."""


def is_paused(tx: Transaction) -> bool:
    """Return whether the user has paused all wakes."""
    return bool(tx.value("SELECT paused FROM machine"))


def set_paused(tx: Transaction, paused: bool) -> bool:
    """Pause or resume all wakes, and return whether that changed anything."""
    return bool(tx.run("UPDATE machine SET paused = ?1 WHERE paused != ?1", paused))


def inbox_bytes(tx: Transaction) -> int:
    """Return the size limit of an inbox. It is a copy of a setting, which each pruning refreshes."""
    return int(tx.value("SELECT inbox_bytes FROM machine"))


def set_inbox_bytes(tx: Transaction, size: int) -> None:
    tx.run("UPDATE machine SET inbox_bytes = ?", size)


def last_pruned(tx: Transaction) -> float:
    """Return the time of the latest hourly pruning."""
    return float(tx.value("SELECT tidied FROM machine"))


def mark_pruned(tx: Transaction) -> None:
    tx.run("UPDATE machine SET tidied = ?", tx.now)


def set_prune_position(tx: Transaction, *, newest_seq: int, cursor: int) -> None:
    """Store the newest message that pruning has counted, and the one after which it will go on."""
    tx.run("UPDATE machine SET tidied_at_seq = ?, prune_cursor = ?", newest_seq, cursor)


def indexed_seq(tx: Transaction) -> int:
    """Return the number of the newest message whose text is in the search index."""
    return int(tx.value("SELECT indexed_seq FROM machine"))


def set_indexed_seq(tx: Transaction, seq: int) -> None:
    tx.run("UPDATE machine SET indexed_seq = ?", seq)


def file_id(tx: Transaction) -> str | None:
    """Return the id of the file that this database was last opened in."""
    found: str | None = tx.value("SELECT file_id FROM machine")
    return found


def set_file_id(tx: Transaction, new_id: str) -> None:
    tx.run("UPDATE machine SET file_id = ?", new_id)


def last_restored(tx: Transaction) -> float:
    """Return the time of the latest restore, or 0."""
    return float(tx.value("SELECT coalesce(restored, 0) FROM machine"))


def mark_restored(tx: Transaction) -> None:
    tx.run("UPDATE machine SET restored = ?", tx.now)


def touch(tx: Transaction) -> None:
    """Make a harmless change, which shows that the store can be written."""
    tx.run("UPDATE machine SET tidied = tidied + 1")
