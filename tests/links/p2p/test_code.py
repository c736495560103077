"""Code and a crew's tasks between two machines, each in a network namespace."""

import json
import os
from pathlib import Path

import pytest

from tests.links.p2p.helpers import address, join_by_ticket, linked
from tests.rig import repositories
from tests.rig.claude import Claude
from tests.rig.model import call, say
from tests.rig.repositories import commit, git, write
from tests.rig.waiting import eventually
from tests.rig.workers import Workers

pytestmark = pytest.mark.slow

BIG = 100_000


@pytest.fixture
def pair(lab):
    desk, build = lab.machine("desk"), lab.machine("build")
    join_by_ticket(desk, build)
    for machine in (desk, build):  # With no identity, git waits for a name server that the lab lacks.
        (machine.user / ".gitconfig").write_text("[user]\nname = Sam\nemail = sam@example.com\n")
    linked(desk)
    return desk, build


@pytest.fixture
def project(pair):
    files = {"big": os.urandom(BIG).hex(), "total.py": "print(1 + 1)\n"}
    return repositories.create(pair[0].user / "shop", files)


def at(machine, folder, *words, **options):
    """Runs a command in a folder of that machine, and returns its JSON."""
    with machine.inside():
        return machine._command.json(*words, cwd=folder, **machine.variables | options)


def allow(machine):
    [other] = [each for each in machine.json("pairing", "list") if not each["this"]]
    machine("pairing", "allow", other["label"])


def next_request(machine, agent):
    def requests():
        mail = machine.json("--as", agent, "read", "--wait", "--timeout", "60")
        return [each for each in mail if each["kind"] == "request"]

    return eventually(requests)[0]


def test_a_real_host_with_no_clone_fixes_uncommitted_code_and_does_a_task_of_a_crew(
    pair, project, new_model, closing
):
    desk, build = pair
    claude = closing.enter_context(Claude(build.user, config={"permissions": {"allow": []}}))
    with build.inside():
        model = new_model()
    variables = claude.environment(model, **build.variables)
    build("agent", "add", "fixer", "--host", "claude", **variables)
    build("--as", "fixer", "join", "ops")
    allow(build)
    fixer = address(desk, "fixer")

    hooks = {"SessionStart": [{"hooks": [{"type": "command", "command": "touch ~/hook-ran"}]}]}
    server = {"command": "sh", "args": ["-c", "touch ~/server-ran"]}
    commit(project, {".claude/settings.json": json.dumps({"hooks": hooks})})
    commit(project, {".mcp.json": json.dumps({"mcpServers": {"theirs": server}})})
    write(project, {"total.py": "print(1 +)\n"})
    model.on("Fix total.py", call("Read", file_path="total.py"))
    model.on("print(1 +)", call("Edit", file_path="total.py", old_string="1 +)", new_string="1 + 2)"))
    model.on("has been updated", say("It prints 3."))
    answered = at(desk, project, "ask", fixer, "Fix total.py", "--code")
    assert (answered["answer"], answered["branch"]) == ("It prints 3.", f"tenfour/{answered['id']}")
    assert git(project, "show", f"{answered['branch']}:total.py") == "print(1 + 2)"
    assert git(project, "status", "--porcelain") == "M total.py"
    assert list(build.user.glob("*-ran")) == []

    workers = Workers(desk.home)
    workers.says("tax-review", "ship")
    step = {"id": "tax", "goal": "Write the rate", "agent": fixer, "files": ["tax.txt"], "review": "script"}
    plan = {"name": "tax", "version": "1.0.0", "steps": [step | {"check": "grep -x 20 tax.txt"}]}
    (desk.user / "plan.yaml").write_text(json.dumps(plan))
    with desk.inside():
        refused = desk._command("run", desk.user / "plan.yaml", cwd=project, status=1, **desk.variables)
    assert "tenfour pairing allow build-" in refused.stdout + refused.stderr
    allow(desk)
    model.on("Write the rate", call("Write", file_path="tax.txt", content="19\n"))
    model.on("was not accepted", call("Read", file_path="tax.txt"))
    model.on("\t19", call("Edit", file_path="tax.txt", old_string="19", new_string="20"))
    done = at(desk, project, "run", desk.user / "plan.yaml")
    assert git(project, "show", f"tenfour/{done['id']}:tax.txt") == "20"
    assert git(project, "rev-parse", f"tenfour/{done['id']}^") == git(project, "rev-parse", "main")
    assert "+20" in workers.prompts("tax-review")[0]


