"""What is stored of links: remembered peers, and the background process's report for other processes.

Why a linked channel has nobody in it, and what to do about that.
"""

import json
from dataclasses import asdict, dataclass, field
from typing import NamedTuple

from tenfour.config import log_file
from tenfour.core.agents import machines
from tenfour.core.common import daemon_state
from tenfour.core.common.records import LinkStatus, PathKind, Peer
from tenfour.links import crypto, membership, pairing
from tenfour.links.membership import Link
from tenfour.links.p2p import peer_addresses
from tenfour.links.p2p.peer_addresses import PeerAddress
from tenfour.links.p2p.tickets import Ticket
from tenfour.store.database import Transaction

TOPIC = "peers"
"""Rings when the report, or the set of connected peers, has changed."""
MAX_REMEMBERED = 128


@dataclass
class EndpointReport:
    """The endpoint, as it last was."""

    port: int = 0
    card: str = ""
    relays: dict[str, bool | None] = field(default_factory=dict)
    """Whether each has answered. None is too soon to say."""
    lan: bool = False
    strangers: int = 0
    """Machines that were reached, and that proved no secret."""
    trouble: str = ""


class ConnectedPeer(NamedTuple):
    """A connection, as it is now."""

    card: PeerAddress
    channel_ids: set[str]
    path: PathKind
    rtt_ms: float | None


def load_report(tx: Transaction, *, live: bool = True) -> EndpointReport | None:
    stored = tx.value("SELECT report FROM link_endpoint WHERE NOT ? OR alive(life)", live)
    return EndpointReport(**json.loads(stored)) if stored else None


def own_address(tx: Transaction) -> PeerAddress | None:
    current = load_report(tx)
    return peer_addresses.decode(current.card.encode()) if current else None


def save_report(tx: Transaction, life: str, current: EndpointReport, contacts: list[ConnectedPeer]) -> None:
    tx.run("REPLACE INTO link_endpoint VALUES (1, ?, ?)", life, json.dumps(asdict(current)))
    tx.run("UPDATE link_peers SET path = 'offline', rtt_ms = NULL WHERE path != 'offline'")
    for card, channel_ids, path, rtt_ms in contacts:
        machines.mark_heard(tx, card.key)
        for channel_id in channel_ids:
            remember(tx, channel_id, card, path, rtt_ms)
    tx.notify(TOPIC)


def remember(
    tx: Transaction,
    channel_id: str,
    card: PeerAddress,
    path: PathKind = "offline",
    rtt_ms: float | None = None,
) -> None:
    row = (channel_id, card.key, peer_addresses.encode(card), tx.now, path, rtt_ms)
    tx.run("REPLACE INTO link_peers VALUES (?, ?, ?, ?, ?, ?)", *row)


def remembered(tx: Transaction, channel_id: str) -> list[PeerAddress]:
    """Those met most recently."""
    latest = "SELECT card FROM link_peers WHERE channel_id = ? ORDER BY met DESC LIMIT ?"
    return [peer_addresses.decode(stored) for stored in tx.column(latest, channel_id, MAX_REMEMBERED)]


def forget_older_than(tx: Transaction, seconds: float) -> None:
    """But for each channel's latest, which may be the only way back to it."""
    tx.run(
        """DELETE FROM link_peers AS peer WHERE met < ?
           AND met < (SELECT max(met) FROM link_peers WHERE channel_id = peer.channel_id)""",
        tx.now - seconds,
    )


def save_ticket(tx: Transaction, channel_id: str, ticket: Ticket) -> None:
    if ticket.card.key != crypto.own_identity(tx).key:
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
    link = membership.get(tx, channel_id)
    query = "SELECT key, path, rtt_ms FROM link_peers WHERE channel_id = ? AND path != 'offline'"
    rows = tx.all(query, channel_id) if load_report(tx) else []
    return {
        key: (path, rtt_ms) for key, path, rtt_ms in rows if membership.is_admitted(tx, link, key) == admitted
    }


def unadmitted_peers(tx: Transaction, channel_id: str) -> list[str]:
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


def status(tx: Transaction, link: Link) -> LinkStatus:
    stopped = "The background process is not running. The next send, read or join starts it."
    note = pairing.why_waiting(tx, link) if daemon_state.pid(tx) else stopped
    return LinkStatus(f"#{link.name}", note, peers(tx, link.channel_id))


def diagnosis(tx: Transaction, link: Link) -> tuple[bool, list[str]]:
    """Whether all is well, and the reasons."""
    found = [f"{peer.machine} ({peer.path})" for peer in peers(tx, link.channel_id) if peer.path != "offline"]
    waiting = pairing.why_waiting(tx, link)
    if found:
        lines = [f"linked to {', '.join(found)}", waiting]
    elif outsiders := unadmitted_peers(tx, link.channel_id):
        kept_out = f"Not approved, or revoked: {', '.join(outsiders)}. See `tenfour pairing list`."
        lines = ["no member is connected", waiting, kept_out]
    else:
        lines = ["no other machine is connected", waiting, *(obstacles(tx, link) or _guesses(tx, link))]
    return bool(found and not waiting), lines


def obstacles(tx: Transaction, link: Link) -> list[str]:
    """What is known to stand between this machine and any other."""
    if not (report := load_report(tx)):
        return [
            "The background process is not holding the link. "
            f"`tenfour join {link.name}` starts it, and {log_file.NAME} in the home shows any fault."
        ]
    found = []
    if report.relays and all(answered is False for answered in report.relays.values()):
        found.append(
            f"No relay answers ({', '.join(report.relays)}). Check the network and any firewall, "
            "or set network.relays to one that both machines can reach."
        )
    if report.trouble:
        found.append(f"mDNS could not start ({report.trouble}). Use a relay or a ticket.")
    if not (report.relays or report.lan or remembered(tx, link.channel_id)):
        found.append(
            "network.relays is empty and network.lan is off, so only a ticket can join machines. "
            f"Run `tenfour invite {link.name}` on one, and `tenfour join TICKET` on the other."
        )
    return found


def _guesses(tx: Transaction, link: Link) -> list[str]:
    """For when nothing is known to be wrong. A wrong secret looks just like an empty channel."""
    report = load_report(tx) or EndpointReport()
    found = []
    if known := [peer.machine for peer in peers(tx, link.channel_id)]:
        found.append(
            f"No answer from {', '.join(known)}: each is off, stopped or out of reach. Mail waits for them."
        )
    elif remembered(tx, link.channel_id):
        found.append("No member answers at the addresses that are known here. Ask one for a new ticket.")
    if report.strangers:
        found.append("A machine was reached that shares no channel with this one: its secret may differ.")
    if answering := [relay for relay, answered in report.relays.items() if answered]:
        found.append(
            f"Nobody else with this name and secret is at {', '.join(answering)}. "
            "The other machine needs the same name, one of these relays, "
            "and the same secret, in the same letter case."
        )
    elif None in report.relays.values():
        found.append("No relay has answered yet. Ask again in ten seconds.")
    elif not report.relays:
        found.append("No relay is set, so one machine must be able to reach the other directly, by UDP.")
    if report.lan and not report.strangers:
        found.append(
            "Nobody answers on the local network. Guest Wi-Fi, VPNs and containers often block mDNS."
        )
    return found
