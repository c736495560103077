import os
import pty
import signal
import subprocess
import threading
from contextlib import suppress
from pathlib import Path
from typing import Literal, TypedDict

import apsw
import psutil
import pytest

import tenfour
from tests.rig.plugin import Wire
from tests.rig.sealed import TENFOUR
from tests.rig.waiting import eventually

from ..helpers import echo, shell, states, step

pytestmark = pytest.mark.slow


def is_gone(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    return True


def written(name):
    return eventually(lambda: Path(name).exists() and Path(name).read_text().split())


def test_a_step_starts_when_its_own_dependencies_end(person, flow):
    late = threading.Event()
    tenfour.step("test.slow")(lambda: late.wait(30))
    tenfour.step("test.late")(lambda: late.set())
    file = flow(step("slow", "test.slow"), echo("a", 1), step("b", "test.late", depends_on=["a"]))
    assert person.run(file).steps[0].output is True


def test_max_workers_bounds_nested_flows_too(person, flow):
    pair, running, most = threading.Barrier(2, timeout=30), [], []

    @tenfour.step("test.meet")
    def meet():
        running.append(1)
        most.append(len(running))
        pair.wait()
        running.pop()

    flow(step("a", "test.meet", for_each=[1, 2, 3, 4]), name="inner")
    person.run(flow(step("a", "inner", for_each=[1, 2, 3]), max_workers=2))
    assert (len(most), max(most)) == (12, 2)


def test_a_lone_expression_keeps_its_type_and_a_result_is_never_a_template(person, flow):
    given = {"items": [1, None, True], "text": "{{ 7 * 7 }}"}
    forms = [
        "{{ input.items }}",
        " {{ input.items | length }}\n",
        "is {{ input.items }}",
        "{{ '1' }}",
        "${#x} {{ 1 }}",
    ]
    file = flow(echo("a", "{{ input.text }}"), echo("b", ["{{ steps.a.output }}", *forms]))
    assert person.run(file, input=given).output == [
        "{{ 7 * 7 }}",
        [1, None, True],
        3,
        "is [1, null, true]",
        "1",
        "${#x} 1",
    ]


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("''.__class__", "unsafe"),
        ("input.update({})", "unsafe"),
        ("input.nope", "nope"),
        ("[input.nope]", "nope"),
        ("'x' * 10**10", "limit"),
        ("9 ** (9 ** 9)", "limit"),
    ],
)
def test_templates_are_sandboxed(person, flow, calls, expression, cause):
    with pytest.raises(tenfour.TenfourError, match=cause):
        person.run(flow(echo("a", f"{{{{ {expression} }}}}")))
    assert not calls


def test_a_skipped_step_lets_its_dependents_run_and_a_failed_one_does_not(person, flow):
    steps = [echo("off", 1, if_="{{ 1 > 2 }}"), echo("join", "{{ steps.off }}"), echo("bad", 2, fails=9)]
    result = person.run(flow(*steps, echo("after", 3, depends_on=["bad"])), fail_on="never")
    assert states(result) == {"off": "skipped", "join": "completed", "bad": "failed", "after": "pending"}
    assert result.steps[1].output == {"state": "skipped", "output": None}
    assert result.reason.startswith("Step bad failed: ValueError: not yet (at ")


def test_each_item_is_retried_on_its_own_with_a_doubling_pause(person, flow, calls, monkeypatch):
    pauses = []

    async def sleep(seconds):
        pauses.append(seconds)

    monkeypatch.setattr("asyncio.sleep", sleep)
    result = person.run(flow(echo("a", "{{ item }}", "{{ item }}", for_each=[3, 0], retries=3, backoff="2s")))
    assert (result.output, calls, pauses) == ([3, 0], {"3": 4, "0": 1}, [2, 4, 8])
    [item] = person.replay_inspect(result.id, step="a[0]").steps
    assert [attempt.state for attempt in item.attempts] == ["failed"] * 3 + ["completed"]


NUMBER = {"properties": {"value": {"type": "integer", "default": 5}}}


@pytest.fixture
def inner(flow):
    return flow(echo("a", "{{ input.value }}"), name="inner", input=NUMBER, output={"maximum": 5})


