"""The settings that give flows their defaults."""

import json
import threading
from pathlib import Path

import pytest

import tenfour
from tenfour.config.settings import Settings
from tenfour.core.caller import Callbacks
from tenfour.errors import Invalid
from tenfour.flows.engine import tracing
from tests.rig.server import Server
from tests.rig.web import Answer, openai_events

from .helpers import echo, shell, step

SOON = {"retry-after-ms": "1"}


def most_at_once(me, file, **options):
    """Count the attempts under way, as the executor reports them."""
    running, counts = set(), []

    def note(path, state, _):
        (running.add if state == "running" else running.discard)(path)
        counts.append(sum("[" in each for each in running))

    me._caller = me._caller._replace(callbacks=Callbacks(progress=note))
    me.run(file, **options)
    return max(counts)


@pytest.mark.parametrize(
    ("text", "keys", "options", "most"),
    [
        ("", {}, {}, 4),
        ("run.max_workers = 6", {}, {}, 6),
        ("run.max_workers = 6", {"max_workers": 2}, {}, 2),
        ("run.max_workers = 6", {"max_workers": 2}, {"max_workers": 3}, 3),
    ],
)
def test_max_workers_comes_from_the_option_the_flow_or_the_settings(
    settings, connect, flow, text, keys, options, most
):
    settings(text)
    assert most_at_once(connect(), flow(echo("a", 1, for_each=[0] * 8), **keys), **options) == most


def test_serve_takes_its_address_from_the_settings_and_its_workers_from_the_option(run, settings, flow):
    settings('serve.bind = "127.0.0.1:0"')
    # Each item waits for all the others, so the default of four workers would never finish.
    meet = 'touch "here$N"; until [ "$(ls here* | wc -l)" -ge 5 ]; do sleep 0.05; done'
    file = flow(shell("a", meet, {"N": "{{ item }}"}, for_each=[1, 2, 3, 4, 5], timeout=60))
    token = "a-token-that-both-ends-share"
    server = Server(run, "--flows", file, "--max-workers", "5", bind=None, TENFOUR_TOKEN=token)
    assert not server.url.endswith(":8104")
    assert run.json("run", "test", "--remote", server.url, TENFOUR_TOKEN=token)["state"] == "completed"


def test_a_flow_with_no_version_is_found_by_name_and_called_without_a_warning(connect, flow):
    Path(".tenfour/flows").mkdir(parents=True)
    Path(".tenfour/flows/x.json").write_text(json.dumps({"name": "plain", "steps": [echo("a", 1)]}))
    me, file = connect(), flow(step("a", "plain"))
    assert (me.run("plain").output, me.run(file).output, me.flow_validate(file).warnings) == (1, 1, [])


@pytest.fixture
def ask(web, settings, connect, flow):
    """Takes more keys for each provider. Each has a path of its own on the server."""

    def ask(providers, text="", **arguments):
        tables = (
            f'[llm.providers.{name}]\nbase_url = "{web.url}/{name}"\nmodel = "{name}-model"\n{more}\n'
            for name, more in providers.items()
        )
        settings("\n".join([text, *tables]))
        return connect().run(flow(step("a", "llm.complete", {"prompt": "Hi"} | arguments)), fail_on="never")

    return ask


@pytest.mark.slow
def test_a_step_with_no_provider_gets_the_default_or_the_only_one(ask, web):
    for name in "ab":
        web.on(f"/{name}/chat/completions", Answer(openai_events(name)))
    assert ask({"a": ""}, temperature=0).output == "a"
    assert web.asked[0].json["temperature"] == 0
    assert "llm.default_provider" in ask({"a": "", "b": ""}).reason
    assert ask({"a": "", "b": ""}, 'llm.default_provider = "b"').output == "b"


@pytest.mark.slow
def test_providers_fall_back_in_turn_and_each_is_asked_once(ask, web):
    for name in "abc":
        web.on(f"/{name}/chat/completions", *[Answer("down", 503, SOON)] * 3)
    providers = {"a": 'fallback = "b"', "b": 'fallback = "C"', "c": 'fallback = "a"'}
    assert "c is not answering" in ask(providers, provider="a").reason
    assert [each.json["model"] for each in web.asked][::3] == ["a-model", "b-model", "c-model"]


