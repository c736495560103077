"""Which channels this machine has linked, their keys, and who may be in them."""

import hmac
from functools import lru_cache
from typing import NamedTuple

from tenfour.core import crossing, feed
from tenfour.core.addresses import Address
from tenfour.errors import Refused
from tenfour.links import identity, secrets
from tenfour.store.database import Transaction

LINKS = 64
KEY_BYTES = 32


@lru_cache(maxsize=1024)
def _derive(root: bytes, purpose: str) -> bytes:
    return hmac.digest(root, purpose.encode(), "sha256")


class Link(NamedTuple):
    channel_id: str
    name: str
    secret: str
    root: bytes
    created: bool
    closed: float | None
    revision: int
    owner: str | None
    """The machine that approves newcomers, if the channel requires that."""
    keys: bytes
    broker: str | None
    """The URL of NATS, if its entries cross by that and not from peer to peer."""
    paused: bool = False
    """Only charters cross it, since the home was restored and may have forgotten a revocation."""

    def derive(self, purpose: str) -> bytes:
        """A key that whoever knows the secret can work out."""
        return _derive(self.root, purpose)

    @property
    def keyring(self) -> list[bytes]:
        """The keys of its entries. The first comes from the secret, and the last is the current one."""
        issued = (self.keys[start : start + KEY_BYTES] for start in range(0, len(self.keys), KEY_BYTES))
        return [self.derive("entries"), *issued]

    @property
    def address(self) -> Address:
        return Address(f"#{self.name}", channel_id=self.channel_id)


_SELECT = f"SELECT {', '.join(Link._fields)} FROM links JOIN channels ON id = channel_id"


def linked(tx: Transaction, *, brokered: bool | None = None) -> list[Link]:
    query = f"{_SELECT} WHERE {crossing.OPEN} AND {crossing.CARRIED}"
    return [Link(*row) for row in tx.all(query, tx.now, brokered)]


def staying(tx: Transaction) -> list[Link]:
    """Without those that are only saying goodbye."""
    return [link for link in linked(tx) if link.closed is None]


def find(tx: Transaction, channel_id: str | None) -> Link | None:
    row = tx.one(f"{_SELECT} WHERE channel_id = ? AND closed IS NULL", channel_id)
    return Link(*row) if row else None


def current(tx: Transaction, channel_id: str | None) -> Link:
    [row] = tx.all(f"{_SELECT} WHERE channel_id = ?", channel_id)
    return Link(*row)


def link(
    tx: Transaction, channel: Address, secret: str, root: bytes, *, created: bool, owner: str | None = None
) -> Link:
    """`root` is the stretched secret. A link that was closed goes on where it stopped, given the same one."""
    identity.mine(tx)
    channel_id = str(channel.channel_id)
    if known := find(tx, channel_id):
        if not hmac.compare_digest(known.root, root):
            raise Refused(
                f"That is not the secret of {channel.label} on this machine. Give the right one or none. "
                "To change it, have every agent here leave the channel first."
            )
        return known
    if len(linked(tx)) >= LINKS:
        raise Refused(f"This machine is at the limit of {LINKS} linked channels. Leave one first.")
    tx.run("DELETE FROM links WHERE channel_id = ? AND root != ?", channel_id, root)
    tx.run(
        """INSERT INTO links (channel_id, secret, root, created, since, owner) VALUES (?1, ?2, ?3, ?4, ?5, ?6)
           ON CONFLICT DO UPDATE
           SET closed = NULL, since = ?5, first_heard = NULL, broker = NULL, revision = revision + 1""",
        *(channel_id, secrets.plain(secret), root, created, tx.now, owner),
    )
    # The others' presence was forgotten when it closed, so it must be news again.
    tx.run("DELETE FROM streams WHERE channel_id = ? AND incarnation = 0", channel_id)
    feed.record(tx, "channel", None, f"linked {channel.label}")
    crossing.announce(tx, "presence", channel_id)
    return current(tx, channel_id)


def would_publish(tx: Transaction, name: str, secret: str) -> bool:
    """Return whether the secret would open an existing, unlinked channel to machines that never had it."""
    query = """SELECT 1 FROM channels WHERE name = ? AND NOT EXISTS (
                   SELECT 1 FROM links WHERE channel_id = id AND (closed IS NULL OR secret = ?)
               )"""
    return bool(tx.value(query, name, secrets.plain(secret)))


def linked_since(tx: Transaction, link: Link) -> float:
    return float(tx.value("SELECT since FROM links WHERE channel_id = ?", link.channel_id))


def admits(tx: Transaction, link: Link, key: str) -> bool:
    query = "SELECT 1 FROM admissions WHERE channel_id = ? AND machine = ? AND state = 'admitted'"
    return link.owner in (None, key) or bool(tx.value(query, link.channel_id, key))


def resume(tx: Transaction, link: Link) -> None:
    """End the pause that a restore began."""
    tx.run("UPDATE links SET paused = 0 WHERE channel_id = ?", link.channel_id)
    revise(tx, link)
    crossing.announce(tx, "presence", link.channel_id)


def revise(tx: Transaction, link: Link) -> None:
    """Have every connection look again at the channel's floors, and at who is admitted."""
    tx.run("UPDATE links SET revision = revision + 1 WHERE channel_id = ?", link.channel_id)
    tx.rings.add(crossing.TOPIC)
