"""Following a crew in the page, and deciding on its plan, its budget and its blocked steps."""

import json
import re

import pytest
from playwright.sync_api import expect

from tests.rig import repositories

pytestmark = pytest.mark.slow

MARKUP = "<img src=x onerror=alert(1)>"


def write_flow(user, *steps, **keys):
    (user / "crew.json").write_text(json.dumps({"name": "crew", "version": "1.0.0", "steps": steps} | keys))
    return str(user / "crew.json")


def test_a_task_under_way_shows_its_worker_diff_and_check_and_then_its_branch(
    visit, run, shop, workers, user
):
    work = f"echo '{MARKUP}' > src/new.py; echo $SHOP_TOKEN >> src/db.py; until_file worked"
    workers.will("login", f"{work}; git checkout src/db.py; echo done")
    workers.will("login-review", "until_file reviewed; echo 'Verdict: SHIP'")
    task = {"id": "login", "goal": "Fix it", "agent": "script", "files": ["src/"], "review": "script"}
    pause = f"echo 1 test passed; until test -e {user}/checked; do sleep 0.1; done"
    file = write_flow(user, task | {"check": f"test -e src/new.py; {pause}; echo 3 tests passed"})
    run.start("run", file, SHOP_TOKEN="a-secret-of-this-run")
    page = visit("runs")
    page.get_by_role("link", name="crew@1.0.0").click()
    page.get_by_label("Under way").get_by_role("link", name="login").click()
    panel = page.get_by_label("Step", exact=True)
    expect(panel.get_by_label("Worker", exact=True)).to_contain_text("login-")
    expect(panel.get_by_label("Diff so far").locator(".added")).to_have_text(
        ["+[secret SHOP_TOKEN]", f"+{MARKUP}"]
    )
    [worktree] = user.glob(".tenfour/worktrees/*/login-??????")
    assert "?? src/new.py" in repositories.git(worktree, "status", "--porcelain")

    (user / "worked").touch()
    expect(panel.get_by_label("Running now").locator("pre")).to_have_text("1 test passed")
    (user / "checked").touch()
    expect(panel.get_by_label("Running now")).to_be_hidden()
    expect(panel.get_by_label("Reviewer")).to_contain_text("login-review-")
    expect(panel.get_by_label("Checks")).to_contain_text("3 tests passed")
    page.clock.set_fixed_time(page.evaluate("Date.now() / 1000") + 7200)
    page.evaluate("dispatchEvent(new Event('hashchange'))")
    for clock in (page.locator(".heading"), page.locator(".lane"), panel.locator(".facts")):
        expect(clock).to_contain_text(re.compile(r"2h \dm"))

    (user / "reviewed").touch()
    expect(page.get_by_label("Accepted work")).to_contain_text("run this in ~/shop")
    repositories.git(shop, *page.get_by_label("Accepted work").locator("pre").inner_text().split()[1:])
    assert (shop / "src/new.py").read_text() == f"{MARKUP}\n"


def test_a_plan_waits_under_needs_you_and_only_what_was_read_is_started(visit, run, shop, workers, person):
    task = {"id": "login", "goal": "Fix the login", "files": ["src/"], "check": "test -e src/new.py"}
    workers.says("plan", json.dumps({"name": "fix", "interfaces": "", "tasks": [task]}))
    workers.will("login", 'echo "$FLAVOUR" > src/new.py; echo done')
    workers.says("login-review", "Verdict: SHIP")
    made = run.json("crew", "plan", "Fix the login", "--worker", "script", FLAVOUR="of the planner")
    page = visit("needs")
    dialog = page.get_by_role("dialog")
    page.get_by_label("Plans to approve").get_by_role("button", name="Review…").click()
    expect(dialog).to_contain_text("test -e src/new.py")
    with open(made["file"], "a") as file:
        file.write("setup: echo added later\n")
    dialog.get_by_role("button", name="Approve and start").click()
    expect(dialog.get_by_role("alert")).to_contain_text("edited meanwhile")
    assert len(person.replay_list()) == 1

    page.keyboard.press("Escape")
    page.get_by_role("button", name="Review…").click()
    expect(dialog).to_contain_text("echo added later")
    dialog.get_by_role("button", name="Approve and start").click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("completed")
    assert "of the planner" in repositories.git(shop, "show", f"{person.crew_status().branch}:src/new.py")
    page.get_by_role("link", name="Needs you").click()
    expect(page).to_have_title("Needs you · Tenfour")


def test_a_waiting_run_that_was_given_up_can_still_be_decided(visit, run, user):
    file = write_flow(user, {"id": "charge", "once": True, "uses": "shell", "with": {"run": "false"}})
    waiting = run.json("run", file, status=1)["id"]
    run("run", "--resume", waiting, status=3)
    page = visit("needs")
    page.get_by_role("button", name="Give up…").click()
    page.get_by_role("dialog").get_by_role("button", name="Stop").click()
    expect(page.get_by_label("Blocked tasks")).to_be_hidden()
    page.get_by_role("link", name="Runs").click()
    page.get_by_role("link", name="crew@1.0.0").click()
    for name in ("Resume", "Retry"):
        expect(page.get_by_role("button", name=name)).to_be_visible()
    page.get_by_role("button", name="Skip").click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("completed")


def test_resume_on_a_spent_budget_asks_to_raise_it(visit, run, workers, user):
    workers.says("one", "first")
    workers.says("two", "second")
    steps = [
        {"id": "one", "goal": "Think", "agent": "script"},
        {"id": "two", "goal": "Think again", "agent": "script", "depends_on": ["one"]},
    ]
    failed = run.json("run", write_flow(user, *steps, budget={"launches": 1}), status=1)["id"]
    page = visit(f"run?id={failed}")
    expect(page.get_by_role("button", name="Raise the budget…")).to_be_visible()
    page.get_by_role("button", name="Resume").click()
    dialog = page.get_by_role("dialog")
    dialog.get_by_label("Launches: 1 spent, of 1").fill("1")
    dialog.get_by_role("button", name="Raise and resume").click()
    expect(dialog.get_by_role("alert")).to_contain_text("already spent 1 launch")
    dialog.get_by_label("Launches").fill("2")
    dialog.get_by_role("button", name="Raise and resume").click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("completed")


def test_a_stored_transcript_that_holds_a_hosts_json_reads_as_text(visit, run, workers, user, page):
    workers.says("one", "first")
    done = run.json("run", write_flow(user, {"id": "one", "goal": "Think", "agent": "script"}))["id"]
    run("replay", "export", done, "run.json")
    call = {"type": "tool_use", "id": "t1", "name": "Bash", "input": {"command": 'echo "a"\nls'}}
    stored = json.dumps([{"role": "tool_use", "text": json.dumps(call)}])
    exported = re.sub(r'(?<="transcript":) ?\[\]', lambda _: stored, (user / "run.json").read_text())
    (user / "run.json").write_text(exported)
    assert 'command: echo "a"' in run("replay", "inspect", "run.json", "--verbose").stdout
    visit("runs").get_by_label("Open a replay…").set_input_files(user / "run.json")
    page.locator("a.lane").click()
    page.get_by_label("Workers").get_by_text("on script").click()
    assert page.get_by_label("Workers").locator("pre").inner_text() == 'name: Bash\ncommand: echo "a"\nls'
