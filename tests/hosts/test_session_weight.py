"""What a session's processes load. The modules named here cost each session time or megabytes."""

import re
from contextlib import closing

import pytest

from tenfour.core import maintenance
from tenfour.core.hub import Hub
from tests.rig.mcp_client import Mcp
from tests.rig.processes import matching
from tests.rig.waiting import eventually

from .helpers import becomes, outcome

NEVER = {"mcp", "pydantic", "anyio", "asyncio", "websockets", "ssl", "hashlib", "dataclasses"}
# The hook server and the process that prunes ignore PYTHONPATH, so they add nothing to the file.
RECORDER = """
import os, sys

def record(event, arguments):
    if event == "import":
        with open(os.path.join(os.path.dirname(__file__), "imports"), "a") as file:
            print(arguments[0], file=file)

sys.addaudithook(record)
"""
HOST = "import os, sys; os.spawnv(os.P_WAIT, sys.argv[1], sys.argv[1:])"  # Its hook server ends with it.


@pytest.fixture
def recorded(user):
    """The variables of a process that lists what it imports in a file, and a function that reads the list."""
    (folder := user / "recorder").mkdir()
    (folder / "sitecustomize.py").write_text(RECORDER)

    def imported():
        modules = set((folder / "imports").read_text().split())
        assert "tenfour.rpc.jsonrpc" in modules
        return modules

    return {"PYTHONPATH": str(folder)}, imported


@pytest.mark.parametrize("host", ["claude", "codex"])
def test_under_a_host_the_mcp_server_loads_no_store_and_no_operation(run, recorded, host):
    variables, imported = recorded
    client = Mcp(
        run.script(HOST, run.program, "mcp", "--host", host, CLAUDE_CODE_SESSION_ID="s", **variables)
    )
    assert client.ask("tools/list")["result"]["tools"]
    assert client.call("peer_list_agents")[0] is False
    assert imported() & (NEVER | {"apsw", "argparse", "tenfour.core", "tenfour.cli", "tenfour.git"}) == set()


def test_for_any_other_client_it_lists_its_tools_without_loading_them_or_the_guards(run, recorded, shop):
    variables, imported = recorded
    assert Mcp(run.start("mcp", **variables)).ask("tools/list")["result"]["tools"]
    assert imported() & (NEVER | {"tenfour.api.connection", "tenfour.guards.observing.observer"}) == set()


def test_the_server_of_a_host_s_plugin_prunes_the_home_and_yet_loads_nothing_heavy(run, recorded, home, shop):
    variables, imported = recorded
    server = run.start("serve", "--stdio", **variables)
    print('{"jsonrpc": "2.0", "id": 1, "method": "who"}', file=server.stdin, flush=True)
    assert "result" in server.stdout.readline()
    assert imported() & (NEVER | {"tenfour.flows"}) == set()
    with closing(Hub(home, home)) as hub, hub.read() as tx:
        assert not maintenance.is_prune_due(tx)


@pytest.mark.slow
@pytest.mark.parametrize("host", ["claude", "codex"], indirect=True)
def test_after_tools_and_guarded_commands_a_session_has_two_light_processes(host, model, alice, shop, user):
    window = host.cli(model, TENFOUR_AS="backend")
    alice.reserve("src")
    assert "alice" in outcome(window, window.tool("peer_list_agents"), "look around")
    assert "alice reserved" in outcome(window, window.shell("touch src/new.py"), "try a command")
    outcome(window, window.shell("echo mine > notes.md"), "run a command")
    becomes(alice, "backend", "idle")

    def is_ours(process, words):
        is_tenfours = {"tenfour", "tenfour.hosts.hook_server"} & set(words)
        return is_tenfours and process.environ().get("HOME") == str(user)

    def only_two():
        ours = matching(is_ours)
        return len(ours) == 2 and ours

    for process in eventually(only_two, explain=lambda: [each.cmdline() for each in matching(is_ours)]):
        # The one hook server of all Codex's windows needs OpenSSL for its WebSocket.
        is_shared = {"tenfour.hosts.hook_server", "codex"} <= set(process.cmdline())
        heavy = "pydantic" if is_shared else "libcrypto|_hashlib|pydantic"
        assert [each.path for each in process.memory_maps() if re.search(heavy, each.path)] == []
