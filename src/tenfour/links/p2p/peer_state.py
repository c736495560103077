"""What the peer-to-peer service stores: the peers that it has met, and the state of its endpoint.

`status` and `doctor` read this from other processes, and explain from it why a channel has no peers.
"""

import json
from dataclasses import asdict, dataclass, field, fields
from typing import Literal, NamedTuple

from tenfour.config import log_file
from tenfour.core.agents import machines
from tenfour.core.home_wide import daemon_state
from tenfour.core.records import LinkStatus, PathKind, Peer
from tenfour.links import crypto, membership, pairing
from tenfour.links.membership import Link
from tenfour.links.p2p import peer_addresses
from tenfour.links.p2p.peer_addresses import PeerAddress
from tenfour.links.p2p.tickets import Ticket
from tenfour.store.database import Transaction

TOPIC = "peers"
"""Notified when the report, or the set of connected peers, has changed."""
MAX_REMEMBERED = 128


@dataclass
class EndpointReport:
    """The latest state of this machine's endpoint."""

    port: int = 0
    address: str = ""
    relays: dict[str, bool | None] = field(default_factory=dict)
    """Whether each relay has answered, or None if it is too soon to say."""
    lan: bool = False
    unproved_peers: int = 0
    """How many machines were reached but proved no secret."""
    lan_error: str = ""
    dht: Literal["off", "not_asked_for", "not_installed", "unlisted", "listed"] = "off"


_STORED_NAMES = {"address": "card", "unproved_peers": "strangers", "lan_error": "trouble"}
"""The fields of a report that have another name in the stored JSON."""


class ConnectedPeer(NamedTuple):
    """A peer that is connected now, and the channels whose secret it has proved."""

    address: PeerAddress
    channel_ids: set[str]
    path: PathKind
    rtt_ms: float | None


def load_report(tx: Transaction, *, live: bool = True) -> EndpointReport | None:
    """Return the daemon's report. With `live=False`, that of a daemon which has ended counts too."""
    text = tx.value("SELECT report FROM link_endpoint WHERE NOT ? OR alive(life)", live)
    if not text:
        return None
    stored = json.loads(text)
    names = {_STORED_NAMES.get(each.name, each.name): each.name for each in fields(EndpointReport)}
    return EndpointReport(**{names[key]: value for key, value in stored.items()})


def own_address(tx: Transaction) -> PeerAddress | None:
    current = load_report(tx)
    return peer_addresses.decode(current.address.encode()) if current else None


def save_report(
    tx: Transaction, process_token: str, current: EndpointReport, connected: list[ConnectedPeer]
) -> None:
    """Store the endpoint's state, and which peers are connected."""
    stored = {_STORED_NAMES.get(name, name): value for name, value in asdict(current).items()}
    tx.run("REPLACE INTO link_endpoint VALUES (1, ?, ?)", process_token, json.dumps(stored))
    tx.run("UPDATE link_peers SET path = 'offline', rtt_ms = NULL WHERE path != 'offline'")
    for address, channel_ids, path, rtt_ms in connected:
        machines.mark_heard(tx, address.key)
        for channel_id in channel_ids:
            remember(tx, channel_id, address, path=path, rtt_ms=rtt_ms)
    tx.notify(TOPIC)


def remember(
    tx: Transaction,
    channel_id: str,
    address: PeerAddress,
    *,
    path: PathKind = "offline",
    rtt_ms: float | None = None,
) -> None:
    row = (channel_id, address.key, peer_addresses.encode(address), tx.now, path, rtt_ms)
    tx.run("REPLACE INTO link_peers VALUES (?, ?, ?, ?, ?, ?)", *row)


def remembered(tx: Transaction, channel_id: str) -> list[PeerAddress]:
    """Return the addresses of the channel's peers, with the most recently met first."""
    latest = "SELECT card FROM link_peers WHERE channel_id = ? ORDER BY met DESC LIMIT ?"
    return [peer_addresses.decode(stored) for stored in tx.column(latest, channel_id, MAX_REMEMBERED)]


def forget_older_than(tx: Transaction, seconds: float) -> None:
    """Forget old peers, except each channel's latest, which may be the only way back to it."""
    tx.run(
        """DELETE FROM link_peers AS peer WHERE met < ?
           AND met < (SELECT max(met) FROM link_peers WHERE channel_id = peer.channel_id)""",
        tx.now - seconds,
    )


