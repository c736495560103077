"""The real SDKs, against a scripted server."""

import threading

import pytest

import tenfour
from tenfour.core.caller import Callbacks
from tests.rig.web import Answer, anthropic_events, openai_events

from ..helpers import step

pytestmark = pytest.mark.slow

PATHS = {"openai": "/v1/chat/completions", "anthropic": "/v1/messages"}
EVENTS = {"openai": openai_events, "anthropic": anthropic_events}
SOON = {"retry-after-ms": "1"}
TITLED = {"type": "object", "required": ["title"]}


@pytest.fixture(params=PATHS)
def api(request):
    return request.param


@pytest.fixture
def me(web, settings, connect, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "dummy-openai")
    monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy-anthropic")
    monkeypatch.setenv("SERVER", web.url)
    settings(
        '[llm.providers]\nopenai = {base_url = "${SERVER}/v1", model = "openai-model"}\n'
        'anthropic = {base_url = "${SERVER}", model = "anthropic-model"}\n'
        'local = {base_url = "${SERVER}/v1", model = "small"}\n'
    )
    return connect()


@pytest.fixture
def ask(me, flow):
    def ask(provider, output=None, **arguments):
        asking = step(
            "a", "llm.complete", {"provider": provider, "prompt": "Hi"} | arguments, output=output or {}
        )
        return me.replay_inspect(me.run(flow(asking), fail_on="never").id, verbose=True)

    return ask


def test_a_reply_streams_and_is_recorded_with_its_tokens(me, ask, web, api):
    seen = threading.Event()
    callbacks = Callbacks(progress=lambda _, state, words: words == "Ten" and seen.set())
    me._caller = me._caller._replace(callbacks=callbacks)

    def halting():
        for event in EVENTS[api]("Ten", "-four"):
            if "-four" in event and not seen.wait(30):
                return
            yield event

    web.on(PATHS[api], Answer(halting()))
    result = ask(api, system="Be brief.", max_tokens=9, options={"temperature": 0})
    assert (result.output, result.steps[0].tokens) == ("Ten-four", 13)
    [exchange], [asked] = result.steps[0].attempts[0].details["exchanges"], web.asked
    assert (exchange["system"], exchange["reply"]) == ("Be brief.", "Ten-four")
    assert exchange["messages"] == asked.json["messages"][-1:] == [{"role": "user", "content": "Hi"}]
    assert asked.json.items() >= {"model": f"{api}-model", "max_tokens": 9, "temperature": 0}.items()
    assert f"dummy-{api}" in str(asked.headers)


def test_a_429_is_waited_out(ask, web, api):
    web.on(PATHS[api], Answer({}, 429, SOON), Answer(EVENTS[api]("ok")))
    assert (ask(api).output, len(web.asked)) == ("ok", 2)


@pytest.mark.parametrize("outage", ["503", "broken stream"])
def test_an_outage_goes_to_the_fallback(ask, web, api, outage):
    [other] = PATHS.keys() - {api}
    web.on(
        PATHS[api],
        *([Answer({}, 503, SOON)] * 3 if outage == "503" else [Answer(EVENTS[api]("Te", finish=None))]),
    )
    web.on(PATHS[other], Answer(EVENTS[other]("spare")))
    result = ask(api, fallback=other)
    assert (result.output, web.asked[-1].json["model"]) == ("spare", f"{other}-model")
    assert [bool(each["error"]) for each in result.steps[0].attempts[0].details["exchanges"]] == [True, False]


def test_a_refused_key_is_no_outage_and_is_not_repeated(ask, web, api):
    web.on(PATHS[api], Answer({"error": {"message": f"bad key dummy-{api}"}}, 401))
    result = ask(api, fallback="local")
    assert f"bad key [secret {api.upper()}_API_KEY]" in result.reason
    assert (len(web.asked), "dummy" in repr(result)) == (1, False)


def test_malformed_json_is_repaired_within_a_bound(ask, web, api):
    replies = ['{"title": ', '{"name": 1}', '```json\n{"title": "x"}\n```']
    web.on(PATHS[api], *(Answer(EVENTS[api](reply)) for reply in replies * 2))
    assert ask(api, TITLED, response_format="json").output == {"title": "x"}
    assert "'title' is a required property" in web.asked[2].json["messages"][-1]["content"]
    assert "no repair left" in ask(api, TITLED, response_format="json", repairs=1).reason
    assert len(web.asked) == 5


def test_a_reply_that_was_cut_short_fails(ask, web, api):
    web.on(PATHS[api], Answer(EVENTS[api]("Te", finish={"openai": "length", "anthropic": "max_tokens"}[api])))
    assert "cut short" in ask(api).reason


def test_a_local_server_is_sent_no_other_providers_key(ask, web):
    web.on(PATHS["openai"], Answer(openai_events("ok")))
    assert ask("local").output == "ok"
    assert "dummy" not in str(web.asked[0].headers)
    assert "Did you mean local" in ask("locl").reason


def test_a_key_may_not_be_written_in_the_settings(settings, connect):
    settings('[llm.providers.openai]\napi_key = "dummy-literal"')
    with pytest.raises(tenfour.Invalid, match="secrets set") as raised:
        connect()
    assert "dummy" not in str(raised.value)
