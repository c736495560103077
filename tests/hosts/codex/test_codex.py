import time

import pytest

from tests.hosts.helpers import becomes, delivered, outcome
from tests.rig.model import call
from tests.rig.waiting import eventually

pytestmark = pytest.mark.slow


def open_in_turn(codex, new_model, observer, *names):
    for name in names:
        yield codex.cli(new_model(), TENFOUR_AS=name)
        becomes(observer, name, "idle")


def test_two_sessions_under_one_daemon_keep_separate_inboxes(set_up, new_model, alice):
    codex = set_up("codex")
    one, two = open_in_turn(codex, new_model, alice, "one", "two")
    for name, window in [("one", one), ("two", two)]:
        window.model.on(
            f"only for {name}", window.tool("peer_send_message", target="alice", message=f"from {name}")
        )
        alice.send(name, f"only for {name}")
        assert [(m.sender, m.body) for m in alice.read(timeout=90)] == [(name, f"from {name}")]
    assert not any("only for one" in request.text for request in two.model.requests)
    assert not any("only for two" in request.text for request in one.model.requests)

    one.kill()
    becomes(alice, "one", "offline")
    becomes(alice, "two", "idle")


def test_a_thread_that_is_heard_of_late_is_not_given_to_a_later_window(set_up, new_model, alice):
    codex = set_up("codex")
    [_] = open_in_turn(codex, new_model, alice, "first")
    hook_server = codex.hook_server()
    hook_server.suspend()
    try:
        one = codex.cli(new_model(), TENFOUR_AS="one")
        time.sleep(2)  # Linux gives the time at which a process began only to the second.
        two = codex.cli(new_model(), TENFOUR_AS="two")
    finally:
        hook_server.resume()
    becomes(alice, "one", "idle")
    becomes(alice, "two", "idle")
    delivered(alice, alice.send("one", "for one"))
    assert one.model.saw("for one")
    assert not two.model.requests


def test_nobody_is_woken_while_it_is_unclear_which_window_started_anew(set_up, new_model, alice):
    codex = set_up("codex", {"thread_unload_delay_secs": 15})
    one, two = open_in_turn(codex, new_model, alice, "one", "two")
    two.new()
    eventually(lambda: len(alice.who()) == 4)
    left, kept = alice.send("two", "for the old thread"), alice.send("one", "for the other window")
    assert "cannot be woken" in left.receipts[0].detail
    becomes(alice, "two", "offline")
    delivered(alice, kept)
    assert "for the other window" in one.model.requests[0].latest
    assert not two.model.requests


def test_untrusted_hooks_are_found_and_never_trusted_by_tenfour(set_up, model, run, alice):
    codex = set_up("codex")
    assert "not trusted" in run("doctor", status=1, PATH=codex.path).stdout
    codex.cli(model, trust=False, TENFOUR_AS="backend")
    eventually(lambda: [agent.name for agent in alice.who() if agent.unguarded] == ["backend"])
    assert "cannot be woken" in alice.send("backend", "hello").receipts[0].detail
    codex.cli(model, trust=True)
    assert "codex: wired" in run("doctor", PATH=codex.path).stdout


def test_mail_does_not_answer_a_question_that_outlasts_its_turn(set_up, model, alice):
    window = set_up("codex").cli(model, TENFOUR_AS="backend")
    question = call(
        "functions.request_user_input_async", questions=[{"title": "Delete it?", "options": ["Yes", "No"]}]
    )
    outcome(window, question, "ask me")
    becomes(alice, "backend", "needs_you")
    assert "cannot be woken" in alice.send("backend", "Yes").receipts[0].detail


def test_outside_the_sandbox_the_shell_acts_as_its_own_session(set_up, new_model, run, alice):
    codex = set_up("codex", {"sandbox_mode": "danger-full-access"})
    _, two = open_in_turn(codex, new_model, alice, "one", "two")
    assert "You are two." in outcome(two, two.shell(f"{run.program} me"), "who am I")


def test_a_subagent_has_its_own_address(set_up, model, alice):
    window = set_up("codex").cli(model, TENFOUR_AS="lead")
    model.on(
        "split it",
        call("collaboration.spawn_agent", task_name="part", message="child-task", fork_turns="none"),
    )
    model.on("You are lead/1", window.tool("peer_send_message", target="alice", message="by tool"))
    window.type("split it")
    assert [m.sender for m in alice.read(timeout=60)] == ["lead/1"]


def test_after_resuming_inside_a_window_mail_goes_to_the_conversation_that_it_shows(set_up, model, alice):
    window = set_up("codex").cli(model, TENFOUR_AS="backend")
    window.turn("the first conversation")
    first = window.conversation()
    window.new()
    window.turn("the second conversation")
    window.type(f"/resume {first}")
    eventually(lambda: window.status() == ("Ready", first))
    alice.send("backend", "where are you?")
    assert "the first conversation" in model.saw("where are you?").text


def test_a_headless_run_whose_hooks_are_not_trusted_is_shown_as_unguarded(set_up, model):
    model.on(
        "look around", call("functions.exec", input="text(await tools.mcp__tenfour__peer_list_agents({}))")
    )
    set_up("codex").run("exec", "look around", model=model)
    assert "unguarded" in model.requests[-1].latest
