"""Operations on channels.

Operations on other machines: who may join a channel, and whose mail is trusted.
"""

from datetime import datetime

from tenfour.api.declare import Operations, operation
from tenfour.config import names
from tenfour.core.agents import machines
from tenfour.core.common import daemon_state
from tenfour.core.common.records import Channel, Invitation, to_datetime
from tenfour.core.mail import channels, deliveries, outbox
from tenfour.errors import Invalid, NotFound
from tenfour.links import linking
from tenfour.render import record_text, text
from tenfour.store.database import Transaction
from tenfour.structs import Struct


class ChannelOperations(Operations):
    @operation("agent", nothing="There are no channels. `tenfour join NAME` makes one.")
    def channels(self, channel: str | None = None) -> list[Channel]:
        """List the channels and their members.

        channel: Only this one.
        """
        with self._hub.read() as tx:
            if channel:
                return [channels.view(tx, self._me, channels.find(tx, channel))]
            return channels.list_all(tx, self._me)

    @operation("agent")
    def create(
        self, channel: str, *, secret: str | None = None, approval: bool = False, nats: str | None = None
    ) -> Channel:
        """Make a channel, unless it exists, and join it. With a secret, other machines can join it too.

        channel: Its name, with or without the #.
        secret: Link it to other machines. `-` reads standard input; TENFOUR_SECRET serves a new channel.
        approval: Let a machine in only once you approve it, with `tenfour pairing approve`.
        nats: Cross through the NATS broker at this URL, and not from peer to peer.
        """
        if secret is not None or nats is not None:
            linking.open_link(self._caller, channel, secret, created=True, approval=approval, broker=nats)
        elif approval:
            raise Invalid("Approval is for a linked channel. Give a secret too.")
        return self._enter(channel)

    @operation("agent")
    def join(self, channel: str, *, secret: str | None = None, nats: str | None = None) -> Channel:
        """Join a channel, making it if need be. Its recent posts arrive as unread mail.

        channel: Its name, with or without the #; or CHANNEL:SECRET; or a ticket from `tenfour invite`.
        secret: Link it to other machines. `-` reads standard input; TENFOUR_SECRET serves a new channel.
        nats: Cross through the NATS broker at this URL, and not from peer to peer.
        """
        ticket = None
        if names.is_ticket(channel):
            from tenfour.links.p2p import tickets

            if secret is not None:
                raise Invalid("A ticket holds its channel's secret. Give the ticket alone.")
            ticket = tickets.parse(channel)
            channel, secret = ticket.channel, ticket.secret
        elif ":" in channel:
            if secret is not None:
                raise Invalid("Give the secret once: after the colon, or with -s.")
            channel, _, secret = channel.partition(":")
        if secret is not None or nats is not None:
            link = linking.open_link(self._caller, channel, secret, ticket=ticket, broker=nats)
            linking.look_for_peers(self._caller, link, invited=ticket is not None)
        return self._enter(channel)

    @operation("local")
    def invite(self, channel: str) -> Invitation:
        """Print a ticket with which another machine can join. A local channel gets a strong secret.

        channel: Its name, with or without the #.
        """
        from tenfour.links import crypto, membership

        with self._hub.write() as tx:
            link = membership.find(tx, channels.join(tx, self._me, channel).channel_id)
        if link and link.broker:
            raise Invalid(
                f"#{link.name} is on a broker, for which there are no tickets. "
                f"On the other machine, run `tenfour join {link.name} -s SECRET --nats URL`."
            )
        link = linking.open_link(
            self._caller, channel, link.secret if link else crypto.generate_secret(), created=not link
        )
        ticket = linking.ticket_for(self._caller, link)
        self._caller.tell(
            "On the other machine, run `tenfour join TICKET`. It holds the secret: send it privately."
        )
        return Invitation(f"#{link.name}", str(ticket))

    @operation("agent")
    def leave(self, channel: str) -> Channel:
        """Leave a channel. Unread posts stay in your inbox. A link closes with its last member here.

        channel: Its name, with or without the #.
        """
        with self._hub.write() as tx:
            found = channels.find(tx, channel)
            channels.leave(tx, self._me, found)
            return channels.view(tx, self._me, found)

    def _enter(self, channel: str) -> Channel:
        with self._hub.write() as tx:
            address = channels.join(tx, self._me, channel)
            joined = channels.view(tx, self._me, address)
            if joined.linked:
                daemon_state.request(tx)
            has_closed = not joined.linked and outbox.was_linked(tx, address.channel_id)
        if has_closed:
            self._caller.tell(
                f"The link of {joined.name} closed with its last member. Give its secret to reopen it."
            )
        return joined


class Machine(Struct):
    label: str
    key: str
    this: bool
    allowed: bool
    """Its mail reaches residents, and sessions that skip approvals."""
    channels: list[str]
    pending: list[str]
    """The channels in which it waits for approval."""
    revoked: list[str]
    last_heard: datetime | None


