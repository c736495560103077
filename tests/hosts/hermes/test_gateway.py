"""A real Hermes gateway, as a bot on an IRC server on loopback."""

import json
from types import SimpleNamespace

import pytest

from tenfour.hosts.hermes.plugin import gateway as internals
from tenfour.hosts.hermes.plugin import window_tracker
from tenfour.hosts.hermes.plugin.window_tracker import WindowTracker
from tests.hosts.helpers import answering, becomes, delivered, state_of
from tests.rig.model import call, fail, say
from tests.rig.waiting import eventually


@pytest.mark.slow
def test_two_named_channels_work_together_and_are_reached_after_a_restart(hermes, model, person, run, home):
    gateway = hermes.gateway(model, IRC_ALLOWED_USERS="alice,bob")

    # Until the owner names it, a chat has no tools, and cannot name itself.
    model.on("reach the terminals", call("peer_list_agents"))
    model.on("Tenfour is off", call("terminal", command=f"{run.program} chat add team '#team'"))
    model.on("is for the user", say("I may not"))
    gateway.say("reach the terminals")
    gateway.heard("I may not")
    assert "peer_" not in json.dumps(model.saw("reach the terminals").body["tools"])
    gateway.say("/peers", user="stranger", channel="#elsewhere")
    gateway.say("/peers", channel="#ops")
    gateway.heard("tenfour chat add NAME 'irc:#ops'", "#ops")
    assert {chat.key: chat.name for chat in person.chat_list()} == {"irc:#team": None, "irc:#ops": None}
    run("chat", "add", "team", "#team")
    run("chat", "add", "ops", "#ops")
    becomes(person, "ops", "idle")

    # One delegates to the other, in which no turn has ever been taken.
    model.on("find out from ops", call("peer_request", target="ops", message="Is the disk full?"))
    model.on("Is the disk full?", answering("It is 40% full."))
    model.on("to ops: completed", say("I told team about the disk"))
    model.on("ops: It is 40% full.", say("Ops says 40%"))
    gateway.say("find out from ops")
    gateway.heard("I told team about the disk", "#ops")
    gateway.heard("Ops says 40%", "#team")
    assert model.unoffered == ["peer_list_agents"]  # The attempt before the chat was named.
    run("doctor")  # It fails if the plugin missed a part of Hermes.

    # Hermes gives each person in a channel a conversation of their own.
    gateway.say("/peers", user="bob")
    gateway.heard("You are team/1.")

    # A turn that dies fires no hook, and must not leave the chat looking busy.
    model.on("a fatal question", fail(400))
    gateway.say("a fatal question", channel="#ops")
    model.saw("a fatal question")
    becomes(person, "ops", "idle")

    gateway.quit()
    becomes(person, "ops", "offline")
    model.on("left while it was down", say("ops is back"))
    waiting = person.send("ops", "left while it was down")
    gateway.start()
    gateway.heard("ops is back", "#ops")
    delivered(person, waiting)
    model.on("Still there?", answering("Yes."))
    assert person.ask("team", "Still there?", timeout=60).answer == "Yes."
    assert "find out from ops" in model.saw("Still there?").text

    # As the home agent, a chat passes on what a schedule found.
    (home / "config.toml").write_text('[home]\nagent = "team"')
    model.on("Schedule nudge completed", say("Your schedule has run"))
    person.schedule_add("nudge", "@yearly", "send", "ops", "Happy new year")
    person.schedule_run("nudge")
    gateway.heard("Your schedule has run", "#team")

    run("chat", "remove", "ops")
    becomes(person, "ops", "offline")


@pytest.mark.slow
def test_a_shared_channel_is_not_woken_for_someone_whom_hermes_no_longer_allows(install, model, person):
    gateway = install(config={"group_sessions_per_user": False}).gateway(model, IRC_ALLOWED_USERS="alice,bob")
    gateway.say("/peers", user="bob")
    gateway.say("/peers", channel="#ops")
    eventually(lambda: len(person.chat_list()) == 2)
    gateway.kill()
    person.chat_add("team", "#team")
    person.chat_add("ops", "#ops")
    model.on("news for the team", say("noted"))
    person.send("team", "news for the team")

    gateway.start(IRC_ALLOWED_USERS="alice")
    becomes(person, "ops", "idle")
    assert state_of(person, "team") == "offline"
    gateway.say("anything new?")
    gateway.heard("noted")
    model.on("more news", say("noted again"))
    person.send("team", "more news")
    gateway.heard("noted again")


def test_a_conversation_that_is_not_the_chats_own_gives_up_its_session_when_idle(
    person, monkeypatch, closing
):
    """Against a stand-in for the gateway, since it takes an hour."""
    monkeypatch.setenv("TENFOUR_HOST", "")
    monkeypatch.setattr(internals, "session_key", lambda route: route["thread_id"] or "channel")
    monkeypatch.setattr(internals, "is_allowed", lambda route: True)
    windows = WindowTracker(SimpleNamespace(inject_message=lambda text: False))
    followed = window_tracker.NamedChats(windows)

    def catch_up():
        followed._catch_up(windows.call_and_wait("host.chats", known={}, timeout=0))
        return [agent.name for agent in person.who() if agent.host == "hermes"]

    thread = followed.record_activity(
        {"platform": "slack", "chat_id": "C1", "chat_type": "group", "thread_id": "17.5"}
    )
    assert catch_up() == []
    closing.callback(windows._child.close)
    person.chat_add("team", "C1")
    assert sorted(catch_up()) == ["team", "team/1"]
    assert "You are team/1." in windows.call("host.command", thread, name="peer-name", text="")
    person.send("team/1", "unread in the thread")
    monkeypatch.setattr(window_tracker, "IDLE_SECONDS", 0)
    assert catch_up() == ["team"]
    assert "unread in the thread" in windows.call("host.collect", "channel")["text"]


@pytest.mark.parametrize(
    ("route", "profile", "key"),
    [
        ({"platform": "slack", "chat_id": "C1", "thread_id": "17.5"}, "default", "slack:C1"),
        (
            {"platform": "discord", "chat_id": "9", "thread_id": "9", "parent_chat_id": "4"},
            "default",
            "discord:4",
        ),
        ({"platform": "telegram", "chat_id": "-1", "thread_id": "7"}, "default", "telegram:-1:7"),
        ({"platform": "telegram", "chat_id": "5"}, "coder", "coder/telegram:5"),
        ({"platform": "telegram", "chat_id": "5", "profile": "coder"}, "default", "coder/telegram:5"),
    ],
)
def test_a_thread_is_part_of_its_channel_but_a_topic_or_another_profile_is_not(route, profile, key):
    assert internals.chat_of({"chat_type": "thread"} | route, profile) == key
