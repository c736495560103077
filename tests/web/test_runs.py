import json
import re

import pytest
from playwright.sync_api import expect

from tests.rig.sealed import PROJECT
from tests.rig.waiting import eventually
from tests.rig.web import Answer, Web, openai_events

pytestmark = pytest.mark.slow

MARKUP = "<img src=x onerror=alert(1)>"
SHARE = f"""
name: share
version: 1.0.0
input: {{type: object, properties: {{people: {{type: integer, default: 0}}}}}}
steps:
  - {{id: note, uses: shell, with: {{run: "echo ran >> notes; echo '{MARKUP}'"}}}}
  - {{id: divide, depends_on: [note], uses: shell, with: {{run: [expr, "120", /, "{{{{ input.people }}}}"]}}}}
result: "{{{{ steps.divide.output.stdout | int }}}}"
"""


@pytest.fixture
def failed(user, run):
    (user / "share.yaml").write_text(SHARE)
    return run.json("run", "share.yaml", status=1)["id"]


def step(page, name):
    return page.get_by_label("Graph").get_by_role("link", name=name)


def test_a_failed_run_is_forked_with_a_patch_and_compared_with_its_parent(visit, failed, user, run):
    page = visit("runs")
    page.get_by_role("link", name="share@1.0.0").click()
    step(page, "note").click()
    expect(page.get_by_label("Step", exact=True)).to_contain_text(MARKUP)
    assert not page.locator("main img").count()
    step(page, "divide").click()
    expect(page.get_by_label("Step", exact=True)).to_contain_text("division by zero")

    page.get_by_role("button", name="Fork from here…").click()
    for patch, fault in [
        ("{people: 4}", "this is not JSON"),
        ('{"people": "x"}', "integer"),
        ('{"people": 4}', None),
    ]:
        page.get_by_label("Patch for the input").fill(patch)
        page.get_by_role("dialog").get_by_role("button", name="Fork").click()
        if fault:
            expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text(fault)
    expect(page.get_by_role("heading", level=1)).to_contain_text("completed")
    expect(step(page, "note")).to_contain_text("reused")
    fork, parent = run.json("replay", "list")
    assert fork["parent"] == parent["id"] == failed
    assert run.json("replay", "inspect", fork["id"])["output"] == 30
    assert (user / "notes").read_text() == "ran\n"

    page.get_by_role("button", name="Compare…").click()
    page.get_by_role("dialog").get_by_role("button", name="Compare").click()
    expect(page.get_by_text("They differ in 1 of 2 steps")).to_be_visible()
    expect(page.locator(".pair", has_text="input.people").locator("del, ins")).to_have_text(["0", "4"])


def test_a_correction_is_taken_while_the_page_is_still_refreshing(visit, failed, user):
    page = visit("runs")
    expect(page.get_by_role("link", name="share@1.0.0")).to_be_visible()
    page.route("**/rpc", lambda route: "room_needs" in route.request.post_data or route.continue_())
    (user / "empty.json").write_text("{}")
    for file in ("share.yaml", "empty.json"):
        page.get_by_label("Open a replay…").set_input_files(user / file)
        expect(page.get_by_role("status")).to_contain_text(file)


def test_a_run_is_followed_live_and_its_approval_is_given(visit, run):
    page = visit("runs")
    driver = run.start("run", str(PROJECT / "examples/approval.yaml"), "--json")
    page.get_by_role("link", name="approval@1.0.0").click()
    expect(step(page, "approve")).to_contain_text("running")
    expect(step(page, "publish")).to_contain_text("pending")
    other = page.context.new_page()
    other.goto(page.url.partition("#")[0])
    other.get_by_role("button", name="Approve").click()
    other.close()
    expect(step(page, "publish")).to_contain_text(re.compile(r"\d m?s"))
    assert json.loads(driver.communicate(timeout=60)[0])["output"]["stdout"] == "published\n"


def test_a_run_is_stopped_and_then_resumed_in_the_background(visit, run, user):
    wait = {"id": "wait", "uses": "shell", "with": {"run": "until test -e go; do sleep 0.1; done"}}
    (user / "slow.yaml").write_text(json.dumps({"name": "slow", "version": "1.0.0", "steps": [wait]}))
    driver, page = run.start("run", "slow.yaml"), visit("runs")
    page.get_by_role("link", name="slow@1.0.0").click()
    page.get_by_role("button", name="Stop…").click()
    page.get_by_role("dialog").get_by_role("button", name="Stop").click()
    assert driver.wait(60) == 1
    (user / "go").touch()
    page.get_by_role("button", name="Resume").click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("completed")


def test_an_exported_replay_opens_and_cannot_be_forked(visit, failed, run, user, tmp_path):
    run("replay", "export", failed, "out.json")
    text = (user / "out.json").read_text()
    (user / "out.json").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    page = visit("runs", TENFOUR_HOME=str(tmp_path / "another"))
    page.get_by_label("Open a replay…").set_input_files(user / "share.yaml")
    expect(page.get_by_role("status")).to_contain_text("this is not JSON")
    (user / "huge.json").write_text("x" * (30 << 20))
    page.get_by_label("Open a replay…").set_input_files(user / "huge.json")
    expect(page.get_by_role("status")).to_contain_text("tenfour replay inspect")
    page.get_by_label("Open a replay…").set_input_files(user / "out.json")
    step(page, "divide").click()
    expect(page.get_by_label("Step", exact=True)).to_contain_text("division by zero")
    expect(page.get_by_role("button", name="Fork")).to_have_count(0)


