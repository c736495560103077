"""The tools at /mcp of a real `tenfour serve`."""

import json
import re
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection

import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from tenfour.api.tools import TOOLS
from tenfour.core.requests import wait_graph
from tests.rig.claude import Claude
from tests.rig.model import call
from tests.rig.server import Server
from tests.rig.waiting import eventually

from .helpers import log, logged


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def token(run):
    return run("token", "create", "guest", "--channels", "ops", "--flows", "granted").stdout.strip()


@pytest.fixture
def url(run, shop, flow, token):
    files = [flow(logged(name), name=name) for name in ("granted", "other")]
    return f"{Server(run, '--flows', ','.join(files)).url}/mcp"


def headers(token):
    return {
        "Authorization": f"Bearer {token}",
        "Content-Type": "application/json",
        "Accept": "application/json, text/event-stream",
    }


def tool_call(name, /, **arguments):
    return {
        "jsonrpc": "2.0",
        "id": 7,
        "method": "tools/call",
        "params": {"name": name, "arguments": arguments},
    }


@pytest.fixture
def post(url, token):
    def post(message, token=token, **more):
        return httpx2.post(url, json=message, headers=headers(token) | more, timeout=120, trust_env=False)

    return post


@pytest.fixture
def use(post):
    def use(name, /, *, fails=False, **arguments):
        result = post(tool_call(name, **arguments)).json()["result"]
        assert result["isError"] == fails, result
        return result["content"][0]["text"]

    return use


def state(sender, sent):
    return sender.show(sent.id).receipts[0].state


def ask_and_wait(target):
    """A call that takes the mail once its wait ends, and whose wait others can see."""
    return tool_call("peer_request", target=target, message="Ready?", wait=100)


@pytest.mark.anyio
async def test_the_official_client_gets_every_tool_as_the_token_s_agent(url, token, alice):
    for mode in ("auto", "legacy"):
        async with (
            httpx2.AsyncClient(headers={"Authorization": f"Bearer {token}"}, trust_env=False) as http,
            Client(streamable_http_client(url, http_client=http), mode=mode) as guest,
        ):
            assert guest.instructions.startswith("You are guest ")
            assert [tool.name for tool in (await guest.list_tools()).tools] == list(TOOLS)
            await guest.call_tool("peer_send_message", {"target": "alice", "message": mode})
            assert [(each.sender, each.body) for each in alice.read()] == [("guest", mode)]
            sent = alice.send("guest", "and back")
            assert "You have 1 unread" in (await guest.call_tool("peer_list_agents")).content[0].text
            assert "and back" in (await guest.call_tool("peer_read_inbox")).content[0].text
            eventually(lambda sent=sent: state(alice, sent) == "delivered")


def test_claude_code_sends_and_reads_mail_and_gets_nothing_with_a_wrong_token(
    url, token, use, alice, model, tmp_path
):
    use("peer_profile")
    sent = alice.send("guest", "the port is 8080")
    with Claude(tmp_path / "container") as claude:

        def prompt(text, token):
            server = {"type": "http", "url": url, "headers": {"Authorization": f"Bearer {token}"}}
            claude.run(
                "-p", text, "--mcp-config", json.dumps({"mcpServers": {"tenfour": server}}), model=model
            )
            return model.saw(text)

        assert not [tool for tool in prompt("Look around", "wrong").tools if "peer_" in tool]
        assert state(alice, sent) == "queued"
        model.on("Check your mail", call("mcp__tenfour__peer_read_inbox"))
        model.on("the port is 8080", call("mcp__tenfour__peer_send_message", target="alice", message="noted"))
        prompt("Check your mail", token)
    assert [(each.sender, each.body) for each in alice.read()] == [("guest", "noted")]
    eventually(lambda: state(alice, sent) == "delivered")
    assert model.unoffered == []


def test_a_request_needs_a_valid_token_and_the_server_s_own_origin(post, run, alice):
    message = tool_call("peer_send_message", target="alice", message="hello")
    assert post(message, token="wrong").status_code == 401
    assert post(message, Origin="http://example.com").status_code == 403
    assert post(message, Host="example.com").status_code == 403
    assert post("nonsense").status_code == 400
    run("token", "revoke", run.json("token", "list")[0]["id"])
    assert post(message).status_code == 401
    assert alice.read() == []


