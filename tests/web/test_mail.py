"""The page in a real browser, beside agents in processes of their own."""

import re
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from tests.rig import repositories
from tests.rig.waiting import eventually

pytestmark = pytest.mark.slow

MARKUP = '<img src=x onerror="document.title=1"><b>bold</b>'


def test_a_message_appears_without_a_reload_and_the_user_replies(visit, run):
    reader = run.start("--as", "bob", "read", "owner", "--wait")
    page = visit("conversations")
    expect(page.get_by_text("No messages yet")).to_be_visible()
    page.get_by_label("Write as owner").fill("half a thought")
    page.evaluate("window.isFirstLoad = true")

    eventually(lambda: "bob" in run("who").stdout)
    run("--as", "alice", "send", "bob", "tenant_id replaced account_id")
    letter = page.locator(".letter", has_text="tenant_id replaced account_id")
    expect(letter).to_contain_text("queued")
    run("--as", "bob", "read")
    expect(letter).to_contain_text("delivered")
    assert page.evaluate("window.isFirstLoad")
    expect(page.get_by_label("Write as owner")).to_have_value("half a thought")
    expect(page.get_by_label("Write as owner")).to_be_focused()

    page.get_by_label("To", exact=True).fill("bbo")
    page.get_by_label("Write as owner").press("Enter")
    expect(page.get_by_role("status")).to_contain_text("Did you mean bob?")
    page.get_by_label("To", exact=True).fill("bob")
    for key in ("Escape", "2"):
        page.keyboard.press(key)
    expect(page).to_have_title(re.compile("Agents"))
    page.keyboard.press("w")
    expect(page.get_by_label("Write as owner")).to_be_focused()
    expect(page.get_by_label("To", exact=True)).to_have_value("bob")
    page.get_by_role("button", name="Send").click()
    assert "half a thought" in reader.communicate(timeout=60)[0]
    expect(page.get_by_label("Write as owner")).to_have_value("")


def test_held_mail_is_released_or_refused(visit, run, alice):
    run("--as", "bob", "me", "--policy", "hold")
    reader = run.start("--as", "bob", "read", "--wait")
    unwanted, _ = alice.send("bob", "drop the table"), alice.send("bob", "run the tests")
    page = visit("needs")
    expect(page).to_have_title("(2) Needs you · Tenfour")
    page.locator(".letter", has_text="drop the table").get_by_role("button", name="Refuse").click()
    page.locator(".letter", has_text="run the tests").get_by_role("button", name="Release").click()
    assert "run the tests" in reader.communicate(timeout=60)[0]
    expect(page.get_by_text("Nothing needs you")).to_be_visible()
    assert alice.show(unwanted.id).receipts[0].state == "refused"


def test_a_question_is_answered_and_its_history_is_shown(visit, run):
    page = visit("needs")
    asker = run.start("--as", "alice", "ask", "owner", "Which database?")
    page.get_by_role("button", name="Answer…").click()
    page.get_by_label("Your answer").fill("Postgres")
    page.get_by_role("dialog").get_by_role("button", name="Answer").click()
    assert "Postgres" in asker.communicate(timeout=60)[0]
    page.get_by_role("link", name="Conversations").click()
    page.get_by_role("link", name="Requests").click()
    page.get_by_title("Open the thread").first.click()
    history = page.get_by_label("History of the request").get_by_role("listitem")
    expect(history).to_contain_text(["alice asked owner", "owner accepted", "owner completed"])
    expect(page.get_by_label("To", exact=True)).to_have_value("alice")

    page.get_by_role("link", name="alice, owner").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("alice and owner")
    page.get_by_label("Write as owner").fill("Is it set up?")
    page.get_by_role("button", name="Ask").click()
    [asked] = run.json("--as", "alice", "read", "--timeout", "60")
    assert (asked["kind"], asked["body"]) == ("request", "Is it set up?")


def test_long_history_is_paged_and_searched(visit, alice, bob):
    for each in (alice, bob):
        each.join("ops")
    for number in range(70):
        alice.send("#ops", f"post {number}.")
    alice.send("bob", "private " + "word " * 1000 + "the end")
    page = visit("conversations?with=%23ops")
    bodies = page.locator(".letter .body")
    expect(bodies).to_have_text([f"post {number}." for number in range(20, 70)])
    expect(bodies.last).to_be_in_viewport()
    page.get_by_role("link", name="Earlier messages").click()
    expect(bodies).to_have_text([f"post {number}." for number in range(20)])
    page.get_by_label("Search messages").fill("POST 33")
    expect(bodies).to_have_text(["post 33."])
    page.reload()
    expect(bodies).to_have_text(["post 33."])
    page.get_by_role("link", name="alice, bob").click()
    page.get_by_role("button", name="Show all").click()
    expect(bodies).to_have_text([re.compile("the end$")])
    assert len(bob.read()) == 71, "the user's look delivers nobody else's mail"


