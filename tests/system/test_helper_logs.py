"""What Tenfour's processes put in the log, and what `doctor` shows of it."""

import json
import re
from datetime import UTC, datetime, timedelta

from tests.flows.conftest import flow  # noqa: F401
from tests.flows.helpers import step
from tests.rig import faults
from tests.rig.needs import need_no_wine
from tests.rig.plugin import Wire
from tests.rig.waiting import eventually

STEPS = """
import os, tenfour

@tenfour.step
def noisy(text: str) -> str:
    print(text, flush=True)
    os.write(2, text.encode())
    return text

@tenfour.step
def failing(text: str) -> str:
    raise ValueError(text)
"""


def test_a_command_that_crashes_prints_an_error_and_doctor_shows_it(run, user):
    need_no_wine("access lists that are inherited, for `doctor` to pass")
    for _ in range(2):
        command = run.start("me", "--role", "raise GeneratorExit", "--json", **faults.faulty(user))
        assert "failed unexpectedly (GeneratorExit)" in json.load(command.stdout)["error"]["message"]
        assert command.wait() == 1
    shown = run("doctor").stdout
    assert re.search(r"command: me failed: GeneratorExit at sitecustomize.py:\d+ \(2 times\)", shown)
    assert faults.SECRET not in shown


def test_doctor_shows_only_the_latest_errors_of_the_last_day(run, home):
    need_no_wine("access lists that are inherited, for `doctor` to pass")
    run("me")

    def line(hours, level, words):
        return (
            f"{(datetime.now(UTC) - timedelta(hours=hours)).isoformat()} {level} mcp[1] tenfour.x: {words}\n"
        )

    (home / "tenfour.log").write_text(line(25, "ERROR", "stale") + line(1, "WARNING", "mild"))
    assert "log" not in [check["name"] for check in run.json("doctor")["checks"]]
    (home / "tenfour.log.1").write_text("".join(line(9 - n, "ERROR", f"fault {n}") for n in range(7)))
    assert re.findall(r"fault (\d)", run("doctor").stdout) == ["2", "3", "4", "5", "6"]


def test_a_broken_installation_leaves_a_log(run, user, home):
    (user / "apsw.py").write_text("import a_missing_library")
    assert run.start("background", PYTHONPATH=str(user)).wait(60) == 1
    assert "The process crashed: ModuleNotFoundError (a_missing_library)" in faults.log_of(home)


def test_a_background_process_that_cannot_start_logs_why(run, home):
    home.mkdir(0o700)
    (home / "tenfour.db").write_text("junk" * 100)
    run("background", status=1)
    assert re.search(r"ERROR background\[\d+\].* The process ended: StoreError", faults.log_of(home))


def test_log_level_turns_up_the_detail_and_adds_no_message_text(run, home, alice):
    Wire(run, "--as", "api").call("send", to="alice", text="first")
    assert faults.log_of(home) == ""
    (home / "config.toml").write_text('log_level = "Debug"')
    wire = Wire(run, "--as", "api")
    wire.call("send", to="alice", text=faults.SECRET)
    wire.reply(wire.begin("send", to=faults.SECRET, text="x"))
    assert re.search(r"DEBUG serve\[\d+\] \S+: send took [\d.]+ ms", faults.log_of(home))
    assert "send ended with the code not_found" in faults.log_of(home)
    assert faults.SECRET not in faults.log_of(home)


def test_an_unknown_log_level_is_refused(run):
    assert (
        "Choose from error, warning" in run("config", "validate", status=2, TENFOUR_LOG_LEVEL="loud").stderr
    )


def test_background_work_logs_its_progress_but_not_its_data(run, flow, user, home, workers, person):  # noqa: F811
    workers.configure('log_level = "debug"')
    workers.says("ask", faults.SECRET)
    (user / "steps.py").write_text(STEPS)
    text = {"text": faults.SECRET}
    file = flow(
        step("say", "steps.noisy", text),
        {"id": "ask", "goal": faults.SECRET, "agent": "script", "depends_on": ["say"]},
        step("fail", "steps.failing", text, timeout="60s", depends_on=["ask"]),
        python="steps.py",
    )
    started = run.json("run", file, "--detach")
    eventually(lambda: person.replay_inspect(started["id"]).state == "failed")
    log = faults.log_of(home)
    assert re.search(r"background\[\d+\] \S+: Serving runs", log)
    assert f"Run {started['id']}: say is completed" in log
    assert re.search(r"worker\[\d+\] \S+: The worker exited with status 0", log)
    assert re.search(r"step\[\d+\] \S+: Step steps.failing failed: ValueError at steps.py", log)
    assert faults.SECRET not in "".join(each.read_text() for each in home.glob("*.log"))