def test_what_a_replay_holds_cannot_pass_for_an_element_or_its_attributes(visit, failed, run, user):
    run("replay", "export", failed, "out.json")
    replay = json.loads((user / "out.json").read_text())
    planted = {"id": "planted", "style": "position: fixed"}
    link = {"tag": "a", "props": planted, "children": ["Sign in"]}
    ended = [entry for entry in replay["entries"] if entry["step"] == "divide"][-1]
    ended["data"]["details"] = {
        "reviews": [{"agent": "critic", "verdict": "ship", "text": [link]}],
        "exchanges": [{"messages": [{"role": planted, "content": "Hello"}]}],
    }
    (user / "out.json").write_text(json.dumps(replay))
    page = visit("runs")
    page.get_by_label("Open a replay…").set_input_files(user / "out.json")
    step(page, "divide").click()
    expect(page.get_by_label("Reviews")).to_contain_text("critic")
    expect(page.get_by_label("Prompt")).to_contain_text("Hello")
    assert not page.locator("#planted").count()


def test_a_step_that_only_the_user_may_repeat_is_skipped(visit, run, user):
    flow = "{name: pay, version: 1.0.0, steps: [{id: charge, once: true, uses: shell, with: {run: 'false'}}]}"
    (user / "pay.yaml").write_text(flow)
    waiting = run.json("run", "pay.yaml", status=1)["id"]
    run("run", "--resume", waiting, status=3)
    visit("needs").get_by_label("Blocked tasks").get_by_role("button", name="Skip").click()
    eventually(lambda: run.json("replay", "inspect", waiting)["state"] == "completed")


def test_the_demo_fills_every_view_and_each_fits_a_phone(page, run, user):
    demo = run.start("demo", "--web", "--no-open", "--json", TMPDIR=str(user))
    run.callback(lambda: (demo.terminate(), demo.wait(60)))
    page.set_viewport_size({"width": 375, "height": 700})
    page.goto(json.loads(demo.stdout.readline())["url"])
    for view, text in [
        ("Needs you", "Publish release 1.4?"),
        ("Agents", "Moving orders to tenant_id"),
        ("Conversations", "The suite passes."),
        ("Files", "rewriting the API guide"),
        ("Runs", "release@1.4.0"),
        ("Health", "whole and writable"),
    ]:
        page.get_by_role("link", name=view, exact=True).click()
        expect(page).to_have_title(re.compile(view))
        expect(page.get_by_role("main")).to_contain_text(text)
        assert page.locator(".view").evaluate("view => view.scrollWidth") <= 375, view
    demo.terminate()
    demo.wait(60)
    assert not list(user.glob("tenfour-demo-*"))
    assert not (user / ".tenfour").exists()


def test_a_blocked_task_shows_its_check_and_diff_and_is_retried(visit, run, shop, workers, user):
    workers.will("login", f"echo '{MARKUP}' > src/db.py; echo done", "echo fixed > src/db.py; echo done")
    workers.says("login-review", "Verdict: SHIP")
    task = {"id": "login", "goal": "Mend it", "agent": "script", "files": ["src/"], "attempts": 1}
    task |= {"check": "cat src/db.py; grep -q fixed src/db.py", "review": "script"}
    (user / "crew.json").write_text(json.dumps({"name": "crew", "version": "1.0.0", "steps": [task]}))
    run("run", str(user / "crew.json"), status=1)
    page = visit("needs")
    page.get_by_label("Blocked tasks").get_by_role("link", name="login").click()
    panel = page.get_by_label("Step", exact=True)
    expect(panel.get_by_label("Checks")).to_contain_text(f"status 1{MARKUP}")
    expect(panel.get_by_label("Prompt")).to_contain_text("Mend it")
    expect(page).to_have_title("(1) Run · Tenfour")
    panel.get_by_role("button", name="Retry").click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("completed")
    expect(panel.locator(".added").first).to_have_text("+fixed")
    expect(panel.get_by_label("Reviews")).to_contain_text("ship")
    expect(page).to_have_title("Run · Tenfour")


def test_a_models_prompt_is_shown_inside_a_nested_flow(visit, run, user, home, closing):
    server = closing.enter_context(Web())
    server.on("/v1/chat/completions", *(Answer(openai_events("Ten", "-four")) for _ in range(2)))
    home.mkdir(0o700)
    (home / "config.toml").write_text(f'[llm.providers.local]\nbase_url = "{server.url}/v1"\nmodel = "small"')
    asking = {"provider": "local", "system": "Be brief.", "prompt": "Copy {{ steps.who.output.stdout }}?"}
    flows = {
        "inner": [
            {"id": "who", "uses": "shell", "with": {"run": "printf base"}},
            {"id": "ask", "uses": "llm.complete", "with": asking},
        ],
        "outer": [{"id": "each", "for_each": [1, 2], "uses": "inner"}],
    }
    for name, steps in flows.items():
        (user / f"{name}.yaml").write_text(json.dumps({"name": name, "version": "1.0.0", "steps": steps}))
    page = visit(f"run?id={run.json('run', 'outer.yaml')['id']}")
    expect(step(page, "each")).to_contain_text("2/2")
    expect(page.get_by_text("26 tokens")).to_be_visible()
    for key in ("k", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_role("heading", name="each[1]/ask")).to_be_visible()
    expect(page.get_by_label("Prompt").locator("pre")).to_have_text(["Be brief.", "Copy base?", "Ten-four"])
    for key in ("j", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_role("heading", name="each", exact=True)).to_be_visible()
    page.keyboard.press("Tab")
    expect(page.get_by_role("button", name="Fork from here…")).to_be_focused()
