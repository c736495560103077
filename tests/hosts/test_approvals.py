"""Mail from a machine that is not allowed is held for a session that skips approvals, so hosts must tell."""

import pytest

from tests.rig.waiting import eventually

from .helpers import becomes

pytestmark = pytest.mark.slow

BYPASS = {"permissions": {"defaultMode": "bypassPermissions"}, "skipDangerousModePermissionPrompt": True}


def skips(alice):
    with alice._hub.read() as tx:
        return tx.value("SELECT max(skips_approvals) FROM sessions")


@pytest.mark.parametrize(
    ("name", "config", "expected"),
    [("hermes", None, 1), ("claude", BYPASS, 1), ("claude", None, 0), ("codex", None, 1), ("pi", None, 1)],
)
def test_a_session_reports_its_mode_by_its_first_turn(set_up, model, alice, name, config, expected):
    window = set_up(name, config).cli(model, TENFOUR_AS="backend", IS_SANDBOX="1")  # For root.
    becomes(alice, "backend", "idle")
    window.type("first words")
    model.saw("first words")
    assert skips(alice) == expected


@pytest.mark.parametrize(("name", "config"), [("claude", None), ("codex", {"approval_policy": "on-request"})])
def test_a_session_that_asks_counts_as_skipping_until_it_has_said_so(set_up, model, alice, name, config):
    window = set_up(name, config).cli(model, TENFOUR_AS="backend")
    becomes(alice, "backend", "idle")
    assert skips(alice)
    window.turn("first words")
    assert not skips(alice)


def test_hermes_reports_yolo_as_it_is_switched(set_up, model, alice):
    window = set_up("hermes", {"approvals": {"mode": "manual"}}).cli(model, TENFOUR_AS="backend")
    becomes(alice, "backend", "idle")
    assert not skips(alice)
    window.type("/yolo")
    eventually(lambda: skips(alice))
