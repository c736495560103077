"""Real endpoints, in network namespaces with no route out."""

from contextlib import ExitStack

import pytest

from tests.links.p2p.helpers import SECRET, bodies, diagnosis, join_by_ticket, linked, next_mail
from tests.rig.relay import Relay
from tests.rig.waiting import eventually

pytestmark = pytest.mark.slow


def test_a_name_and_a_secret_join_machines_behind_separate_nats(lab, relay):
    first, second, outsider = (lab.machine(name, lab.nat(), relays=[relay]) for name in ("one", "two", "out"))
    first("create", "ops-room", "-s", SECRET)
    first("send", "ops-room", "the deploy is frozen")
    outsider("join", "ops-room", "-s", SECRET + "x")
    second("join", "ops-room", "-s", SECRET)

    assert next_mail(second, "ops-room") == ["the deploy is frozen"]
    second("send", "ops-room", "ten-four")
    assert next_mail(first, "ops-room") == ["ten-four"]
    [peer] = linked(first)
    assert (peer["machine"][:4], peer["path"]) == ("two-", "relayed")
    assert "relayed" in first("status").stdout
    assert "linked to two-" in first("doctor").stdout

    diagnosis(outsider, f"Nobody else with this name and secret is at {relay.url}")
    assert outsider.json("status")["links"][0]["peers"] == []
    assert bodies(outsider, "history", "ops-room") == []
    assert relay.seen
    assert not any(text.encode() in relay.seen for text in ("ops-room", "frozen", SECRET))


def test_a_newcomer_is_met_when_the_founder_and_one_relay_have_gone(lab, relay, closing):
    short_lived = closing.enter_context(ExitStack())
    with lab.internet.inside():
        relays = [short_lived.enter_context(Relay(lab.internet.router)), relay]
    founder, member, newcomer = (lab.machine(name, relays=relays) for name in ("one", "two", "three"))
    founder("create", "ops", "-s", SECRET)
    founder("send", "ops", "hello")
    member("join", "ops", "-s", SECRET)
    assert next_mail(member) == ["hello"]
    founder("stop")
    short_lived.close()

    newcomer("join", "ops", "-s", SECRET)
    assert next_mail(newcomer) == ["hello"]


def test_machines_on_one_network_need_no_relay(lab):
    office = lab.nat()
    first, second, outsider = (lab.machine(name, office, lan=True) for name in ("one", "two", "out"))
    first("create", "ops", "-s", SECRET)
    first("send", "ops", "on the same switch")
    outsider("create", "ops", "-s", SECRET + "x")
    second("join", "ops", "-s", SECRET)

    assert next_mail(second) == ["on the same switch"]
    assert linked(second)[0]["path"] == "direct"
    diagnosis(outsider, "its secret may differ")
    assert bodies(outsider, "history", "ops") == []

    first("create", "lunch", "-s", SECRET)  # A neighbour that shared no channel may share this one.
    outsider("join", "lunch", "-s", SECRET)
    first("send", "lunch", "noon?")
    assert next_mail(outsider) == ["noon?"]


def test_a_ticket_needs_no_relay_and_peers_are_introduced_and_remembered(lab):
    first, second, hidden = lab.machine("one"), lab.machine("two"), lab.machine("three", lab.nat())
    ticket = join_by_ticket(first, second)
    assert "Linked to " in hidden("join", "-", input=f"{ticket}\r\n".encode()).stderr
    assert [peer["path"] for peer in linked(hidden, 2)] == ["direct", "direct"]

    for machine in (first, second, hidden):
        machine("stop")
    hidden("send", "ops", "after a restart")  # Sending and reading each bring the link back.
    assert next_mail(second) == ["after a restart"]


def test_a_ticket_brings_its_relay_unless_the_joiner_is_to_use_none(lab, relay):
    first = lab.machine("one", lab.nat(), relays=[relay])
    second = lab.machine("two", lab.nat(), relays=[lab.relay()])
    abstainer = lab.machine("three", lab.nat())
    join_by_ticket(first, abstainer, second)
    assert linked(second)[0]["path"] == "relayed"
    diagnosis(abstainer, "No relay is set")
    assert not [line for line in abstainer.sockets() if line.startswith("tcp")]


def test_doctor_names_a_silent_relay_and_a_new_one_needs_no_restart(lab, relay):
    first, second = lab.machine("one", lab.nat()), lab.machine("two", lab.nat(), relays=[relay])
    first.variables["TENFOUR_NETWORK_RELAYS"] = None
    first.home.mkdir(0o700, parents=True)
    settings = first.home / "config.toml"
    settings.write_text("[network]\nrelays = []\n")
    first("create", "ops", "-s", SECRET)
    diagnosis(first, "only a ticket can join machines")

    silent = f"http://{lab.internet.router}:9/"
    settings.write_text(f'[network]\nrelays = ["{silent}"]\n')
    diagnosis(first, f"No relay answers ({silent})")

    settings.write_text(f'[network]\nrelays = ["{relay.url.upper().rstrip("/")}"]\n')
    second("join", "ops", "-s", SECRET)
    linked(first)
    first("stop")
    diagnosis(first, "The background process is not holding the link")
    eventually(lambda: not second.peers())
