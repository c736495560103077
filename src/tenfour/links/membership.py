"""The channels that this machine has linked, their keys, and the other machines that are in them."""

import hmac
from functools import lru_cache
from typing import NamedTuple

from tenfour.config import limits
from tenfour.config.settings import Settings
from tenfour.core import feed, spellings
from tenfour.core.agents import machines
from tenfour.core.agents.addresses import Address
from tenfour.core.files import edits
from tenfour.core.mail import channels, notices, outbox
from tenfour.errors import Refused
from tenfour.links import crypto
from tenfour.store.database import Transaction

MAX_LINKS = 64
KEY_BYTES = 32
JOINING_SECONDS = 600.0  # How long after joining this machine still meets those that were there first.
FIRST_ENTRY_SECONDS = 10.0  # How long a machine that has connected gets to say when it joined.


@lru_cache(maxsize=1024)
def _derive(root: bytes, purpose: str) -> bytes:
    return hmac.digest(root, purpose.encode(), "sha256")


class Link(NamedTuple):
    """A linked channel, as this machine has stored it."""

    channel_id: str
    name: str
    secret: str
    root: bytes
    created: bool
    closed: float | None
    revision: int
    owner: str | None
    """The machine that approves new machines, if the channel requires approval."""
    keys: bytes
    """The channel keys that its owner has issued, concatenated, with the oldest first."""
    broker: str | None
    """The URL of the NATS broker, or None if the channel is linked from peer to peer."""
    paused: bool = False
    """Whether only member lists are exchanged, because a restore may have undone a revocation."""

    def derive(self, purpose: str) -> bytes:
        """Return the key for a purpose, which anyone who knows the secret can compute."""
        return _derive(self.root, purpose)

    @property
    def keyring(self) -> list[bytes]:
        """The keys that encrypt entries. The first comes from the secret, and the last is current."""
        issued = (self.keys[start : start + KEY_BYTES] for start in range(0, len(self.keys), KEY_BYTES))
        return [self.derive("entries"), *issued]

    @property
    def address(self) -> Address:
        return Address(f"#{self.name}", channel_id=self.channel_id)


_SELECT = f"""SELECT {", ".join(Link._fields)}
    FROM links JOIN linked_channels USING (channel_id) JOIN channels ON id = channel_id"""


def open_links(tx: Transaction, *, brokered: bool | None = None) -> list[Link]:
    """Return the links that a transport must serve. One that has just closed stays a moment, to say so."""
    links = [get(tx, channel_id) for channel_id in outbox.open_links(tx)]
    return [link for link in links if brokered is None or brokered == (link.broker is not None)]


def active_links(tx: Transaction) -> list[Link]:
    """Return the links that have not been closed."""
    return [link for link in open_links(tx) if link.closed is None]


def find(tx: Transaction, channel_id: str | None) -> Link | None:
    """Return a channel's link, unless it has none or it is closed."""
    row = tx.one(f"{_SELECT} WHERE channel_id = ? AND closed IS NULL", channel_id)
    return Link(*row) if row else None


def get(tx: Transaction, channel_id: str | None) -> Link:
    """Return a channel's link as it is stored now, even if it is closed."""
    [row] = tx.all(f"{_SELECT} WHERE channel_id = ?", channel_id)
    return Link(*row)


