"""`mcp.call`, with the protocol's reference server for time, and with the rig's for what that cannot show."""

import json
import signal
import sys
from pathlib import Path

import psutil
import pytest

from tests.rig.needs import need_host, need_posix
from tests.rig.sealed import PROJECT
from tests.rig.waiting import eventually
from tests.rig.web import Answer

from ..helpers import step

pytestmark = pytest.mark.slow

RIG = [sys.executable, "-P", str(PROJECT / "tests/rig/mcp_server.py")]
NOON = {"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo"}


def call(id, tool, arguments=None, server="it", **keys):
    return step(id, "mcp.call", {"server": server, "tool": tool, "arguments": arguments}, **keys)


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def reasons(run):
    return {each.id: each.reason for each in run.steps}


@pytest.fixture
def serve(settings):
    def serve(command, more=""):
        settings(f"[mcp.servers.it]\ncommand = {json.dumps(command)}\n{more}")

    return serve


@pytest.fixture
def time_server(serve):
    serve([str(need_host("mcp-time") / "bin/python"), "-m", "mcp_server_time", "--local-timezone", "UTC"])


def test_a_run_that_called_a_real_server_verifies_without_it(time_server, run, flow, settings):
    file = flow(call("a", "convert_time", NOON), result="{{ steps.a.output.data.time_difference }}")
    done = run.json("run", file, "--replay-dir", "replays")
    assert done["output"] == "+9.0h"
    settings("")
    run("replay", "verify", f"replays/{done['id']}.json")
    flow(call("a", "convert_time", NOON | {"time": "13:00"}))
    assert "13:00" in run("replay", "verify", f"replays/{done['id']}.json", "--flow", file, status=1).stderr


def test_each_kind_of_bad_call_fails_its_step_with_the_reason(time_server, connect, flow):
    file = flow(
        call("arguments", "convert_time", NOON | {"time": 12}),
        call("error", "convert_time", NOON | {"target_timezone": "Mars/Olympus"}),
        call("tool", "convert_tiem"),
        call("server", "convert_time", server="other"),
    )
    said = reasons(connect().run(file, fail_on="never"))
    assert "The input of convert_time does not fit its schema" in said["arguments"]
    assert "The tool convert_time of it failed" in said["error"]
    assert "Mars/Olympus" in said["error"]
    assert "Did you mean convert_time" in said["tool"]
    assert "[mcp.servers.NAME]" in said["server"]


def test_one_server_serves_a_whole_run_and_all_of_it_ends_with_the_run(serve, connect, flow):
    serve(RIG)
    flow(call("a", "pids"), name="inner")
    every = "{{ (steps.a.output + [steps.b.output]) | map(attribute='data') }}"
    found = connect().run(flow(call("a", "pids", for_each=[1, 2]), step("b", "inner"), result=every)).output
    assert len({each["own"] for each in found}) == 1
    eventually(lambda: all(has_ended(pid) for each in found for pid in each.values()))


def test_a_server_gets_only_its_own_secrets_which_are_masked(serve, run, flow):
    serve(RIG, 'env = {GIVEN = "${PLAIN_NAME}"}')
    asking = call("a", "variable", {"name": "{{ item }}"}, for_each=["GIVEN", "OTHER_TOKEN"])
    file = flow(asking, result="{{ steps.a.output | map(attribute='text') }}")
    done = run.json("run", file, PLAIN_NAME="hidden-value-1", OTHER_TOKEN="hidden-value-2")
    assert done["output"] == ["[secret PLAIN_NAME]", "unset"]


def test_a_retry_starts_a_server_that_crashed_again(serve, connect, flow):
    serve(RIG)
    me = connect()
    done = me.run(flow(call("a", "crash_once", retries=1, backoff=0)))
    assert done.output["text"] == "fine"
    assert "Out of luck" in me.replay_inspect(done.id, step="a").steps[0].attempts[0].error


@pytest.mark.parametrize("how", ["SIGINT", "SIGKILL"])
def test_a_server_ends_when_its_run_is_cut_off(serve, run, flow, how):
    need_posix("signals")
    serve(RIG)
    running = run.start("run", flow(call("a", "hang")))
    eventually(Path("hanging").exists)
    running.send_signal(getattr(signal, how))
    running.wait(60)
    eventually(lambda: has_ended(int(Path("hanging").read_text())))


def test_a_timeout_ends_the_wait_for_a_server_that_never_answers(serve, connect, flow):
    serve([sys.executable, "-c", "import sys; sys.stdin.read()"])
    assert "timeout" in connect().run(flow(call("a", "any", timeout=0.3)), fail_on="never").reason


def test_a_program_that_is_missing_is_named(serve, connect, flow):
    serve(["no-such-server"])
    reason = connect().run(flow(call("a", "any")), fail_on="never").reason
    assert "no-such-server" in reason
    assert "Check [mcp.servers.it]" in reason


def test_a_server_over_http_gets_its_headers(run, connect, flow, settings, monkeypatch):
    script = "import runpy, sys; runpy.run_path(sys.argv.pop(1), run_name='__main__')"
    url = run.script(script, RIG[-1], "http").stdout.readline().strip()
    settings(f'[mcp.servers.it]\nurl = "{url}"\nheaders = {{Authorization = "Bearer ${{PASS}}"}}')
    monkeypatch.setenv("PASS", "hidden-value")
    done = connect().run(flow(call("a", "header", {"name": "authorization"})))
    assert done.output["text"] == "Bearer [secret PASS]"


def test_an_http_server_that_refuses_fails_the_step(connect, flow, settings, web):
    web.on("/mcp", Answer("no", 401), Answer("no", 401))
    settings(f'mcp.servers.it.url = "{web.url}/mcp"')
    assert "401" in connect().run(flow(call("a", "any")), fail_on="never").reason


def test_a_result_is_checked_against_an_ecmascript_pattern(serve, connect, flow):
    serve(RIG)
    file = flow(call("good", "letters", {"text": "Zoë"}), call("bad", "letters", {"text": "Z0e"}))
    good, bad = connect().run(file, fail_on="never").steps
    assert good.state == "completed"
    assert "its result breaks its schema" in bad.reason
