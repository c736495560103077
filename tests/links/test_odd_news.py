"""A member may send any news that has the right shape, in any order."""

import random
from contextlib import suppress
from typing import get_args

import pytest

from tenfour import TenfourError
from tenfour.core import names, requests
from tenfour.core.states import RequestState
from tenfour.links import identity, news
from tenfour.links.departures import Parcel

from .mesh import bodies

PROFILE = {"host": "", "model": "", "role": "", "capabilities": [], "status": "", "policy": "accept"}


def odd_news(pick, ids, people, keys):
    id, who, count = pick(ids), pick(people), pick([0, 1, 2, (1 << 63) - 1])
    owner, to = (pick([None, (pick(keys), pick(people))]) for _ in range(2))
    response = pick(get_args(news.Response.model_fields["response"].annotation))
    member = news.Member(**dict(who), state="idle", **PROFILE)
    mail = {"kind": pick(["message", "request"]), "id": names.new_id(), "sender": who, "to": pick(people)}
    times = {"time": pick([0, 1e11]), "expires": pick([None, 0, 1e11])}
    return pick(
        [
            news.Withdrawal(id=id),
            news.Rejection(id=id, agent=who.id),
            news.Receipts(receipts=[(id, who, pick(get_args(news.Fate)), "")]),
            news.Response(id=id, agent=who, response=response, attempt=pick([None, count])),
            news.Standing(id=id, state=pick(get_args(RequestState)), attempt=count, owner=owner, to=to),
            news.Roster(members=[member], reservations=[(who.id, pick(["", "[", "\0"]))], patience=1),
            news.Mail(**mail, **times, reply_to=id, thread=id, wake=True, now=False, answer_schema=None),
        ]
    )


def test_no_news_stops_a_machine_or_reaches_an_outsider(mesh, trio):
    ann, ben, cat = trio
    hermit, pick = ann.machine.agent("hermit"), random.Random(1).choice
    people = [news.Who(id=each._me, name=each.me().name) for each in (*trio, hermit)]
    keys = [machine.key for machine in mesh.machines]
    for _ in range(4):
        ids = [ann.send("ops", "hello").id]
        for asker, other in ((ann, ben), (ben, ann)):
            with suppress(TenfourError):
                ids += [asker.ask(to, "build it", wait=False).id for to in ("ops", other.address)]
        mesh.drain()
        for _ in range(40):
            with ben.machine.write() as tx:
                told = odd_news(pick, ids, people, keys)
                parcel = Parcel(told, pick([None, ann.machine.key]), pick(["", "text", "text"]))
                if isinstance(told, news.Roster):
                    ben.machine.ledger._replace(tx, identity.mine(tx), ben.machine.link(tx), 0, parcel)
                else:
                    ben.machine.ledger._write(tx, identity.mine(tx), ben.machine.link(tx), parcel)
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
    ['{"pattern": "a{99999999999999}"}', '{"$schema": "http://json-schema.org/draft-04/schema#", "$id": 1}'],
)
def test_a_request_whose_schema_trips_the_validator_is_dropped(mesh, trio, schema):
    ann, ben, _ = trio
    with ben.machine.write() as tx:
        requests.ask(tx, ben._me, "ops", "build it", key=None, deadline=None, schema=schema)
    ben.send("ops", "still up")
    mesh.settle()
    assert (bodies(ann.read()), ann.machine.drops()["malformed"]) == (["still up"], 1)
