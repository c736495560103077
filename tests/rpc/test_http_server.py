"""What is particular to HTTP and WebSocket. The contract suite has the rest."""

import json
import signal
import socket
import ssl
from contextlib import ExitStack, suppress
from itertools import islice

import httpx2
import psutil
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect as open_socket

from tests.rig.certificates import self_signed
from tests.rig.server import Server
from tests.rig.waiting import eventually

TOKEN = "a-token-for-tests"
BEARER = {"Authorization": f"Bearer {TOKEN}"}

# A server as `tenfour web` makes one, with bounds small enough to reach.
EMBEDDED = """
import pathlib
from tenfour.core.tokens import Grant
from tenfour.rpc import token_dispatcher, http_server
http_server.TIMEOUT_SECONDS, http_server.MAX_CONNECTIONS, token_dispatcher.CALLS_AT_ONCE = 1, 8, 2
grants = {"a-token-for-tests": Grant(None, is_user=True)}
methods = {"big": lambda caller, params: "x" * (16 << 20)}
home = pathlib.Path.home()
opened = token_dispatcher.Dispatcher(home / ".tenfour", home, grants, stored_tokens=False, methods=methods)
with opened as made:
    print(http_server.url_of(listening := http_server.bind("0")))
    http_server.run(http_server.make_app(made, is_loopback=True), listening, made.disconnect_all)
"""


@pytest.fixture
def server(run):
    return Server(run, "--as", "api", TENFOUR_TOKEN=TOKEN)


@pytest.fixture
def web(server):
    with httpx2.Client(base_url=server.url, headers=BEARER, timeout=60) as client:
        yield client


def events_of(response):
    event = {}
    for line in response.iter_lines():
        if line:
            event.update([line.split(": ", 1)] if ": " in line else [])
        elif "data" in event:
            yield event | {"data": json.loads(event["data"])}
            event = {}


def dial(url):
    return socket.create_connection((httpx2.URL(url).host, httpx2.URL(url).port), timeout=60)


def test_only_health_and_the_description_need_no_token(server):
    assert httpx2.get(f"{server.url}/healthz").json() == {"ok": True, "protocol": 1}
    assert "/rpc/send" in httpx2.get(f"{server.url}/openapi.json").json()["paths"]
    for method, path in [("POST", "/rpc"), ("POST", "/rpc/me"), ("GET", "/events")]:
        refused = httpx2.request(method, server.url + path)
        assert (refused.status_code, refused.headers["www-authenticate"]) == (401, "Bearer")


def test_no_other_site_gets_in(server, web):
    assert web.post("/rpc/me", headers={"Origin": server.url}).json()["name"] == "api"
    for header in [{"Host": "evil.example"}, {"Origin": "http://evil.example"}, {"Origin": "null"}]:
        assert web.post("/rpc/me", headers=header).status_code == 403
    with pytest.raises(InvalidStatus, match="403"):
        open_socket(f"ws{server.url[4:]}/ws", origin="http://evil.example", additional_headers=BEARER)


def test_errors_and_notifications_are_answered_in_kind(web):
    assert web.post("/rpc/send", json={"to": "nobody", "text": "hi"}).json()["error"]["code"] == "not_found"
    assert web.post("/rpc", json={"jsonrpc": "2.0", "method": "me"}).status_code == 204
    assert web.post("/rpc", content=b"{").json()["error"]["code"] == -32700


def test_the_feed_streams_and_resumes_with_none_missed(web, alice):
    web.post("/rpc/me")
    with web.stream("GET", "/events") as response:
        first = alice.send("api", "one")
        event = next(each for each in events_of(response) if each["event"] == "message")
    assert event["data"]["subject"] == first.id
    missed = [alice.send("api", text).id for text in ("two", "three")]
    with web.stream("GET", "/events", headers={"Last-Event-ID": event["id"]}) as response:
        messages = (each["data"]["subject"] for each in events_of(response) if each["event"] == "message")
        assert list(islice(messages, 2)) == missed


def test_a_reader_that_leaves_takes_no_mail_with_it(server, web, alice):
    with pytest.raises(httpx2.ReadTimeout):
        web.post("/rpc/read", json={"wait": True}, timeout=1)
    web.post("/rpc/me")
    alice.send("api", "hello")
    assert eventually(lambda: web.post("/rpc/read").json())[0]["body"] == "hello"


def test_an_oversized_body_is_refused_unread(server, web):
    with dial(server.url) as raw:
        head = f"POST /rpc HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {TOKEN}\r\n"
        raw.sendall(f"{head}Content-Length: {1 << 40}\r\n\r\n".encode())
        assert raw.recv(100).startswith(b"HTTP/1.1 413")
    assert web.post("/rpc", content=iter([b" " * (1 << 20)] * 9)).status_code == 413
    with open_socket(f"ws{server.url[4:]}/ws", additional_headers=BEARER) as ws:
        with suppress(ConnectionClosed):
            ws.send(" " * (9 << 20))
        with pytest.raises(ConnectionClosed):
            ws.recv(60)


