"""Which channels this machine has linked, their keys, and who may be in them.

Telling the user when a machine joins a linked channel.
"""

import hmac
from functools import lru_cache
from typing import NamedTuple

from tenfour.config import limits
from tenfour.config.settings import Settings
from tenfour.core.agents import machines
from tenfour.core.agents.addresses import Address
from tenfour.core.common import feed
from tenfour.core.mail import notices, outbox
from tenfour.errors import Refused
from tenfour.links import crypto
from tenfour.store.database import Transaction

MAX_LINKS = 64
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


def open_links(tx: Transaction, *, brokered: bool | None = None) -> list[Link]:
    query = f"{_SELECT} WHERE {outbox.OPEN} AND {outbox.CARRIED}"
    return [Link(*row) for row in tx.all(query, tx.now, brokered)]


def active_links(tx: Transaction) -> list[Link]:
    """Without those that are only saying goodbye."""
    return [link for link in open_links(tx) if link.closed is None]


def find(tx: Transaction, channel_id: str | None) -> Link | None:
    row = tx.one(f"{_SELECT} WHERE channel_id = ? AND closed IS NULL", channel_id)
    return Link(*row) if row else None


def get(tx: Transaction, channel_id: str | None) -> Link:
    [row] = tx.all(f"{_SELECT} WHERE channel_id = ?", channel_id)
    return Link(*row)


def link_channel(
    tx: Transaction, channel: Address, secret: str, root: bytes, *, created: bool, owner: str | None = None
) -> Link:
    """`root` is the stretched secret. A link that was closed goes on where it stopped, given the same one."""
    crypto.own_identity(tx)
    channel_id = str(channel.channel_id)
    if known := find(tx, channel_id):
        if not hmac.compare_digest(known.root, root):
            raise Refused(
                f"That is not the secret of {channel.label} on this machine. Give the right one or none. "
                "To change it, have every agent here leave the channel first."
            )
        return known
    if len(open_links(tx)) >= MAX_LINKS:
        raise Refused(f"This machine is at the limit of {MAX_LINKS} linked channels. Leave one first.")
    tx.run("DELETE FROM links WHERE channel_id = ? AND root != ?", channel_id, root)
    tx.run(
        """INSERT INTO links (channel_id, secret, root, created, since, owner) VALUES (?1, ?2, ?3, ?4, ?5, ?6)
           ON CONFLICT DO UPDATE
           SET closed = NULL, since = ?5, first_heard = NULL, broker = NULL, revision = revision + 1""",
        channel_id,
        crypto.normalize_secret(secret),
        root,
        created,
        tx.now,
        owner,
    )
    # The others' presence was forgotten when it closed, so it must be news again.
    tx.run("DELETE FROM streams WHERE channel_id = ? AND incarnation = 0", channel_id)
    feed.record(tx, "channel", None, f"linked {channel.label}")
    outbox.announce(tx, "presence", channel_id)
    return get(tx, channel_id)


def would_publish(tx: Transaction, name: str, secret: str) -> bool:
    """Return whether the secret would open an existing, unlinked channel to machines that never had it."""
    query = """SELECT 1 FROM channels WHERE name = ? AND NOT EXISTS (
                   SELECT 1 FROM links WHERE channel_id = id AND (closed IS NULL OR secret = ?)
               )"""
    return bool(tx.value(query, name, crypto.normalize_secret(secret)))


def linked_since(tx: Transaction, link: Link) -> float:
    return float(tx.value("SELECT since FROM links WHERE channel_id = ?", link.channel_id))


def is_admitted(tx: Transaction, link: Link, key: str) -> bool:
    query = "SELECT 1 FROM admissions WHERE channel_id = ? AND machine = ? AND state = 'admitted'"
    return link.owner in (None, key) or bool(tx.value(query, link.channel_id, key))


def resume(tx: Transaction, link: Link) -> None:
    """End the pause that a restore began."""
    tx.run("UPDATE links SET paused = 0 WHERE channel_id = ?", link.channel_id)
    bump_revision(tx, link)
    outbox.announce(tx, "presence", link.channel_id)


def bump_revision(tx: Transaction, link: Link) -> None:
    """Have every connection look again at the channel's floors, and at who is admitted."""
    tx.run("UPDATE links SET revision = revision + 1 WHERE channel_id = ?", link.channel_id)
    tx.notify(outbox.TOPIC)


JOINING_SECONDS = 600.0  # After this machine joins a channel, in which it meets those that were there first.
FIRST_ENTRY_SECONDS = 10.0  # For a machine that has connected to say when it joined.


def record_connection(tx: Transaction, link: Link, machine: str) -> None:
    """Record a machine that has connected, so that one that only listens is reported too."""
    _record_machine(tx, link, machine, tx.now + FIRST_ENTRY_SECONDS)


def record_writer(tx: Transaction, link: Link, machine: str, joined: float | None) -> None:
    """Record a machine that has written an entry. Those that this machine finds as it joins are no news."""
    _record_machine(tx, link, machine, tx.now)
    since = linked_since(tx, link)
    was_there_first = not link.created and joined is not None and joined <= since
    tx.run(
        "UPDATE link_machines SET tell_at = ? WHERE channel_id = ? AND machine = ? AND tell_at IS NOT NULL",
        None if was_there_first and tx.now < since + JOINING_SECONDS else tx.now,
        link.channel_id,
        machine,
    )


def _record_machine(tx: Transaction, link: Link, machine: str, tell_at: float) -> None:
    if tx.run("INSERT OR IGNORE INTO link_machines VALUES (?, ?, ?)", link.channel_id, machine, tell_at):
        feed.record(tx, "channel", None, f"met the machine {machines.label(tx, machine)} in #{link.name}")


def report_new_machines(tx: Transaction, settings: Settings) -> None:
    """Send one notice for each channel that machines have joined."""
    labels: dict[str, list[str]] = {}
    for channel_id, machine in tx.all(
        """UPDATE link_machines SET tell_at = NULL
           WHERE tell_at IS NOT NULL AND tell_at NOT BETWEEN ?1 + 0.001 AND ?1 + ?2
           RETURNING channel_id, machine""",
        tx.now,
        FIRST_ENTRY_SECONDS,
    ):
        labels.setdefault(channel_id, []).append(machines.label(tx, machine))
    for channel_id, joined in labels.items():
        notices.send_to_user(tx, settings, _new_machine_notice(get(tx, channel_id), sorted(joined)))


def _new_machine_notice(link: Link, labels: list[str]) -> str:
    if len(labels) == 1:
        who = f"The machine {labels[0]} has"
    elif len(labels) <= limits.LISTED_ITEMS:
        who = f"The machines {', '.join(labels)} have"
    else:
        who = f"{len(labels)} machines have"
    return (
        f"{who} joined #{link.name}, and can read its posts. `tenfour pairing list` shows each machine. "
        "To put one out, run `tenfour pairing revoke MACHINE` on the machine that created the channel."
    )
