"""Over every transport, a call gets a reply whatever it raises."""

import json
from contextlib import closing as closed

import httpx2
import pytest

from tenfour.config.settings import Settings
from tenfour.errors import Invalid, TenfourError
from tenfour.remote import rpc_client
from tests.flows.helpers import step
from tests.rig import faults
from tests.rig.plugin import Wire, WireError
from tests.rig.server import Server
from tests.rig.waiting import eventually

from .helpers import TOKEN
from .test_contract import Piped, every_network, every_transport

pytestmark = pytest.mark.timeout(120)


@pytest.fixture
def dial(request, transport, run, user, closing):
    """Starts a faulty server. Gives a function that opens a transport to it, as the agent `api`."""
    if transport == "stdio":
        return lambda: Piped(Wire(run, "--as", "api", **faults.faulty(user)))
    nats = ["--nats", f"{request.getfixturevalue('broker').url}/box"] if transport == "nats" else []
    bind = None if nats else "127.0.0.1:0"
    server = Server(run, "--as", "api", *nats, bind=bind, TENFOUR_TOKEN=TOKEN, **faults.faulty(user))
    url = server.nats or server.url.replace("http", transport, 1)
    return lambda: closing.enter_context(closed(rpc_client.open_transport(url, TOKEN, Settings())))


@every_transport
def test_a_call_that_crashes_gets_an_error_and_the_server_goes_on(dial, home):
    line = dial()
    for kind in faults.KINDS:
        with pytest.raises(TenfourError, match=rf"failed unexpectedly \({kind}\)") as failure:
            line.call("me", {"role": f"raise {kind}"})
        assert faults.SECRET not in str(failure.value)
        assert f"me failed: {kind} at " in faults.log_of(home)
    assert faults.SECRET not in faults.log_of(home)
    assert line.call("me", {})["name"] == "api"


@every_transport
def test_a_result_that_json_cannot_hold_gets_an_error_and_loses_no_mail(dial, alice, connect):
    line = dial()
    line.call("me", {})
    alice.send("api", faults.UNENCODABLE)
    with pytest.raises(TenfourError, match=r"failed unexpectedly \(TypeError\)"):
        line.call("read", {})
    assert [message.body for message in connect("api").read()] == [faults.UNENCODABLE]


@every_network
def test_settings_that_break_under_a_running_server_are_reported_to_the_caller(dial, home):
    (home / "config.toml").write_text("[wake]\nlimit = -1")
    with pytest.raises(Invalid, match=r"wake\.limit"):
        dial().call("me", {})


def test_one_result_that_json_cannot_hold_spares_the_rest_of_its_batch(run, user):
    wire = Wire(run, "--as", "api", **faults.faulty(user))
    calls = [("me", {}), ("me", {"role": faults.UNENCODABLE})]
    wire.write(
        json.dumps([{"jsonrpc": "2.0", "id": i, "method": m, "params": p} for i, (m, p) in enumerate(calls)])
    )
    [[good, bad]] = eventually(lambda: wire.received)
    assert (good["result"]["name"], bad["id"], bad["error"]["code"]) == ("api", 1, -32603)


def test_a_slash_command_that_crashes_gets_an_error(plugin, user):
    window = plugin(**faults.faulty(user)).open("ann")
    with pytest.raises(WireError, match="failed unexpectedly"):
        window.command("peer-name", "raise SystemExit")
    assert window.name == "ann"


def test_a_call_from_the_control_room_that_crashes_gets_an_error(run, user, home):
    server = run.start("web", "--json", "--no-open", "--port", "0", **faults.faulty(user))
    address, _, token = json.loads(server.stdout.readline())["url"].partition("/?token=")
    headers = {"Authorization": f"Bearer {token}"}
    reply = httpx2.post(f"{address}/rpc/me", json={"role": "raise SystemExit"}, headers=headers, timeout=60)
    assert "failed unexpectedly (SystemExit)" in reply.json()["error"]["message"]
    stream = httpx2.get(f"{address}/events", params={"run": "raise SystemExit"}, headers=headers, timeout=60)
    assert "failed unexpectedly (SystemExit)" in stream.json()["error"]["message"]
    assert faults.log_of(home).count(f"ERROR web[{server.pid}]") == 2
    assert token not in faults.log_of(home)


@pytest.mark.parametrize(
    "statement", ["raise SystemExit(3)", "raise GeneratorExit", "raise KeyboardInterrupt"]
)
def test_a_flow_whose_python_file_exits_gets_an_error(run, flow, user, statement):
    (user / "steps.py").write_text(statement)
    wire = Wire(run)
    with pytest.raises(WireError, match=statement.split()[1].removesuffix("(3)")):
        wire.call("run", flow=flow(step("a", "steps.a"), python="steps.py"))
    assert wire.call("me")["name"] == "owner"


def test_a_step_whose_exception_cannot_be_printed_fails_its_run(run, flow, user):
    (user / "steps.py").write_text(
        "import tenfour\n"
        "class Mute(Exception):\n    def __str__(self): raise ValueError\n"
        "@tenfour.step\ndef a() -> int: raise Mute\n"
    )
    done = run("run", flow(step("a", "steps.a"), python="steps.py"), status=1)
    assert "Mute" in done.stdout + done.stderr
