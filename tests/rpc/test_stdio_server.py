import json

import pytest

from tests.rig.plugin import Wire
from tests.rig.waiting import eventually


@pytest.fixture
def wire(run):
    wire = Wire(run, "--as", "bob")
    wire.call("me")
    return wire


def test_a_method_returns_what_its_command_prints(run, wire, alice):
    sent = alice.send("bob", "hello")
    assert wire.call("read", peek=True, **{"from": "alice"}) == run.json("--as", "bob", "read", "--peek")
    assert wire.call("show", id=sent.id) == run.json("--as", "bob", "show", sent.id)
    assert wire.call("read")[0]["from"] == "alice"
    eventually(lambda: alice.show(sent.id).receipts[0].state == "delivered")


def test_a_waiting_call_blocks_no_other_and_can_be_cancelled(wire):
    waiting = wire.begin("read", wait=True)
    assert wire.call("me")["name"] == "bob"
    eventually(lambda: wire.call("$/cancel", id=waiting))
    assert wire.reply(waiting)["result"] == []


def test_what_a_dead_client_took_comes_back(wire, alice, connect):
    alice.send("bob", "hello")
    wire.call("take")
    wire.process.kill()
    wire.process.wait()
    assert [message.repeat for message in connect("bob").read()] == [True]


def test_the_end_of_input_ends_waits_and_answers_the_rest(run):
    calls = [{"method": "read", "params": {"wait": True}}, {"method": "me"}]
    lines = [json.dumps({"jsonrpc": "2.0", "id": number, **call}) for number, call in enumerate(calls)]
    output = run("serve", "--stdio", input=b"\xef\xbb\xbf" + "\r\n\r\n".join(lines).encode()).stdout
    assert sorted(json.loads(line)["id"] for line in output.splitlines() if '"result"' in line) == [0, 1]


def test_calls_that_do_not_wait_run_in_the_order_sent(wire, alice):
    last = [wire.begin("send", to="alice", text=str(number)) for number in range(200)][-1]
    wire.reply(last)
    assert [message.body for message in alice.read()] == [str(number) for number in range(200)]


def test_a_batch_is_answered_together_and_a_notification_is_not(wire, alice):
    alice.send("bob", "hello")
    wire.write(
        json.dumps(
            [
                {"jsonrpc": "2.0", "method": "me", "params": {"role": "API"}},
                {"jsonrpc": "2.0", "id": "a", "method": "me"},
            ]
        )
    )
    [reply] = eventually(lambda: wire.received[1:])[0]
    assert (reply["id"], reply["result"]["role"]) == ("a", "API")


@pytest.mark.parametrize(
    ("line", "number"),
    [
        ("{", -32700),
        ("[" * 100_000, -32700),
        ("[]", -32600),
        ('{"id": 7, "method": "who"}', -32600),
        ("x" * (9 << 20), -32600),
        ('{"jsonrpc": "2.0", "id": 7, "method": "sned"}', -32601),
        ('{"jsonrpc": "2.0", "id": 7, "method": "setup"}', -32601),
        ('{"jsonrpc": "2.0", "id": 7, "method": "send", "params": ["bob", "hi"]}', -32602),
        ('{"jsonrpc": "2.0", "id": 7, "method": "send", "params": {"to": "bob", "text": "\\ud800"}}', -32602),
        ('{"jsonrpc": "2.0", "id": 7, "method": "read", "params": {"wait": "no"}}', -32602),
        ('{"jsonrpc": "2.0", "id": 7, "method": "read", "params": {"limit": 1e400}}', -32602),
        ('{"jsonrpc": "2.0", "id": 7, "method": "send", "params": {"to": "nobody", "text": "hi"}}', -32000),
    ],
    ids=range(12),
)
def test_a_bad_call_gets_an_error_and_the_server_goes_on(wire, line, number):
    wire.write(line)
    [reply] = eventually(lambda: wire.received[1:])
    assert reply["error"]["code"] == number
    assert wire.call("me")["name"] == "bob"
