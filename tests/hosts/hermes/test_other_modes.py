"""Real Hermes in the TUI, behind the desktop app and as a one-shot."""

import pytest

from tests.hosts.helpers import answering, becomes, delivered, name
from tests.rig.model import call, say
from tests.rig.waiting import eventually

pytestmark = pytest.mark.slow


def test_the_tui_wakes_shows_the_mail_and_keeps_its_address_across_new(hermes, model, alice):
    window = hermes.tui(model)
    eventually(lambda: "hermes" in [agent.host for agent in alice.who()])
    name(window, "backend")
    model.on("Is it done?", answering("It is."))
    assert alice.ask("backend", "Is it done?", timeout=60).answer == "It is."
    window.shows("alice to backend: Is it done?")
    becomes(alice, "backend", "idle")

    window.type("/new")
    eventually(lambda: "joined" in [event.action for event in alice.feed(agent="backend")])
    alice.send("backend", "still there?")
    request = model.saw("still there?")
    assert "You are backend" in request.latest
    assert "Is it done?" not in request.text


def test_each_desktop_tab_has_its_own_inbox_and_shell(hermes, model, alice, run):
    desktop = hermes.desktop(model)
    one, two = desktop.create(), desktop.create()
    assert "You are one." in one.slash("/peer-name one")
    assert "You are two." in two.slash("/peer-name two")

    model.on("for the second", call("terminal", command=f"{run.program} send alice hi"))
    model.on("Message ", say("the second replied"))
    sent = alice.send("two", "for the second")
    two.replied("the second replied")
    delivered(alice, sent)
    assert "You are two" in model.saw("for the second").latest
    assert [message.sender for message in alice.read()] == ["two"]
    assert not one.events("message.complete")
    assert any("for the second" in event["text"] for event in two.events("review.summary"))

    run("doctor")  # It fails if the plugin missed a part of Hermes.
    one.close()
    becomes(alice, "one", "offline")
    desktop.kill()
    becomes(alice, "two", "offline")


def test_a_one_shot_takes_the_name_it_is_given_and_its_mail(hermes, model, alice, run):
    run("--as", "worker", "me")
    sent = alice.send("worker", "left for you")
    done = hermes.run("chat", "-Q", "-q", "go", model=model, TENFOUR_AS="worker")
    assert "left for you" in model.saw("go").latest
    assert alice.show(sent.id).receipts[0].state == "delivered"
    assert done.stdout.strip() == "ok"


def test_a_toolset_that_the_user_left_out_is_not_offered_and_is_no_fault(hermes, model, run):
    hermes.run("chat", "-Q", "-t", "file", "-q", "go", model=model)
    offered = model.saw("go").tools
    assert ("read_file" in offered, "peer_request" in offered) == (True, False)
    assert "use the `tenfour` command" in model.saw("go").latest
    run("doctor")
