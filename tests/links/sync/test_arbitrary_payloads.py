"""A member may send any payload that has the right shape, in any order."""

import random
from contextlib import suppress
from typing import get_args

import pytest

from tenfour import TenfourError
from tenfour.config import names
from tenfour.core.requests import lifecycle
from tenfour.core.states import RequestState
from tenfour.links import crypto
from tenfour.links.sync import payloads
from tenfour.links.sync.encode import OutgoingPayload

from ..simulated_network import bodies

PROFILE = {"host": "", "model": "", "role": "", "capabilities": [], "status": "", "policy": "accept"}


def arbitrary_payload(pick, ids, people, keys):
    id, who, count = pick(ids), pick(people), pick([0, 1, 2, (1 << 63) - 1])
    owner, to = (pick([None, (pick(keys), pick(people))]) for _ in range(2))
    response = pick(get_args(payloads.ResponsePayload.model_fields["response"].annotation))
    member = payloads.RosterAgent(**dict(who), state="idle", **PROFILE)
    mail = {"kind": pick(["message", "request"]), "id": names.new_id(), "sender": who, "to": pick(people)}
    times = {"time": pick([0, 1e11]), "expires": pick([None, 0, 1e11])}
    return pick(
        [
            payloads.WithdrawalPayload(id=id),
            payloads.RejectionPayload(id=id, agent=who.id),
            payloads.ReceiptsPayload(receipts=[(id, who, pick(get_args(payloads.ReportedState)), "")]),
            payloads.ResponsePayload(id=id, agent=who, response=response, attempt=pick([None, count])),
            payloads.StatusPayload(
                id=id, state=pick(get_args(RequestState)), attempt=count, owner=owner, to=to
            ),
            payloads.RosterPayload(
                members=[member], reservations=[(who.id, pick(["", "[", "\0"]))], patience=1
            ),
            payloads.MailPayload(
                **mail, **times, reply_to=id, thread=id, wake=True, now=False, answer_schema=None
            ),
        ]
    )


def test_no_payload_stops_a_machine_or_reaches_an_outsider(mesh, trio):
    ann, ben, cat = trio
    hermit, pick = ann.machine.agent("hermit"), random.Random(1).choice
    people = [payloads.AgentRef(id=each._me, name=each.me().name) for each in (*trio, hermit)]
    keys = [machine.key for machine in mesh.machines]
    for _ in range(4):
        ids = [ann.send("ops", "hello").id]
        for asker, other in ((ann, ben), (ben, ann)):
            with suppress(TenfourError):
                ids += [asker.ask(to, "build it", wait=False).id for to in ("ops", other.address)]
        mesh.drain()
        for _ in range(40):
            with ben.machine.write() as tx:
                payload = arbitrary_payload(pick, ids, people, keys)
                outgoing = OutgoingPayload(payload, pick([None, ann.machine.key]), pick(["", "text", "text"]))
                if isinstance(payload, payloads.RosterPayload):
                    ben.machine.replica._write_latest(
                        tx, crypto.own_identity(tx), ben.machine.link(tx), payload
                    )
                else:
                    ben.machine.replica._write(tx, crypto.own_identity(tx), ben.machine.link(tx), outgoing)
            if pick(range(8)) == 0:
                mesh.drain()
                with suppress(TenfourError):
                    ann.answer(pick(ids), "done", state=pick(["accepted", "completed", "refused"]))
        mesh.settle()
        ann.read(), ann.status(), ann.who(all=True)
    cat.send(ann.address, "still up")
    mesh.settle()
    assert (bodies(ann.read())[-1], hermit.read()) == ("still up", [])


@pytest.mark.parametrize(
    "schema",
    ['{"pattern": "a{99999999999999}"}', '{"$schema": "http://json-schema.org/draft-04/schema#", "id": 1}'],
)
def test_a_request_whose_schema_trips_the_validator_is_dropped(mesh, trio, schema):
    ann, ben, _ = trio
    with ben.machine.write() as tx:
        lifecycle.ask(tx, ben._me, "ops", "build it", key=None, deadline=None, schema=schema)
    ben.send("ops", "still up")
    mesh.settle()
    assert (bodies(ann.read()), ann.machine.drops()["malformed"]) == (["still up"], 1)
