"""The hosts' table says what each driver claims, and the contract suite runs what a driver claims."""

import pytest

from tenfour.config import host_facts
from tests.rig.drivers import DRIVERS
from tests.rig.model import say
from tests.rig.sealed import PROJECT
from tests.rig.waiting import eventually

from .helpers import becomes

# The words that find an ability's row. Every host must have what the other rows name.
ROWS = {
    "listed_at_launch": "Listed at launch",
    "ends_turn": "`interrupt`",
    "woken": "Woken when idle",
    "shows_mail": "shown on its screen",
    "subagents": "Subagents",
    "slash_commands": "Slash commands",
}
LACKS = ("no", "it has none", "at its first turn", "denies the next tool")


def column(name):
    """The host's cells in the table of docs/hosts.md, by the heading of their row."""
    page = (PROJECT / "docs/hosts.md").read_text(encoding="utf-8")
    table = page[page.index("\n| |") :].strip().partition("\n\n")[0]
    titles, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines())
    return {row[0]: row[titles.index(host_facts.of(name).title)] for row in rows}


@pytest.mark.parametrize("name", host_facts.names())
def test_the_table_claims_what_the_driver_does(name):
    cells = column(name)
    headings = {ability: next(each for each in cells if words in each) for ability, words in ROWS.items()}
    lacking = {heading for heading, cell in cells.items() if cell in LACKS}
    assert lacking == {headings[ability] for ability in ROWS.keys() - DRIVERS[name].ABILITIES}


@pytest.mark.parametrize("name", host_facts.names())
def test_the_table_names_the_pinned_version(name):
    lines = (PROJECT / "Makefile").read_text(encoding="utf-8").splitlines()
    [pin] = (line for line in lines if f"= {name}=" in line or line.startswith(f"{name.upper()}_VERSION"))
    assert pin.replace("@", " ").split()[-1] in column(name)["Version run"].split(", ")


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
