"""Watching agents in the page: their activity, their prompts, and the board that they share."""

import re
import threading

import pytest
from playwright.sync_api import expect

from tests.hosts.test_workers import write_flow
from tests.rig.claude import Claude, Cli
from tests.rig.model import say
from tests.rig.waiting import eventually

pytestmark = pytest.mark.slow

MARKUP = "<img src=x onerror=alert(1)>"

# A headless browser has no desktop. The page's notifications are real, and are noted as they are made.
NOTE_NOTIFICATIONS = """
window.raised = [];
window.Notification = class extends Notification {
  constructor(title, options) {
    super(title, options);
    window.raised.push([title, options.body]);
  }
};
"""


def test_an_agents_page_shows_its_activity_and_files_and_interrupts_it(visit, plugin, shop):
    alice = plugin().open("alice", working=True)
    alice.write("src/db.py")
    alice.tool("peer_reserve", paths=["docs/"])
    page = visit("agents")
    page.get_by_label("Everyone").get_by_role("link", name="alice").click()
    expect(page.get_by_label("Edited")).to_contain_text("src/db.py")
    expect(page.get_by_label("Reserved")).to_contain_text("docs/")
    command = {"command": f"echo '{MARKUP}'"}
    alice.call("begin_tool", call="2", tool="terminal", arguments=command, folder=str(shop))
    expect(page.locator(".now")).to_contain_text(f"running echo '{MARKUP}'")
    assert not page.locator("main img").count()

    page.get_by_role("button", name="Interrupt…").click()
    alice.command("peer-name", "backend")
    expect(page.get_by_role("heading", level=1, include_hidden=True)).to_contain_text("backend")
    page.get_by_label("Tell it why").fill("Leave the schema alone")
    page.get_by_role("dialog").get_by_role("button", name="Interrupt").click()
    expect(page.get_by_role("status")).to_contain_text("next tool call")
    denied = alice.call("begin_tool", call="3", tool="terminal", arguments=command, folder=str(shop))
    assert "Leave the schema alone" in denied["text"]


def test_a_stuck_agent_that_is_killed_shows_as_offline(visit, plugin, shop, carol):
    host = plugin()
    alice = host.open("alice")
    asked = carol.ask("alice", "Fix the login", wait=False)
    alice.tool("peer_request", action="accept", id=asked.id)
    page = visit("agents", TENFOUR_WORK_STUCK_AFTER="1s")
    row = page.get_by_role("row", name=re.compile("^alice"))
    expect(row).to_contain_text("stuck")
    host.kill()
    expect(row).to_contain_text("offline")
    expect(row).not_to_contain_text("stuck")
    expect(page).to_have_title("Agents · Tenfour")


def test_the_tab_raises_one_notification_for_each_new_need(visit, page, plugin, shop, bob):
    bob.ask("owner", "Seen already?", wait=False)
    page.context.grant_permissions(["notifications"])
    page.add_init_script(NOTE_NOTIFICATIONS)
    alice = plugin().open("alice", working=True)
    expect(visit("agents")).to_have_title("(1) Agents · Tenfour")
    alice.call("asking", question="May I push?")
    expect(page).to_have_title("(2) Agents · Tenfour")
    bob.ask("owner", "Which database?", wait=False)
    expect(page).to_have_title("(3) Agents · Tenfour")
    expected = [["alice needs you", "May I push?"], ["bob asks you", "Which database?"]]
    assert page.evaluate("window.raised") == expected


def test_the_board_follows_its_tasks_and_shows_the_notes(shop, visit, alice, bob):
    first = alice.task_add(f"Add the table {MARKUP}", files=["src/db.py"])
    alice.task_add("Use the table", after=[first.id])
    page = visit("board")
    expect(page.get_by_label("Ready")).to_contain_text(f"Add the table {MARKUP}")
    expect(page.get_by_label("Waiting")).to_contain_text(f"after {first.id}")
    bob.task_claim()
    expect(page.get_by_label("In progress")).to_contain_text("bob")
    bob.answer(first.id, "It is called orders")
    expect(page.get_by_label("Ready")).to_contain_text("Use the table")

    alice.note_set("schema", MARKUP)
    page.get_by_label("Notes").get_by_role("link", name="schema").click()
    expect(page.get_by_label("Notes").locator("pre")).to_have_text(MARKUP)
    assert not page.locator("main img").count()
    page.get_by_label("Done lately").get_by_role("link", name="Add the table").click()
    expect(page.get_by_role("log")).to_contain_text("It is called orders")


def test_a_real_session_is_seen_working_waiting_for_the_user_and_killed(
    shop, visit, run, user, model, closing
):
    claude = closing.enter_context(Claude(user, cwd=shop, config={"permissions": {"allow": []}}))
    run("setup", "claude")
    window, seen_working = claude.cli(model, TENFOUR_AS="backend"), threading.Event()
    closing.callback(seen_working.set)
    model.on("Tidy up", lambda _: seen_working.wait() and window.shell("rm docs/guide.md"))
    page = visit("agent?name=backend")
    heading = page.get_by_role("heading", level=1)
    window.type("Tidy up")
    expect(heading).to_contain_text("working")
    expect(page.get_by_label("Activity")).to_contain_text("Tidy up")

    seen_working.set()
    expect(heading).to_contain_text("needs you")
    page.get_by_role("link", name="Needs you").click()
    expect(page.get_by_label("Waiting in their terminals")).to_contain_text("rm docs/guide.md")
    window.kill()
    expect(page.get_by_text("Nothing needs you")).to_be_visible()
    page.go_back()
    expect(heading).to_contain_text("offline")


def test_a_real_workers_task_shows_its_activity_transcript_and_cost(shop, visit, run, user, model, closing):
    claude, seen_running = closing.enter_context(Claude(user, cwd=shop)), user / "seen"
    command = f"echo made > a; until test -e {seen_running}; do sleep 0.1; done; echo shell-ended"
    model.on("Make the file", Cli.shell(None, command))
    model.on("shell-ended", say('It is "made".\nAll done.'))
    task = {"id": "a", "goal": "Make the file", "agent": "claude", "files": ["a"], "check": "test -e a"}
    driver = run.start("run", write_flow(task), **claude.environment(model))
    page = visit("runs")
    page.get_by_role("link", name="test@1.0.0").click()
    page.get_by_label("Under way").get_by_role("link").click()
    panel = page.get_by_label("Step", exact=True)
    expect(panel.get_by_label("Worker", exact=True)).to_contain_text("running echo made > a")
    expect(panel.get_by_label("Diff so far")).to_contain_text("+made")

    seen_running.touch()
    eventually(lambda: driver.poll() is not None)
    panel.get_by_label("Workers").get_by_text("on claude").click()
    transcript = panel.get_by_label("Workers").locator("pre")
    expect(transcript.first).to_contain_text("echo made > a")
    assert transcript.last.inner_text() == 'It is "made".\nAll done.'
    expect(panel.locator(".facts")).to_contain_text(re.compile(r"Cost\$\d"))
