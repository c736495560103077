"""Which replies complete `llm.complete`, what is counted, and what each server is sent."""

import json

import pytest

from tests.rig.web import Answer, anthropic_events, openai_events

from ..helpers import step

PATHS = {"openai": "/v1/chat/completions", "anthropic": "/v1/messages"}
EVENTS = {"openai": openai_events, "anthropic": anthropic_events}
PRIVATE_HEADERS = "X-Gateway: private-header\nAuthorization: Bearer private-token\nX-Api-Key: private-key"


@pytest.fixture
def ask(web, settings, connect, flow, monkeypatch):
    """The providers `openai` and `anthropic` have no base_url. Those that start with `other_` have one."""
    monkeypatch.setenv("OPENAI_BASE_URL", f"{web.url}/v1")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", web.url)
    for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY"):
        monkeypatch.setenv(name, "dummy-own")
    monkeypatch.setenv("OTHER_KEY", "dummy-other")
    settings(
        "[llm.providers]\n"
        f'other_openai = {{base_url = "{web.url}/v1", api_key = "${{OTHER_KEY}}"}}\n'
        f'other_anthropic = {{api = "anthropic", base_url = "{web.url}", api_key = "${{OTHER_KEY}}"}}\n'
        'lab = {base_url = "${LAB_URL}", api_key = "${OTHER_KEY}"}\n'
    )
    me = connect()

    def ask(provider, **arguments):
        asking = step("a", "llm.complete", {"provider": provider, "model": "m", "prompt": "Hi"} | arguments)
        return me.replay_inspect(me.run(flow(asking), fail_on="never").id, verbose=True)

    return ask


def chunks(*choices):
    return (f"data: {json.dumps({'choices': [{'index': 0} | choice]})}\n\n" for choice in choices)


@pytest.mark.parametrize(
    ("api", "ending"),
    [
        ("anthropic", "model_context_window_exceeded"),
        ("anthropic", "schema_enforcement_failed"),
        ("anthropic", "pause_turn"),
        ("anthropic", "tool_use"),
        ("anthropic", "some_new_ending"),
        ("openai", "error"),
        ("openai", "tool_calls"),
        ("openai", "insufficient_system_resource"),
    ],
)
def test_a_reply_that_did_not_end_well_fails_and_its_tokens_count(ask, web, api, ending):
    web.on(PATHS[api], Answer(EVENTS[api]("Half a", finish=ending)))
    result = ask(api)
    assert (result.state, result.steps[0].tokens) == ("failed", 12)
    assert ending in result.reason


@pytest.mark.parametrize(
    ("api", "ending"), [("anthropic", "stop_sequence"), ("openai", "eos"), ("openai", "eos_token")]
)
def test_other_words_for_a_normal_ending_complete(ask, web, api, ending):
    web.on(PATHS[api], Answer(EVENTS[api]("Whole", finish=ending)))
    assert ask(api).output == "Whole"


def test_an_error_in_the_middle_of_a_reply_goes_to_the_fallback(ask, web):
    broken = chunks({"delta": {"content": "Half"}, "finish_reason": "error"}, {"finish_reason": "stop"})
    web.on(PATHS["openai"], Answer(broken))
    web.on(PATHS["anthropic"], Answer(anthropic_events("spare")))
    assert ask("openai", fallback="anthropic").output == "spare"


def test_a_refusal_fails_with_the_models_words(ask, web):
    pieces = [{"delta": {"refusal": words}} for words in ("I cannot ", "help with that")]
    web.on(PATHS["openai"], Answer(chunks(*pieces, {"delta": {}, "finish_reason": "stop"})))
    result = ask("openai")
    assert result.state == "failed"
    assert "I cannot help with that" in result.reason


def test_several_replies_are_not_mixed(ask, web):
    pieces = [{"index": n, "delta": {"content": f"reply {n}"}, "finish_reason": "stop"} for n in (1, 0)]
    web.on(PATHS["openai"], Answer(chunks(*pieces)))
    assert ask("openai", options={"n": 2}).output == "reply 0"


def test_cached_input_tokens_are_counted(ask, web):
    usage = '"input_tokens": 12, "cache_creation_input_tokens": 5000, "cache_read_input_tokens": 90000'
    web.on(
        PATHS["anthropic"],
        Answer(each.replace('"input_tokens": 11', usage) for each in anthropic_events("ok")),
    )
    assert ask("anthropic").steps[0].attempts[0].details["tokens"] == {"input": 95_012, "output": 1}


def token_limits(web):
    return [{key: value for key, value in each.json.items() if key.startswith("max_")} for each in web.asked]


def test_a_model_that_refuses_max_tokens_gets_the_limit_under_its_other_name(ask, web):
    refusal = {"message": "Unsupported parameter.", "param": "max_tokens", "code": "unsupported_parameter"}
    web.on(PATHS["openai"], Answer({"error": refusal}, 400), Answer(openai_events("ok")))
    assert ask("other_openai", max_tokens=9).output == "ok"
    assert token_limits(web) == [{"max_tokens": 9}, {"max_completion_tokens": 9}]


def test_max_tokens_is_not_added_to_a_limit_in_the_options(ask, web):
    web.on(PATHS["openai"], Answer(openai_events("ok")))
    ask("other_openai", max_tokens=9, options={"max_completion_tokens": 7})
    assert token_limits(web) == [{"max_completion_tokens": 7}]


def test_another_bad_request_is_not_repeated(ask, web):
    web.on(PATHS["openai"], Answer({"error": {"message": "no such model"}}, 400))
    assert "no such model" in ask("other_openai", max_tokens=9).reason
    assert len(web.asked) == 1


@pytest.mark.parametrize("api", PATHS)
def test_the_sdks_variables_reach_only_their_own_provider(ask, web, api, monkeypatch):
    for name in ("ORG_ID", "PROJECT_ID", "ADMIN_KEY", "API_KEY", "AUTH_TOKEN"):
        monkeypatch.setenv(f"{api.upper()}_{name}", f"private-{name}")
    monkeypatch.setenv(f"{api.upper()}_CUSTOM_HEADERS", PRIVATE_HEADERS)
    web.on(PATHS[api], Answer(EVENTS[api]("ok")), Answer(EVENTS[api]("ok")))
    assert [ask(f"other_{api}").output, ask(api).output] == ["ok", "ok"]
    other, own = (str(each.headers) for each in web.asked)
    assert "private" not in other
    assert "dummy-other" in other
    assert "private-header" in own


def test_a_provider_whose_address_is_unset_sends_its_key_nowhere(ask, web):
    assert "LAB_URL" in ask("lab").reason
    assert web.asked == []
