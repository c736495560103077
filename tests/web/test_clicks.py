"""A click acts only on what the user saw."""

import json

import pytest
from playwright.sync_api import expect

from tests.rig.waiting import eventually

pytestmark = pytest.mark.slow

YES_OR_NO = {"type": "boolean"}


@pytest.fixture
def settle_ms():
    """The page is as a user gets it."""


def point_at(page, button):
    expect(button).to_be_enabled()
    box = button.bounding_box()
    page.mouse.move(box["x"] + box["width"] - 12, box["y"] + box["height"] / 2)


def press(page, count=1):
    page.mouse.down(click_count=count)
    page.mouse.up(click_count=count)


def test_the_second_half_of_a_double_click_decides_nothing(visit, alice):
    first, second = (alice.ask("owner", text, schema=YES_OR_NO, wait=False) for text in ("Deploy?", "Drop?"))
    page = visit("needs")
    approve = page.get_by_role("button", name="Approve")
    point_at(page, approve.first)
    press(page)
    expect(approve).to_have_count(1)
    expect(approve).to_be_enabled()
    press(page, count=2)
    page.get_by_role("button", name="Decline").click()
    expect(page.get_by_text("Nothing needs you")).to_be_visible()
    assert [alice.show(each.id).answer for each in (first, second)] == ["true", "false"]


def test_a_button_that_has_just_moved_takes_no_click(visit, page, alice, bob):
    bob.me(policy="hold")
    alice.send("bob", "run the tests")
    unwanted = alice.send("bob", "drop the table")
    page.clock.install()
    visit("needs")
    release = page.get_by_role("button", name="Release")
    point_at(page, release.first)
    page.clock.pause_at(page.evaluate("Date.now() / 1000") + 3600)
    press(page)
    expect(release).to_have_count(1)
    expect(page.get_by_role("status")).to_contain_text("Released")
    press(page)
    expect(page.get_by_role("status")).to_contain_text("that click did nothing")
    assert alice.show(unwanted.id).receipts[0].state == "held"


def test_an_approval_that_arrives_under_the_resting_pointer_takes_no_click(visit, alice, bob):
    bob.me(policy="hold")
    alice.send("bob", "run the tests")
    page = visit("needs")
    point_at(page, page.get_by_role("button", name="Release"))
    asked = alice.ask("owner", "Drop the table?", schema=YES_OR_NO, wait=False)
    expect(page.get_by_role("button", name="Approve")).to_be_enabled()
    press(page)
    expect(page.get_by_role("status")).to_contain_text("that click did nothing")
    assert alice.show(asked.id).state == "queued"
    press(page)
    eventually(lambda: alice.show(asked.id).answer == "true")


def test_a_test_whose_click_is_ignored_clicks_again(visit, alice):
    asked = alice.ask("owner", "Deploy?", schema=YES_OR_NO, wait=False)
    approve = visit("needs").get_by_role("button", name="Approve")
    approve.evaluate("""button => button.addEventListener("pointerdown", () => {
      button.ariaDisabled = "true";
      setTimeout(() => (button.ariaDisabled = null), 200);
    }, { once: true })""")
    approve.click()
    eventually(lambda: alice.show(asked.id).answer == "true")


def test_a_break_dialog_that_was_left_open_breaks_no_newer_reservation(shop, visit, alice, bob):
    alice.reserve("src/db.py")
    page = visit("files")
    page.get_by_role("button", name="Break…").click()
    alice.release()
    bob.reserve("src/db.py")
    page.get_by_role("dialog").get_by_role("button", name="Break").click()
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("nothing was broken")
    assert [each.holder for each in bob.reservations()] == ["bob"]


def test_break_leaves_the_other_holders_of_a_shared_file(shop, visit, alice, bob):
    for each in (alice, bob):
        each.reserve("src/db.py", shared=True)
    page = visit("files")
    page.get_by_role("row", name="alice").get_by_role("button", name="Break…").click()
    page.get_by_role("dialog").get_by_role("button", name="Break").click()
    expect(page.get_by_role("status")).to_contain_text("is broken")
    assert [each.holder for each in bob.reservations()] == ["bob"]


def test_a_reassign_dialog_that_was_left_open_takes_nothing_from_a_newer_owner(visit, alice, bob):
    asked = alice.ask("bob", "Fix the login", wait=False)
    page = visit("conversations?requests=1")
    page.get_by_role("button", name="Reassign…").click()
    bob.answer(asked.id, state="accepted")
    page.get_by_role("dialog").get_by_role("button", name="Reassign").click()
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("taken this request meanwhile")
    assert alice.show(asked.id).owner == "bob"


def test_skip_does_not_apply_to_a_later_attempt(visit, run, user, person, hold_call):
    step = {"id": "charge", "once": True, "uses": "shell", "with": {"run": "false"}}
    (user / "pay.yaml").write_text(json.dumps({"name": "pay", "version": "1.0.0", "steps": [step]}))
    waiting = run.json("run", "pay.yaml", status=1)["id"]
    run("run", "--resume", waiting, status=3)
    held, page = hold_call("room_decide"), visit("needs")
    page.get_by_role("button", name="Skip").click()
    skip = held()
    run("run", "--resume", waiting, "--rerun", "charge", status=1)
    expect(page.get_by_role("button", name="Skip")).to_be_hidden()
    skip.continue_()
    expect(page.get_by_role("status")).to_contain_text("tried again meanwhile")
    assert person.replay_inspect(waiting).steps[0].state == "failed"
