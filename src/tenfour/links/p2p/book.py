"""What is stored of links: remembered peers, and the background process's report for other processes."""

import json
from dataclasses import asdict, dataclass, field
from typing import NamedTuple

from tenfour.core import machines
from tenfour.core.records import PathKind, Peer
from tenfour.links import identity, membership
from tenfour.links.p2p import cards
from tenfour.links.p2p.cards import Card
from tenfour.links.p2p.tickets import Ticket
from tenfour.store.database import Transaction

TOPIC = "peers"
"""Rings when the report, or the set of connected peers, has changed."""
REMEMBERED = 128


@dataclass
class Report:
    """The endpoint, as it last was."""

    port: int = 0
    card: str = ""
    relays: dict[str, bool | None] = field(default_factory=dict)
    """Whether each has answered. None is too soon to say."""
    lan: bool = False
    strangers: int = 0
    """Machines that were reached, and that proved no secret."""
    trouble: str = ""


class Contact(NamedTuple):
    """A connection, as it is now."""

    card: Card
    channel_ids: set[str]
    path: PathKind
    rtt_ms: float | None


def report(tx: Transaction, *, live: bool = True) -> Report | None:
    stored = tx.value("SELECT report FROM link_endpoint WHERE NOT ? OR alive(life)", live)
    return Report(**json.loads(stored)) if stored else None


def own_card(tx: Transaction) -> Card | None:
    current = report(tx)
    return cards.decode(current.card.encode()) if current else None


def publish(tx: Transaction, life: str, current: Report, contacts: list[Contact]) -> None:
    tx.run("REPLACE INTO link_endpoint VALUES (1, ?, ?)", life, json.dumps(asdict(current)))
    tx.run("UPDATE link_peers SET path = 'offline', rtt_ms = NULL WHERE path != 'offline'")
    for card, channel_ids, path, rtt_ms in contacts:
        machines.note_heard(tx, card.key)
        for channel_id in channel_ids:
            remember(tx, channel_id, card, path, rtt_ms)
    tx.rings.add(TOPIC)


def remember(
    tx: Transaction, channel_id: str, card: Card, path: PathKind = "offline", rtt_ms: float | None = None
) -> None:
    row = (channel_id, card.key, cards.encode(card), tx.now, path, rtt_ms)
    tx.run("REPLACE INTO link_peers VALUES (?, ?, ?, ?, ?, ?)", *row)


def remembered(tx: Transaction, channel_id: str) -> list[Card]:
    """Those met most recently."""
    latest = "SELECT card FROM link_peers WHERE channel_id = ? ORDER BY met DESC LIMIT ?"
    return [cards.decode(stored) for stored in tx.column(latest, channel_id, REMEMBERED)]


def forget_older_than(tx: Transaction, seconds: float) -> None:
    """But for each channel's latest, which may be the only way back to it."""
    tx.run(
        """DELETE FROM link_peers AS peer WHERE met < ?
           AND met < (SELECT max(met) FROM link_peers WHERE channel_id = peer.channel_id)""",
        tx.now - seconds,
    )


def accept(tx: Transaction, channel_id: str, ticket: Ticket) -> None:
    if ticket.card.key != identity.mine(tx).key:
        remember(tx, channel_id, ticket.card)
    for relay in ticket.relays:
        tx.run("INSERT OR IGNORE INTO link_relays VALUES (?, ?)", channel_id, relay)


def relays(tx: Transaction, channel_id: str, configured: list[str]) -> list[str]:
    """A ticket adds its own, unless this machine is to use none."""
    invited = tx.column("SELECT relay FROM link_relays WHERE channel_id = ?", channel_id)
    return list(dict.fromkeys(configured + invited)) if configured else []


def _connected(
    tx: Transaction, channel_id: str, *, admitted: bool
) -> dict[str, tuple[PathKind, float | None]]:
    link = membership.current(tx, channel_id)
    query = "SELECT key, path, rtt_ms FROM link_peers WHERE channel_id = ? AND path != 'offline'"
    rows = tx.all(query, channel_id) if report(tx) else []
    return {key: (path, rtt_ms) for key, path, rtt_ms in rows if membership.admits(tx, link, key) == admitted}


def outsiders(tx: Transaction, channel_id: str) -> list[str]:
    """The labels of those that are connected and know the secret, but are not admitted."""
    return sorted(machines.label(tx, key) for key in _connected(tx, channel_id, admitted=False))


def peers(tx: Transaction, channel_id: str) -> list[Peer]:
    """A machine that is only heard of through others is offline here, though mail may reach it."""
    connected = _connected(tx, channel_id, admitted=True)
    found = [
        machines.as_peer(tx, channel_id, key, *connected.get(key, ("offline", None)))
        for key in {*machines.in_channel(tx, channel_id), *connected}
    ]
    return sorted(found, key=lambda peer: peer.machine)