@pytest.mark.slow
def test_a_provider_that_is_silent_for_its_timeout_falls_back(ask, web, closing):
    ended = threading.Event()
    closing.callback(ended.set)

    def silent():
        ended.wait()
        yield ""

    web.on("/a/chat/completions", *(Answer(silent()) for _ in range(3)))
    web.on("/b/chat/completions", Answer(openai_events("b")))
    assert ask({"a": 'timeout = 1\nfallback = "b"', "b": ""}, provider="a").output == "b"


@pytest.mark.slow
@pytest.mark.parametrize("form", ["http://{}", "http://{}/", "{}"])
def test_a_trace_endpoint_with_no_path_gets_the_usual_one(flow, web, monkeypatch, form):
    monkeypatch.setenv("TENFOUR_TRACE_ENDPOINT", form.format(web.url.removeprefix("http://")))
    web.on("/v1/traces", Answer())
    with tenfour.connect() as me:
        me.run(flow(echo("a", 1)))
    assert [each.path for each in web.asked] == ["/v1/traces"]


@pytest.mark.slow
def test_a_trace_that_the_grpc_port_refuses_is_explained(connect, flow, web, monkeypatch):
    monkeypatch.setattr(tracing, "GRPC_PORT", web.server_port)
    monkeypatch.setenv("TENFOUR_TRACE_ENDPOINT", web.url)
    me, told = connect(), []
    me._caller = me._caller._replace(callbacks=Callbacks(tell=told.append))
    me.run(flow(echo("a", 1)))
    assert "is for OTLP over gRPC" in told[-1]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("max_workers = 2", "Did you mean run.max_workers?"),
        ("runtime.max_workers = 2", "Did you mean run.max_workers?"),
        ('server.bind = "x"', "Did you mean serve.bind?"),
        ('server.host = "x"', "Did you mean serve.bind?"),
        ("llm.timeout = 1", "Did you mean llm.providers?"),
        ('providers.x.model = "m"', "Did you mean llm.providers?"),
        ('default_provider = "x"', "Did you mean llm.default_provider?"),
        ('mcpServers.x.url = "u"', "Did you mean mcp.servers?"),
        ("zzz = 1", "Did you mean"),
        ("run.max_workers = 257", "from 1 to 256"),
        ("llm.providers.local.timout = 1", "Did you mean timeout?"),
        ('llm.providers.local.fallback = "opnai"', "Did you mean openai?"),
        ('mcp.servers.x.command = "uvx server"', "as a list"),
        ("mcp.servers.x.command = []", "either a command"),
        ('mcp.servers.x = {command = ["a"], url = "u"}', "either a command"),
        ('mcp.servers.x = {url = "u", headers.Authorization = "Bearer abc"}', "Do not write a token"),
    ],
)
def test_a_bad_setting_gets_one_short_hint(settings, home, text, cause):
    settings(text)
    with pytest.raises(Invalid) as caught:
        Settings(home)
    assert cause in str(caught.value)
    assert "retention.days" not in str(caught.value)


def test_a_server_may_be_written_as_hosts_write_one(settings, home):
    settings('mcp.servers.x = {command = "uvx", args = ["server"]}')
    assert Settings(home)["mcp.servers"]["x"]["command"] == ["uvx", "server"]


@pytest.mark.parametrize(
    "text",
    [
        'mcp.servers.x.command = ["x"]',
        'MCP.Servers.x.url = "u"',
        'llm.default_provider = "openai"',
        'llm.providers.local.fallback = "openai"',
        'serve.bind = "127.0.0.1:1"',
    ],
)
def test_a_project_names_no_server_and_no_provider(home, shop, text):
    (shop / ".tenfour").mkdir()
    (shop / ".tenfour/config.toml").write_text(text)
    with pytest.raises(Invalid, match="may not set"):
        Settings(home, shop)
