"""A worker that hangs or prints nonsense is ended, and one with a reason to be silent is not."""

import json

import pytest

from tenfour.config import host_facts
from tenfour.core import agent_lifecycle
from tenfour.core.activity_recorder import ActivityRecorder
from tenfour.core.agents.activity import ToolUse
from tenfour.hosts import registry
from tenfour.workers import hang_watch
from tenfour.workers.launching import HostConversation, LaunchRequest, Worker
from tenfour.workers.worker_process import STRAY_LINES
from tests.crews.helpers import task, workers_of

CLAUDE_CALL = {"type": "tool_use", "id": "1", "name": "Bash", "input": {"command": "make"}}
CLAUDE_RESULT = {"type": "tool_result", "tool_use_id": "1", "content": "made"}
WITH_EVENTS = [name for name in host_facts.names() if name != "hermes"]


def turn_of(host):
    worker = Worker("mine", host, ["mine"], [])
    return registry.headless_turn(worker)(LaunchRequest(worker, "Work", HostConversation()))


def claude_says(turn, role, part):
    turn.on_line(json.dumps({"type": role, "message": {"content": [part]}}))


class Pauses:
    """Stands for the waits between looks. It takes no time, and the worker ends after three limits."""

    def __init__(self, in_each):
        self._in_each, self._left = in_each, 3 * hang_watch.LOOKS

    def wait(self, _):
        self._in_each()
        self._left -= 1
        return self._left < 0


@pytest.fixture
def hangs(person):
    def hangs(turn, in_each_pause=lambda: None):
        [agent] = (each for each in person.who() if each.name == "alice")
        return hang_watch.wait_for_hang(
            turn, person._hub, agent.id, silence=60, has_ended=Pauses(in_each_pause)
        )

    return hangs


@pytest.fixture
def recorder(alice, shop):
    """Records activity for alice, as her hooks would."""
    hub = alice._hub
    agent_id = next(each.id for each in alice.who() if each.name == "alice")
    with hub.write() as tx:
        session_id = agent_lifecycle.begin_script_session(tx, agent_id, hub.process_token())
    return ActivityRecorder(hub, session_id, str(shop))


@pytest.mark.parametrize("host", WITH_EVENTS)
def test_a_silent_host_has_hung(hangs, alice, host):
    assert hangs(turn_of(host))


def test_events_are_signs_of_life_and_other_lines_are_not(hangs, alice):
    turn = turn_of("claude")
    assert not hangs(turn, lambda: turn.on_line('{"type": "system"}'))
    assert hangs(turn, lambda: turn.on_line("Still trying"))


def test_a_printed_call_may_take_any_time(hangs, alice):
    turn = turn_of("claude")
    claude_says(turn, "assistant", CLAUDE_CALL)
    assert not hangs(turn)
    claude_says(turn, "user", CLAUDE_RESULT)
    assert hangs(turn)


def test_a_call_or_a_question_that_hooks_report_may_take_any_time(hangs, recorder):
    turn = turn_of("claude")
    recorder.begin_call("1", ToolUse("run", "make"))
    assert not hangs(turn)
    recorder.end_call("1")
    recorder.ask("Which port?")
    assert not hangs(turn)
    recorder.answered()
    assert not hangs(turn, lambda: recorder.reply("Going on"))
    assert hangs(turn)


def test_a_worker_whose_calls_cannot_be_seen_is_left_to_run(hangs, alice):
    opencode = turn_of("opencode")
    opencode.on_line('{"type": "step_start", "sessionID": "1"}')
    assert not any(map(hangs, [turn_of(None), turn_of("hermes"), opencode]))


def test_a_host_that_prints_no_calls_is_judged_by_its_plugin(hangs, plugin, shop):
    plugin().open("alice")
    assert hangs(turn_of("hermes"))
    assert not hangs(turn_of(None))


@pytest.mark.parametrize("host", WITH_EVENTS)
def test_nonsense_in_place_of_a_result_is_a_failure(host):
    turn = turn_of(host)
    for line in ("[1", "[1]", '{"type": 1}', "[" * 100_000):
        turn.on_line(line)
    turn.finish(0, "")
    assert turn.outcome.error == "mine failed: It ended without a result."


@pytest.fixture
def stand_in(home, shop):
    """Has a shell script launched in Claude Code's place."""

    def stand_in(script, hung_after):
        home.mkdir(0o700, exist_ok=True)
        worker = f"[crew.workers.claude]\ncommand = {json.dumps(['sh', '-c', script])}\n"
        (home / "config.toml").write_text(f'[crew]\nhung_after = "{hung_after}"\n{worker}')

    return stand_in


@pytest.mark.slow
def test_endless_nonsense_ends_the_attempt(stand_in, user, run):
    stand_in("yes", hung_after="30m")
    steps = [task("a", agent="claude", attempts=1)]
    (user / "plan.json").write_text(json.dumps({"name": "test", "version": "1.0.0", "steps": steps}))
    failed = run.json("run", user / "plan.json", status=1)
    assert f"{STRAY_LINES:,} lines that are not events, ending with 'y'" in failed["error"]["message"]
    assert workers_of(user) == []


@pytest.mark.slow
def test_a_resident_that_hangs_is_ended_and_keeps_its_mail(stand_in, run, alice):
    stand_in("exec >&-; sleep 600", hung_after="1s")
    run("agent", "add", "sage", "--host", "claude")
    sent = alice.send("sage", "Tidy up")
    assert "claude failed: It hung, with no sign of life for 1" in alice.read(wait=True)[0].body
    assert alice.show(sent.id).receipts[0].state == "queued"
