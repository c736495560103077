"""What only Copilot CLI does. It starts slowly, so related checks share a session."""

import json

import pytest

from tests.crews.helpers import on_branch
from tests.hosts.helpers import becomes, delivered, outcome
from tests.hosts.test_approvals import skips
from tests.hosts.test_spawned_team import saw, spawn  # noqa: F401
from tests.hosts.test_worker_permissions import CHECK
from tests.hosts.test_workers import details, equip, shell, write_flow  # noqa: F401
from tests.rig.model import call, fail, say
from tests.rig.processes import matching
from tests.rig.waiting import eventually

pytestmark = pytest.mark.slow

DEFAULTS = {"experimental": False}
WAIT = "touch started; until [ -e go ]; do sleep 0.1; done"


def listed(observer):
    return {each.name: each for each in observer.who() if each.host in ("copilot", "claude", "mcp")}


def test_without_extensions_mail_waits_for_a_turn_that_the_model_answers(set_up, model, alice, person, shop):
    window = set_up("copilot", DEFAULTS).cli(model, TENFOUR_AS="backend")
    becomes(alice, "backend", "idle")
    sent = alice.send("backend", "the schema changed")
    assert "next turn" in sent.receipts[0].detail

    model.on("first try", fail(400))
    window.turn("first try")
    becomes(alice, "backend", "idle")
    assert alice.show(sent.id).receipts[0].state == "queued"

    model.on("second try", window.shell(WAIT))
    model.on("completed with exit code", window.shell("touch next"))
    window.type("second try")
    assert "the schema changed" in model.saw("second try").latest
    delivered(alice, sent)

    eventually((shop / "started").exists)
    assert person.interrupt("backend").how == "denies_next_tool"
    (shop / "go").touch()
    model.saw("has interrupted this turn")
    assert not (shop / "next").exists()


def test_a_question_a_dismissed_prompt_and_allow_all_leave_true_states(set_up, model, person):
    window = set_up("copilot", DEFAULTS | {"allowed": ()}).cli(model, TENFOUR_AS="backend")
    form = {"properties": {"port": {"type": "string", "default": "80"}}}
    model.on("set it up", call("ask_user", message="Which port?", requestedSchema=form))
    model.on("User ", window.shell("rm -rf old"))
    window.type("set it up")
    becomes(person, "backend", "needs_you")
    assert "Which port?" in listed(person)["backend"].activity

    window.shows("enter accept")
    window.terminal.press("Enter")
    window.shows("Do you want to run")
    eventually(lambda: "rm -rf old" in listed(person)["backend"].activity)
    window.interrupt()
    becomes(person, "backend", "idle")

    assert not skips(person)
    window.type("/allow-all")
    eventually(lambda: skips(person))


def test_with_claude_codes_setup_and_both_of_its_own_it_is_one_agent(set_up, model, alice, run, user):
    (user / ".claude").mkdir()
    host = set_up("copilot")
    run("setup", "copilot", "--project")
    run("setup", "claude", "--project")
    window = host.cli(model, TENFOUR_AS="backend")
    becomes(alice, "backend", "idle")
    delivered(alice, alice.send("backend", "only once"))
    context = model.saw("only once").text
    assert (context.count("only once"), "handed over already" in context) == (1, False)

    window.wait_until_idle()
    outcome(window, window.tool("peer_send_message", target="alice", message="Hello."), "greet her")
    assert [each.sender for each in alice.read()] == ["backend"]
    alice.reserve("src/db.py", reason="migrating")
    edit = call("edit", path=str(host.cwd / "src/db.py"), old_str="one", new_str="mine")
    assert outcome(window, edit, "change it").count("alice reserved src/db.py") == 1
    assert [(each.host, each.unguarded) for each in listed(alice).values()] == [("copilot", False)]


def test_a_conversation_begun_while_another_works_is_another_agent(set_up, model, alice, shop):
    window = set_up("copilot", DEFAULTS).cli(model, TENFOUR_AS="backend")
    model.on("build it", window.shell(WAIT))
    model.on("completed with exit code", window.tool("peer_send_message", target="alice", message="Built."))
    window.type("build it")
    eventually((shop / "started").exists)
    window.new("/new")
    outcome(window, window.tool("peer_profile", name="frontend"), "name yourself")
    (shop / "go").touch()
    assert [each.sender for each in eventually(alice.read)] == ["backend"]
    assert listed(alice).keys() == {"backend", "frontend"}


