"""The member list, in which a channel's owner says who is admitted and gives each of them the channel key.

On the wire it is called a `charter`.
"""

from contextlib import suppress

from nacl.exceptions import CryptoError
from nacl.secret import Aead

from tenfour.core.agents import machines
from tenfour.links import membership, pairing
from tenfour.links.crypto import MachineIdentity
from tenfour.links.membership import Link
from tenfour.links.sync import entries
from tenfour.links.sync.entries import Dropped
from tenfour.links.sync.payloads import MAX_MACHINES, MemberListPayload
from tenfour.store.database import Transaction

_ADMITTED = "SELECT machine FROM admissions WHERE channel_id = ? AND state = 'admitted'"
_REVOKED = f"""SELECT machine FROM admissions WHERE channel_id = ? AND state = 'revoked'
    ORDER BY time DESC LIMIT {MAX_MACHINES}"""


def compose(tx: Transaction, me: MachineIdentity, link: Link) -> MemberListPayload:
    """Build the member list of a channel that this machine owns."""

    def sealed(key: str, data: bytes) -> str:
        return entries.seal(me, key, data, link.derive("charter")).hex()

    current = link.keyring[-1]
    return MemberListPayload(
        members={key: sealed(key, current) for key in [me.key, *tx.column(_ADMITTED, link.channel_id)]},
        keys=Aead(current).encrypt(link.keys).hex(),
        codes={key: sealed(key, code.encode()) for key, code in pairing.pending_codes(tx, link).items()},
        revoked=tx.column(_REVOKED, link.channel_id),
    )


def _own_keys_and_code(
    me: MachineIdentity, link: Link, owner: str, payload: MemberListPayload
) -> tuple[bytes, str | None]:
    """Return the channel keys that this machine now has, and its pairing code if it is waiting."""

    def unsealed(data: str) -> bytes:
        return entries.unseal(me, owner, bytes.fromhex(data), link.derive("charter"))

    if me.key in payload.members:
        with suppress(CryptoError, ValueError):
            keys = Aead(unsealed(payload.members[me.key])).decrypt(bytes.fromhex(payload.keys))
            if keys and not len(keys) % membership.KEY_BYTES:
                return keys, None
    elif me.key in payload.codes:
        code = unsealed(payload.codes[me.key]).decode(errors="replace")
        if len(code) == pairing.CODE_LENGTH and not code.strip(pairing.CODE_LETTERS):
            return link.keys, code
    else:
        return link.keys, None
    raise Dropped("malformed")


def apply_member_list(
    tx: Transaction, me: MachineIdentity, link: Link, *, owner: str, payload: MemberListPayload
) -> None:
    """Adopt a member list. The first one fixes who the owner is.

    The owner applies its own list only when it gets that back after a restore.
    """
    keys, code = _own_keys_and_code(me, link, owner, payload)
    tx.run(
        "UPDATE links SET owner = ?, keys = ?, code = ? WHERE channel_id = ?",
        owner,
        keys,
        code,
        link.channel_id,
    )
    tx.run("DELETE FROM admissions WHERE channel_id = ?", link.channel_id)
    for key in payload.revoked:
        pairing.set_admission(tx, link, key, "revoked")
    for key in payload.members:
        pairing.set_admission(tx, link, key, "admitted")
    membership.report_approval(tx, link.channel_id)
    for key in machines.in_channel(tx, link.channel_id):
        if key not in payload.members:
            pairing.remove_machine(tx, link, key)
        elif me.key not in payload.members:
            pairing.hide_agents(tx, link, key)
    membership.bump_revision(tx, link)
    tx.notify(machines.TOPIC)
