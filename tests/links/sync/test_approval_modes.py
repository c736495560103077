"""Mail from a machine that is not allowed reaches a session only once its host has said that it asks."""

import json
import os
import subprocess

import pytest

from tenfour.hosts.setup.command_lines import hook_command
from tests.hosts.test_relay import HOST
from tests.rig.sealed import TENFOUR
from tests.rig.waiting import eventually

from ..simulated_network import receipt_states

pytestmark = pytest.mark.slow


@pytest.fixture
def variables(trio):
    """For a host that runs as ben, on his machine."""
    return {"TENFOUR_HOME": str(trio[1].machine.home), "TENFOUR_AS": "ben"}


def receipt_state(mesh, trio):
    ann, ben, _ = trio
    sent = ann.send(ben.address, "run this")
    mesh.settle()
    return receipt_states(ann, sent)["ben"]


@pytest.mark.parametrize("name", ["claude", "codex"])
@pytest.mark.parametrize(
    ("modes", "expected"),
    [
        ([None], "held"),
        (["default"], "forwarded"),
        ([None, "plan"], "forwarded"),
        (["auto"], "held"),
        (["default", "aModeOfTheFuture"], "held"),
        (["default", None], "held"),
    ],
    ids=str,
)
def test_a_mode_that_is_missing_or_unknown_holds_mail(
    mesh, trio, run, user, variables, name, modes, expected
):
    host = run.script(HOST, hook_command(name), CLAUDE_CODE_SESSION_ID="s", **variables)
    for mode in modes:
        event = {"hook_event_name": "UserPromptSubmit", "session_id": "s", "cwd": str(user)}
        if mode:
            event["permission_mode"] = mode
        print(json.dumps(event), file=host.stdin, flush=True)
        host.stdout.readline()
    assert trio[1].me().host == name
    assert receipt_state(mesh, trio) == expected


def test_mail_is_held_for_a_plain_mcp_client(mesh, trio, variables):
    with subprocess.Popen([TENFOUR, "mcp"], stdin=subprocess.PIPE, env=os.environ | variables):
        eventually(lambda: trio[1].me().host == "mcp")
        assert receipt_state(mesh, trio) == "held"