def test_a_spawned_session_starts_its_task_and_its_patches_are_guarded(
    set_up,
    spawn,  # noqa: F811
    model,
    alice,
    monkeypatch,
):
    host = set_up("copilot", DEFAULTS)
    variables = {
        "COPILOT_MODEL": "gpt-5.5",
        "COPILOT_PROVIDER_WIRE_API": "responses",
        "COPILOT_ALLOW_ALL": "true",
    }
    environment = host.environment(model, **variables)
    monkeypatch.setattr(host, "environment", lambda _: environment)
    patch = "*** Begin Patch\n*** Add File: notes.md\n+mine\n*** End Patch\n"
    model.on("Write the notes", call("apply_patch", input=patch))
    model.on("notes.md", shell(host, "echo path=$PYTHONPATH"))
    terminal = spawn(host, model, "helper", "Write the notes")
    assert "helper.environment" in saw(terminal, model, "path=").latest
    assert ("helper", "edited notes.md") in [(each.agent, each.action) for each in alice.feed(kind="edit")]
    assert model.unoffered == []


def test_a_worker_may_edit_and_run_exactly_its_check(set_up, equip, model, run, shop):  # noqa: F811
    host = set_up("copilot", DEFAULTS | {"allowed": ()})
    other = CHECK.replace("check-", "other-")
    model.on("Write cart.txt", shell(host, "echo made > cart.txt; echo written-down"))
    model.on("written-down", shell(host, other))
    model.on("Permission denied", shell(host, CHECK))
    model.on("check-made", say("My check passes."))
    step = {"id": "a", "goal": "Write cart.txt", "agent": "copilot", "files": ["cart.txt"], "check": CHECK}
    result = run.json("run", write_flow(step), **equip(host))
    assert (result["output"], on_branch(result["id"], "cart.txt")) == ("My check passes.", "made")
    [launch] = details(run, result)["launches"]
    assert [each.partition("(")[0] for each in launch["refused_tools"]] == ["bash"]


def test_a_resident_remembers_and_its_subagents_shell_is_not_the_user(set_up, equip, model, run, alice):  # noqa: F811
    host = set_up("copilot", DEFAULTS)
    run("agent", "add", "sage", "--host", "copilot", **equip(host))
    model.on("My word is heron", host.WINDOW.delegate(None, "Say who you are"))
    model.on("Say who you are", shell(host, "tenfour me"))
    assert alice.ask("sage", "My word is heron", timeout=90).state == "completed"
    assert "You are sage/1" in model.saw("completed with exit code").latest
    model.on("Which word?", lambda request: say("heron" if "heron" in request.text else "None"))
    assert alice.ask("sage", "Which word?", timeout=90).answer == "heron"


def test_a_refused_key_ends_a_workers_attempt_at_once(set_up, equip, model, run):  # noqa: F811
    model.on("Think", fail(401), always=True)
    flow = write_flow({"id": "a", "goal": "Think", "agent": "copilot"})
    stopped = run.json("run", flow, status=1, **equip(set_up("copilot")))
    assert "401" in stopped["error"]["message"]
    assert len(details(run, stopped)["launches"]) == 1


def test_a_worker_that_prints_nonsense_fails_with_a_reason(run, home, shop):
    home.mkdir(0o700, exist_ok=True)
    command = json.dumps(["sh", "-c", "echo '[1]'; echo nonsense", "copilot"])
    (home / "config.toml").write_text(f"[crew.workers.copilot]\ncommand = {command}\n")
    flow = write_flow({"id": "a", "goal": "Think", "agent": "copilot", "attempts": 1})
    assert "ended without a result" in run.json("run", flow, status=1)["error"]["message"]


def test_the_prompt_that_starts_a_new_hook_server_brings_its_mail(set_up, model, alice, user):
    window = set_up("copilot", DEFAULTS).cli(model, TENFOUR_AS="backend")
    becomes(alice, "backend", "idle")
    [server] = matching(
        lambda each, words: "tenfour.hosts.hook_server" in words and each.environ().get("HOME") == str(user)
    )
    server.kill()
    becomes(alice, "backend", "offline")
    alice.send("backend", "the schema changed")
    assert "the schema changed" in window.turn("go on").latest
