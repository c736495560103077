"""A resident whose launches fail gives up its conversation only if that is what is wrong."""

import re
import shutil

import pytest

from tests.rig.model import say

from .test_workers import equip  # noqa: F401  It is a fixture.

pytestmark = pytest.mark.slow


@pytest.fixture
def sage(set_up, equip, model, run):  # noqa: F811
    model.on("My word is heron", say("I will remember."))
    model.on(
        "Which word?", lambda request: say("".join(re.findall(r"My word is (\w+)", request.text)) or "None")
    )
    run("agent", "add", "sage", "--host", "pi", **equip(set_up("pi")))
    run("ask", "sage", "My word is heron")


def test_an_outage_does_not_cost_it_its_conversation(sage, alice, home):
    working = (home / "config.toml").read_text()
    (home / "config.toml").write_text('[crew.workers.pi]\ncommand = ["false"]')
    assert [alice.ask("sage", "There?", timeout=60).state for _ in range(2)] == ["failed"] * 2
    (home / "config.toml").write_text(working)
    assert alice.ask("sage", "Which word?", timeout=60).answer == "heron"


def test_a_conversation_that_is_gone_is_replaced_at_the_second_failure(sage, alice, user):
    shutil.rmtree(user / ".pi/agent/sessions")
    assert alice.ask("sage", "There?", timeout=60).state == "failed"
    assert alice.ask("sage", "Which word?", timeout=60).answer == "None"