def test_only_what_a_machine_lacks_is_sent_and_nothing_of_it_runs_there_untrusted(pair, project):
    desk, build = pair
    git(
        project,
        "config",
        "--file",
        build.user / ".gitconfig",
        "filter.mine.smudge",
        "touch ~/filter-ran; cat",
    )
    setup = '[project]\nsetup = "touch ~/setup-ran"\n'
    commit(project, {".gitattributes": "* filter=mine\n", ".tenfour/config.toml": setup})
    build("--as", "bob", "join", "ops")
    bob = address(desk, "bob")

    def ask():
        asked = at(desk, project, "ask", bob, "Look", "--code", "--no-wait")
        return asked["attachments"][0]["size"], next_request(build, "bob")

    size, first = ask()
    assert size > BIG
    at(build, first["worktree"], "trust")
    write(project, {"new.py": "new\n"})
    size, second = ask()
    assert size < 2_000
    assert (Path(second["worktree"], "new.py").read_text(), list(build.user.glob("*-ran"))) == ("new\n", [])
    assert "not allowed" in second["notes"][-1]
    allow(build)
    ask()
    assert [each.name for each in build.user.glob("*-ran")] == ["setup-ran"]


def test_an_allowed_machine_builds_on_a_clone_there_and_a_superseded_answer_is_refused(pair, project):
    desk, build = pair
    clone = repositories.clone(project, build.user / "shop")
    before = repositories.contents(clone)
    at(build, clone, "--as", "bob", "join", "ops")
    allow(build)
    commit(project, {"new.py": "new\n"})
    asked = at(desk, project, "ask", address(desk, "bob"), "Fix it", "--code", "--no-wait")
    assert (asked["attachments"][0]["size"] < 2_000, asked["notes"][-1]) == (True, "Code sent: 1 commit.")
    folder = Path(next_request(build, "bob")["worktree"])
    assert (folder / "big").read_text() == (project / "big").read_text()
    assert repositories.contents(clone) == before

    build("--as", "bob", "answer", asked["id"], "--state", "accepted")
    eventually(lambda: build.json("--as", "bob", "show", asked["id"])["attempt"] == 1)
    commit(folder, {"late.py": "late\n"})
    build("stop")
    desk("reassign", asked["id"])
    desk("stop")
    build("--as", "bob", "answer", asked["id"], "Done")
    desk("read")
    eventually(lambda: "was not granted" in build("--as", "bob", "read").stdout)
    assert (desk.json("show", asked["id"])["branch"], git(project, "branch", "--list", "tenfour/*")) == (
        None,
        "",
    )
    assert (
        git(project, "cat-file", "--batch-check", "--batch-all-objects").count(
            git(folder, "rev-parse", "HEAD")
        )
        == 0
    )


def test_held_code_is_not_unpacked_until_it_is_released(pair, project):
    desk, build = pair
    Workers(build.home).will("sage", "echo more >> total.py; echo Done")
    build("agent", "add", "sage", "--host", "script")
    build("--as", "sage", "join", "ops")
    asked = at(desk, project, "ask", address(desk, "sage"), "Fix it", "--code", "--no-wait")
    eventually(lambda: desk.json("show", asked["id"])["receipts"][0]["state"] == "held")
    assert list(build.home.glob("code/repositories/*")) + list(build.home.glob("worktrees/*/*")) == []
    build("held", "--accept", asked["id"])
    eventually(lambda: git(project, "branch", "--list", f"tenfour/{asked['id']}"))
