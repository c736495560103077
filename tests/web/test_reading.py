"""Reading and finding things in the page, by mouse or by keyboard."""

import json
import re
import time

import pytest
from playwright.sync_api import expect

from tests.rig import repositories

pytestmark = pytest.mark.slow


def test_long_mail_is_delivered_once_all_of_it_is_shown(visit, alice):
    sent = alice.send("owner", "word " * 1000 + "the end")
    page = visit("conversations")
    expect(page.locator(".letter")).to_contain_text("unread")
    page.get_by_role("button", name="Show all").click()
    expect(page.locator(".letter")).to_contain_text("delivered")
    assert alice.show(sent.id).receipts[0].state == "delivered"


def test_a_thread_opens_at_the_search_hit(visit, alice, bob):
    first = alice.send("bob", "It begins")
    alice.send("bob", "line\n" * 500 + "the needle", reply_to=first.id)
    for number in range(60):
        alice.send("bob", f"reply {number}.", reply_to=first.id)
    page = visit("conversations?q=needle")
    page.get_by_title("Open the thread").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Thread")
    expect(page.locator("mark")).to_be_in_viewport()


def test_new_posts_leave_what_is_being_read_in_its_place(visit, alice):
    alice.join("ops")
    for number in range(50):
        alice.send("#ops", f"post {number}.")
    page = visit("conversations?with=%23ops")
    reading = page.get_by_text("post 1.", exact=True)
    reading.scroll_into_view_if_needed()
    place = reading.bounding_box()["y"]
    for number in range(50, 70):
        alice.send("#ops", f"post {number}.")
    expect(page.locator(".letter")).to_have_count(70)
    assert reading.bounding_box()["y"] == pytest.approx(place, abs=2)


def test_files_says_when_it_tried_the_merges_and_tries_again_after_an_edit(visit, page, plugin, shop, user):
    repositories.git(shop, "worktree", "add", "-b", "form", str(user / "form"))
    host = plugin()
    alice, bob = host.open("alice"), host.open("bob", folder=str(user / "form"))
    alice.write("src/db.py", "mine\n")
    page.clock.set_fixed_time(time.time())  # So the usual pause between two tries never ends.
    card = visit("files").get_by_label("Coming merge conflicts")
    expect(card).to_contain_text(re.compile(r"as of \d.*merged cleanly"))
    bob.write("src/db.py", "theirs\n")
    expect(card).to_contain_text("src/db.py")


def test_the_failed_item_of_a_fan_out_is_listed(visit, run, user):
    check = {"run": ["test", "{{ item }}", "!=", "277"]}
    step = {"id": "each", "for_each": list(range(300)), "uses": "shell", "with": check}
    (user / "fan.yaml").write_text(json.dumps({"name": "fan", "version": "1.0.0", "steps": [step]}))
    page = visit(f"run?id={run.json('run', 'fan.yaml', status=1)['id']}")
    listed = page.get_by_label("Failed steps").get_by_role("link")
    expect(listed).to_have_text(["each[277]"])
    expect(listed).to_be_in_viewport()
    listed.click()
    expect(page.get_by_role("heading", name="each[277]")).to_be_visible()


def test_a_state_chip_filters_by_state_and_not_by_text(visit, plugin, shop):
    host = plugin()
    host.open("alice", working=True)
    host.open("working-group")
    page = visit("agents")
    page.get_by_role("link", name="1 working").click()
    expect(page.get_by_label("Everyone").locator("tbody .name")).to_have_text(["alice"])


def test_a_warning_of_doctors_is_not_called_ok(visit, user):
    (user / ".tenfour/flows").mkdir(0o700, parents=True)
    (user / ".tenfour").chmod(0o700)
    (user / ".tenfour/flows/broken.yaml").write_text("steps: [")
    page = visit("health")
    expect(page.get_by_role("row", name="broken.yaml").locator(".state")).to_have_text("warning")


def test_enter_opens_the_chosen_row(visit, alice, bob):
    alice.send("bob", "hello")
    page = visit("agents")
    for view, row, title in [("2", "tbody tr", "alice"), ("3", ".letter", "Thread")]:
        page.keyboard.press(view)
        expect(page.locator(row).first).to_be_visible()
        page.keyboard.press("j")
        page.keyboard.press("Enter")
        expect(page.get_by_role("heading", level=1)).to_contain_text(title)


def test_the_phones_menu_keeps_the_focus(visit, page, alice):
    alice.join("ops")
    page.set_viewport_size({"width": 375, "height": 700})
    menu = visit("conversations").get_by_label("Go to a conversation")
    menu.focus()
    for title in ("Requests", "#ops"):
        page.keyboard.press("ArrowDown")
        expect(page.get_by_role("heading", level=1)).to_have_text(title)
        expect(menu).to_be_focused()


def test_right_to_left_text_is_laid_out_from_the_right(visit, alice):
    alice.send("owner", "שלום עולם!")
    alice.send("owner", "Hello!")
    page = visit("conversations")
    expect(page.locator(".body").first).to_have_css("direction", "rtl")
    expect(page.locator(".body").last).to_have_css("direction", "ltr")
    page.get_by_label("Write as owner").fill("مرحبا")
    expect(page.get_by_label("Write as owner")).to_have_css("direction", "rtl")
