"""Discovery through a private DHT, in network namespaces with no route out."""

import pytest

from tenfour.config.settings import Settings
from tenfour.errors import Invalid
from tenfour.links.p2p.dht import KEY_SECONDS, RecordKeys, keys_at
from tenfour.links.p2p.peer_addresses import PeerAddress
from tests.links.p2p.helpers import SECRET, bodies, diagnosis, linked, next_mail
from tests.rig import dht

KEY = bytes(32)


@pytest.fixture
def private_dht(lab):
    with lab.internet.inside():
        nodes, addresses = dht.start_nodes(lab.internet.router)
    yield nodes, ",".join(addresses)
    nodes.clear()


def machine(lab, name, nodes, network=None, **options):
    made = lab.machine(name, network, **options)
    made.variables["TENFOUR_NETWORK_DHT"] = nodes
    return made


def peer(number):
    return PeerAddress(f"{number:064x}", None, (f"198.51.100.{number}:4000",))


@pytest.mark.slow
def test_machines_with_no_relay_multicast_or_ticket_meet_from_behind_two_nats(lab, private_dht):
    nodes, addresses = private_dht
    first, second, outsider = (machine(lab, name, addresses, lab.nat()) for name in ("one", "two", "out"))
    first("create", "ops-room", "-s", SECRET)
    first("send", "ops-room", "the deploy is frozen")
    outsider("create", "ops-room", "-s", SECRET + "x")
    second("join", "ops-room", "-s", SECRET)

    # A write to the DHT takes 15 seconds here, since it waits for the nodes behind the NATs.
    assert bodies(second, "read", "ops-room", "--wait", "--timeout", "200") == ["the deploy is frozen"]
    assert linked(second)[0]["path"] == "direct"
    diagnosis(outsider, "This machine is listed in the DHT")
    assert bodies(outsider, "history", "ops-room") == []
    seen = dht.packets(nodes)
    assert b"1:q3:put" in seen
    assert not any(text.encode() in seen for text in ("ops-room", SECRET, first.address))


@pytest.mark.slow
def test_machines_with_no_relay_in_common_meet(lab, private_dht):
    first = machine(lab, "one", private_dht[1], relays=[lab.relay()])
    second = machine(lab, "two", private_dht[1], lab.nat(), relays=[lab.relay()])
    first("create", "ops", "-s", SECRET)
    first("send", "ops", "hello")
    second("join", "ops", "-s", SECRET)
    assert next_mail(second, "ops") == ["hello"]


@pytest.mark.slow
def test_doctor_says_when_no_node_has_answered(lab):
    alone = machine(lab, "one", f"{lab.internet.router}:9")
    alone("create", "ops", "-s", SECRET)
    diagnosis(alone, "No node of the DHT has answered")


def test_a_record_has_one_size_and_keeps_the_first_addresses_that_fit():
    keys = RecordKeys(KEY, 1)
    few, many = keys.seal([peer(1)]), keys.seal(map(peer, range(1, 50)))
    assert len(few) == len(many) < 996
    assert keys.open(few) == [peer(1)]
    assert keys.open(many)[:5] == [peer(number) for number in range(1, 6)]


@pytest.mark.parametrize("record", [RecordKeys(KEY, 2).seal([peer(1)]), b"", b"x" * 980, None, {b"a": 1}])
def test_anything_but_the_days_record_lists_nobody(record):
    assert RecordKeys(KEY, 1).open(record) == []


@pytest.mark.parametrize("now", [0, 1, KEY_SECONDS / 2 - 1, KEY_SECONDS / 2, KEY_SECONDS - 1])
def test_keys_rotate_and_clocks_a_day_apart_share_one(now):
    def public(days_later):
        return {keys.public for keys in keys_at(KEY, now + days_later * KEY_SECONDS)}

    assert public(0) & public(1)
    assert not public(0) & public(2)


@pytest.mark.parametrize(
    ("typed", "nodes"), [("[]", []), ('["Node.Example:6881", "Public"]', ["node.example:6881", "public"])]
)
def test_nodes_are_read_as_people_type_them(home, monkeypatch, typed, nodes):
    monkeypatch.setenv("TENFOUR_NETWORK_DHT", typed)
    assert Settings(home)["network.dht"] == nodes


@pytest.mark.parametrize("typed", ["node.example", "node.example:99999", "udp://node.example:1", "true"])
def test_a_bad_node_is_refused_with_an_example(home, monkeypatch, typed):
    monkeypatch.setenv("TENFOUR_NETWORK_DHT", typed)
    with pytest.raises(Invalid, match=r"dht\.example\.com:6881"):
        Settings(home)["network.dht"]