def test_the_users_grant_gets_no_local_method_and_clients_are_bounded(run, person):
    process = run.script(EMBEDDED)
    url = process.stdout.readline().strip()

    def post(method, headers=BEARER):
        with suppress(httpx2.TransportError):
            return httpx2.post(f"{url}/rpc/{method}", headers=headers, timeout=60).status_code

    def connections():
        return len(psutil.Process(process.pid).net_connections("tcp")) - 1

    def request(path, body=""):
        head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {TOKEN}\r\n"
        return f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode()

    stored = {"Authorization": f"Bearer {person.token_create('api').token}"}
    assert [post("held"), post("token_list"), post("flow_list"), post("me", stored)] == [200, 403, 403, 401]
    with ExitStack() as held:
        waiting = [held.enter_context(dial(url)) for _ in range(3)]
        for each in waiting:
            each.sendall(request("/rpc/read", '{"wait": true}'))
        eventually(lambda: post("me") == 429)
        crowd = [held.enter_context(dial(url)) for _ in range(30)]
        assert any(each.recv(100).startswith(b"HTTP/1.1 503") for each in crowd)
    eventually(lambda: post("me") == 200)
    with dial(url) as silent, dial(url) as halting, dial(url) as deaf:
        halting.sendall(request("/rpc", "{}")[:-1])
        deaf.sendall(request("/rpc/big"))
        assert deaf.recv(12) == b"HTTP/1.1 200"
        eventually(lambda: connections() == 0)
        assert silent.recv(1) == b""
    with dial(url) as deaf:
        upgrade = "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"
        upgrade += f"Sec-WebSocket-Key: {'A' * 22}==\r\nAuthorization: Bearer {TOKEN}\r\n"
        deaf.sendall(f"GET /ws HTTP/1.1\r\nHost: localhost\r\n{upgrade}\r\n".encode())
        assert deaf.recv(1000).startswith(b"HTTP/1.1 101")
        call = b'{"jsonrpc": "2.0", "id": 1, "method": "big"}'
        deaf.sendall(bytes([0x81, 0x80 | len(call), 0, 0, 0, 0]) + call)
        eventually(lambda: connections() == 0, timeout=30)  # Sooner than a ping would time out.


def test_another_address_needs_tls_or_the_flag(run, tmp_path):
    assert "--insecure" in run("serve", "--bind", "0.0.0.0:0", status=3).stderr
    assert "PEM" in run("serve", "--cert", "missing.pem", status=2).stderr
    assert "HOST:PORT" in run("serve", "--bind", "http://x:y", status=2).stderr
    cert, key = self_signed(tmp_path)
    secure = Server(run, "--cert", cert, "--cert-key", key, bind="0.0.0.0:0").url.replace(
        "0.0.0.0", "localhost"
    )
    assert httpx2.get(f"{secure}/healthz", verify=ssl.create_default_context(cafile=cert)).json()["ok"]
    plain = Server(run, "--insecure", bind="0.0.0.0:0").url.replace("0.0.0.0", "127.0.0.1")
    assert httpx2.post(f"{plain}/rpc/me").status_code == 401
    assert "Choose another" in run("serve", "--bind", plain.removeprefix("http://"), status=1).stderr


def test_a_signal_ends_it_cleanly_with_streams_open(server, web):
    with web.stream("GET", "/events"), open_socket(f"ws{server.url[4:]}/ws", additional_headers=BEARER):
        server.process.send_signal(signal.SIGTERM)
        assert server.process.wait(60) == 0


def test_a_stored_token_in_the_servers_environment_keeps_its_scope_and_can_be_revoked(run, person):
    made = person.token_create("ci")
    url, bearer = Server(run, TENFOUR_TOKEN=made.token).url, {"Authorization": f"Bearer {made.token}"}
    hello = httpx2.post(f"{url}/rpc/hello", headers=bearer, timeout=60).json()
    assert (hello["agent"], hello["handoff"]) == ("ci", False)
    person.token_revoke(made.id)
    assert httpx2.post(f"{url}/rpc/hello", headers=bearer, timeout=60).status_code == 401


def test_a_token_is_shown_once_stored_hashed_and_made_only_by_the_user(run, home, plugin):
    token = run("token", "create", "ci", "--flows", "One,two@1.0.0").stdout.strip()
    [listed] = run.json("token", "list")
    assert (listed["agent"], listed["flows"], listed["token"]) == ("ci", ["one", "two@1.0.0"], None)
    assert not any(token[3:].encode() in file.read_bytes() for file in home.glob("tenfour.db*"))
    assert "user" in run("token", "create", "owner", status=3).stderr
    assert "NAME@1.0.0" in run("token", "create", "ci", "--flows", "flows/one.yaml", status=2).stderr
    host = plugin()
    host.open("model")
    assert "user" in run("token", "create", "x", status=3, TENFOUR_HOST=host.token).stderr
    assert "Revoked" in run("token", "revoke", listed["id"]).stdout
    run("token", "revoke", listed["id"], status=2)
