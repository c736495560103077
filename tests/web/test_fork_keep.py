import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.slow

PAIR = """
name: pair
version: 1.0.0
steps:
  - {id: one, uses: shell, with: {run: [echo, "{{ input.word }}"]}}
  - {id: two, uses: shell, with: {run: [echo, "{{ input.word }}"]}}
result: "{{ steps.one.output.stdout }}{{ steps.two.output.stdout }}"
"""


def test_a_fork_reruns_what_the_patch_changes_except_the_steps_to_keep(visit, user, run):
    (user / "pair.yaml").write_text(PAIR)
    run("run", "pair.yaml", "--input", '{"word": "old"}')
    page = visit("runs")
    page.get_by_role("link", name="pair@1.0.0").click()
    page.get_by_role("button", name="Fork…").click()
    page.get_by_label("Patch for the input").fill('{"word": "new"}')
    page.get_by_label("Steps to keep").fill("one")
    page.get_by_role("dialog").get_by_role("button", name="Fork").click()
    expect(page.locator("main")).to_contain_text("Step one is kept")
    expect(page.get_by_role("heading", level=1)).to_contain_text("completed")
    assert run.json("replay", "inspect", run.json("replay", "list")[0]["id"])["output"] == "old\nnew\n"
