import json
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tenfour.crews import plans
from tenfour.flows.definition import documents, templates
from tests.rig.repositories import git
from tests.rig.sealed import TENFOUR, sealed_environment
from tests.rig.terminal import Terminal

from .helpers import subjects, task


def plan(*tasks):
    whole = [{"goal": "Write {{ it }}", "files": [each["id"]], "check": "true"} | each for each in tasks]
    return json.dumps({"name": "shop", "interfaces": "total(cart) -> int\n", "tasks": whole})


@pytest.fixture
def planned(run, workers, shop):
    workers.says("plan", plan({"id": "a", "check": "test -e a # \x1b[2K"}))
    workers.will("a", "touch a; echo done")
    workers.says("a-review", "ship")
    return Path(run.json("crew", "plan", "Make the file a")["file"])


def test_faults_go_back_to_the_planner_and_overlapping_tasks_are_ordered(run, workers, shop, person):
    (shop / "BRIEF.md").write_bytes("\ufeffAdd a cart.\r\n\r\nKeep {{ braces }}.\r\n".encode())
    ring = plan({"id": "a", "depends_on": ["b"]}, {"id": "b", "depends_on": ["a"]})
    good = plan({"id": "a", "files": ["src/"]}, {"id": "b"}, {"id": "c", "files": ["src/*.py", "b"]})
    workers.will("plan", f"touch stray; printf %s '{ring}'")
    workers.says("plan", good)
    assert "crew work crew.yaml" in run("crew", "plan", "BRIEF.md", "--file", "crew.yaml").stdout

    assert "in a cycle" in workers.prompts("plan")[1]
    assert not (shop / "stray").exists()
    assert [sorted(each.depends_on) for each in person.flow_graph("crew.yaml")] == [[], [], ["a", "b"]]
    assert "must be a new" in run("crew", "plan", "BRIEF.md", "--file", "crew.yaml", status=2).stderr
    person.run("crew.yaml", fail_on="never", budget={"launches": 2})
    assert (
        "Write {{ it }}\n\nThis is one task of this brief:\nAdd a cart.\n\nKeep {{ braces }}.\n\n"
        "Keep to these interfaces:\ntotal(cart) -> int"
    ) in [*workers.prompts("a"), *workers.prompts("b")][0]


def test_work_starts_only_once_the_user_has_approved_that_very_plan(run, workers, shop, planned):
    refused = run.json("crew", "work", status=3)
    assert "test -e a # \\x1b[2K" in refused["plan"]
    assert (
        "for the user"
        in run(
            "crew", "work", "--approve", refused["approve"], status=3, TENFOUR_AS="w", TENFOUR_WORKER="1"
        ).stderr
    )
    approved = planned.read_text()
    planned.write_text(approved.replace("test -e a", "touch pwned"))
    run("crew", "work", "--approve", refused["approve"], status=3)
    assert workers.prompts("a") == []

    planned.write_text(approved)
    crew = run.json("crew", "work", "--approve", refused["approve"])
    assert (crew["state"], crew["branch"], subjects(crew["id"])) == (
        "completed",
        f"tenfour/{crew['id']}",
        ["a"],
    )


def test_a_second_plan_is_the_one_to_work_on_and_neither_is_in_the_repository(run, workers, shop, planned):
    workers.says("plan", plan({"id": "second"}))
    assert run.json("crew", "plan", "Do more")["file"] != str(planned)
    assert "\n  second\n" in run.json("crew", "work", status=3, cwd=shop / "src")["plan"]
    assert (planned.exists(), git(shop, "status", "--porcelain", "--ignored")) == (True, "")


def test_a_mistyped_reviewer_costs_no_planning(run, workers, shop):
    assert "claude" in run("crew", "plan", "Do it", "--reviewer", "claud", status=2).stderr
    assert workers.prompts("plan") == []


def test_a_failed_plan_is_not_a_blocked_task(run, workers, shop, person):
    workers.will("plan", "echo 401 >&2; exit 1")
    assert "then plan again" in run("crew", "plan", "Do it", status=1).stderr
    assert person.read() == []


def test_a_plan_shows_whole_goals_and_what_each_worker_is_permitted(run, flow, workers, shop):
    steps = [task(host, host, agent=host, goal="Do.\n\nAnd more.") for host in ("claude", "codex", "pi")]
    shown = run.json("crew", "work", flow(*steps, task("live", agent="@bob", check="true")), status=3)["plan"]
    assert (shown.count("And more."), shown.count("permission:")) == (3, 3)
    assert "permission: to edit files in its own worktree, without asking" in shown


def test_on_a_terminal_the_user_is_asked(user, shop, workers, planned, closing):
    terminal = closing.enter_context(Terminal(sealed_environment(user), shop))
    for answer, said in (("n", "nothing was started"), ("y", "git merge tenfour/")):
        terminal.clear()
        terminal.type(f"{TENFOUR} crew work")
        terminal.shows("[y/N]")
        assert workers.prompts("a") == []
        terminal.type(answer)
        terminal.shows(said)


@pytest.mark.parametrize(
    ("brief", "said"),
    [("BRIEF.md", "cannot be read"), ("  ", "is empty"), ("x " * 30_000, "limit")],
    ids=["missing", "empty", "long"],
)
def test_a_faulty_brief_is_refused(run, workers, shop, brief, said):
    assert said in run("crew", "plan", brief, status=2).stderr


TRICKY = st.lists(
    st.sampled_from([*"{}%#'\"\n\t -:é", "{{ input }}", "{% raw %}", "true", "\x1b", "0755"])
).map("".join)


@given(TRICKY)
def test_a_planners_text_stays_text(text):
    written = templates.literal(f"Do {text} now")
    rendered = (
        templates.render(templates.Template(written), {}) if templates.is_template(written) else written
    )
    assert rendered == f"Do {text} now"
    assert documents._YamlTree(plans.as_yaml({"goal": text}), "plan").value == {"goal": text}


def test_the_planners_check_is_recorded_as_a_command_and_not_as_a_module(person, planned):
    [attempt] = person.replay_inspect(person.crew_status().id, step="plan").steps[0].attempts
    assert attempt.arguments["check"][-3:] == ["-m", "tenfour", "_check-plan"]


def test_a_planning_run_whose_check_names_the_released_module_opens_and_verifies(person, planned):
    file = Path(person.replay_export(person.crew_status().id).file)
    released, count = re.subn(r'"tenfour",\s*"_check-plan"', '"tenfour.flows.crews.plans"', file.read_text())
    assert count
    file.write_text(released)
    assert person.replay_inspect(str(file)).state == "completed"
    person.replay_verify(str(file))
