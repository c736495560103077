import re
import subprocess

import pytest

import tenfour
from tests.rig.needs import need_program
from tests.rig.plugin import WireError
from tests.rig.waiting import eventually


def listed(observer, **options):
    return {agent.name: agent.state for agent in observer.who(**options)}


def test_a_profile_outlives_the_process_and_a_rename_keeps_the_inbox(alice, bob, connect):
    before = bob.me(role="API", can=["SQL", "python", "sql"], status="migrating\nthe schema")
    alice.send("bob", "hello")
    bob.me(name="robert")
    bob.close()
    after = connect("ROBERT").me()
    assert (after.id, after.name, after.role, after.unread) == (before.id, "robert", "API", 1)
    assert (after.capabilities, after.status) == (["python", "sql"], "migrating the schema")


@pytest.mark.parametrize(
    "name", ["", "two words", "-x", "a/b", "a@b", "b\u03bfb", "x" * 65, "Tenfour", "a\nb", "#x"]
)
def test_a_bad_name_is_refused(name):
    with pytest.raises(tenfour.Invalid):
        tenfour.connect(name)


def test_a_live_agents_name_and_the_users_cannot_be_taken(alice, bob):
    with pytest.raises(tenfour.Conflict, match="live"):
        alice.me(name="Bob")
    with pytest.raises(tenfour.Refused, match="the user"):
        alice.me(name="owner")


def test_a_session_that_takes_an_offline_name_gets_its_inbox_and_keeps_its_own(alice, bob, plugin):
    window = plugin().open()
    bob.join("ops"), window.command("peer-group", "join ops")
    before = bob.me(role="API")
    task = alice.ask("bob", "task", wait=False)
    bob.answer(task.id, state="accepted")
    alice.send("ops", "to both")
    alice.send(window.name, "to the made-up name")
    bob.close()

    assert "role: API" in window.command("peer-name", "bob")
    assert re.findall(r"alice(?: in #ops)?: (.*)", window.turn()) == [
        "task",
        "to both",
        "to the made-up name",
    ]
    assert "completed (bob" in window.tool("peer_request", action="complete", id=task.id, message="done")
    assert [(agent.id, agent.state) for agent in alice.who(all=True) if agent.host == "hermes"] == [
        (before.id, "idle")
    ]
    woken = window.wakes
    alice.send("bob", "wake up")
    eventually(lambda: window.wakes > woken)


def test_a_named_agent_stays_behind_when_its_session_becomes_another(alice, bob, carol, connect):
    alice.send("bob", "for bob"), alice.send("carol", "for carol")
    bob.close()
    assert carol.me(name="bob").name == "bob"
    assert [message.body for message in carol.read()] == ["for bob"]
    assert listed(alice) == {"alice": "idle", "bob": "idle", "carol": "offline"}
    assert [message.body for message in connect("carol").read()] == ["for carol"]


def test_who_shows_the_branch_and_puts_this_project_first(connect, user, monkeypatch):
    for project in ("shop", "blog"):
        subprocess.run([need_program("git"), "init", "-qb", f"{project}-work", user / project], check=True)
        (user / project / "src").mkdir()
    for name, folder in (("aaron", "blog"), ("zoe", "shop/src"), ("me", "shop")):
        monkeypatch.chdir(user / folder)
        last = connect(name)
    assert [(a.name, a.branch) for a in last.who()] == [
        ("me", "shop-work"),
        ("zoe", "shop-work"),
        ("aaron", "blog-work"),
    ]


def test_the_long_gone_are_listed_only_on_request(alice, bob, advance):
    bob.close()
    advance(2 * 86_400)
    assert "bob" not in listed(alice)
    assert listed(alice, all=True)["bob"] == "offline"


def test_a_killed_session_is_offline_at_once(alice, plugin):
    window = plugin().open("backend", model="m1")
    [agent] = [each for each in alice.who() if each.name == "backend"]
    assert (agent.state, agent.host, agent.model) == ("idle", "hermes", "m1")
    window.report(working=True)
    assert listed(alice)["backend"] == "working"
    window.plugin.kill()
    assert listed(alice)["backend"] == "offline"


def test_an_unnamed_agent_is_forgotten_unless_something_is_open(alice, plugin):
    host = plugin()
    passing, owed = host.open().name, host.open().name
    alice.send(owed, "hello")
    host.kill()
    assert passing not in listed(alice, all=True)
    assert listed(alice)[owed] == "offline"
    with pytest.raises(tenfour.NotFound):
        alice.send(passing, "hello")


def test_two_sessions_never_share_an_inbox(plugin):
    first = plugin(TENFOUR_AS="backend").open(conversation="c", seat="tty")
    others = [
        plugin(TENFOUR_AS="backend").open(),
        plugin().open(conversation="c"),
        plugin().open(seat="tty"),
        plugin(TENFOUR_AS="owner").open(),
    ]
    assert first.name == "backend"
    assert len({window.name for window in others} - {"backend", "owner"}) == 4
    with pytest.raises(WireError, match="live"):
        others[0].command("peer-name", "backend")


def test_a_restart_is_the_same_terminal_and_folder(plugin, tmp_path):
    plugin().open("backend", seat="tty1").plugin.kill()
    assert plugin().open(seat="tty2").name != "backend"
    assert plugin().open(seat="tty1", folder=str(tmp_path)).name != "backend"
    assert plugin().open(seat="tty1").name == "backend"


def test_a_new_conversation_keeps_the_agent_and_a_resumed_one_brings_its_own(plugin):
    plugin().open("backend", conversation="old").plugin.kill()
    window = plugin().open("frontend")
    window.report(conversation="new")
    assert window.name == "frontend"
    window.report(conversation="old")
    assert window.name == "backend"


def test_an_offline_agent_that_is_removed_is_forgotten_once_its_mail_is_read(run, alice, connect):
    run("--as", "bbo", "join", "ops")
    alice.join("ops")
    sent = alice.send("bbo", "hello")
    assert "unread mail" in run("agent", "remove", "BBO").stdout
    assert "bbo" in listed(alice)
    assert alice.send("ops", "to whoever is left").receipts == []
    alice.cancel(sent.id)
    assert "bbo" not in listed(alice, all=True)
    with pytest.raises(tenfour.NotFound):
        alice.send("bbo", "again")
    assert alice.history()[0].body == "hello"

    run("--as", "typo", "reserve", "notes.md")
    assert run("agent", "remove", "typo").stdout == "typo is removed.\n"
    assert [each.checkout for each in alice.reserve("notes.md")] == [None]
    assert [each.members for each in connect("bbo").channels()] == [["alice"]]
