"""What the contract suite leaves out for OpenCode. It starts slowly, so related checks share a session."""

import json
import sys

import pytest

from tests.hosts.helpers import becomes, delivered, outcome
from tests.hosts.test_spawned_team import saw, spawn  # noqa: F401
from tests.hosts.test_workers import details, equip, write_flow  # noqa: F401
from tests.rig.model import call, fail, say
from tests.rig.opencode import skip_download

pytestmark = pytest.mark.slow

WINDOW_SETTINGS = '{\r\n  // Mine.\r\n  "plugin": [\r\n    "./mine.js", // First.\r\n  ],\r\n}\r\n'


def test_setup_keeps_comments_and_is_removed_exactly(run, user):
    (folder := user / ".config/opencode").mkdir(parents=True)
    (folder / "tui.jsonc").write_bytes(WINDOW_SETTINGS.encode())
    run("setup", "opencode")
    settings = (folder / "tui.jsonc").read_text()
    assert all(words in settings for words in ("// Mine.", "// First.", '"./tenfour/window.js"'))
    assert "opencode: wired, and it answers" in run("doctor").stdout

    (folder / "plugins/tenfour.js").unlink()
    assert "Run: tenfour setup opencode" in run("doctor", status=1).stdout
    run("setup", "opencode")
    run("setup", "opencode", "--remove")
    left = {file.name: file.read_bytes() for file in folder.rglob("*") if file.is_file()}
    assert left == {"tui.jsonc": WINDOW_SETTINGS.encode()}


def test_a_wake_keeps_the_users_choices_and_goes_to_the_screen(set_up, model, alice, shop, run):
    host = set_up("opencode")
    run("setup", "opencode", "--project")
    skip_download(shop / ".opencode")
    window = host.cli(model, "--agent", "plan", "--model", "scripted/gpt-5", TENFOUR_AS="backend")

    def wake(text):
        becomes(alice, "backend", "idle")
        delivered(alice, alice.send("backend", text))
        becomes(alice, "backend", "idle")
        request = model.saw(text)
        assert (request.body["model"], request.text.count(text)) == ("gpt-5", 1)
        assert "plan mode" in request.latest.lower()
        return request

    wake("on the home screen")
    assert "on the home screen" in wake("in the conversation").text
    window.new()
    model.on("after starting anew", say("A fresh start"))
    assert "on the home screen" not in wake("after starting anew").text
    window.shows("A fresh start")

    # This model edits with patches, and the guard comes before plan mode's own refusal.
    alice.reserve("src/db.py", reason="migrating")
    patch = "*** Begin Patch\n*** Delete File: src/db.py\n*** End Patch"
    assert "migrating" in outcome(window, call("apply_patch", patchText=patch), "try a patch")


def test_a_spawned_session_loses_no_mail_to_a_failed_tool_or_model(set_up, spawn, model, person):  # noqa: F811
    sent = []

    def read_nothing(_):
        sent.append(person.send("helper", "after the failure"))
        return call("read", filePath="missing.txt")

    options = [{"label": label, "description": label} for label in ("SQLite", "Postgres")]
    question = {"question": "Which database?", "header": "Store", "options": options}
    model.on("Count the files", read_nothing)
    model.on("after the failure", call("question", questions=[question]))
    terminal = spawn(set_up("opencode"), model, "helper", "Count the files")
    assert "missing.txt" in saw(terminal, model, "after the failure").latest
    becomes(person, "helper", "needs_you")
    [helper] = (each for each in person.who() if each.name == "helper")
    assert (helper.branch, helper.activity) == ("tenfour/helper", "asks: Which database?")
    delivered(person, sent[0])
    terminal.shows("Postgres")
    terminal.press("Enter")
    assert saw(terminal, model, "SQLite").text.count("after the failure") == 1
    becomes(person, "helper", "idle")

    model.on("while it is down", fail(400))
    unanswered = person.send("helper", "while it is down")
    terminal.shows("It stays queued")
    becomes(person, "helper", "idle")
    assert person.show(unanswered.id).receipts[0].state == "queued"
    terminal.type("try again")
    delivered(person, unanswered)


def test_a_worker_may_do_what_the_plan_approved_and_no_more(set_up, equip, model, run, shop):  # noqa: F811
    rules = {"bash": "ask", "edit": {"*": "ask", "*.lock": "deny"}}
    host = set_up("opencode", {"permission": rules})
    check = "cat a && test -e b"
    model.on("Make the files", call("write", filePath="a", content="edits-allowed"))
    model.on("Wrote file", call("write", filePath="uv.lock", content="mine"))
    model.on("a rule which prevents", call("bash", command=check))
    model.on("edits-allowed", call("bash", command="touch b"))
    step = {"id": "a", "goal": "Make the files", "agent": "opencode", "files": ["a", "b", "uv.lock"]}
    flow = write_flow(step | {"check": check, "attempts": 1})
    run("run", flow, status=1, **equip(host))
    [blocked] = run.json("crew", "status")["tasks"]
    assert blocked["error_code"] == "permission_refused"
    assert "write(uv.lock), bash(touch b)" in blocked["note"]


def test_a_refused_key_ends_a_workers_attempt(set_up, equip, model, run):  # noqa: F811
    model.on("Think", fail(401), always=True)
    flow = write_flow({"id": "a", "goal": "Think", "agent": "opencode"})
    stopped = run.json("run", flow, status=1, **equip(set_up("opencode")))
    assert "opencode failed: 401" in stopped["error"]["message"]
    assert len(details(run, stopped)["launches"]) == 1


def test_a_worker_that_prints_nonsense_has_failed(run, home, shop):
    home.mkdir(0o700, exist_ok=True)
    command = json.dumps([sys.executable, "-c", "print('[1]'); print('{\"type\": \"text\"}'); print('?')"])
    (home / "config.toml").write_text(f"[crew.workers.opencode]\ncommand = {command}\n")
    flow = write_flow({"id": "a", "goal": "Think", "agent": "opencode", "attempts": 1})
    assert "ended without a result" in run.json("run", flow, status=1)["error"]["message"]
