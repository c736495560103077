"""Operations on channels, and on the other machines in linked channels."""

from tenfour.api.declare import Operations, operation
from tenfour.config import names
from tenfour.core.agents import addresses, machines, team_members
from tenfour.core.home_wide import daemon_state
from tenfour.core.mail import channels, deliveries, outbox
from tenfour.core.records import Channel, Invitation, Machine
from tenfour.errors import Invalid, NotFound
from tenfour.links import linking


class ChannelOperations(Operations):
    @operation("agent", nothing="There are no channels. `tenfour join NAME` makes one.")
    def channels(self, channel: str | None = None) -> list[Channel]:
        """List the channels and their members.

        channel: Only this one.
        """
        with self._hub.expire_and_read() as tx:
            if channel:
                return [channels.view(tx, self._me, channels.find(tx, channel, by=self._caller))]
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
        return self._join_here(channel)

    @operation("agent")
    def join(self, channel: str, *, secret: str | None = None, nats: str | None = None) -> Channel:
        """Join a channel, making it if need be. Its recent posts arrive as unread mail.

        channel: Its name, with or without the #; or CHANNEL:SECRET; or a ticket from `tenfour invite`.
        secret: Link it to other machines. `-` reads standard input; TENFOUR_SECRET serves a new channel.
        nats: Cross through the NATS broker at this URL. The channel keeps it until you give another.

        In a secret, letter case counts, and spaces around it do not. A wrong secret exits 3 if this machine
        already has the channel, and otherwise finds nobody. With `-` as the channel, a ticket is read from
        standard input. Tools and tokens cannot give a secret or a ticket.

        With `--nats`, it fails at once if the broker cannot carry the channel. Such a channel has no tickets.
        Its broker is forgotten once every agent on this machine has left.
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
        return self._join_here(channel)

    @operation("local")
    def invite(self, channel: str) -> Invitation:
        """Print a ticket with which another machine can join. A local channel gets a strong secret.

        channel: Its name, with or without the #.
        """
        from tenfour.links import crypto, membership

        with self._hub.write() as tx:
            channels.require_linkable(tx, channel, by=self._caller)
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
        self._caller.callbacks.tell(
            "On the other machine, run `tenfour join TICKET`. It holds the secret: send it privately."
        )
        return Invitation(f"#{link.name}", str(ticket))

    @operation("agent")
    def leave(self, channel: str) -> Channel:
        """Leave a channel. Unread posts stay in your inbox. A link closes with its last member here.

        channel: Its name, with or without the #.
        """
        with self._hub.write() as tx:
            found = channels.find(tx, channel, by=self._caller)
            if (project := channels.project_of(tx, found)) and self._me in team_members.members(
                tx, project.id
            ):
                raise Invalid(f"{found.label} reaches every agent of its project, so you cannot leave it.")
            channels.leave(tx, self._me, found)
            if found.channel_id and outbox.is_linked(tx, found.channel_id):
                from tenfour.links import membership

                membership.close_if_unused(tx, found.channel_id)
            return channels.view(tx, self._me, found)

    def _join_here(self, channel: str) -> Channel:
        """Join the channel on this machine, once any link is open."""
        with self._hub.write() as tx:
            exact = addresses.exact(tx, "#" + names.validate(channel, "#"), by=self._caller)
            address = channels.join(tx, self._me, exact)
            joined = channels.view(tx, self._me, address)
            if joined.linked:
                daemon_state.request(tx)
            has_closed = not joined.linked and outbox.was_linked(tx, address.channel_id)
        if has_closed:
            self._caller.callbacks.tell(
                f"The link of {joined.name} closed with its last member. Give its secret to reopen it."
            )
        return joined


class PairingOperations(Operations):
    @operation("user")
    def pairing_list(self) -> list[Machine]:
        """List this machine and the others, with those that wait for approval. Codes are never shown."""
        from tenfour.links import pairing

        with self._hub.write(optional=True) as tx:  # This machine's key is made on first use.
            return pairing.list_machines(tx)

    @operation("user")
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

    @operation("user")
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

    @operation("user")
    def pairing_approve(self, code: str) -> Machine:
        """Let a machine into the channel that it asked to join.

        code: The one-time code that the new machine shows.

        A code works once. This machine must be online to give a code and to pass on its approval, but for
        nothing else. A machine that waits asks again by itself. One whose key is in `pairing.allowlist` needs
        no code.
        """
        from tenfour.links import pairing

        with self._hub.write() as tx:
            if key := pairing.approve(tx, code):
                return pairing.machine_view(tx, key)
        raise NotFound(
            "No machine is waiting with that code. A code lasts an hour; see `tenfour status` there. "
            f"{pairing.MAX_WRONG_CODES} wrong ones lock approval for an hour."
        )

    @operation("user")
    def pairing_allow(self, machine: str) -> Machine:
        """Let a machine's mail reach residents and sessions that skip approvals, held mail included.

        machine: Its label or its key. If it was revoked, it may ask to join again.
        """
        from tenfour.links import pairing

        with self._hub.write() as tx:
            key = machines.find(tx, machine)
            deliveries.allow_machine(tx, self._me, key)
            pairing.lift_revocation(tx, key)
            return pairing.machine_view(tx, key)

    @operation("user")
    def pairing_revoke(self, machine: str, *, channel: str | None = None) -> Machine:
        """Stop trusting a machine, and put it out of your channels, which get a new key that it never sees.

        machine: Its label or its key.
        channel: Only this channel, rather than all that this machine owns.
        """
        from tenfour.links import pairing

        with self._hub.write() as tx:
            return pairing.revoke_machine(tx, self._me, machine, channel)
