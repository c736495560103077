"""Steps that call the web, and the examples that use them."""

import json
import time

import pytest

from tests.rig.sealed import PROJECT
from tests.rig.web import Answer, openai_events

from ..helpers import step

EXAMPLES = PROJECT / "examples"
COMMENT = {"user": None, "created_at": "2026-01-02T03:04:05Z", "body": None}
ISSUE = COMMENT | {
    "number": 7,
    "title": "It hangs",
    "state": "open",
    "html_url": "u",
    "labels": [{"name": "bug"}],
}
ISSUE_PATH = "/repos/o/r/issues/7"


@pytest.fixture
def me(web, settings, connect, monkeypatch):
    monkeypatch.setenv("GITHUB_TOKEN", "dummy-github")
    settings(
        f'github.url = "{web.url}"\nsearch.url = "{web.url}"\n'
        f'llm.providers.local = {{base_url = "{web.url}/v1", model = "small"}}\n'
    )
    return connect()


@pytest.fixture
def http_request(me, flow, web):
    def make(**arguments):
        file = flow(step("a", "http.request", {"url": f"{web.url}/x?a=1"} | arguments))
        return me.run(file, fail_on="never")

    return make


def test_a_request_keeps_text_as_text(http_request, web):
    web.on("/x", Answer({"ok": True}))
    assert http_request(method="post", query={"q": "x&y=#z"}, json={"n": 1}).output["body"] == {"ok": True}
    assert (web.asked[0].query, web.asked[0].json) == ({"a": "1", "q": "x&y=#z"}, {"n": 1})


def test_a_cookie_is_left_out_of_the_response(http_request, web):
    web.on("/x", Answer({"ok": True}, headers={"Set-Cookie": "a=b"}))
    assert "set-cookie" not in http_request().output["headers"]


def test_an_error_status_fails_the_step_unless_check_is_off(http_request, web):
    web.on("/x", Answer("gone", 410), Answer("gone", 410))
    assert "answered 410: gone" in http_request().reason
    assert http_request(check=False).output["status"] == 410
    assert len(web.asked) == 2


def test_a_line_break_in_a_header_is_never_sent(http_request, web):
    web.on("/x", Answer())
    assert http_request(headers={"X": "a\r\nInjected: 1"}).state == "failed"
    assert not web.asked


def test_an_issue_comes_with_every_page_of_comments_despite_a_rate_limit(me, flow, web):
    spent = {"x-ratelimit-remaining": "0", "x-ratelimit-reset": str(int(time.time()) + 3_000)}
    web.on(ISSUE_PATH, Answer(ISSUE), Answer({}, 403, spent))
    more = Answer([COMMENT] * 100, headers={"Link": '<next>; rel="next"'})
    web.on(
        f"{ISSUE_PATH}/comments",
        more,
        Answer({}, 429, {"Retry-After": "0"}),
        Answer([COMMENT | {"body": "last"}]),
    )
    file = flow(step("a", "github.fetch_issue", {"repo": "o/r", "number": 7}))
    issue = me.run(file).output
    assert (issue["labels"], len(issue["comments"]), issue["comments"][-1]["body"]) == (["bug"], 101, "last")
    assert [each.query.get("page") for each in web.asked] == [None, "1", "2", "2"]
    assert web.asked[0].headers["Authorization"] == "Bearer dummy-github"
    assert "rate limit lasts" in me.run(file, fail_on="never").reason


def test_a_search(me, flow, web):
    web.on("/search", Answer({"results": [{"title": "T", "url": "u", "content": "c"}] * 3}), Answer("", 403))
    file = flow(step("a", "web.search", {"query": "a&b", "limit": 1}))
    assert me.run(file).output == [{"title": "T", "url": "u", "snippet": "c"}]
    assert web.asked[0].query == {"q": "a&b", "format": "json"}
    assert "search.formats" in me.run(file, fail_on="never").reason


def test_schema_validate(me, flow):
    schema = {"required": ["a"], "properties": {"b": {"default": 2}}}
    file = flow(step("a", "schema.validate", {"value": "{{ input.text }}", "schema": schema, "parse": True}))
    assert me.run(file, input={"text": '{"a": 1}'}).output == {"a": 1, "b": 2}
    assert "'a' is a required" in me.run(file, input={"text": "{}"}, fail_on="never").reason


@pytest.mark.parametrize(
    ("schema", "cause"), [(False, "does not fit"), ("{{ output_schema }}", "give the flow an `output`")]
)
def test_schema_validate_with_a_false_or_a_missing_schema(me, flow, schema, cause):
    file = flow(step("a", "schema.validate", {"value": 1, "schema": schema}))
    assert cause in me.run(file, fail_on="never").reason


def test_the_examples_that_need_no_key(run):
    loud = json.dumps({"names": ["Ada"], "loud": True})
    assert run.json("run", EXAMPLES / "hello.yaml", "--input", loud)["output"] == "HELLO, ADA!"
    assert run.json("run", EXAMPLES / "word_count.yaml")["output"] == {"hello": 2}


def test_the_review_example_posts_its_comment_and_verifies_with_no_token(me, web, run):
    web.on(ISSUE_PATH, Answer(ISSUE))
    web.on(f"{ISSUE_PATH}/comments", Answer([]), Answer({"html_url": "posted"}, 201))
    web.on("/repos/o/r/pulls/7", Answer("+new line"))
    web.on("/v1/chat/completions", Answer(openai_events("Looks fine.")))
    given = {"repo": "o/r", "number": 7, "api": web.url}
    result = me.run(str(EXAMPLES / "pr_review.yaml"), input=given, replay_dir="replays")
    assert (result.output, web.asked[-1].json) == ("posted", {"body": "Looks fine."})
    assert "+new line" in web.asked[-2].json["messages"][-1]["content"]
    run("replay", "verify", f"replays/{result.id}.json", "--flow", EXAMPLES / "pr_review.yaml")
    assert len(web.asked) == 5


UNRESPONSIVE = [["google", "Suspended: CAPTCHA"], ["brave", "timeout"]]


@pytest.fixture
def search(web, settings, connect, flow):
    settings(f'search.url = "{web.url}"')

    def search(results, unresponsive):
        web.on("/search", Answer({"results": results, "unresponsive_engines": unresponsive}))
        return connect().run(flow(step("a", "web.search", {"query": "q"})), fail_on="never")

    return search


def test_no_results_with_unresponsive_engines_fails_and_names_them(search):
    result = search([], UNRESPONSIVE)
    assert result.state == "failed"
    assert "google (Suspended: CAPTCHA), brave (timeout)" in result.reason


def test_results_from_the_other_engines_are_given(search):
    assert search([{"url": "u"}], UNRESPONSIVE).output == [{"title": "", "url": "u", "snippet": ""}]


def test_no_results_from_working_engines_is_an_empty_list(search):
    assert search([], []).output == []


@pytest.mark.parametrize("expression", ["output.snippets", "output['snippets']", "output.snippets | list"])
@pytest.mark.parametrize("snippets", [["one", "two"], []])
def test_a_template_reads_the_snippets_of_a_search(me, flow, web, expression, snippets):
    found = [*snippets, "one too many"] if snippets else []
    web.on("/search", Answer({"results": [{"content": each} for each in found]}))
    searching = step("search", "web.search", {"query": "q", "max_results": 2})
    assert me.run(flow(searching, result=f"{{{{ steps.search.{expression} }}}}")).output == snippets
