"""Two homes with a real link between them, on loopback."""

import re

import pytest
from playwright.sync_api import expect

from tests.rig.waiting import eventually

pytestmark = pytest.mark.slow

SECRET = "kq7d-x2mv-9rtz-hb4w-c8ne"


def test_a_machine_is_let_in_by_its_code_and_then_shown_with_its_link_and_agents(visit, run, user):
    far = {"TENFOUR_HOME": str(user / "far")}
    run("create", "ops", "--secret", SECRET, "--approval")
    page = visit("needs")
    run("--as", "bob", "join", run.json("invite", "ops")["ticket"], **far)
    code = eventually(lambda: re.search(r"approve (\w+)`", run("status", **far).stdout))[1]

    asking = page.get_by_label("Machines that ask to join")
    asking.get_by_label("Code").fill("AAAAAAAA")
    page.keyboard.press("Enter")
    expect(page.get_by_role("status")).to_contain_text("No machine is waiting with that code")
    expect(page.get_by_role("main")).not_to_contain_text(code)
    expect(asking.locator("[aria-busy]")).to_have_count(0)
    asking.get_by_label("Code").fill(code.lower())
    page.keyboard.press("Enter")
    expect(asking).to_be_hidden()

    label = run.json("pairing", "list", **far)[0]["label"]
    page.get_by_role("link", name="Agents").click()
    expect(page.get_by_role("row", name="bob@").locator("[data-title=Machine]")).to_have_text(label)
    page.get_by_role("link", name=f"bob@{label}").first.click()
    page.get_by_role("link", name="Messages", exact=True).click()
    page.get_by_label("Write as owner").fill("welcome")
    page.keyboard.press("Enter")
    assert run.json("--as", "bob", "read", "--timeout", "60", **far)[0]["body"] == "welcome"

    page.get_by_role("link", name="Health").click()
    expect(page.get_by_label("Links")).to_contain_text(f"#ops{label}direct")
    page.get_by_role("button", name="Allow machine…").click()
    page.get_by_role("dialog").get_by_role("button", name="Allow").click()
    expect(page.get_by_label("Other machines")).to_contain_text("reaches every agent")
    page.get_by_role("button", name="Revoke…").click()
    page.get_by_role("dialog").get_by_role("button", name="Revoke").click()
    expect(page.locator("[data-title='Revoked from']")).to_have_text("#ops")
