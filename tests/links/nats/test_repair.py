import pytest
from nacl.signing import SigningKey

from tenfour.links import crypto
from tenfour.links.drops import Dropped
from tenfour.links.nats import repair
from tests.links.nats.test_bundles import LINK


def test_a_note_counts_only_as_its_signer_wrote_it_for_this_channel():
    seed = bytes(range(32))
    me = crypto.MachineIdentity(seed, SigningKey(seed).verify_key.encode().hex(), "box-0000")
    note = repair.FloorsNote(floors=[(me.key, 7, 100)])
    signed = repair.sign(me, LINK, note)
    assert repair.read(LINK, signed) == (me.key, note)
    elsewhere = repair.sign(me, LINK._replace(root=b"x" * 32), note)
    for spoiled in (signed.replace(b",100]", b",999]"), elsewhere, signed[:50], b""):
        with pytest.raises(Dropped):
            repair.read(LINK, spoiled)
