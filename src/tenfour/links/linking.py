"""What the commands do to link a channel: open the link, wait for peers, make a ticket, and report.

Every command imports this module, so it imports the rest of the package only inside its functions.
"""

from collections.abc import Iterator
from importlib.util import find_spec
from typing import TYPE_CHECKING

from tenfour.config import log_file, names
from tenfour.core.agents import machines
from tenfour.core.caller import Caller
from tenfour.core.daemon_control import TIMEOUT, ensure_running
from tenfour.core.mail import channels, outbox
from tenfour.core.projects import project_lookup
from tenfour.core.records import LinkStatus
from tenfour.errors import Invalid, Refused, TenfourError
from tenfour.store.database import Transaction

if TYPE_CHECKING:
    from tenfour.links.membership import Link
    from tenfour.links.p2p.tickets import Ticket

LOOK_SECONDS = 3.0
INVITED_SECONDS = 10.0  # A ticket shows that some machine is there, so the wait is longer.


def default_secret(caller: Caller, channel: str, secret: str | None) -> str | None:
    """Return the secret from the environment, unless it would publish a channel that is local so far."""
    if not secret:
        return None
    from tenfour.links import membership

    name = names.validate(channel, "#")
    with caller.hub.read() as tx:
        is_for_project = name.lower().partition(".")[0] == project_lookup.CHANNEL
        if is_for_project and not any(link.name == name for link in membership.active_links(tx)):
            return None
        if not membership.would_publish(tx, name, secret):
            return secret
    caller.callbacks.tell(
        f"#{name} stays on this machine: TENFOUR_SECRET does not link a channel that already exists. "
        f"To link it, run `tenfour invite {name}`, or give the secret with -s."
    )
    return None


def open_link(
    caller: Caller,
    channel: str,
    secret: str | None,
    *,
    created: bool = False,
    approval: bool = False,
    ticket: "Ticket | None" = None,
    broker: str | None = None,
) -> "Link":
    """Join a channel and link it. If the secret or the broker is None, the channel keeps the one it has."""
    from tenfour.links import crypto, membership, pairing
    from tenfour.links.nats import broker_state
    from tenfour.links.p2p import peer_state

    caller.require_local("Giving a secret or a broker")
    if caller.is_guest:
        raise Refused("Others can speak in this session, so it cannot link a channel. Use your own terminal.")
    name = names.validate(channel, "#")
    with caller.hub.read() as tx:
        # When it is joined, `here` can only be another machine's channel of that name.
        channels.require_linkable(tx, name, by=caller if created else None)
        known = next(
            (link for link in membership.active_links(tx) if names.fold(link.name) == names.fold(name)), None
        )
    if secret is None:
        if not known:
            raise Invalid("A channel on a broker needs a secret. Give -s SECRET, the same on every machine.")
        secret = known.secret
    if broker is None and not (known and known.broker) and not find_spec("iroh"):
        raise Invalid("Links need iroh, built for Linux (x86-64, ARM64), Apple silicon and Windows (x86-64).")
    root = crypto.stretch_secret(name, secret)  # Slow on purpose, and so outside the write lock.
    if broker is not None and (not known or known.root == root):  # A wrong secret must make no streams.
        broker = _checked_broker(caller, broker, root)
    with caller.hub.write() as tx:
        address = channels.join(tx, caller.agent_id, name)
        pairing.abandon_old_secret(tx, str(address.channel_id), root)
        link = membership.link_channel(
            tx, address, secret, root, created=created, owner=ticket and ticket.owner
        )
        if broker:
            link = broker_state.set_broker(tx, link, broker)
        if approval:
            pairing.require_approval(tx, link)
        if ticket:
            peer_state.save_ticket(tx, link.channel_id, ticket)
    if weakness := crypto.weak_secret_warning(name, secret):
        caller.callbacks.tell(weakness)
    ensure_running(caller)
    return link


def _checked_broker(caller: Caller, url: str, root: bytes) -> str:
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    from tenfour.links.nats import broker

    if (address := broker.parse_url(url)).name:
        raise Invalid("A channel's broker has nothing after its port. Write nats://HOST:PORT.")
    broker.require_library()
    from tenfour.links.nats import jetstream

    url = ",".join(address.servers)
    with ThreadPoolExecutor() as thread:  # The caller's thread may have an event loop running.
        thread.submit(asyncio.run, jetstream.check_broker(url, root, caller.hub.settings)).result()
    return url


