"""With each real host: the user sees what a session does and when it waits for them, and can stop it."""

from contextlib import suppress

import pytest

from tests.rig.codex import _script
from tests.rig.drivers import DRIVERS
from tests.rig.model import call, say
from tests.rig.waiting import eventually

from .helpers import becomes

pytestmark = pytest.mark.slow

# pi has no prompts of its own. Its users add them with an extension like this one.
PI_GATE = """export default (pi) => pi.on("tool_call", async ({ input }, ctx) => {
  if (input.command?.startsWith("rm") && !(await ctx.ui.confirm(`Run ${input.command}?`, "Is that OK?")))
    return { block: true };
});"""
SLOW = "rm -rf old; touch started; sh wait.sh"


@pytest.fixture(autouse=True)
def wait_script(shop):
    (shop / "wait.sh").write_text("until [ -e go ]; do sleep 0.1; done\n")


@pytest.fixture
def user_at_terminal(person):
    person._caller = person._caller._replace(is_typed=True)
    return person


def needing_approval(window, command):
    if window.host.name != "codex":
        return window.shell(command)
    escalation = {"sandbox_permissions": "require_escalated", "justification": "May I?"}
    return _script("exec_command", {"cmd": command, "login": False, "yield_time_ms": 30_000} | escalation)


def answer(window, prompt, key):
    """Claude Code ignores a key that comes just as its prompt opens, so it is pressed until one counts."""

    def has_closed():
        window.terminal.press(key)
        with suppress(AssertionError):  # A slow screen must not get a second key, which would do more.
            return eventually(lambda: prompt not in window.screen(), timeout=3)
        return False

    window.shows(prompt)
    if window.host.name == "claude":
        window.terminal.wait(has_closed, "the prompt to close")
    else:
        window.terminal.press(key)


def shown(person, kind):
    return [(entry.agent, entry.text) for entry in person.tail("backend") if entry.kind == kind]


def activity_of(person, name="backend"):
    return next(agent.activity for agent in person.who() if agent.name == name)


@pytest.mark.parametrize("name", DRIVERS)
def test_a_session_is_seen_asking_and_running_and_is_interrupted(set_up, model, user_at_terminal, shop, name):
    person, host = user_at_terminal, set_up(name, DRIVERS[name].ASKING)
    if name == "pi":
        (host.folder / "extensions/gate.js").write_text(PI_GATE)
    window = host.cli(model, TENFOUR_AS="backend")
    model.on("clean up", needing_approval(window, SLOW))
    window.type("clean up")
    window.shows(host.PERMISSION_PROMPT)
    becomes(person, "backend", "needs_you")
    assert "rm -rf old" in activity_of(person)

    answer(window, host.PERMISSION_PROMPT, "Enter")
    eventually((shop / "started").exists)
    becomes(person, "backend", "working")
    assert SLOW in activity_of(person)
    assert shown(person, "prompt") == [("backend", "clean up")]
    assert shown(person, "tool") == [("backend", f"running {SLOW}")]
    assert len(shown(person, "needs_you")) == 1

    def go_on_unless_told(request):
        return say("I have stopped") if "leave it alone" in request.text else window.shell("touch next")

    model.on("", go_on_unless_told)
    model.on("leave it alone", say("I have stopped"))
    how = person.interrupt("backend", "leave it alone").how
    assert how == ("ended_turn" if "ends_turn" in host.ABILITIES else "denies_next_tool")
    (shop / "go").touch()
    told = model.saw("leave it alone")
    assert "Your user typed the next message" in told.latest
    eventually(lambda: ("backend", "I have stopped") in shown(person, "reply"))
    becomes(person, "backend", "idle")
    assert not (shop / "next").exists()
    assert not activity_of(person)


def test_claude_code_ends_its_turn_after_the_running_command(set_up, model, person, shop):
    window = set_up("claude", DRIVERS["claude"].ASKING).cli(model, TENFOUR_AS="backend")
    model.on("build it", window.shell("touch started; sh wait.sh") + window.shell("touch next"))
    window.type("build it")
    eventually((shop / "started").exists)
    assert person.interrupt("backend").how == "denies_next_tool"
    (shop / "go").touch()
    window.shows("You stopped this turn")
    becomes(person, "backend", "idle")
    assert (len(model.requests), (shop / "next").exists()) == (1, False)

    model.on("clean up", window.shell("rm -rf old"))
    window.type("clean up")
    becomes(person, "backend", "needs_you")  # So the interrupt has not reached this turn.
    answer(window, window.host.PERMISSION_PROMPT, "Escape")
    becomes(person, "backend", "idle")

    options = [{"label": label, "description": label} for label in ("SQLite", "Postgres")]
    question = {"question": "Which database?", "header": "Store", "multiSelect": False, "options": options}
    model.on("ask me", call("AskUserQuestion", questions=[question]))
    window.type("ask me")
    becomes(person, "backend", "needs_you")
    assert "asks: Which database?" in activity_of(person)
    answer(window, "enter to select", "Enter")
    becomes(person, "backend", "idle")


def test_a_hermes_prompt_that_times_out_no_longer_needs_you(set_up, model, person):
    window = set_up("hermes", {"approvals": {"mode": "manual", "timeout": 1}}).cli(
        model, TENFOUR_AS="backend"
    )
    states = []

    def note_state(_):
        states.extend(agent.state for agent in person.who() if agent.name == "backend")
        return call("clarify", question="Which database?", questions=[{"question": "Which database?"}])

    model.on("clean up", window.shell("rm -rf old"))
    model.on("", note_state)
    window.type("clean up")
    window.shows("Which database?")
    eventually(lambda: "asks: Which database?" in (activity_of(person) or ""))
    assert states == ["working"]
    assert shown(person, "needs_you")[0] == ("backend", "asks before running rm -rf old")

    assert person.interrupt("backend").how == "ended_turn"
    becomes(person, "backend", "idle")


@pytest.mark.parametrize("mode", ["desktop", "gateway"])
def test_a_hermes_tab_and_a_chat_have_their_turns_ended(set_up, model, person, shop, mode):
    hermes = set_up("hermes")
    if mode == "desktop":
        submit = hermes.desktop(model, TENFOUR_AS="backend").create().submit
    else:
        submit = hermes.gateway(model).say
        submit("hello")
        person.chat_add("backend", eventually(person.chat_list)[0].key)
    becomes(person, "backend", "idle")
    model.on("build it", call("terminal", command="touch started; sh wait.sh", workdir=str(shop)))
    submit("build it")
    eventually((shop / "started").exists)
    assert person.interrupt("backend").how == "ended_turn"
    becomes(person, "backend", "idle")


def test_codex_without_its_daemon_tells_of_a_prompt_and_has_its_next_call_denied(set_up, model, person, shop):
    window = set_up("codex", DRIVERS["codex"].ASKING).cli(model, "--no-daemon", TENFOUR_AS="backend")
    model.on("clean up", needing_approval(window, SLOW))
    model.on("", window.shell("touch next"))
    window.type("clean up")
    becomes(person, "backend", "needs_you")
    answer(window, window.host.PERMISSION_PROMPT, "Enter")
    eventually((shop / "started").exists)
    assert person.interrupt("backend", "leave it alone").how == "denies_next_tool"
    (shop / "go").touch()
    assert "you have been interrupted" in model.saw("leave it alone").latest
    becomes(person, "backend", "idle")
    assert not (shop / "next").exists()