def save_ticket(tx: Transaction, channel_id: str, ticket: Ticket) -> None:
    """Remember the address and the relays that a ticket gives."""
    if ticket.address.key != crypto.own_identity(tx).key:
        remember(tx, channel_id, ticket.address)
    for relay in ticket.relays:
        tx.run("INSERT OR IGNORE INTO link_relays VALUES (?, ?)", channel_id, relay)


def relays(tx: Transaction, channel_id: str, configured: list[str]) -> list[str]:
    """Return the configured relays and those from the channel's tickets, or none if none is configured."""
    from_tickets = tx.column("SELECT relay FROM link_relays WHERE channel_id = ?", channel_id)
    return list(dict.fromkeys(configured + from_tickets)) if configured else []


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
    """Return the labels of the connected machines that know the secret but are not admitted."""
    return sorted(machines.label(tx, key) for key in _connected(tx, channel_id, admitted=False))


def peers(tx: Transaction, channel_id: str) -> list[Peer]:
    """List the channel's other machines. One that is reached only through others is shown as offline."""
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
    """Return whether the link works, and lines that explain its state."""
    found = [f"{peer.machine} ({peer.path})" for peer in peers(tx, link.channel_id) if peer.path != "offline"]
    waiting = pairing.why_waiting(tx, link)
    if found:
        lines = [f"linked to {', '.join(found)}", waiting]
    elif unadmitted := unadmitted_peers(tx, link.channel_id):
        not_admitted = f"Not approved, or revoked: {', '.join(unadmitted)}. See `tenfour pairing list`."
        lines = ["no member is connected", waiting, not_admitted]
    else:
        lines = ["no other machine is connected", waiting, *(obstacles(tx, link) or _guesses(tx, link))]
    return bool(found and not waiting), lines


def obstacles(tx: Transaction, link: Link) -> list[str]:
    """List the known reasons why this machine cannot reach any other."""
    if not (report := load_report(tx)):
        return [
            "The background process is not holding the link. "
            f"`tenfour join {link.name}` starts it, and {log_file.NAME} in the home shows any error."
        ]
    found = []
    if report.relays and all(answered is False for answered in report.relays.values()):
        found.append(
            f"No relay answers ({', '.join(report.relays)}). Check the network and any firewall, "
            "or set network.relays to one that both machines can reach."
        )
    if report.lan_error:
        found.append(f"mDNS could not start ({report.lan_error}). Use a relay or a ticket.")
    if report.dht == "not_installed":
        found.append(
            'network.dht needs an extra. Install Tenfour again, in a clone: pipx install --force ".[dht]"'
        )
    has_no_dht = report.dht in ("off", "not_asked_for")
    if has_no_dht and not (report.relays or report.lan or remembered(tx, link.channel_id)):
        found.append(
            "network.relays is empty and network.lan is off, so only a ticket can join machines. "
            f"Run `tenfour invite {link.name}` on one, and `tenfour join TICKET` on the other."
        )
    return found


_DHT_GUESSES = {
    "listed": "This machine is listed in the DHT. The other needs the `dht` extra, this name and this "
    "secret. If both are behind NATs that change ports, they need a relay in common.",
    "unlisted": "No node of the DHT has answered. If that lasts for a minute, check network.dht, "
    "and that UDP can leave this network.",
    "not_asked_for": 'The DHT is off. To use it, put dht = ["public"] under [network] on both machines.',
}


def _guesses(tx: Transaction, link: Link) -> list[str]:
    """List likely causes when nothing is known to be wrong. A wrong secret looks like an empty channel."""
    report = load_report(tx) or EndpointReport()
    found = []
    if known := [peer.machine for peer in peers(tx, link.channel_id)]:
        found.append(
            f"No answer from {', '.join(known)}: each is off, stopped or out of reach. Mail waits for them."
        )
    elif remembered(tx, link.channel_id):
        found.append("No member answers at the addresses that are known here. Ask one for a new ticket.")
    if report.unproved_peers:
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
    if report.dht in _DHT_GUESSES:
        found.append(_DHT_GUESSES[report.dht])
    if report.lan and not report.unproved_peers:
        found.append(
            "Nobody answers on the local network. Guest Wi-Fi, VPNs and containers often block mDNS."
        )
    return found
