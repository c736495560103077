"""TENFOUR_SECRET links new channels, and never publishes one that is local."""

import pytest

pytestmark = pytest.mark.slow

SECRET = "kq7d-x2mv-9rtz-hb4w-c8ne"


@pytest.mark.parametrize("command", ["join", "create", "connect"])
def test_an_existing_local_channel_stays_local(lab, command):
    machine = lab.machine("one")
    machine("join", "private", "--as", "alice")
    joined = machine(command, "#Private", "--as", "bob", TENFOUR_SECRET=SECRET)
    assert "tenfour invite Private" in joined.stderr
    [channel] = machine.json("channels")
    assert (channel["members"], channel["linked"]) == (["alice", "bob"], False)
    assert not machine.sockets()


def test_a_closed_link_is_reopened_only_by_the_secret_that_it_had(lab):
    machine = lab.machine("one")
    assert machine.json("create", "ops", TENFOUR_SECRET=SECRET)["linked"]
    machine("leave", "ops")
    assert not machine.json("create", "ops", TENFOUR_SECRET=SECRET[::-1])["linked"]
    assert machine.json("create", "ops", TENFOUR_SECRET=SECRET)["linked"]
