"""What `tenfour mcp` writes for messages that the official client would not send, or would not show."""

import json
from pathlib import Path

import pytest
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS, LATEST_HANDSHAKE_VERSION, MODERN_PROTOCOL_VERSIONS

from tenfour.api import tools
from tests.rig.mcp_client import Mcp, hello
from tests.rig.waiting import eventually

pytestmark = pytest.mark.timeout(120)

VERSION = "io.modelcontextprotocol/protocolVersion"


@pytest.fixture
def guest(run):
    return Mcp(run.start("mcp", "--as", "guest"))


def speaking(version):
    return {"_meta": {VERSION: version, "io.modelcontextprotocol/clientCapabilities": {}}}


def test_the_saved_schemas_are_those_of_the_declared_tools():
    saved = Path(tools.__file__).with_name("tool_schemas.json").read_bytes()
    assert json.loads(saved) == tools.tool_schemas(), "run `make docs`"


def test_it_agrees_to_each_revision_that_the_sdk_knows_and_otherwise_offers_its_own(guest):
    def agreed(version):
        return guest.ask("initialize", hello(version))["result"]["protocolVersion"]

    assert tuple(map(agreed, HANDSHAKE_PROTOCOL_VERSIONS)) == HANDSHAKE_PROTOCOL_VERSIONS
    assert agreed("1999-01-01") == LATEST_HANDSHAKE_VERSION
    for version in MODERN_PROTOCOL_VERSIONS:
        assert version in guest.ask("server/discover", speaking(version))["result"]["supportedVersions"]
    error = guest.ask("server/discover", speaking("2999-01-01"))["error"]
    assert (error["code"], error["data"]["supported"]) == (-32022, list(MODERN_PROTOCOL_VERSIONS))


def test_a_bad_request_gets_an_error_and_the_server_goes_on(guest):
    for method, params, code in [
        ("resources/list", {}, -32601),
        ("server/discover", {}, -32601),
        ("initialize", {}, -32602),
        ("tools/call", {}, -32602),
        ("tools/call", {"name": "peer_profile", "arguments": [1]}, -32602),
        ("tools/call", {"name": "peer_profile", "_meta": 3}, -32602),
        ("tools/list", {"_meta": {VERSION: MODERN_PROTOCOL_VERSIONS[0]}}, -32602),
    ]:
        assert guest.ask(method, params)["error"]["code"] == code, (method, params)
    print("junk", file=guest.process.stdin, flush=True)
    assert guest.read()["error"]["code"] == -32700
    assert guest.ask("ping")["result"] == {}


def test_a_call_with_no_id_is_not_carried_out(guest):
    guest.write(method="tools/call", params={"name": "peer_profile", "arguments": {"role": "tests"}})
    guest.write(method="notifications/cancelled", params={"requestId": ["unknown"]})
    assert "role" not in guest.call("peer_profile")[1]


def test_a_call_that_is_cancelled_at_once_gets_no_reply_and_takes_no_mail(guest, alice):
    waiting = guest.begin("peer_read_inbox", wait=200)
    guest.write(method="notifications/cancelled", params={"requestId": waiting})
    guest.ask("ping")
    alice.send("guest", "keep this")
    params = {"name": "peer_read_inbox", "arguments": {"wait": 1}}
    eventually(lambda: "keep this" in str(guest.ask("tools/call", params)))


def test_mail_in_a_batch_is_delivered(guest, alice):
    sent = alice.send("guest", "in a batch")
    batch = [
        {"jsonrpc": "2.0", "id": "a", "method": "ping"},
        {"jsonrpc": "2.0", "id": "b", "method": "tools/call", "params": {"name": "peer_read_inbox"}},
    ]
    print(json.dumps(batch), file=guest.process.stdin, flush=True)
    assert [(each["id"], "in a batch" in str(each)) for each in guest.read()] == [("a", False), ("b", True)]
    eventually(lambda: alice.show(sent.id).receipts[0].state == "delivered")


def test_mail_stays_unread_if_its_result_cannot_be_written(guest, alice):
    guest.process.stdout.close()
    sent = alice.send("guest", "keep this")
    guest.begin("peer_read_inbox")
    guest.begin("peer_send_message", target="alice", message="done")
    alice.read(wait=True)
    guest.process.stdin.close()
    guest.process.wait()
    assert alice.show(sent.id).receipts[0].state == "queued"


def test_it_ends_with_its_input_though_a_call_waits(guest):
    guest.begin("peer_read_inbox", wait=1_000)
    guest.process.stdin.close()
    assert (guest.process.stdout.read(), guest.process.wait()) == ("", 0)


def test_a_host_that_does_not_use_mcp_is_explained(run):
    assert "pi does not use MCP" in run("mcp", "--host", "pi", status=2).stderr
