"""Writing, replying and answering in the page."""

import json
import re

import pytest
from playwright.sync_api import expect

from tests.rig.waiting import eventually

pytestmark = pytest.mark.slow


def addressee(page):
    return page.get_by_label("To", exact=True)


@pytest.fixture
def post(alice, bob, person):
    """A post in #ops, which begins a thread."""
    for each in (alice, bob, person):
        each.join("ops")
    return alice.send("#ops", "Who has the password?")


def test_a_reply_to_a_private_message_in_a_channels_thread_is_private(visit, post, alice, bob):
    private = bob.send("owner", "I do. Shall I tell you?", reply_to=post.id)
    page = visit("needs")
    page.get_by_role("link", name="Reply").click()
    expect(addressee(page)).to_have_value("bob")
    page.get_by_label("Reply as owner").fill("Yes, only me")
    page.keyboard.press("Enter")
    [reply] = bob.read("owner", timeout=60)
    assert (reply.to, reply.reply_to) == ("bob", private.id)
    assert alice.read() == []

    page.locator(".letter", has_text="Who has").get_by_role("link", name="Reply").click()
    expect(addressee(page)).to_have_value("#ops")


def test_the_addressee_stays_while_a_long_thread_grows(visit, post, alice, bob):
    page = visit(f"conversations?thread={post.id}")
    page.get_by_label("Reply as owner").fill("For everyone")
    for number in range(52):
        bob.send("owner", f"aside {number}.", reply_to=post.id)
    expect(page.get_by_text("aside 51.")).to_be_visible()
    expect(addressee(page)).to_have_value("#ops")
    expect(page.get_by_label("Reply as owner")).to_have_value("For everyone")


def test_a_reply_to_a_question_answers_it_unless_it_is_only_a_reply(visit, alice):
    asked = alice.ask("owner", "Which database?", wait=False)
    page = visit(f"conversations?thread={asked.id}")
    page.get_by_label("Reply as owner").fill("How large is it?")
    page.get_by_role("button", name="Reply only").click()
    expect(page.get_by_role("status")).to_contain_text(f"A reply does not end request {asked.id}")
    assert alice.show(asked.id).state == "queued"
    page.get_by_label("Reply as owner").fill("Postgres")
    page.keyboard.press("Enter")
    eventually(lambda: alice.show(asked.id).answer == "Postgres")


def test_a_message_that_leaves_a_question_open_says_so(visit, alice):
    alice.ask("owner", "Deploy?", schema={"type": "boolean"}, wait=False)
    page = visit("conversations?with=alice")
    expect(page.locator(".composer")).to_contain_text("This does not answer alice's open question")


def test_what_is_typed_during_a_slow_send_is_a_message_of_its_own(visit, bob, hold_call):
    held, page = hold_call("send"), visit("conversations?with=bob")
    page.get_by_label("Write as owner").click()
    page.keyboard.type("first\nsecond\nthird")
    expect(page.get_by_text("Sending…")).to_have_count(2)
    held().continue_()
    expect(page.locator(".letter .body")).to_have_text(["first", "second"])
    expect(page.get_by_label("Write as owner")).to_have_value("third")
    assert [each.body for each in bob.read()] == ["first", "second"]


def test_a_message_that_was_not_sent_is_kept_apart_from_the_next(visit, bob, hold_call):
    held, page = hold_call("send"), visit("conversations?with=bob")
    page.get_by_label("Write as owner").click()
    page.keyboard.type("first\nsecond")
    expect(page.get_by_text("Sending…")).to_be_visible()
    held().abort()
    expect(page.get_by_text("Not sent")).to_be_visible()
    page.reload()
    page.get_by_role("button", name="Try again").click()
    expect(page.locator(".letter .body")).to_have_text(["first"])
    expect(page.get_by_label("Write as owner")).to_have_value("second")


def test_a_draft_outlasts_a_change_of_name_and_a_reload(visit, bob):
    page = visit("conversations?with=bob")
    page.get_by_label("Write as owner").fill("half a thought")
    bob.me(name="robert")
    expect(page.get_by_role("heading", level=1)).to_have_text("robert")
    expect(addressee(page)).to_have_value("robert")
    page.reload()
    expect(page.get_by_label("Write as owner")).to_have_value("half a thought")
    page.get_by_role("button", name="Send").click()
    expect(page.locator(".letter")).to_contain_text("typed by the user")
    assert [each.body for each in bob.read()] == ["half a thought"]


def test_the_answer_dialog_shows_the_question_and_a_form_for_its_schema(visit, alice):
    colour = alice.ask("owner", "Which colour?", schema={"enum": ["red", "dark blue"]}, wait=False)
    fields = {
        "name": {"type": "string"},
        "copies": {"type": "integer", "minimum": 2},
        "public": {"type": "boolean"},
        "regions": {"type": "array", "items": {"$ref": "#/$defs/region"}},
        "remark": {"type": "string"},
    }
    schema = {"type": "object", "properties": fields, "required": ["name", "copies", "public"]}
    schema["$defs"] = {"region": {"enum": ["eu", "us"]}}
    setup = alice.ask("owner", "How do I set it up?", schema=schema, wait=False)
    page = visit("needs")
    dialog = page.get_by_role("dialog")

    page.get_by_role("button", name="Answer…").first.click()
    expect(dialog).to_contain_text("Which colour?")
    dialog.get_by_label("Your answer").select_option(label="dark blue")
    dialog.get_by_role("button", name="Answer").click()
    expect(page.get_by_role("button", name="Answer…")).to_have_count(1)
    assert json.loads(alice.show(colour.id).answer) == "dark blue"

    page.get_by_role("button", name="Answer…").click()
    dialog.get_by_label("name").fill('the "shop"')
    dialog.get_by_label("copies").fill("1")
    dialog.get_by_label("public").select_option(label="No")
    dialog.get_by_role("checkbox", name="us").check()
    dialog.get_by_role("button", name="Answer").click()
    expect(dialog.get_by_role("alert")).to_contain_text(re.compile("minimum of 2"))
    dialog.get_by_label("copies").fill("3")
    dialog.get_by_role("button", name="Answer").click()
    expect(dialog).to_be_hidden()
    expected = {"name": 'the "shop"', "copies": 3, "public": False, "regions": ["us"]}
    assert json.loads(alice.show(setup.id).answer) == expected


def test_each_of_many_open_questions_can_be_answered(visit, alice):
    asked = [alice.ask("owner", f"Step {n}?", schema={"type": "boolean"}, wait=False) for n in range(52)]
    page = visit("needs")
    page.locator(".letter", has_text="Step 0?").get_by_role("button", name="Approve").click()
    page.get_by_role("link", name="Show more").click()
    page.locator(".letter", has_text="Step 51?").get_by_role("button", name="Decline").click()
    eventually(lambda: [alice.show(asked[n].id).answer for n in (0, 51)] == ["true", "false"])
