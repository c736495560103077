"""Operations on other machines: who may join a channel, and whose mail is trusted."""

from datetime import datetime

from tenfour.api import text
from tenfour.api.caller import Operations
from tenfour.api.declare import operation
from tenfour.core import channels, held, machines
from tenfour.core.records import moment
from tenfour.core.structs import Struct
from tenfour.errors import Invalid, NotFound
from tenfour.store.database import Transaction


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
        from tenfour.links import identity

        with self._hub.write(optional=True) as tx:
            identity.mine(tx)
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
            pairing.require(tx, link)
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
            f"{pairing.WRONG_CODES} wrong ones lock approval for an hour."
        )

    @operation("person")
    def pairing_allow(self, machine: str) -> Machine:
        """Let a machine's mail reach residents and sessions that skip approvals, held mail included.

        machine: Its label or its key. If it was revoked, it may ask to join again.
        """
        from tenfour.links import pairing

        with self._hub.write() as tx:
            key = machines.find(tx, machine)
            held.allow_machine(tx, self._me, key)
            pairing.pardon(tx, key)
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
            if key == machines.own(tx):
                raise Invalid("That is this machine. To take it out of a channel, use `tenfour leave`.")
            before = _view(tx, key)
            names = [channels.find(tx, channel).label] if channel else before.channels + before.pending
            links = [link for link in membership.linked(tx) if link.address.label in names]
            if channel and not links:
                raise Invalid(f"{names[0]} is on this machine only, so no other machine is in it.")
            owned = [
                each for each in links if each.owner == machines.own(tx) or (each.created and not each.owner)
            ]
            # With nothing else to take from it, the refusal says which machine can.
            for link in owned or (links if channel or not before.allowed else []):
                pairing.revoke(tx, link, key)
            held.disallow_machine(tx, self._me, key)
            return _view(tx, key)


def _view(tx: Transaction, key: str) -> Machine:
    from tenfour.links import membership, pairing

    [(label, this, allowed, heard)] = tx.all(
        "SELECT label, seed IS NOT NULL, allowed, heard FROM machines WHERE key = ?", key
    )
    inside, pending, revoked = [], [], []
    for link in sorted(membership.linked(tx), key=lambda each: each.name):
        place = (link.channel_id, key)
        has_written = tx.value("SELECT 1 FROM streams WHERE channel_id = ? AND machine = ?", *place)
        if membership.admits(tx, link, key) and (this or link.owner or has_written):
            inside.append(link.address.label)
        elif pairing.is_revoked(tx, link, key):
            revoked.append(link.address.label)
        elif this or key in pairing.pending(tx, link):
            pending.append(link.address.label)
    last_heard = moment(heard) if heard and not this else None
    return Machine(label, key, bool(this), bool(allowed), inside, pending, revoked, last_heard)


@text.render.register
def _machine(machine: Machine) -> str:
    trust = "allowed" if machine.allowed else "not allowed: its mail is held for agents that skip approvals"
    places = {
        "in": machine.channels,
        "waits for approval in": machine.pending,
        "revoked from": machine.revoked,
    }
    facts = [f"{how} {', '.join(names)}" for how, names in places.items() if names]
    facts += [] if machine.this else [f"last heard {text.when(machine.last_heard)}", trust]
    return "\n  ".join([machine.label + " (this machine)" * machine.this, *facts, f"key {machine.key}"])
