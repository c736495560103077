"""What passes through a broker, and what the broker learns of it."""

import psutil
import pytest

import tenfour
from tenfour.config import limits
from tests.rig.background import running_under
from tests.rig.fleet import CHANNEL, SECRET, Fleet, address, mail
from tests.rig.nats import Broker
from tests.rig.waiting import eventually

pytestmark = pytest.mark.slow


def stored_messages(fleet):
    async def read(jetstream):
        found = []
        for name in fleet.names.subjects:
            inbox = await jetstream.subscribe(f"{fleet.names.subjects[name]}.>", ordered_consumer=True)
            found.append(await inbox.next_msg(30))
            while found[-1].metadata.num_pending:
                found.append(await inbox.next_msg(30))
        return found

    return fleet.operate(read)


def test_mail_requests_and_presence_cross_and_the_broker_reads_none_of_it(fleet, broker):
    ann, ben = fleet.join("annabel", "benedict")
    ann.send(CHANNEL, "the deploy is frozen")
    sent = ann.send(ben.address, "for your eyes only")
    assert mail(ben, 2) == ["the deploy is frozen", "for your eyes only"]
    eventually(lambda: ann.show(sent.id).receipts[0].state == "delivered")

    asked = ben.ask(CHANNEL, "who takes the backup?", wait=False)
    assert mail(ann, 1) == ["who takes the backup?"]
    ann.answer(asked.id, "consider it done")
    assert eventually(lambda: ben.show(asked.id).answer) == "consider it done"

    ben.me(status="restoring the index")
    eventually(lambda: "restoring the index" in [agent.status for agent in ann.who()])

    machines = ann.pairing_list()
    private = [
        *(word.encode() for word in ("deploy is", "your eyes", "the backup", "consider it", "restoring the")),
        *(word.encode() for word in ("annabel", "benedict", CHANNEL, SECRET, sent.id)),
        *(machine.label.encode() for machine in machines),
        *(machine.key[:16].encode() for machine in machines),
        *(bytes.fromhex(machine.key) for machine in machines),
    ]
    messages = stored_messages(fleet)
    in_streams = b"".join(f"{each.subject} {each.headers}".encode() + each.data for each in messages)

    def on_disk():
        found = b"".join(path.read_bytes() for path in broker.nodes[0].folder.rglob("*") if path.is_file())
        return all(each.data in found for each in messages if ".mail." in each.subject) and found

    in_files = eventually(on_disk)
    assert len(machines) == 2
    assert len(messages) >= 6
    assert [word for word in private if word in in_streams or word in in_files] == []

    ben.leave(CHANNEL)
    eventually(lambda: ann.channels()[0].members == ["annabel"])
    ben.join(CHANNEL, secret=SECRET, nats=fleet.url)
    assert (address(ben, "annabel"), address(ann, "benedict")) == (ann.address, ben.address)


@pytest.mark.parametrize("max_payload", ["1MB", "8KB"])
def test_messages_at_the_size_limit_arrive_whole(tmp_path, closing, max_payload):
    broker = closing.enter_context(Broker(tmp_path / "broker", config=f"max_payload: {max_payload}"))
    ann, ben = closing.enter_context(Fleet(tmp_path, broker.url)).join("ann", "ben")
    largest = ["\N{SATELLITE ANTENNA}" * (limits.MESSAGE_BYTES // 4), '"\\' * (limits.MESSAGE_BYTES // 2)]
    ann.send(CHANNEL, largest[0])
    ann.send(ben.address, "between")
    asked = ann.ask(ben.address, largest[1], wait=False)
    assert mail(ben, 3) == [largest[0], "between", largest[1]]
    ben.answer(asked.id, largest[0])
    assert eventually(lambda: ann.show(asked.id).answer) == largest[0]


def test_approval_and_revocation_work_through_a_broker(fleet):
    ann = fleet.connect("ann")
    ann.create(CHANNEL, secret=SECRET, approval=True, nats=fleet.url)
    ann.send(CHANNEL, "members only")
    [ben] = fleet.join("ben")
    note = eventually(lambda: "pairing approve" in (note := ben.status().links[0].note) and note)
    assert ben.read() == []
    with tenfour.connect(home=ann.home) as owner:
        admitted = owner.pairing_approve(note.rstrip("`.").split()[-1])
        assert mail(ben, 1) == ["members only"]
        owner.pairing_revoke(admitted.label)
    eventually(lambda: "revoked" in ben.status().links[0].note)


def test_a_channel_on_a_broker_dials_no_relay_and_announces_nothing(fleet, broker, monkeypatch):
    monkeypatch.setenv("TENFOUR_NETWORK_RELAYS", "http://127.0.0.1:9")
    monkeypatch.setenv("TENFOUR_NETWORK_LAN", "true")
    ann, ben = fleet.join("ann", "ben")
    ann.join(CHANNEL, secret=SECRET)  # Leaving the URL out does not take the channel off its broker.
    ann.send(CHANNEL, "hello")
    assert mail(ben, 1) == ["hello"]
    [process] = running_under(ann.home)
    [only] = process.net_connections("inet")
    assert (only.status, only.raddr.port) == (psutil.CONN_ESTABLISHED, broker.nodes[0].port)
    assert not [each.path for each in process.memory_maps() if "iroh" in each.path or "zeroconf" in each.path]


def test_a_channel_from_peer_to_peer_offers_nothing_of_one_on_a_broker(fleet):
    ann, ben = fleet.connect("ann"), fleet.connect("ben")
    ben.join(CHANNEL, secret=SECRET)
    ann.join(CHANNEL, secret=SECRET, nats=fleet.url)
    ann.send(CHANNEL, "by the broker")
    ben.join(ann.invite("games").ticket)
    ann.send("games", "from peer to peer")
    assert mail(ben, 1) == ["from peer to peer"]
    assert ben.channels(CHANNEL)[0].members == ["ben"]

    ben.join(CHANNEL, nats=fleet.url)
    assert mail(ben, 1) == ["by the broker"]