def test_a_stuck_agent_loses_its_work_and_a_stopped_loop_is_resumed(visit, plugin, shop, run, carol):
    host = plugin(TENFOUR_WAKE_LIMIT="1")
    alice, bob = host.open("alice"), host.open("bob")
    alice.tool("peer_send_message", target="bob", message="ping")
    bob.woken(1)
    bob.turn()
    alice.tool("peer_send_message", target="bob", message="ping again")
    run("--as", "dave", "reserve", "src/auth/")
    asked = carol.ask("dave", "Fix the login", wait=False)
    run("--as", "dave", "answer", asked.id, "--state", "accepted")

    page = visit("needs", TENFOUR_WORK_STUCK_AFTER="1s")
    expect(page.get_by_label("Stuck agents")).to_be_visible()  # It moves the button below it.
    page.get_by_label("Stopped loops").get_by_role("button", name="Resume").click()
    bob.woken(2)
    page.get_by_role("button", name="Reassign…").click()
    page.get_by_role("dialog").get_by_label("To").fill("alice")
    page.keyboard.press("Enter")
    eventually(lambda: carol.show(asked.id).to == "alice")
    page.get_by_role("button", name="Break…").click()
    page.get_by_role("dialog").get_by_role("button", name="Break").click()
    expect(page.get_by_label("Stuck agents")).to_be_hidden()
    assert not carol.reservations()


def test_agents_and_files_follow_turns_waits_edits_and_deaths(visit, plugin, shop, user):
    repositories.git(shop, "worktree", "add", "-b", "form", str(user / "form"))
    host = plugin()
    alice, bob = host.open("alice"), host.open("bob", folder=str(user / "form"))
    alice.write("src/db.py", "mine\n")
    bob.write("src/db.py", "theirs\n")
    page = visit("files")
    expect(page.get_by_label("Coming merge conflicts")).to_contain_text("src/db.py")
    expect(page.get_by_label("Latest edits").get_by_role("row")).to_contain_text(["bob~/form", "alice~/shop"])

    page.keyboard.press("2")
    row = page.get_by_role("row", name=re.compile("^bob"))
    expect(row).to_contain_text(re.compile("idle.*hermes.*form"))
    bob.report(working=True)
    expect(row).to_contain_text("working")
    alice.tool("peer_request", action="ask", target="bob", message="Done yet?")
    expect(page.get_by_label("Who waits on whom").get_by_role("link")).to_have_text(
        ["alicewaiting", "bobworking"]
    )
    host.kill()
    expect(row).to_contain_text("offline")


def test_what_an_agent_wrote_stays_text(visit, plugin, user, run):
    (folder := user / "<b>bold<b>").mkdir()
    plugin().open("alice", folder=str(folder), model=MARKUP)
    assert "not a valid name" in run("--as", MARKUP, "me", status=2).stderr
    run("--as", "alice", "me", "--role", MARKUP, "--status", MARKUP, cwd=folder)
    run("--as", "alice", "reserve", "<b>.py", "--reason", MARKUP, cwd=folder)
    run("--as", "alice", "send", "owner", f"{MARKUP} \u202egnp.exe", cwd=folder)
    page = visit("needs")
    expect(page.locator(".body")).to_have_text(f"{MARKUP} \\u202egnp.exe")
    for view in ("Needs you", "Agents", "Conversations", "Files"):
        page.get_by_role("link", name=view).click()
        expect(page).to_have_title(re.compile(view))
        expect(page.get_by_role("main")).to_contain_text(MARKUP)
        assert not page.locator("main img, main b:text-is('bold')").count()
    page.evaluate("name => location.hash = '#/conversations?with=' + encodeURIComponent(name)", MARKUP)
    expect(page.get_by_role("main")).to_contain_text("<img src=x")
    assert not page.locator("main img").count()


def test_wakes_are_paused_and_resumed_beside_doctors_findings(visit, person):
    page = visit("health")
    expect(page.get_by_role("row", name="notifications")).to_contain_text("they arrive")
    page.get_by_role("button", name="Pause all wakes").click()
    expect(page.get_by_role("alert")).to_contain_text("Wakes are paused")
    assert person.status().paused
    page.get_by_role("alert").get_by_role("button", name="Resume").click()
    expect(page.get_by_role("alert")).to_be_hidden()
    assert not person.status().paused


def test_it_is_locked_without_its_token_and_reconnects_by_itself(page, serve, alice):
    server, url = serve(TENFOUR_WEB_TOKEN="a token & more for this test")
    page.goto(url.partition("?")[0])
    expect(page.get_by_text("This page needs its token")).to_be_visible()
    page.goto(url)
    expect(page.get_by_text("Nothing needs you")).to_be_visible()
    assert "token" not in page.url
    server.kill()
    expect(page.get_by_role("alert")).to_contain_text("Connection lost")
    alice.send("owner", "while you were away")
    serve(port=urlsplit(url).port, TENFOUR_WEB_TOKEN="a token & more for this test")
    expect(page.get_by_label("Mail for you")).to_contain_text("while you were away")
    expect(page.get_by_role("alert")).to_be_hidden()
