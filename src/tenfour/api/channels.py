"""Operations on channels."""

from tenfour.api import links
from tenfour.api.caller import Operations
from tenfour.api.declare import operation
from tenfour.core import background, channels, crossing, names
from tenfour.core.records import Channel, Invitation
from tenfour.errors import Invalid


class ChannelOperations(Operations):
    @operation("agent", nothing="There are no channels. `tenfour join NAME` makes one.")
    def channels(self, channel: str | None = None) -> list[Channel]:
        """List the channels and their members.

        channel: Only this one.
        """
        with self._hub.read() as tx:
            if channel:
                return [channels.view(tx, self._me, channels.find(tx, channel))]
            return channels.listing(tx, self._me)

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
            links.open_link(self._caller, channel, secret, created=True, approval=approval, broker=nats)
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
            link = links.open_link(self._caller, channel, secret, ticket=ticket, broker=nats)
            links.look_for_peers(self._caller, link, invited=ticket is not None)
        return self._enter(channel)

    @operation("local")
    def invite(self, channel: str) -> Invitation:
        """Print a ticket with which another machine can join. A local channel gets a strong secret.

        channel: Its name, with or without the #.
        """
        from tenfour.links import membership, secrets

        with self._hub.write() as tx:
            link = membership.find(tx, channels.join(tx, self._me, channel).channel_id)
        if link and link.broker:
            raise Invalid(
                f"#{link.name} is on a broker, for which there are no tickets. "
                f"On the other machine, run `tenfour join {link.name} -s SECRET --nats URL`."
            )
        link = links.open_link(
            self._caller, channel, link.secret if link else secrets.invent(), created=not link
        )
        ticket = links.ticket_for(self._caller, link)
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
                background.call(tx)
            has_closed = not joined.linked and crossing.was_linked(tx, address.channel_id)
        if has_closed:
            self._caller.tell(
                f"The link of {joined.name} closed with its last member. Give its secret to reopen it."
            )
        return joined
