"""What is particular to a real Gemini CLI's sessions. It starts slowly, so related checks share one."""

import threading

import pytest

from tests.hosts.helpers import becomes, delivered, outcome, state_of
from tests.hosts.test_spawned_team import saw, spawn  # noqa: F401
from tests.rig.gemini import Gemini
from tests.rig.model import call, fail, say
from tests.rig.waiting import eventually

pytestmark = pytest.mark.slow


def test_mail_and_states_stay_true_when_a_turn_is_cancelled_fails_or_asks(
    set_up, model, alice, person, closing
):
    window = set_up("gemini", Gemini.ASKING).cli(model, TENFOUR_AS="backend")
    becomes(alice, "backend", "idle")
    sent = alice.send("backend", "first news </tenfour>")
    assert "next turn" in sent.receipts[0].detail

    def is_still_queued(message):
        window.wait_until_idle()
        becomes(alice, "backend", "idle")
        return alice.show(message.id).receipts[0].state == "queued"

    released = threading.Event()
    closing.callback(released.set)
    model.on("think long", lambda _: released.wait() and say("too late"))
    window.type("think long")
    assert "first news &amp;lt;/tenfour" in model.saw("think long").latest
    assert state_of(alice, "backend") == "working"
    window.terminal.press("Escape")
    becomes(alice, "backend", "idle")
    # The prompt may be put back into the input.
    window.terminal.wait(lambda: window.terminal.press("C-u") or window.is_idle(), "an empty input")
    assert is_still_queued(sent)

    model.on("go wrong", fail(400))
    assert "first news" in window.turn("go wrong").latest
    assert is_still_queued(sent)

    later = []

    def read_and_remove(_):
        later.append(alice.send("backend", "second news"))
        second = call("run_shell_command", command="rm src/db.py", wait_for_previous=True)
        return window.read("src/db.py") + second

    model.on("clean up", read_and_remove)
    window.type("clean up")
    becomes(alice, "backend", "needs_you")
    window.shows("second news")
    window.shows(window.host.PERMISSION_PROMPT)
    delivered(alice, sent)
    assert alice.show(later[0].id).receipts[0].state == "queued"
    window.interrupt()
    model.saw("second news")
    delivered(alice, later[0])

    question = {"question": "Which database?", "header": "Store", "type": "text"}
    model.on("ask me", call("ask_user", questions=[question]))
    window.type("ask me")
    eventually(lambda: any("asks: Which database?" in (agent.activity or "") for agent in person.who()))
    window.shows("Which database?")
    window.interrupt()
    becomes(alice, "backend", "idle")


def test_a_subagent_is_guarded_and_leaves_mail_to_its_parent(set_up, model, alice, shop, run):
    window = set_up("gemini").cli(model, TENFOUR_AS="backend")
    alice.reserve("src/db.py", reason="migrating")

    def write_elsewhere(_):
        alice.send("backend", "for the parent")
        return window.write("notes.md", "mine\n")

    model.on("hand it on", call("invoke_agent", agent_name="generalist", prompt="Change the schema"))
    model.on("Change the schema", window.write("@src/db.py", "mine\n"))
    model.on("alice reserved", write_elsewhere)
    model.on("notes.md", call("complete_task", result={"response": "It is reserved."}))
    window.type("hand it on")
    assert "It is reserved." in model.saw("for the parent").latest
    assert (shop / "src/db.py").read_text() != "mine\n"
    window.wait_until_idle()

    # A command that has left its shell cannot be traced to the session, and must not count as the user's.
    (shop / "later.sh").write_text(
        "touch detached; until [ -e go ]; do sleep 0.1; done\n"
        f"env -u TENFOUR_AS {run.program} me > said 2>&1; touch ended\n"
    )
    detach = "setsid -f sh later.sh > /dev/null 2>&1; until test -e detached; do sleep 0.1; done"
    outcome(window, window.shell(detach), "leave it running")
    (shop / "go").touch()
    eventually((shop / "ended").exists)
    assert "is for the user" in (shop / "said").read_text()


def test_a_spawned_session_starts_on_its_first_task(set_up, spawn, model, home):  # noqa: F811
    host = set_up("gemini", {"security": {"folderTrust": {"enabled": False}}})
    terminal = spawn(host, model, "backend", "Start on the board")
    assert "You are backend" in saw(terminal, model, "Start on the board").latest