class PairingOperations(Operations):
    @operation("person")
    def pairing_list(self) -> list[Machine]:
        """List this machine and the others, with those that wait for approval. Codes are never shown."""
        from tenfour.links import crypto

        with self._hub.write(optional=True) as tx:
            crypto.own_identity(tx)
            return [
                _view(tx, key) for key in tx.column("SELECT key FROM machines ORDER BY seed IS NULL, label")
            ]

    @operation("person")
    def pairing_require(self, channel: str) -> list[Machine]:
        """Make new machines need your approval to join a channel that this machine created.

        channel: A linked channel. The machines that are in it stay.
        """
        from tenfour.links import membership, pairing

        with self._hub.write() as tx:
            found = channels.find(tx, channel)
            if not (link := membership.find(tx, found.channel_id)):
                raise Invalid(f"{found.label} is on this machine only. Link it with `tenfour invite` first.")
            pairing.require_approval(tx, link)
        return [each for each in self.pairing_list() if found.label in each.channels]

    @operation("person")
    def pairing_resume(self, channel: str) -> list[Machine]:
        """Let mail cross a channel's link again, after a restore has paused it.

        channel: A linked channel. First revoke again any machine that you had revoked.
        """
        from tenfour.links import membership

        with self._hub.write() as tx:
            found = channels.find(tx, channel)
            if not (link := membership.find(tx, found.channel_id)):
                raise Invalid(f"{found.label} is on this machine only, so it has no link to resume.")
            membership.resume(tx, link)
        return [each for each in self.pairing_list() if found.label in each.channels]

    @operation("person")
    def pairing_approve(self, code: str) -> Machine:
        """Let a machine into the channel that it asked to join.

        code: The one-time code that the new machine shows.
        """
        from tenfour.links import pairing

        with self._hub.write() as tx:
            if key := pairing.approve(tx, code):
                return _view(tx, key)
        raise NotFound(
            "No machine is waiting with that code. A code lasts an hour; see `tenfour status` there. "
            f"{pairing.MAX_WRONG_CODES} wrong ones lock approval for an hour."
        )

    @operation("person")
    def pairing_allow(self, machine: str) -> Machine:
        """Let a machine's mail reach residents and sessions that skip approvals, held mail included.

        machine: Its label or its key. If it was revoked, it may ask to join again.
        """
        from tenfour.links import pairing

        with self._hub.write() as tx:
            key = machines.find(tx, machine)
            deliveries.allow_machine(tx, self._me, key)
            pairing.lift_revocation(tx, key)
            return _view(tx, key)

    @operation("person")
    def pairing_revoke(self, machine: str, *, channel: str | None = None) -> Machine:
        """Stop trusting a machine, and put it out of your channels, which get a new key that it never sees.

        machine: Its label or its key.
        channel: Only this channel, rather than all that this machine owns.
        """
        from tenfour.links import membership, pairing

        with self._hub.write() as tx:
            key = machines.find(tx, machine)
            if key == machines.own_key(tx):
                raise Invalid("That is this machine. To take it out of a channel, use `tenfour leave`.")
            before = _view(tx, key)
            names = [channels.find(tx, channel).label] if channel else before.channels + before.pending
            links = [link for link in membership.open_links(tx) if link.address.label in names]
            if channel and not links:
                raise Invalid(f"{names[0]} is on this machine only, so no other machine is in it.")
            owned = [
                each
                for each in links
                if each.owner == machines.own_key(tx) or (each.created and not each.owner)
            ]
            # With nothing else to take from it, the refusal says which machine can.
            for link in owned or (links if channel or not before.allowed else []):
                pairing.revoke(tx, link, key)
            deliveries.disallow_machine(tx, self._me, key)
            return _view(tx, key)


def _view(tx: Transaction, key: str) -> Machine:
    from tenfour.links import membership, pairing

    [(label, this, allowed, heard)] = tx.all(
        "SELECT label, seed IS NOT NULL, allowed, heard FROM machines WHERE key = ?", key
    )
    inside, pending, revoked = [], [], []
    for link in sorted(membership.open_links(tx), key=lambda each: each.name):
        place = (link.channel_id, key)
        has_written = tx.value("SELECT 1 FROM streams WHERE channel_id = ? AND machine = ?", *place)
        if membership.is_admitted(tx, link, key) and (this or link.owner or has_written):
            inside.append(link.address.label)
        elif pairing.is_revoked(tx, link, key):
            revoked.append(link.address.label)
        elif this or key in pairing.pending_codes(tx, link):
            pending.append(link.address.label)
    last_heard = to_datetime(heard) if heard and not this else None
    return Machine(label, key, bool(this), bool(allowed), inside, pending, revoked, last_heard)


@record_text.format_result.register
def _machine(machine: Machine) -> str:
    trust = "allowed" if machine.allowed else "not allowed: its mail is held for agents that skip approvals"
    places = {
        "in": machine.channels,
        "waits for approval in": machine.pending,
        "revoked from": machine.revoked,
    }
    facts = [f"{how} {', '.join(names)}" for how, names in places.items() if names]
    facts += [] if machine.this else [f"last heard {text.time_or_date(machine.last_heard)}", trust]
    return "\n  ".join([machine.label + " (this machine)" * machine.this, *facts, f"key {machine.key}"])
