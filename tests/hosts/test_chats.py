"""The rules for chats, through the methods that a gateway's plugin calls."""

import pytest

import tenfour
from tenfour.core.agents import chats
from tests.rig.plugin import WireError


@pytest.fixture
def gateway(plugin):
    return plugin()


@pytest.fixture
def speak(gateway):
    """Someone speaks in a chat that is off."""

    def speak(key, title=""):
        with pytest.raises(WireError, match="tenfour chat add NAME"):
            gateway.open(chat=key, title=title, route={"to": key})

    return speak


@pytest.fixture
def team(gateway, speak, person):
    speak("irc:#team")
    person.chat_add("team", "#team")
    return gateway.open(chat="irc:#team", route={"to": "first"})


def test_the_user_finds_a_chat_by_its_key_its_id_or_its_title(speak, run):
    assert "say something" in run("chat", "list").stderr
    speak("slack:C1", "General")
    speak("discord:77", "general")
    speak("telegram:5", "Ann\x1b[2J")
    assert "Ann\\x1b[2J" in run("chat", "list").stdout
    assert "discord:77 or slack:C1" in run("chat", "add", "main", "GENERAL", status=2).stderr
    assert "No chat goes by" in run.json("chat", "add", "main", "", status=2)["error"]["message"]
    assert "slack:C1 (General) is the agent main" in run("chat", "add", "@main", "c1").stdout
    run("chat", "add", "games", "discord:77")
    assert [chat["name"] for chat in run.json("chat", "list")] == ["games", "main", None]


def test_only_the_user_names_a_chat_and_with_no_name_that_is_in_use(gateway, speak, team, person, run):
    speak("irc:#ops")
    assert "for the user" in run("chat", "add", "ops", "#ops", status=3, TENFOUR_HOST=gateway.token).stderr
    gateway.open("backend")
    for taken in ("team", "backend", person.me().name):
        with pytest.raises(tenfour.Conflict):
            person.chat_add(taken, "#ops")
    assert person.chat_add("Team", "#team").name == "team"


def test_those_in_a_chat_are_not_the_user(alice, team):
    team.command("peer-policy", "Hold")
    sent = alice.send("team", "held back")
    assert "held back" not in team.command("peer-inbox")
    for name, words in (("peer-inbox", f"accept {sent.id}"), ("peer-policy", "accept")):
        with pytest.raises(WireError, match="for the user"):
            team.command(name, words)
    with pytest.raises(WireError, match="owner's to choose"):
        team.command("peer-name", "other")


def test_a_second_conversation_in_a_chat_is_a_subagent_until_the_first_ends(gateway, team, alice):
    thread = gateway.open(chat="irc:#team", route={"to": "second"})
    assert (team.name, thread.name) == ("team", "team/1")
    assert gateway.call("host.chats", known={}, timeout=0)["irc:#team"]["route"] == {"to": "first"}
    alice.send("team/1", "for the thread")
    team.call("close")
    thread.report()
    assert thread.name == "team"
    assert "for the thread" in thread.turn()


def test_a_new_conversation_keeps_the_name_and_is_briefed_again(team):
    assert "You are team" in team.turn()
    assert team.turn() == ""
    team.report(conversation="after /new")
    assert "You are team" in team.turn()


def test_the_gateway_hears_when_a_chat_is_turned_off_and_its_mail_waits(gateway, team, person, alice):
    named = gateway.call("host.chats", known={}, timeout=0)
    waiting = gateway.begin("host.chats", known=named, timeout=600)
    assert person.chat_remove("team").name is None
    assert gateway.reply(waiting)["result"] == {}
    with pytest.raises(WireError, match="off in this chat"):
        team.report()
    assert "offline" in alice.send("team", "kept").receipts[0].detail
    with pytest.raises(tenfour.NotFound):
        person.chat_remove("team")
    person.chat_add("team", "#team")
    team.report()
    assert "kept" in team.turn()


def test_only_the_latest_chats_without_a_name_are_kept(team, person):
    for number in range(chats.MAX_UNNAMED + 1):
        with person._hub.write(durable=False) as tx:
            chats.record(tx, f"telegram:{number}", "", None)
    keys = [chat.key for chat in person.chat_list()]
    assert (len(keys), keys[0], "telegram:0" in keys) == (chats.MAX_UNNAMED + 1, "irc:#team", False)


def test_a_chats_agent_cannot_be_removed_while_the_chat_is_on(team, gateway, run):
    gateway.kill()
    assert "tenfour chat remove team" in run("agent", "remove", "team", status=3).stderr
