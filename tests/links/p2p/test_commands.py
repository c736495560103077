"""The commands around a link, as people type them."""

import re

import pytest

from tests.links.p2p.helpers import SECRET, address, bodies, diagnosis, join_by_ticket, linked, next_mail
from tests.rig.background import running_under
from tests.rig.waiting import eventually

pytestmark = pytest.mark.slow


def test_nothing_listens_or_dials_but_while_a_linked_channel_has_a_member(lab, relay):
    machine = lab.machine("one", relays=[relay], lan=True)
    assert "stays on this machine" in machine("connect", "local").stderr
    machine("send", "local", "hello")
    machine("doctor")
    assert (running_under(machine.user), machine.sockets(), relay.keys()) == ([], [], set())

    machine("connect", f"ops:{SECRET}", WALKIE_ID="alice")
    machine("--as", "bob", "join", "ops")
    machine("leave", "ops", WALKIE_ID="alice")
    other = lab.machine("two", relays=[relay])
    other("connect", f"ops:{SECRET}")
    other("send", "ops", "still there?")
    assert next_mail(machine, "ops", "--as", "bob") == ["still there?"]
    assert machine.sockets()

    machine("--as", "bob", "leave", "ops")
    eventually(lambda: not running_under(machine.user) and not machine.sockets())
    assert machine.json("status")["links"] == []
    eventually(lambda: other.json("status")["links"][0]["peers"] == [])
    assert "Give its secret to reopen it" in machine("join", "ops").stderr


def test_a_secret_is_the_same_however_it_is_given_and_a_wrong_one_is_refused(lab):
    machine = lab.machine("one")
    secret = f"{SECRET}:é"
    assert machine.json("create", "ops", "-s", "-", input=f"\ufeff{secret}\r\n".encode())["linked"]
    assert machine.json("join", "#OPS", "--as", "bob", TENFOUR_SECRET=secret)["linked"]
    machine("connect", f"ops:{secret}", "--as", "carol", TENFOUR_SECRET="another")
    machine("join", "ops", "--secret", "another", "--as", "mallory", status=3)
    machine("join", "ops", "--as", "mallory", status=3, TENFOUR_SECRET="another")
    assert machine.json("channels")[0]["members"] == ["bob", "carol", "owner"]

    assert "weak" in machine("create", "games", "-s", "hunter2").stderr.lower()
    machine("create", "same", "-s", "same", status=2)
    machine("create", "empty", "-s", "-", status=2)
    machine("create", "open", "--approval", status=2)
    assert [channel["name"] for channel in machine.json("channels")] == ["#games", "#ops"]
    assert secret not in machine("status", "--json").stdout + machine("feed").stdout


def test_machines_with_one_host_name_are_told_apart(lab):
    first, second, third = (lab.machine("laptop") for _ in range(3))
    join_by_ticket(first, second, third)
    eventually(lambda: len([agent for agent in first.json("who") if "@" in agent["name"]]) == 2)
    for name in (agent["name"] for agent in first.json("who") if "@" in agent["name"]):
        first("send", name, f"for {name}")
    [one], [other] = next_mail(second), next_mail(third)
    assert one != other


def test_status_shows_what_an_absent_peer_has_yet_to_get(lab):
    first, second = lab.machine("one"), lab.machine("two")
    join_by_ticket(first, second)
    assert 0 < linked(first)[0]["rtt_ms"] < 12_000
    recipient = address(first, "owner")
    second("stop")
    for text in ("one", "two"):
        first("send", recipient, text)

    def peer():
        return first.json("status")["links"][0]["peers"][0]

    eventually(lambda: (peer()["path"], peer()["rtt_ms"], peer()["backlog"]) == ("offline", None, 2))
    assert peer()["last_heard"]
    early = bodies(second, "read")  # Even a look brings the link back.
    eventually(lambda: (peer()["path"], peer()["backlog"]) == ("direct", 0))
    assert early + bodies(second, "read") == ["one", "two"]


def test_a_machine_that_needs_approval_is_let_in_with_no_restart(lab):
    owner, guest = lab.machine("one"), lab.machine("two")
    owner("create", "ops", "-s", SECRET, "--approval")
    owner("send", "ops", "members only")
    join_by_ticket(owner, guest)
    code = eventually(lambda: re.search(r"approve (\w{8})", guest("status").stdout))[1]
    assert code in guest("doctor", status=1).stdout
    assert bodies(guest, "read") == []
    eventually(lambda: any(machine["pending"] for machine in owner.json("pairing", "list")))
    diagnosis(owner, "Not approved")
    owner("pairing", "approve", code)
    assert next_mail(guest, "ops") == ["members only"]


def test_two_homes_on_a_machine_with_no_network_can_link(lab):
    machine = lab.machine("one")
    machine.ip("link delete uplink")
    other = {"TENFOUR_HOME": str(machine.user / "other")}
    machine("join", machine("invite", "ops").stdout.strip(), **other)
    machine("send", "ops", "over loopback", **other)
    assert next_mail(machine) == ["over loopback"]
