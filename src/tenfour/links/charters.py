"""The owner's signed word on who is in a channel, with the current key sealed to each of them."""

from contextlib import suppress

from nacl.exceptions import CryptoError
from nacl.secret import Aead

from tenfour.core import machines
from tenfour.links import entries, membership, pairing
from tenfour.links.drops import Dropped
from tenfour.links.identity import Identity
from tenfour.links.membership import Link
from tenfour.links.news import MACHINES, Charter
from tenfour.store.database import Transaction

_ADMITTED = "SELECT machine FROM admissions WHERE channel_id = ? AND state = 'admitted'"
_REVOKED = f"""SELECT machine FROM admissions WHERE channel_id = ? AND state = 'revoked'
    ORDER BY time DESC LIMIT {MACHINES}"""


def compose(tx: Transaction, me: Identity, link: Link) -> Charter:
    def sealed(key: str, data: bytes) -> str:
        return entries.seal(me, key, data, link.derive("charter")).hex()

    current = link.keyring[-1]
    return Charter(
        members={key: sealed(key, current) for key in [me.key, *tx.column(_ADMITTED, link.channel_id)]},
        keys=Aead(current).encrypt(link.keys).hex(),
        codes={key: sealed(key, code.encode()) for key, code in pairing.pending(tx, link).items()},
        revoked=tx.column(_REVOKED, link.channel_id),
    )


def _mine(me: Identity, link: Link, owner: str, charter: Charter) -> tuple[bytes, str | None]:
    """The keys that this machine now has, and its code if it is waiting."""

    def unsealed(data: str) -> bytes:
        return entries.unseal(me, owner, bytes.fromhex(data), link.derive("charter"))

    if me.key in charter.members:
        with suppress(CryptoError, ValueError):
            keys = Aead(unsealed(charter.members[me.key])).decrypt(bytes.fromhex(charter.keys))
            if keys and not len(keys) % membership.KEY_BYTES:
                return keys, None
    elif me.key in charter.codes:
        code = unsealed(charter.codes[me.key]).decode(errors="replace")
        if len(code) == pairing.CODE_LENGTH and not code.strip(pairing.CODE_LETTERS):
            return link.keys, code
    else:
        return link.keys, None
    raise Dropped("malformed")


def take(tx: Transaction, me: Identity, link: Link, owner: str, charter: Charter) -> None:
    """The first charter names the owner for good. The owner's own comes back to it only after a restore."""
    keys, code = _mine(me, link, owner, charter)
    tx.run(
        "UPDATE links SET owner = ?, keys = ?, code = ? WHERE channel_id = ?",
        owner,
        keys,
        code,
        link.channel_id,
    )
    tx.run("DELETE FROM admissions WHERE channel_id = ?", link.channel_id)
    for key in charter.revoked:
        pairing.settle(tx, link, key, "revoked")
    for key in charter.members:
        pairing.settle(tx, link, key, "admitted")
    for key in machines.in_channel(tx, link.channel_id):
        if key not in charter.members:
            pairing.expel(tx, link, key)
        elif me.key not in charter.members:
            pairing.lose_sight_of(tx, link, key)
    membership.revise(tx, link)
    tx.rings.add(machines.TOPIC)
