import pytest
from nacl.signing import SigningKey

from tenfour.links import crypto
from tenfour.links.nats import broker_sync
from tenfour.links.sync.entries import Dropped
from tests.links.nats.test_bundles import LINK


def test_a_note_counts_only_as_its_signer_wrote_it_for_this_channel():
    seed = bytes(range(32))
    me = crypto.MachineIdentity(seed, SigningKey(seed).verify_key.encode().hex(), "box-0000")
    note = broker_sync.FloorsNote(floors=[(me.key, 7, 100)])
    signed = broker_sync.sign_note(me, LINK, note)
    assert broker_sync.read_note(LINK, signed) == (me.key, note)
    elsewhere = broker_sync.sign_note(me, LINK._replace(root=b"x" * 32), note)
    for spoiled in (signed.replace(b",100]", b",999]"), elsewhere, signed[:50], b""):
        with pytest.raises(Dropped):
            broker_sync.read_note(LINK, spoiled)
