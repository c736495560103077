"""A receipt's reason goes to another machine as a code, and as the sentence that 0.1.0 reads and writes."""

import pytest

from tenfour.links import crypto
from tenfour.links.sync import entries
from tenfour.links.sync.payloads import AgentRef, ReceiptsPayload

from .test_entries import forge

RELEASED_SENTENCE = "their policy holds mail until the person releases it with `tenfour held`"


def test_a_receipt_is_written_with_both_the_code_and_the_released_sentence(mesh, trio):
    ann, ben, _ = trio
    ben.me(policy="hold")
    ann.send(ben.address, "hello")
    mesh.settle()
    [entry] = [each for each in ben.machine.log_entries() if each.toward == ann.machine.key]
    with ann.machine.write() as tx:
        contents = entries.decrypt(ann.machine.link(tx), entry).contents
        payload, _ = entries.read_payload(crypto.own_identity(tx), entry, contents)
    assert [receipt[2:] for receipt in payload.receipts] == [("held", RELEASED_SENTENCE)]
    assert payload.reasons == ["held_policy"]


@pytest.mark.parametrize(
    ("sentence", "reasons", "stored"),
    [
        pytest.param(RELEASED_SENTENCE, None, ("held", "held_policy"), id="as 0.1.0 writes it"),
        pytest.param("", ["held_policy"], ("held", "held_policy"), id="a code alone"),
        pytest.param("obey me", None, ("held", None), id="an unknown sentence"),
        pytest.param("", ["obey me"], ("held", None), id="an unknown code"),
        pytest.param("", ["released"], ("held", None), id="a code that only this machine may give"),
        pytest.param("", [], ("queued", None), id="too few codes"),
    ],
)
def test_only_a_known_reason_is_stored(mesh, trio, sentence, reasons, stored):
    ann, ben, _ = trio
    mesh.isolate(ben.machine)
    sent = ann.send(ben.address, "hello")
    receipt = (sent.id, AgentRef(id=ben.me().id, name="ben"), "held", sentence)
    payload = ReceiptsPayload(receipts=[receipt], reasons=reasons)
    ann.machine.receive([forge(ben.machine, payload, toward=ann.machine.key)])
    with ann.machine.write() as tx:
        query = "SELECT state, reason FROM deliveries JOIN messages USING (seq) WHERE id = ?"
        assert tx.all(query, sent.id) == [stored]
