"""The plugin that gives an OpenCode worker its permissions, run by Node."""

import json
import os
import subprocess

import pytest

from tenfour.hosts.opencode.headless import OpenCodeTurn
from tenfour.workers.launching import HostConversation, LaunchRequest, Permissions, Worker
from tests.rig.needs import need_program

SCRIPT = """
const [plugin] = JSON.parse(process.env.OPENCODE_CONFIG_CONTENT).plugin;
const hooks = await (await import(plugin)).default();
const settings = { permission: { bash: process.argv[1] } };
await hooks.config(settings);
const call = hooks["tool.execute.before"]({ tool: "bash" }, { args: { command: process.argv[2] } });
console.log(JSON.stringify([settings.permission.bash, await call.then(() => true, () => false)]));
"""


def rules_and_verdict(check, *, action, command):
    worker = Worker("opencode", "opencode", [], [])
    turn = OpenCodeTurn(LaunchRequest(worker, "", HostConversation(), Permissions(command=check)))
    node = [need_program("node"), "--input-type=module", "-e", SCRIPT, action, command]
    return json.loads(subprocess.check_output(node, env=os.environ | turn.variables()))


@pytest.mark.parametrize(
    ("check", "command", "is_let_through"),
    [
        ("rm out/*", "rm out/*", True),
        ("rm out/*", "rm out/a", False),
        ("rm *", "rm *; rm /", False),
        ("rm a?.log", "true && rm ab.log", False),
    ],
)
def test_a_wildcard_in_a_check_does_not_permit_other_arguments(check, command, is_let_through):
    rules = {"*": "ask", check.replace("*", "?"): "allow"}
    assert rules_and_verdict(check, action="ask", command=command) == [rules, is_let_through]


def test_what_the_user_allows_anyway_is_not_refused():
    assert rules_and_verdict("rm out/*", action="allow", command="rm out/a") == [{"*": "allow"}, True]
