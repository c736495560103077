import threading

import pytest

from tests.rig.model import call, fail, say
from tests.rig.waiting import eventually

from .helpers import becomes, delivered, outcome

pytestmark = pytest.mark.slow


def test_mail_does_not_answer_a_question_put_to_the_person(set_up, model, alice, shop):
    window = set_up("claude", {"permissions": {"allow": []}}).cli(model, TENFOUR_AS="backend")
    model.on("go ahead", window.shell("touch approved"))
    window.type("go ahead")
    window.shows("Do you want to proceed?")
    sent = alice.send("backend", "1")
    assert "working" in sent.receipts[0].detail
    window.terminal.press("Escape")
    delivered(alice, sent)
    assert not (shop / "approved").exists()


def test_a_subagent_has_its_own_address(set_up, model, alice, run):
    window = set_up("claude").cli(model, TENFOUR_AS="lead")
    model.on(
        "split it", call("Agent", description="part", prompt="child-task", subagent_type="general-purpose")
    )
    model.on("You are lead/1", window.tool("peer_send_message", target="alice", message="by tool"))
    model.on("from lead/1 to alice", window.shell(f"{run.program} send alice 'by shell'"))
    window.type("split it")
    eventually(lambda: len(alice.read(peek=True)) == 2)
    assert [(m.sender, m.body) for m in alice.read()] == [("lead/1", "by tool"), ("lead/1", "by shell")]
    eventually(lambda: [agent.name for agent in alice.who()] == ["alice", "lead"])


def test_a_failed_turn_delivers_nothing_and_a_killed_session_goes_offline(set_up, model, alice):
    window = set_up("claude").cli(model, TENFOUR_AS="backend")
    becomes(alice, "backend", "idle")
    model.on("never read", fail(400), always=True)
    sent = alice.send("backend", "never read")
    model.saw("never read")
    eventually(lambda: "no turn has read it" in alice.show(sent.id).receipts[0].detail)
    window.kill()
    becomes(alice, "backend", "offline")


def test_a_headless_run_gets_its_mail_and_ends(set_up, model, alice, run):
    claude = set_up("claude")
    run("--as", "worker", "me")
    sent = alice.send("worker", "left for you")
    assert claude.run("-p", "go on", model=model, TENFOUR_AS="worker").stdout.strip() == "ok"
    assert "left for you" in model.saw("go on").latest
    delivered(alice, sent)
    becomes(alice, "worker", "offline")


@pytest.mark.parametrize("consent", [{}, {"crossSessionInbound": "accept"}], ids=["asked", "given"])
def test_a_session_that_skips_approvals_is_woken_only_with_the_persons_consent(set_up, model, alice, consent):
    bypass = {"permissions": {"defaultMode": "bypassPermissions"}, "skipDangerousModePermissionPrompt": True}
    window = set_up("claude", bypass | consent).cli(model, TENFOUR_AS="backend", IS_SANDBOX="1")  # For root.
    becomes(alice, "backend", "idle")
    sent = alice.send("backend", "first")
    if consent:
        delivered(alice, sent)
        delivered(alice, alice.send("backend", "second"))
    else:
        window.shows("Held message")
        assert (alice.show(sent.id).receipts[0].state, model.requests) == ("queued", [])


def test_mail_that_came_with_a_prompt_which_is_taken_back_is_not_lost(set_up, model, alice):
    window, escaped = set_up("claude").cli(model, TENFOUR_AS="backend"), threading.Event()
    becomes(alice, "backend", "idle")
    alice.pause()
    sent = alice.send("backend", "do not lose me")
    model.on("never mind", lambda _: escaped.wait(60) and say("too late"))
    window.type("never mind")
    model.saw("do not lose me")
    window.interrupt()
    escaped.set()
    assert "do not lose me" in window.turn("start over").latest
    delivered(alice, sent)


def test_a_reservation_follows_the_shells_folder(set_up, model, alice, shop):
    window = set_up("claude").cli(model)
    outcome(window, window.shell("cd src"), "move")
    outcome(window, window.tool("peer_reserve", paths=["db.py"]), "reserve it")
    assert [each.path for each in alice.reservations()] == [f"{shop}/src/db.py"]