def test_the_tools_reach_only_what_the_token_does(use, alice):
    alice.join("private"), alice.join("ops")
    secret = alice.send("#private", "the launch code")
    assert "#ops" in use("peer_channel", action="join", channel="ops")
    assert "does not reach" in use("peer_channel", action="join", channel="private", fails=True)
    assert "launch code" not in use("peer_read_inbox", id=secret.id, fails=True)
    assert use("peer_read_inbox", search="launch") == "No messages."
    assert "never offered over a network" in use("peer_profile", name="alice", fails=True)
    assert "never offered over a network" in use("peer_reserve", action="recover", paths="a", fails=True)
    assert "does not reach #here" in use("peer_project", action="add_task", text="Run this", fails=True)


def test_a_token_starts_only_the_flows_that_it_is_granted(use, run):
    assert "give no tasks" in use("peer_flow", tasks=[{"id": "a", "goal": "Do it"}], fails=True)
    assert "not among the flows" in use("peer_flow", flow="other", fails=True)
    run_id = re.search(r"Started run (\w+)", use("peer_flow", flow="granted"))[1]
    eventually(lambda: "granted@1.0.0: completed" in use("peer_flow", action="status", id=run_id))
    assert [line.split()[0] for line in log()] == ["granted"]
    own = run.json("run", "granted.json")["id"]
    assert "You started no run" in use("peer_flow", action="status", id=own, fails=True)


def test_mail_stays_unread_if_the_client_hangs_up(url, token, use, alice):
    def waits():
        with alice._hub.read() as tx:
            return wait_graph.list_all(tx)

    with closing(HTTPConnection(url.split("/")[2])) as client:
        client.request("POST", "/mcp", json.dumps(ask_and_wait("alice")), headers(token))
        alice.read(wait=True)
        eventually(waits)
        sent = alice.send("guest", "keep this")
    eventually(lambda: not waits())
    eventually(lambda: "keep this" in use("peer_read_inbox"))
    eventually(lambda: state(alice, sent) == "delivered")


def lose_reply(url, token, text):
    """Read the inbox, and hang up once the reply has come, without reading it."""
    with closing(HTTPConnection(url.split("/")[2])) as client:
        client.request("POST", "/mcp", json.dumps(tool_call("peer_read_inbox", wait=100)), headers(token))
        eventually(lambda: text.encode() in client.sock.recv(1 << 16, socket.MSG_PEEK))


def test_mail_comes_again_if_the_client_never_reads_the_reply(url, token, use, alice):
    use("peer_profile")
    sent = alice.send("guest", "keep this")
    lose_reply(url, token, "keep this")
    assert state(alice, sent) == "queued"
    assert "keep this" in use("peer_read_inbox", wait=60)
    eventually(lambda: state(alice, sent) == "delivered")


def test_mail_does_not_come_for_ever_to_a_client_that_resets_every_connection(url, token, use, alice):
    use("peer_profile")
    sent = alice.send("guest", "twice")
    lose_reply(url, token, "twice")
    lose_reply(url, token, "twice")
    eventually(lambda: state(alice, sent) == "delivered")


def test_mail_stays_unread_if_the_client_cancels_its_call(post, use, alice):
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(post, ask_and_wait("alice"))
        alice.read(wait=True)
        alice.send("guest", "keep this")
        cancellation = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 7}}
        assert post(cancellation).status_code == 202
        assert "The call was cancelled" in waiting.result().text
    eventually(lambda: "keep this" in use("peer_read_inbox"))


def test_mail_comes_again_if_the_cancellation_crosses_the_reply(url, token, post, use, alice):
    use("peer_profile")
    alice.send("guest", "keep this")
    with closing(HTTPConnection(url.split("/")[2])) as client:
        client.request("POST", "/mcp", json.dumps(tool_call("peer_read_inbox")), headers(token))
        eventually(lambda: b"keep this" in client.sock.recv(1 << 16, socket.MSG_PEEK))
        post({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 7}})
        client.getresponse().read()
    assert "keep this" in use("peer_read_inbox", wait=20)


def test_the_control_room_offers_no_tools(run):
    room = run.start("web", "--json", "--no-open", "--port", "0")
    address, _, token = json.loads(room.stdout.readline())["url"].partition("?token=")
    reply = httpx2.post(
        f"{address}mcp", json=tool_call("peer_profile"), headers=headers(token), trust_env=False
    )
    assert (reply.status_code, reply.json()["error"]["code"]) == (403, "refused")