def link_channel(
    tx: Transaction, channel: Address, secret: str, root: bytes, *, created: bool, owner: str | None = None
) -> Link:
    """Link a channel, where `root` is the stretched secret.

    A link that was closed continues where it stopped, if it is given the same secret.
    """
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
           SET since = ?5, first_heard = NULL, broker = NULL, revision = revision + 1""",
        channel_id,
        crypto.normalize_secret(secret),
        root,
        created,
        tx.now,
        owner,
    )
    outbox.mark_linked(tx, channel_id)
    report_approval(tx, channel_id)
    # Closing the link removed the other machines' agents, so their rosters must be received again.
    tx.run("DELETE FROM streams WHERE channel_id = ? AND incarnation = 0", channel_id)
    feed.record(tx, "channel", None, f"linked {channel.label}")
    outbox.announce(tx, "presence", channel_id)
    return get(tx, channel_id)


def close_if_unused(tx: Transaction, channel_id: str) -> None:
    """Close a channel's link if no agent on this machine is left in the channel."""
    link = find(tx, channel_id)
    if link is None or channels.members(tx, link.address, here_only=True):
        return
    outbox.mark_closed(tx, channel_id)
    outbox.announce(tx, "presence", channel_id)
    for key in machines.in_channel(tx, channel_id):
        remove_agents(tx, link, key)


def remove_agents(tx: Transaction, link: Link, machine: str) -> None:
    """Take another machine's agents, and their reservations, out of the channel."""
    channels.remove_remote_members(tx, link.channel_id, machine)
    replace_reservations(tx, link, machine, set())


def replace_reservations(
    tx: Transaction, link: Link, machine: str, reserved: set[tuple[str, str]]
) -> set[tuple[str, str]]:
    """Store what another machine's agents have reserved, as agent id and pattern. Return the new ones."""
    return edits.replace_remote_reservations(tx, link.channel_id, machine, reserved)


def would_publish(tx: Transaction, name: str, secret: str) -> bool:
    """Return whether the secret would open an existing, unlinked channel to machines that never had it."""
    query = """SELECT 1 FROM channels WHERE name = ? AND NOT EXISTS (
                   SELECT 1 FROM links JOIN linked_channels USING (channel_id)
                   WHERE channel_id = id AND (closed IS NULL OR secret = ?)
               )"""
    return bool(tx.value(query, spellings.of_channel(tx, name), crypto.normalize_secret(secret)))


def linked_since(tx: Transaction, link: Link) -> float:
    return float(tx.value("SELECT since FROM links WHERE channel_id = ?", link.channel_id))


def mark_first_heard(tx: Transaction, link: Link) -> None:
    """Record when the link first received an entry, unless it has received one before."""
    update = "UPDATE links SET first_heard = ? WHERE channel_id = ? AND first_heard IS NULL"
    tx.run(update, tx.now, link.channel_id)


def is_admitted(tx: Transaction, link: Link, key: str) -> bool:
    """Return whether a machine may take part. In a channel that has no owner, any machine may."""
    query = "SELECT 1 FROM admissions WHERE channel_id = ? AND machine = ? AND state = 'admitted'"
    return link.owner in (None, key) or bool(tx.value(query, link.channel_id, key))


def report_approval(tx: Transaction, channel_id: str) -> None:
    """Tell the core whether this machine is admitted. Call it when the owner or the members change."""
    admitted = is_admitted(tx, get(tx, channel_id), crypto.own_identity(tx).key)
    outbox.set_awaits_approval(tx, channel_id, not admitted)


def resume(tx: Transaction, link: Link) -> None:
    """End the pause that a restore began."""
    outbox.set_paused(tx, link.channel_id, False)
    bump_revision(tx, link)
    outbox.announce(tx, "presence", link.channel_id)


def bump_revision(tx: Transaction, link: Link) -> None:
    """Make every connection check again the channel's floors and who is admitted."""
    tx.run("UPDATE links SET revision = revision + 1 WHERE channel_id = ?", link.channel_id)
    tx.notify(outbox.TOPIC)


def record_connection(tx: Transaction, link: Link, machine: str) -> None:
    """Record a machine that has connected, so that one that only listens is reported too."""
    _record_machine(tx, link, machine, tx.now + FIRST_ENTRY_SECONDS)


def record_writer(tx: Transaction, link: Link, machine: str, joined: float | None) -> None:
    """Record a machine that has written an entry. It is not reported if it was here first."""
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
        "To remove one, run `tenfour pairing revoke MACHINE` on the machine that created the channel."
    )
