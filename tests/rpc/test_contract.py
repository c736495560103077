"""One suite, over every transport, against a real server."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing as closed
from pathlib import Path

import pytest

import tenfour
from tenfour.api.client import Client
from tenfour.config.settings import Settings
from tenfour.errors import Unauthorized, UnknownMethod
from tenfour.remote import rpc_client
from tenfour.structs import as_json
from tests.flows.helpers import shell, step
from tests.rig.plugin import Wire
from tests.rig.server import Server
from tests.rig.waiting import eventually
from tests.rig.web import Answer, openai_events

from .helpers import gated, log, logged, open_gate

NETWORKS = ["http", "ws", "nats"]
every_transport = pytest.mark.parametrize("transport", ["stdio", *NETWORKS])
every_network = pytest.mark.parametrize("transport", NETWORKS)
SECRET = "sk-a-secret-that-comes-in-pieces"


class Piped(rpc_client.Transport):
    def __init__(self, wire):
        super().__init__("stdio", "")
        self._wire = wire

    def _exchange(self, call_id, text, timeout):
        self._wire.write(text)
        return json.dumps(self._wire.reply(call_id))

    def close(self):
        pass


class Served:
    """A server that offers `greet`, `slow` and `other`, and a client for the agent `api`."""

    def __init__(self, request, transport, **env):
        get = request.getfixturevalue
        run, self._closing = get("run"), get("closing")
        words = ["--flows", "greet.json, slow.json,other.json"]
        if transport == "stdio":
            self.line = Piped(Wire(run, "--as", "api", *words, **env))
            with get("monkeypatch").context() as patch:
                patch.setattr(rpc_client, "open_transport", lambda *_: self.line)
                self.client = Client("stdio")
            return
        nats = ["--nats", f"{get('broker').url}/box"] if transport == "nats" else []
        self.server = Server(run, *words, *nats, bind=None if nats else "127.0.0.1:0", **env)
        self.url = self.server.nats or self.server.url.replace("http", transport, 1)
        self.token = get("person").token_create("api", flows=["greet", "slow"])
        self.client = self.dial(self.token.token)
        self.line = self._closing.enter_context(
            closed(rpc_client.open_transport(self.url, self.token.token, Settings()))
        )

    def dial(self, token):
        return self._closing.enter_context(tenfour.Client(self.url, token=token))


@pytest.fixture
def served(request, transport, flow, web, settings):
    settings(f'[llm.providers]\nlocal = {{base_url = "{web.url}/v1", model = "small"}}')
    named = {"type": "object", "required": ["name"], "properties": {"name": {"type": "string"}}}
    flow(
        step("say", "llm.complete", {"provider": "local", "prompt": "{{ input.name }}"}),
        name="greet",
        input=named,
    )
    flow(logged("first"), gated("second", depends_on=["first"]), name="slow")
    flow(shell("fail", "exit 3"), name="other")
    return Served(request, transport, SOME_API_KEY=SECRET)


@every_transport
def test_mail_is_sent_and_read_whole(served, alice, run):
    api = served.client
    assert (api.hello().protocol, api.hello().agent, api.me(role="robot").role) == (1, "api", "robot")
    sent = api.send("alice", "héllo \0 ✓", key="once")
    assert api.send("alice", "héllo \0 ✓", key="once").id == sent.id
    assert [(m.sender, m.body) for m in alice.read()] == [("api", "héllo \0 ✓")]
    assert served.line.call("show", {"id": sent.id}) == run.json("--as", "api", "show", sent.id)

    with ThreadPoolExecutor() as pool:
        reading = pool.submit(api.read, "alice", wait=True)
        assert "alice" in [agent.name for agent in api.who()]
        largest = alice.send("api", "\x01" * (1 << 20))
        [message] = reading.result(60)
    assert isinstance(message, tenfour.Message)
    assert (message.body, message.time.tzinfo is not None) == ("\x01" * (1 << 20), True)
    assert alice.show(largest.id).receipts[0].state == "delivered"
    api.send("alice", message.body)
    assert alice.read()[0].body == message.body


@every_transport
def test_a_request_is_taken_confirmed_and_answered(served, alice):
    api = served.client
    asked = alice.ask("api", "ready?", wait=False)
    assert [m.repeat for m in api.take() + api.take()] == [False, True]
    assert api.confirm([asked.id]) == [asked.id]
    assert api.answer(asked.id, "yes").state == "completed"
    assert as_json(api.show(asked.id))["answer"] == "yes"
    alice.send("api", "plain")
    assert [m["body"] for m in served.line.call("read", {})] == ["plain"]
    eventually(lambda: not api.me().unread)


@every_transport
def test_reservations_hold_both_ways(served, alice):
    api = served.client
    api.reserve("src/")
    assert [Path(each.path).name for each in api.reserve([Path("a.txt")])] == ["a.txt"]
    alice.reserve("docs/")
    with pytest.raises(tenfour.Conflict) as caught:
        api.reserve("docs/guide.md")
    assert caught.value.details["holders"]
    with pytest.raises(tenfour.Conflict):
        alice.reserve("src/a.py")


@every_transport
def test_each_error_keeps_its_class(served, alice):
    for error, method, params in [
        (UnknownMethod, "sned", {}),
        (tenfour.NotFound, "send", {"to": "nobody", "text": "hi"}),
        (tenfour.Invalid, "send", {"to": "alice"}),
        (tenfour.Invalid, "read", {"wait": "no"}),
        (tenfour.Invalid, "hello", {"protocol": 2}),
        (tenfour.TimedOut, "ask", {"to": "alice", "text": "hi", "timeout": 0.01}),
    ]:
        with pytest.raises(error):
            served.line.call(method, params)


@pytest.mark.parametrize("transport", ["http"])
def test_a_reply_over_a_network_is_bounded_and_no_mail_is_lost_to_that(served, alice):
    sent = [alice.send("api", str(number)).id for number in range(101)]
    first, rest = served.client.read(), served.client.read()
    assert ([message.id for message in first + rest], len(rest)) == (sent, 1)
    for method, limit in [("history", 101), ("feed", 1_001)]:
        with pytest.raises(tenfour.Invalid, match="in one reply"):
            served.line.call(method, {"limit": limit})


@every_transport
def test_runs_and_their_events(served, web):
    api, seen = served.client, threading.Event()

    def pieces():
        for number, chunk in enumerate(openai_events("Hello", " Ada ", SECRET[:9], SECRET[9:], "!")):
            assert number != 1 or seen.wait(60)  # The first token is streamed before the second is written.
            yield chunk

    web.on("/v1/chat/completions", Answer(pieces()))
    started, events = api.run_start("greet", input={"name": "Ada"}, key="k"), []
    for event in api.run_events(started.id):
        events.append(event)
        if event.text:
            seen.set()
    said = "Hello Ada [secret SOME_API_KEY]!"
    assert list(dict.fromkeys(event.type for event in events)) == [
        "run.started",
        "step.started",
        "model.token",
        "step.completed",
        "run.completed",
    ]
    assert "".join(event.text or "" for event in events) == events[-1].output == said
    for number, event in enumerate(events, 1):
        assert list(api.run_events(started.id, after=event.id)) == events[number:]
    again = served.line.call("run", {"flow": "greet@1.0.0", "input": {"name": "Ada"}, "key": "k"})
    assert (again["id"], again["output"], len(web.asked)) == (started.id, said, 1)
    with pytest.raises(tenfour.Conflict):
        api.run("greet", input={"name": "Bob"}, key="k")
    with pytest.raises(tenfour.Invalid, match="does not fit"):
        api.run("greet", input={"name": 7})
    with pytest.raises(tenfour.TenfourError, match="failed") as caught:
        api.run("greet", input={"name": "unscripted"})
    assert caught.value.details["steps"][0]["state"] == "failed"

    slow = api.run_start("slow", key="s")
    eventually(lambda: len(log()) == 2)
    assert api.run_stop(slow.id).state == "interrupted"
    open_gate()
    assert (api.run("slow", key="s").id, log()) == (slow.id, ["first user", "second user", "second user"])


@every_network
def test_a_missing_wrong_revoked_or_out_of_scope_token_is_refused(served, person, alice, home):
    for token in ("", "tf_wrong", served.token.id):
        with pytest.raises(Unauthorized):
            served.dial(token)

    open_gate()
    mine, other = served.client.run("slow"), served.dial(person.token_create("b", flows=["*"]).token)
    assert [each.name for each in served.client.hello().flows] == ["greet", "slow"]
    assert other.run("other", fail_on="never").state == "failed"
    with pytest.raises(tenfour.NotFound):
        other.replay_inspect(mine.id)
    with pytest.raises(tenfour.NotFound):
        next(other.run_events(mine.id))
    for method, params in [
        ("run", {"flow": "other"}),
        ("run_start", {"flow": "./slow.json"}),
        ("run", {"flow": "slow", "replay_dir": "out"}),
        ("run", {"flow": {"name": "mine", "version": "1.0.0", "steps": []}}),
        ("run", {"flow": "slow", "input": "slow.json"}),
        ("run_adopt", {"run": mine.id, "hop": 1, "flow": "slow", "digest": "", "record": ""}),
        ("replay_inspect", {"run": "../run.json"}),
        ("replay_fork", {"run": mine.id}),
        ("flow_show", {"flow": "slow.json"}),
        ("token_create", {"agent": "me"}),
        ("host.start", {"host": "hermes"}),
        ("held", {}),
        ("pause", {}),
        ("history", {"all": True}),
        ("me", {"name": "alice2"}),
        ("reserve", {"paths": ["/"]}),
    ]:
        with pytest.raises((tenfour.Refused, tenfour.Invalid)):
            served.line.call(method, params)

    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(served.client.ask, "alice", "hi")
        eventually(lambda: next(agent for agent in alice.who() if agent.name == "api").waiting_on)
        person.token_revoke(served.token.id)
        assert isinstance(waiting.exception(60), Unauthorized)
    with pytest.raises((Unauthorized, tenfour.Unreachable)):  # A socket may be just closing.
        served.client.me()
    with pytest.raises(Unauthorized):
        served.dial(served.token.token)
    assert other.me().name == "b"


@every_network
def test_a_stream_outlasts_a_killed_server_with_no_event_missed(served):
    run_id, events = served.client.run_start("slow").id, []
    for event in served.client.run_events(run_id):
        events.append((event.type, event.step))
        if events[-1] == ("step.started", "second") and len(events) == 4:
            eventually(lambda: len(log()) == 2)
            served.server.kill()
            threading.Thread(target=served.server.start).start()
        elif events[-1] == ("step.started", "second"):
            open_gate()
    assert events == [
        ("run.started", None),
        ("step.started", "first"),
        ("step.completed", "first"),
        ("step.started", "second"),
        ("step.interrupted", "second"),
        ("run.interrupted", None),
        ("run.started", None),
        ("step.started", "second"),
        ("step.completed", "second"),
        ("run.completed", None),
    ]
    assert log().count("first user") == 1


@pytest.mark.parametrize("transport", ["http"])
def test_the_shell_runs_a_flow_there(served, machine, web, monkeypatch):
    laptop, token = machine("laptop"), served.token.token
    monkeypatch.chdir(laptop.user.parent)
    web.on("/v1/chat/completions", Answer(openai_events("Hi")))
    words = ["run", "--remote", served.url]
    done = laptop.json(*words, "greet", "--input", '{"name": "Ada"}', TENFOUR_TOKEN=token)
    assert (done["state"], done["output"], laptop.json("replay", "list")) == ("completed", "Hi", [])
    assert "Output: Hi" in laptop(*words, "--resume", done["id"], TENFOUR_TOKEN=token).stdout
    assert "TENFOUR_TOKEN" in laptop(*words, "greet", status=3).stderr
    assert "greet@1.0.0, slow@1.0.0" in laptop(*words, "other", status=3, TENFOUR_TOKEN=token).stderr
    assert "Is it serving" in laptop("run", "--remote", "http://127.0.0.1:1", "greet", status=1).stderr
    assert "not Tenfour" in laptop("run", "--remote", web.url, "greet", status=1).stderr
    assert "http://" in laptop("run", "--remote", "box:8104", "greet", status=2).stderr
