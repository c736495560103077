import json
import socket
from urllib.parse import parse_qs, urlsplit

import httpx2

from tests.rig.waiting import eventually


def rpc(url, method, params=None, **headers):
    parts = urlsplit(url)
    headers = {"Authorization": f"Bearer {parse_qs(parts.query)['token'][0]}"} | headers
    request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params or {}}
    sent = {name: value for name, value in headers.items() if value}
    return httpx2.post(f"http://{parts.netloc}/rpc", json=request, headers=sent, timeout=60)


def test_a_request_with_no_token_or_from_another_site_is_refused(serve, run):
    _, url = serve(TENFOUR_TOKEN="a-token-for-this-test")
    assert urlsplit(url).hostname == "127.0.0.1"
    stored = run.json("token", "create", "script")["token"]
    for token in (None, "Bearer wrong", "Bearer a-token-for-this-test", f"Bearer {stored}"):
        assert rpc(url, "pause", Authorization=token).status_code == 401
    for foreign in ({"Origin": "http://example.org"}, {"Origin": "null"}, {"Host": "example.org"}):
        assert rpc(url, "pause", **foreign).status_code == 403
        assert httpx2.get(url, headers=foreign).status_code == 403
    assert not run.json("status")["paused"]
    assert rpc(url, "pause", Origin=f"http://{urlsplit(url).netloc}").json()["result"]["paused"]


def test_the_page_can_name_no_file_and_no_flow(serve, run, user):
    (user / "flow.yaml").write_text(
        "{name: a, version: 1.0.0, steps: [{id: b, uses: shell, with: {run: pwd}}]}"
    )
    (user / "patch.json").write_text("{}")
    done = run.json("run", "flow.yaml")["id"]
    run("replay", "export", done, "out.json")
    _, url = serve()
    opened = rpc(url, "room_open", {"name": "out.json", "text": (user / "out.json").read_text()}).json()[
        "result"
    ]
    for method, params, code in [
        ("run", {"flow": "flow.yaml"}, "refused"),
        ("replay_fork", {"run": done}, "refused"),
        ("room_run", {"run": "out.json"}, "not_found"),
        ("room_fork", {"run": "out.json"}, "not_found"),
        ("room_fork", {"run": opened}, "not_found"),
        ("room_resume", {"run": opened}, "not_found"),
        ("room_fork", {"run": done, "patch": "patch.json"}, "invalid"),
    ]:
        assert rpc(url, method, params).json()["error"]["data"]["code"] == code, method
    assert len(run.json("replay", "list")) == 1


def test_an_ordinary_server_offers_none_of_the_pages_methods(run):
    server = run.start("serve", "--bind", "127.0.0.1:0", "--json", TENFOUR_TOKEN="a-token-for-this-test")
    url = f"{json.loads(server.stdout.readline())['url']}/?token=a-token-for-this-test"
    assert rpc(url, "room_runs", {"limit": 1}).json()["error"]["data"]["code"] == "unknown_method"


def test_only_an_embedded_page_may_be_framed_and_it_ends_with_its_host(serve):
    alone, (process, embedded) = httpx2.get(serve()[1]), serve("--embedded")
    policy = httpx2.get(embedded).headers["Content-Security-Policy"]
    assert policy.startswith("default-src 'none'")
    assert "unsafe" not in policy
    assert alone.headers["Content-Security-Policy"] == f"{policy}; frame-ancestors 'none'"
    process.stdin.close()
    process.wait(60)


def test_the_browser_is_given_an_address_that_works_once_and_holds_no_token(run, user):
    (browser := user / "browser").write_text('#!/bin/sh\necho "$1" > opened.part && mv opened.part opened')
    browser.chmod(0o700)
    url = json.loads(run.start("web", "--json", "--port", "0", BROWSER=str(browser)).stdout.readline())["url"]
    eventually((user / "opened").exists)
    given = (user / "opened").read_text().strip()
    assert url.partition("token=")[2] not in given
    assert httpx2.get(given, timeout=60).headers["Location"] == url
    assert httpx2.get(given, timeout=60).status_code == 410


def test_a_port_that_cannot_be_used_is_named(run):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        assert port in run("web", "--no-open", "--port", port, status=1).stderr
    assert "below 65536" in run("web", "--port", "70000", status=2).stderr


def test_an_agent_cannot_open_the_control_room(plugin, run):
    host = plugin()
    host.open("alice")
    assert "for the user" in run("web", "--no-open", status=3, TENFOUR_HOST=host.token).stderr