@pytest.mark.parametrize("good", [step("a", "inner"), step("a", "test.echo", input=NUMBER)])
def test_the_defaults_of_an_input_schema_are_filled_in(person, flow, inner, good):
    assert person.run(flow(good)).output == 5


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (step("a", "inner", {"value": "x"}), "input of inner@1.0.0"),
        (step("a", "inner", {"value": 6}), "output of inner@1.0.0"),
        (echo("a", "x", input=NUMBER), "step's input"),
        (echo("a", "x", output={"type": "integer"}), "step's output"),
        (echo("a", 1, fails="{{ 'x' }}"), "input of test.echo"),
    ],
)
def test_every_boundary_has_its_schema(person, flow, inner, bad, cause):
    with pytest.raises(tenfour.TenfourError, match=f"{cause} does not fit"):
        person.run(flow(bad))


def test_an_input_that_does_not_fit_is_refused(person, inner):
    with pytest.raises(tenfour.Invalid, match=r"\$\.value"):
        person.run(inner, input={"value": "x"})


class Size(TypedDict):
    length: int


def test_a_python_step_is_held_to_its_annotations(person, flow):
    @tenfour.step
    async def measure(words: list[str], how: Literal["right", "wrong", "huge", "odd"] = "right") -> Size:
        return {"length": {"right": len(words), "wrong": "two", "huge": "x" * (17 << 20), "odd": {1}}[how]}

    def output(**arguments):
        result = person.run(flow(step("a", "test_executor.measure", arguments)), fail_on="never")
        return result.output or result.reason

    assert output(words=["a", "b"]) == {"length": 2}
    assert "$.words[0]" in output(words="{{ [1] }}")
    assert "$.length" in output(words=[], how="wrong")
    assert "16 MiB" in output(words=[], how="huge")
    assert "not JSON" in output(words=[], how="odd")


def test_a_package_offers_steps_by_entry_point(run, flow, user):
    (info := user / "site/offer-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: offer\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[tenfour.steps]\noffer.double = offer:double\n")
    (user / "site/offer.py").write_text("def double(n: int) -> int:\n    print('noise')\n    return 2 * n\n")
    file = flow(
        step("a", "offer.double", {"n": 2}),
        step("b", "offer.double", {"n": "{{ steps.a.output }}"}, timeout=60),
    )
    assert run.json("run", file, PYTHONPATH=str(user / "site"))["output"] == 8


def test_a_run_over_json_rpc_can_be_cancelled_and_its_prints_are_no_replies(run, flow, person):
    Path("noisy.py").write_text(
        "import tenfour\n@tenfour.step\ndef talk():\n    print('noise', flush=True)\n"
    )
    file = flow(step("a", "noisy.talk"), shell("b", HANGS_ONCE, depends_on=["a"]), python="noisy.py")
    wire = Wire(run)
    call = wire.begin("run", flow=file, fail_on="never")
    [pid] = written("pid")
    wire.call("$/cancel", id=call)
    stopped = wire.reply(call)["result"]
    assert stopped["state"] == "interrupted"
    eventually(lambda: is_gone(pid))
    assert person.run(resume=stopped["id"]).state == "completed"


def test_each_value_stays_one_argument(person, flow):
    text = "a b; touch pwned $(touch pwned) '\"\n"
    file = flow(
        shell("a", ["printf", "<%s>", "{{ input.text }}", 7]),
        shell("b", 'printf "%s" "$TEXT"', {"TEXT": "{{ input.text }}"}),
    )
    assert [each.output["stdout"] for each in person.run(file, input={"text": text}).steps] == [
        f"<{text}><7>",
        text,
    ]
    assert not Path("pwned").exists()


@pytest.mark.parametrize(
    ("command", "cause"), [(["yes"], "16 MiB"), (["no-such-program"], "cannot be started")]
)
def test_a_command_that_floods_or_is_missing_fails_its_step(person, flow, command, cause):
    assert cause in person.run(flow(shell("a", command)), fail_on="never").reason


TREE = "(setsid sleep 600 >/dev/null 2>&1 & echo $! >>p); env -i sleep 600 & echo $! $$ >>p; mv p pids; wait"


@pytest.mark.parametrize("kind", ["shell", "python", "flow"])
def test_a_timeout_ends_the_whole_process_tree(person, flow, kind):
    Path("slow.py").write_text(f"import os, tenfour\n@tenfour.step\ndef tree():\n    os.system({TREE!r})\n")
    flow(shell("a", TREE), name="inner")
    timed = {"shell": shell("a", TREE), "python": step("a", "slow.tree"), "flow": step("a", "inner")}[kind]
    result = person.run(
        flow(timed | {"timeout": 5 if kind == "python" else 1}, python="slow.py"), fail_on="never"
    )
    assert "after its timeout" in result.reason
    pids = written("pids")
    assert len(pids) == 3
    eventually(lambda: all(map(is_gone, pids)))


