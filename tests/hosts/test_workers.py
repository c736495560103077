"""Real hosts, launched headless as workers and residents."""

import json
import re
import threading
from contextlib import suppress
from types import SimpleNamespace

import psutil
import pytest

from tests.crews.helpers import on_branch, subjects, workers_of, worktrees
from tests.rig import repositories
from tests.rig.drivers import DRIVERS
from tests.rig.hermes import Hermes
from tests.rig.host import path_with
from tests.rig.model import call, fail, say
from tests.rig.repositories import git
from tests.rig.waiting import eventually

from .helpers import every_host

pytestmark = pytest.mark.slow

WINDOWS = {name: driver.WINDOW for name, driver in DRIVERS.items() if driver.IN_EVERY_TEST}


def shell(host, command):
    return host.WINDOW.shell(None, command)


@pytest.fixture
def equip(home, model):
    """Names hosts as workers, and gives the variables that lead them to the scripted model."""

    def equip(*hosts):
        home.mkdir(0o700, exist_ok=True)
        tables = (
            f"[crew.workers.{h.name}]\ncommand = {json.dumps(h.command)}\n"
            f"args = {json.dumps(h.flags(model))}\n"
            for h in hosts
        )
        (home / "config.toml").write_text("".join(tables))
        variables = {name: value for host in hosts for name, value in host.environment(model).items()}
        return variables | {"PATH": path_with(*(h.name for h in hosts if h.name != "hermes"))}

    return equip


def write_flow(*steps, **keys):
    with open("../flow.json", "w") as file:
        json.dump({"name": "test", "version": "1.0.0", "steps": steps} | keys, file)
    return "../flow.json"


def details(run, result, step="a"):
    return run.json("replay", "inspect", result["id"], "--step", step)["steps"][0]["attempts"][-1]["details"]


@every_host
def test_feedback_returns_to_the_same_conversation_and_all_is_captured(host, equip, model, run, shop):
    (secret := shop.parent / "private.txt").write_text("not for models")
    model.on("Make the file", shell(host, "echo made > a; echo shell-ended"))
    model.on("shell-ended", say("It is there."))
    model.on("The check failed with status 1", say("made"))
    goal = f"/help Make the file. See @{secret} and @file:{secret}"
    file = write_flow({"id": "a", "goal": goal, "agent": host.name, "files": ["a"], "check": "diff -w a -"})
    result = run.json("run", file, **equip(host))

    assert (result["output"], on_branch(result["id"], "a")) == ("made", "made")
    feedback = model.saw("The check failed with status 1")
    assert "| > It is there." in feedback.latest
    assert "shell-ended" in feedback.text
    assert "Make the file" in feedback.text
    assert not any("not for models" in each.text for each in model.requests)
    first, second = details(run, result)["launches"]
    assert first["conversation"]
    assert first["conversation"] == second["conversation"]
    assert [each["spent"]["output"] for each in (first, second)] == [2, 1]
    assert "echo made" in json.dumps(first["transcript"])
    assert result["steps"][0]["tokens"] == 6
    assert result["steps"][0]["cost"] == pytest.approx(3 * second["spent"].get("cost", 0))
    assert (worktrees(), workers_of(shop.parent)) == ([], [])


def test_a_refused_key_ends_the_attempt_at_once(host, equip, model, run):
    model.on("Think", fail(401), always=True)
    stopped = run.json(
        "run", write_flow({"id": "a", "goal": "Think", "agent": host.name}), status=1, **equip(host)
    )
    assert "401" in stopped["error"]["message"]
    assert len(details(run, stopped)["launches"]) == 1
    assert len([each for each in model.requests if each.tools]) <= 2


@pytest.mark.parametrize(
    ("name", "config", "command"),
    [
        ("claude", {"permissions": {"allow": []}}, "rm -r docs"),
        ("codex", {"sandbox_mode": "read-only"}, "rm -r docs"),
        ("hermes", {"approvals": {"mode": "manual", "timeout": 1}}, "rm -r docs"),
    ],
)
def test_a_worker_has_only_its_hosts_normal_permissions(
    set_up, equip, model, run, shop, name, config, command
):
    host = set_up(name, config)
    model.on("Tidy up", shell(host, command))
    result = run.json(
        "run", write_flow({"id": "a", "goal": "Tidy up", "agent": name}), HERMES_YOLO_MODE="1", **equip(host)
    )
    assert command in json.dumps([each for each in model.requests if each.tools][-1].body)
    assert ((shop / "docs/guide.md").exists(), result["output"]) == (True, "ok")


def test_a_worker_has_mail_and_guards(set_up, equip, model, run, shop, bob):
    host = set_up("pi")
    bob.reserve("src/db.py", reason="migrating")
    model.on("Change it", call("write", path="src/db.py", content="mine"))
    model.on("migrating", call("peer_send_message", target="bob", message="May I?"))
    run("run", write_flow({"id": "a", "goal": "Change it", "agent": "pi"}), **equip(host))
    assert (shop / "src/db.py").read_text() == "one\ntwo\n"
    assert [(each.sender[:2], each.body) for each in bob.read()] == [("a-", "May I?")]


TESTS = {
    f"tests/test_{name}.py": f"from {name} import value\n\nassert value == {n}\n"
    for name, n in {"money": 1, "tax": 2, "shipping": 3, "total": 5}.items()
}
ALL_TESTS = "for each in tests/*.py; do PYTHONPATH=. python $each; done"


