"""What is stored of a channel's connection to its broker, and how `status` and `doctor` describe it."""

from typing import NamedTuple

from tenfour.config import log_file
from tenfour.core.agents import machines
from tenfour.core.home_wide import daemon_state
from tenfour.core.mail import outbox
from tenfour.core.records import LinkStatus, Peer
from tenfour.links import pairing
from tenfour.links.membership import Link
from tenfour.links.nats import broker
from tenfour.store.database import Transaction

TOPIC = "brokers"
"""Notified when the state of a connection has changed."""


class BrokerProgress(NamedTuple):
    """The log position that is published, and the sequences that the two mail consumers have read."""

    sent: int
    shared: int
    private: int


def load_progress(tx: Transaction, link: Link, stream: str) -> BrokerProgress:
    """Return the stored progress. If the stream is a new one, everything starts from the beginning."""
    tx.run(
        """UPDATE fleets SET stream = ?2, sent = 0, shared = 0, private = 0
           WHERE channel_id = ?1 AND stream != ?2""",
        link.channel_id,
        stream,
    )
    row = tx.one("SELECT sent, shared, private FROM fleets WHERE channel_id = ?", link.channel_id)
    return BrokerProgress(*row or (0, 0, 0))


def save_progress(tx: Transaction, link: Link, to: BrokerProgress) -> None:
    tx.run("UPDATE fleets SET sent = ?, shared = ?, private = ? WHERE channel_id = ?", *to, link.channel_id)


def save_connection(tx: Transaction, link: Link, process_token: str, *, copies: int, error: str) -> None:
    update = "UPDATE fleets SET life = ?, copies = ?, trouble = ? WHERE channel_id = ?"
    tx.run(update, process_token, copies, error, link.channel_id)


def set_broker(tx: Transaction, link: Link, url: str) -> Link:
    """Make the channel use this broker, and no other transport."""
    if url != link.broker:
        tx.run("UPDATE links SET broker = ? WHERE channel_id = ?", url, link.channel_id)
        tx.run(
            "INSERT INTO fleets (channel_id) VALUES (?) ON CONFLICT DO UPDATE SET life = ''", link.channel_id
        )
        tx.notify(outbox.TOPIC)
        daemon_state.request(tx)
    return link._replace(broker=url)


def has_settled(tx: Transaction, link: Link) -> bool:
    """Return whether the daemon has connected and read the rosters, or knows why it cannot."""
    query = "SELECT copies OR trouble != '' FROM fleets WHERE channel_id = ? AND life != '' AND alive(life)"
    return bool(tx.value(query, link.channel_id))


def save_file_error(tx: Transaction, link: Link, error: str) -> None:
    """Store why files cannot cross the broker, or an empty text if they can."""
    update = "UPDATE fleets SET file_trouble = ?1 WHERE channel_id = ?2 AND file_trouble != ?1"
    tx.run(update, error, link.channel_id)


def connection(tx: Transaction, link: Link) -> tuple[bool, str]:
    """Return whether the broker is carrying the channel, and a sentence that says so."""
    shown = broker.parse_url(str(link.broker)).shown
    query = (
        "SELECT copies, trouble, file_trouble FROM fleets WHERE channel_id = ? AND life != '' AND alive(life)"
    )
    match tx.one(query, link.channel_id):
        case None if not daemon_state.pid(tx):
            return False, (
                f"Not connected to {shown}: the background process is not running. "
                f"`tenfour join {link.name}` starts it."
            )
        case (_, error, _) if error:
            return False, f"Mail waits here, since {shown} is not carrying it. {error}"
        case (copies, _, error) if copies and error:
            return True, f"Connected to {shown}, which carries mail but no files. {error}"
        case (copies, _, _) if copies:
            return True, f"Connected to {shown}, which keeps {copies} {'copy' if copies == 1 else 'copies'}."
    return False, f"Connecting to {shown}. If this lasts, see {log_file.NAME} in the home."


def peers(tx: Transaction, link: Link) -> list[Peer]:
    is_connected, _ = connection(tx, link)
    found = [
        machines.as_peer(
            tx, link.channel_id, key, "broker" if is_connected and machines.is_online(tx, key) else "offline"
        )
        for key in machines.in_channel(tx, link.channel_id)
    ]
    return sorted(found, key=lambda peer: peer.machine)


def status(tx: Transaction, link: Link) -> LinkStatus:
    note = f"{connection(tx, link)[1]} {pairing.why_waiting(tx, link)}".strip()
    return LinkStatus(f"#{link.name}", note, peers(tx, link))


def diagnosis(tx: Transaction, link: Link) -> tuple[bool, list[str]]:
    """Return whether the link works, and lines that explain its state."""
    (is_connected, description), waiting = connection(tx, link), pairing.why_waiting(tx, link)
    known = peers(tx, link)
    present = sum(peer.path == "broker" for peer in known)
    lines = [description, waiting]
    if is_connected and not waiting:
        lines.append(
            f"Other machines online: {present} of {len(known)}."
            if known
            else "Nobody else is there. The others need the same name, the same secret and the same broker."
        )
    return bool(present and not waiting), lines