HANGS_ONCE = "echo b >>log; if [ ! -e pid ]; then echo $$ >pid; exec sleep 600; fi"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_run_resumes_and_only_one_process_drives_it(run, flow, person, number):
    driver = run.start("run", flow(shell("a", "echo a >>log"), shell("b", HANGS_ONCE, depends_on=["a"])))
    [pid], [live] = written("pid"), person.replay_list()
    assert "being driven" in run("run", "--resume", live.id, status=3).stderr
    driver.send_signal(number)
    assert driver.wait() == (-9 if number == signal.SIGKILL else 130)
    assert person.replay_list()[0].state == "interrupted"
    assert states(person.replay_inspect(live.id)) == {"a": "completed", "b": "interrupted"}
    assert number == signal.SIGKILL or eventually(lambda: is_gone(pid))
    Path("test.json").unlink()
    assert run.json("run", "--resume", live.id)["state"] == "completed"
    assert written("log") == ["a", "b", "b"]
    eventually(lambda: is_gone(pid))


@pytest.mark.parametrize(("decision", "log"), [("--rerun", ["b", "b", "c"]), ("--skip", ["b", "c"])])
def test_a_once_step_that_was_cut_off_waits_for_the_user(run, flow, person, decision, log):
    driver = run.start(
        "run", flow(shell("b", HANGS_ONCE, once=True), shell("c", "echo c >>log", depends_on=["b"]))
    )
    [pid] = written("pid")
    driver.kill()
    driver.wait()
    [cut] = person.replay_list()
    waiting = run.json("run", "--resume", cut.id, status=3)
    assert waiting["state"] == "waiting"
    assert f"--resume {cut.id} {decision} b" in waiting["error"]["message"]
    assert person.replay_fork(cut.id, at_step="c", fail_on="never").state == "waiting"
    as_agent = {"TENFOUR_HOST": person._hub.token, "TENFOUR_AS": "bob"}
    assert "for the user" in run("run", "--resume", cut.id, decision, "b", status=3, **as_agent).stderr
    run("run", "--resume", cut.id, decision, "b")
    assert written("log") == log
    eventually(lambda: is_gone(pid))
    person.replay_verify(cut.id)


def test_the_record_is_append_only_and_compressed_and_goes_with_retention(connect, flow, home, advance):
    connect().run(flow(echo("a", "word " * 100_000)))
    db = apsw.Connection(str(home / "tenfour.db"))
    assert db.execute("SELECT bytes FROM runs").get < 50_000
    for change in ("UPDATE run_entries SET state = 'failed'", "DELETE FROM run_entries"):
        with pytest.raises(apsw.ConstraintError, match="append-only"):
            db.execute(change)
    advance(31 * 86_400)
    assert connect().replay_list() == []
    assert db.execute("SELECT count(*) FROM run_entries").get == 0


def test_a_failure_is_an_exit_status_unless_told_otherwise(run, flow):
    file = flow(shell("a", "echo oops >&2; exit 3"))
    failed = run.json("run", file, status=1)
    assert (failed["state"], failed["steps"][0]["state"]) == ("failed", "failed")
    assert "status 3: oops" in failed["error"]["message"]
    assert "status 3: oops" in run("run", file, "--fail-on", "never").stdout


def test_a_terminal_shows_progress_while_the_run_goes_on(flow, closing):
    os.mkfifo("gate")
    ours, theirs = pty.openpty()
    file = flow(shell("a", "true"), shell("b", r"cat gate; printf '\033[2J'; exit 1", depends_on=["a"]))
    driver = closing.enter_context(subprocess.Popen([TENFOUR, "run", file], stdout=theirs, stderr=theirs))
    closing.callback(driver.terminate)
    os.close(theirs)
    screen = b""
    while b"running     b" not in screen:
        screen += os.read(ours, 4096)
    assert b"completed   a" in screen
    Path("gate").write_text("")
    while b"Look closer" not in screen:
        screen += os.read(ours, 4096)
    os.close(ours)
    assert rb"\x1b[2J" in screen
    assert b"\x1b[2J" not in screen