def look_for_peers(caller: Caller, link: "Link", *, invited: bool) -> None:
    """Wait a moment for other machines, so that the next command can already name a remote agent."""
    if link.broker:
        _wait_for_broker(caller, link)
    else:
        _wait_for_peers(caller, link, INVITED_SECONDS if invited else LOOK_SECONDS)


def _wait_for_broker(caller: Caller, link: "Link") -> None:
    from tenfour.links import membership, pairing
    from tenfour.links.nats import broker_state

    def is_answered(tx: Transaction) -> bool:
        now = membership.get(tx, link.channel_id)
        return bool(not pairing.why_waiting(tx, now) or pairing.own_code(tx, now))

    caller.hub.wait(
        broker_state.TOPIC, lambda tx: broker_state.has_settled(tx, link), TIMEOUT, caller.interrupt
    )
    caller.hub.wait(machines.TOPIC, is_answered, LOOK_SECONDS, caller.interrupt)
    with caller.hub.read() as tx:
        caller.callbacks.tell(broker_state.status(tx, membership.get(tx, link.channel_id)).note)


def _wait_for_peers(caller: Caller, link: "Link", seconds: float) -> None:
    from tenfour.links import pairing
    from tenfour.links.p2p import peer_state

    def reached(tx: Transaction) -> list[str]:
        return [peer.machine for peer in peer_state.peers(tx, link.channel_id) if peer.rtt_ms is not None]

    def is_answered(tx: Transaction) -> bool:
        """Return whether a peer that was reached has sent its roster, or a pairing code."""
        return bool(not reached(tx) or machines.in_channel(tx, link.channel_id) or pairing.own_code(tx, link))

    def outcome(tx: Transaction) -> str:
        if found := reached(tx):
            return pairing.why_waiting(tx, link) or f"Linked to {', '.join(found)}."
        return " ".join(peer_state.obstacles(tx, link)) if peer_state.load_report(tx) else ""

    caller.hub.wait(peer_state.TOPIC, outcome, seconds, caller.interrupt)
    caller.hub.wait(machines.TOPIC, is_answered, LOOK_SECONDS, caller.interrupt)
    with caller.hub.read() as tx:
        found = outcome(tx)
    caller.callbacks.tell(
        found
        or "No other machine has answered yet. The search goes on, and `tenfour doctor` shows its state."
    )


def ticket_for(caller: Caller, link: "Link") -> "Ticket":
    """Return a ticket for the channel, once the daemon has opened its endpoint."""
    from tenfour.links.p2p import peer_state
    from tenfour.links.p2p.tickets import Ticket

    hub = caller.hub
    if not (address := hub.wait(peer_state.TOPIC, peer_state.own_address, TIMEOUT, caller.interrupt)):
        raise TenfourError(f"The link did not open. See {hub.store.home / log_file.NAME}.")
    with hub.read() as tx:
        relays = peer_state.relays(tx, link.channel_id, hub.settings["network.relays"])
    if relays:  # A ticket works best if it names this machine's relay, so wait a moment for that.
        hub.wait(
            peer_state.TOPIC,
            lambda tx: (peer_state.own_address(tx) or address).relay,
            LOOK_SECONDS,
            caller.interrupt,
        )
    with hub.read() as tx:
        return Ticket(link.name, link.secret, link.owner, relays, peer_state.own_address(tx) or address)


def has_links(tx: Transaction, *, brokered: bool) -> bool:
    """Return whether any link should be up through a broker or, without `brokered`, from peer to peer."""
    if not outbox.has_links(tx):
        return False
    from tenfour.links import membership

    return bool(membership.open_links(tx, brokered=brokered))


def statuses(tx: Transaction) -> Iterator[LinkStatus]:
    if outbox.has_links(tx):
        from tenfour.links import membership
        from tenfour.links.nats import broker_state
        from tenfour.links.p2p import peer_state

        yield from (
            (broker_state if link.broker else peer_state).status(tx, link)
            for link in membership.active_links(tx)
        )