def diamond():
    def task(id, agent, *depends_on):
        check = ALL_TESTS if id == "total" else f"PYTHONPATH=. python tests/test_{id}.py"
        return {
            "id": id,
            "goal": f"Write {id}.py",
            "agent": agent,
            "files": [f"{id}.py"],
            "check": check,
            "depends_on": depends_on,
        }

    tasks = [
        task("money", "claude"),
        task("tax", "pi", "money"),
        task("shipping", "claude", "money"),
        task("total", "pi", "tax", "shipping"),
    ]
    return json.dumps({"name": "checkout", "interfaces": "Each module has `value`.", "tasks": tasks})


def test_a_brief_becomes_a_diamond_of_checked_merged_work_that_can_be_forked(
    set_up, equip, model, run, shop, user
):
    repositories.commit(shop, TESTS)
    hosts = SimpleNamespace(claude=set_up("claude"), pi=set_up("pi"))
    variables = equip(hosts.claude, hosts.pi)
    killed = threading.Event()

    def writes(host, name, source):
        return shell(host, f"echo '{source}' > {name}.py")

    def hang_until_killed(_):
        for each in workers_of(user):
            name = each.info["environ"].get("TENFOUR_AS", "")  # The check of a task beside it has none.
            if name.startswith("shipping-") and "-p" in (each.info["cmdline"] or ()):
                with suppress(psutil.NoSuchProcess):  # A child bears the same line until it starts its own.
                    each.kill()
                    killed.set()
        return fail(500)

    model.on("Plan this brief", say(diamond()))
    model.on("+value = 2  # TODO", say("needs work\nRemove the TODO."))
    model.on("Review this work", say("ship"), always=True)
    model.on("Remove the TODO", writes(hosts.pi, "tax", "value = 2"))
    model.on("No file has changed", writes(hosts.claude, "money", "value = 1"))
    model.on("Write money.py", say("Done, and all tests pass."))
    model.on("Write tax.py", writes(hosts.pi, "tax", "value = 2  # TODO"))
    model.on("Write shipping.py", hang_until_killed)
    model.on("Write shipping.py", writes(hosts.claude, "shipping", "value = 3"))
    model.on(
        "Write total.py",
        writes(hosts.pi, "total", "import tax, shipping; value = tax.value + shipping.value"),
        always=True,
    )

    (user / "BRIEF.md").write_text("Add a checkout total.\n")
    run(
        "crew",
        "plan",
        "../BRIEF.md",
        "--file",
        "../crew.yaml",
        "--worker",
        "claude",
        "--worker",
        "pi",
        **variables,
    )
    code = run.json("crew", "work", "../crew.yaml", status=3)["approve"]
    driver = run.start("crew", "work", "../crew.yaml", "--approve", code, "--json", **variables)
    crew = json.load(driver.stdout)

    assert (crew["state"], killed.is_set()) == ("completed", True), crew
    assert {each["id"]: each["sent_back"] for each in crew["tasks"]} == {
        "money": 1,
        "tax": 1,
        "shipping": 1,
        "total": 0,
    }
    assert (git(shop, "status", "--porcelain"), worktrees(), workers_of(user)) == ("", [], [])
    merged = repositories.clone(shop, user / "merged", "--branch", crew["branch"])
    run("--version", via=["sh", "-ec", ALL_TESTS], cwd=merged)
    assert on_branch(crew["id"], "tax.py") == "value = 2"

    model.on(
        "Write shipping.py",
        shell(hosts.claude, "echo from $(git rev-parse HEAD) with *.py; echo 'value = 1 + 2' > shipping.py"),
    )
    fork = json.load(run.start("replay", "fork", crew["id"], "--at-step", "3", "--json", **variables).stdout)
    assert [each["reused"] for each in fork["steps"]] == [True, True, False, False]
    assert model.saw(f"from {crew['tasks'][0]['commit']} with money.py")
    assert subjects(fork["id"]) == ["money", "tax", "shipping", "total"]
    assert on_branch(fork["id"], "shipping.py") == "value = 1 + 2"


def test_a_resident_remembers_across_a_restart_of_the_background_process(host, equip, model, run):
    variables = equip(host)
    model.on("My word is heron", say("I will remember."))
    model.on("Which word?", lambda request: say(re.search(r"My word is (\w+)", request.text)[1]))
    run("agent", "add", "sage", "--host", host.name, **variables)
    assert run.json("ask", "sage", "My word is heron", **variables)["answer"] == "I will remember."
    assert run.json("stop") == {"stopped": True}
    assert run.json("ask", "sage", "Which word?", **variables)["answer"] == "heron"
    assert model.saw("Which word?").latest.count("Which word?") == 1


def test_a_hermes_resident_has_its_own_profile(set_up, equip, model, run, user, closing):
    variables = equip(set_up("hermes"))
    profile = closing.enter_context(Hermes(user, profile="poet"))
    (profile.folder / "SOUL.md").write_text("You answer in verse.")
    assert "Did you mean poet" in run("agent", "add", "bard", "--profile", "poets", status=2).stderr
    run("agent", "add", "bard", "--profile", "poet", **variables)
    run("ask", "bard", "Say something")
    assert "You answer in verse." in model.saw("Say something").text


def test_an_agent_starts_tasks_and_is_woken_with_their_result(set_up, equip, model, run):
    host = set_up("pi")
    window = host.cli(model, **equip(host))
    tasks = [
        {"id": "a", "goal": "Pick a bird"},
        {"id": "b", "goal": "Spell it backwards", "depends_on": ["a"]},
    ]
    model.on("Delegate", call("peer_flow", tasks=tasks))
    model.on("Pick a bird", say("heron"))
    model.on("Spell it backwards", lambda request: say(re.search(r'"a": "(\w+)"', request.latest)[1][::-1]))
    window.turn("Delegate")
    assert '"b": "noreh"' in model.saw("Result:", timeout=120).latest
    eventually(lambda: run.json("crew", "status")["state"] == "completed")
