"""The hosts' table says what each driver claims, and the contract suite runs what a driver claims."""

import pytest

from tenfour.config import host_facts
from tests.rig import host_table
from tests.rig.drivers import DRIVERS
from tests.rig.model import say
from tests.rig.needs import need_host
from tests.rig.sealed import PROJECT
from tests.rig.waiting import eventually

from .helpers import becomes


def test_the_table_claims_what_the_drivers_do():
    assert tuple(DRIVERS) == host_facts.names()
    assert host_table.PAGE.read_text(encoding="utf-8") == host_table.page(), "run `make docs`"


@pytest.mark.parametrize("name", DRIVERS)
def test_the_table_names_the_installed_version(name):
    need_host(name)
    [installed] = (PROJECT / ".hosts/versions").glob(f"{name}@*")
    assert installed.name.partition("@")[2] in host_table.version(DRIVERS[name]).split(", ")


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        name
        for name, driver in DRIVERS.items()
        if "subagents" in driver.ABILITIES and not driver.IN_EVERY_TEST
    ],
)
def test_a_subagent_is_guarded_and_writes_under_its_own_address(set_up, model, alice, name):
    window = set_up(name).cli(model, TENFOUR_AS="backend")
    alice.reserve("src/db.py", reason="migrating")
    model.on("hand it on", window.delegate("Change the schema"))
    model.on("Change the schema", window.write("src/db.py", "mine\n"))
    model.on("migrating", window.tool("peer_send_message", target="alice", message="May I?"))
    model.on("alice", say("I have asked"))
    window.type("hand it on")
    assert [(each.sender, each.body) for each in eventually(alice.read)] == [("backend/1", "May I?")]
    model.saw("I have asked")
    becomes(alice, "backend", "idle")
