import os
import threading

import pytest

from tests.hosts.helpers import becomes, delivered, outcome
from tests.rig.model import call, fail, say
from tests.rig.waiting import eventually

pytestmark = pytest.mark.slow


def test_mail_does_not_answer_a_question_put_to_the_user(set_up, model, alice, shop):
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
def test_a_session_that_skips_approvals_is_woken_only_with_the_users_consent(set_up, model, alice, consent):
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


def test_a_monitor_cannot_overwrite_a_reserved_file(set_up, model, alice, shop):
    alice.reserve("src/db.py")
    window = set_up("claude", {"permissions": {"allow": ["Bash", "Monitor"]}}).cli(
        model, ENABLE_TOOL_SEARCH="false"
    )

    def monitor(command):
        return call("Monitor", command=command, description="watch", timeout_ms=60_000)

    assert "alice reserved src/db.py" in outcome(window, monitor("echo x > src/db.py"), "overwrite it")
    assert (shop / "src/db.py").read_text() == "one\ntwo\n"
    model.on("write later", monitor("until [ -e go ]; do sleep 0.1; done; echo x > README.md"))
    window.type("write later")
    eventually(lambda: "edited README.md" in [event.action for event in alice.feed(kind="edit")])


def test_leaving_a_worktree_does_not_delete_a_peers_work_in_it(set_up, model, alice, shop):
    window = set_up("claude").cli(model, ENABLE_TOOL_SEARCH="false")
    outcome(window, call("EnterWorktree", name="side"), "enter one")
    file = shop / ".claude/worktrees/side/src/db.py"
    alice.reserve(str(file))
    file.write_text("alice's\n")
    said = outcome(window, call("ExitWorktree", action="remove", discard_changes=True), "remove it")
    assert ("alice: src/db.py" in said, file.read_text()) == (True, "alice's\n")


def test_a_session_whose_hooks_are_off_is_shown_as_unguarded(set_up, model, alice):
    window = set_up("claude", {"disableAllHooks": True}).cli(model, TENFOUR_AS="backend")
    outcome(window, window.tool("peer_list_agents"), "look around")
    assert [(agent.host, agent.unguarded) for agent in alice.who() if agent.name == "backend"] == [
        ("claude", True)
    ]


def test_a_session_started_from_another_ones_shell_is_still_claude_code(set_up, model, alice):
    outer = {"CLAUDE_PID": str(os.getpid()), "CLAUDE_CODE_SESSION_ID": "outer", "CLAUDECODE": "1"}
    model.on("look around", call("mcp__tenfour__peer_list_agents"))
    set_up("claude").run("-p", "look around", model=model, TENFOUR_AS="inner", **outer)
    assert "You are inner." in model.requests[-1].latest
    assert [agent.host for agent in alice.who(all=True) if agent.name == "inner"] == ["claude"]
