"""Linking channels to other machines. What loads cryptography is imported only once there is a link."""

from collections.abc import Iterator
from importlib.util import find_spec
from typing import TYPE_CHECKING

from tenfour.api.background import SECONDS, summon
from tenfour.api.caller import Caller
from tenfour.core import background, channels, crossing, machines, names
from tenfour.core.records import LinkStatus
from tenfour.errors import Invalid, Refused, TenfourError
from tenfour.store.database import Transaction

if TYPE_CHECKING:
    from tenfour.links.membership import Link
    from tenfour.links.p2p.tickets import Ticket

LOOK_SECONDS = 3.0


def open_link(
    caller: Caller,
    channel: str,
    secret: str,
    *,
    created: bool = False,
    approval: bool = False,
    ticket: "Ticket | None" = None,
) -> "Link":
    from tenfour.links import membership, pairing, secrets
    from tenfour.links.p2p import book

    caller.require_local("Giving a secret")
    if caller.is_guest:
        raise Refused("Others can speak in this session, so it cannot link a channel. Use your own terminal.")
    if not find_spec("iroh"):
        raise Invalid("Links need iroh, which is built for Linux on x86-64 and ARM64, and for Apple silicon.")
    name = names.checked(channel, "#")
    root = secrets.stretch(name, secret)  # Slow on purpose, and so outside the write lock.
    with caller.hub.write() as tx:
        address = channels.join(tx, caller.agent_id, name)
        link = membership.link(tx, address, secret, root, created=created, owner=ticket and ticket.owner)
        if approval:
            pairing.require(tx, link)
        if ticket:
            book.accept(tx, link.channel_id, ticket)
    if weakness := secrets.weakness(name, secret):
        caller.tell(weakness)
    summon(caller)
    return link


def look_for_peers(caller: Caller, link: "Link") -> None:
    """A short wait, so that the next command can already name an agent elsewhere."""
    from tenfour.links import pairing
    from tenfour.links.p2p import book, diagnosis

    def reached(tx: Transaction) -> list[str]:
        return [peer.machine for peer in book.peers(tx, link.channel_id) if peer.rtt_ms is not None]

    def is_answered(tx: Transaction) -> bool:
        """A peer is reached a moment before it says who is there, or that approval is needed."""
        return bool(not reached(tx) or machines.in_channel(tx, link.channel_id) or pairing.own_code(tx, link))

    def news(tx: Transaction) -> str:
        if found := reached(tx):
            return pairing.note(tx, link) or f"Linked to {', '.join(found)}."
        return " ".join(diagnosis.obstacles(tx, link)) if book.report(tx) else ""

    caller.hub.wait(book.TOPIC, news, LOOK_SECONDS, caller.interrupt)
    caller.hub.wait(machines.TOPIC, is_answered, LOOK_SECONDS, caller.interrupt)
    with caller.hub.read() as tx:
        found = news(tx)
    caller.tell(
        found
        or "No other machine has answered yet. The search goes on, and `tenfour doctor` says how it stands."
    )


def ticket_for(caller: Caller, link: "Link") -> "Ticket":
    from tenfour.links.p2p import book
    from tenfour.links.p2p.tickets import Ticket

    hub = caller.hub
    if not (card := hub.wait(book.TOPIC, book.own_card, SECONDS, caller.interrupt)):
        raise TenfourError(f"The link did not open. See {hub.store.home / background.LOG}.")
    with hub.read() as tx:
        relays = book.relays(tx, link.channel_id, hub.settings["network.relays"])
    if relays:  # A ticket is better for naming our relay, and still of use without.
        hub.wait(book.TOPIC, lambda tx: (book.own_card(tx) or card).relay, LOOK_SECONDS, caller.interrupt)
    with hub.read() as tx:
        return Ticket(link.name, link.secret, link.owner, relays, book.own_card(tx) or card)


def statuses(tx: Transaction) -> Iterator[LinkStatus]:
    if crossing.is_linked(tx):
        from tenfour.links import pairing
        from tenfour.links.p2p import book

        for link in book.open_links(tx):
            note = pairing.note(tx, link) if background.pid(tx) else "The background process is not running."
            yield LinkStatus(f"#{link.name}", note, book.peers(tx, link.channel_id))
