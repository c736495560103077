"""Issues that are named by their URL, against a scripted GitHub."""

import pytest

from tests.rig.web import Answer, Web

from ..helpers import step
from .test_web_requests import COMMENT, ISSUE, ISSUE_PATH

PULL = ISSUE | {"pull_request": {"url": "u"}}


def comment(day, **fields):
    return COMMENT | {"body": f"day {day}", "created_at": f"2026-01-0{day}T00:00:00Z"} | fields


@pytest.fixture
def fetch(web, settings, connect, flow, monkeypatch):
    monkeypatch.setenv("GITHUB_TOKEN", "dummy-github")

    def fetch(api="", **arguments):
        settings(f'github.url = "{web.url}{api}"')
        return connect().run(flow(step("a", "github.fetch_issue", arguments)), fail_on="never")

    return fetch


@pytest.mark.parametrize(
    "url",
    [
        "https://github.com/o/r/issues/7",
        "https://github.com/o/r/issues/7/",
        " https://WWW.GitHub.com/o/r/issues/7?x=1#issuecomment-1\n",
        "github.com/o/r/pull/7/files",
        "https://api.github.com/repos/o/r/issues/7",
    ],
)
def test_a_url_names_an_issue_however_it_was_copied(fetch, web, url):
    web.on(ISSUE_PATH, Answer(ISSUE))
    web.on(f"{ISSUE_PATH}/comments", Answer([]))
    assert fetch(url=url).output["title"] == "It hangs"


def test_a_pull_request_has_its_review_comments_in_order_of_time(fetch, web):
    web.on(ISSUE_PATH, Answer(PULL))
    web.on(f"{ISSUE_PATH}/comments", Answer([comment(1), comment(3)]))
    web.on("/repos/o/r/pulls/7/comments", Answer([comment(2, path="a.py", line=None, original_line=4)]))
    issue = fetch(url="https://github.com/o/r/pull/7").output
    found = [(each["body"], each.get("path"), each.get("line")) for each in issue["comments"]]
    assert found == [("day 1", None, None), ("day 2", "a.py", 4), ("day 3", None, None)]
    assert not issue["has_more_comments"]


@pytest.mark.parametrize(("most", "bodies"), [(0, []), (2, ["day 1", "day 2"])])
def test_max_comments_counts_both_kinds_and_fetches_no_needless_page(fetch, web, most, bodies):
    web.on(ISSUE_PATH, Answer(PULL))
    page = [comment(1), comment(3), comment(4)]
    web.on(f"{ISSUE_PATH}/comments", Answer(page, headers={"Link": '<next>; rel="next"'}))
    web.on("/repos/o/r/pulls/7/comments", Answer([comment(2)]))
    issue = fetch(url="https://github.com/o/r/pull/7", max_comments=most).output
    assert ([each["body"] for each in issue["comments"]], issue["has_more_comments"]) == (bodies, True)
    assert len(web.asked) == 3


@pytest.mark.parametrize("prefix", ["", "github.com@"])
def test_a_url_on_another_host_is_sent_nothing(fetch, web, prefix):
    with Web() as other:
        reason = fetch(url=other.url.replace("://", f"://{prefix}") + "/o/r/issues/7").reason
    assert "github.url does not serve" in reason
    assert (other.asked, web.asked) == ([], [])


def test_a_redirect_to_another_host_loses_the_token(fetch, web):
    with Web() as other:
        web.on(ISSUE_PATH, Answer("", 301, {"Location": f"{other.url}/moved"}))
        fetch(url="https://github.com/o/r/issues/7")
    assert [each.headers["Authorization"] for each in web.asked + other.asked] == [
        "Bearer dummy-github",
        None,
    ]


def test_an_enterprise_server_is_asked_only_for_its_own_issues(fetch, web):
    web.on(f"/api/v3{ISSUE_PATH}", Answer(ISSUE))
    web.on(f"/api/v3{ISSUE_PATH}/comments", Answer([]))
    assert "does not serve" in fetch("/api/v3", url="https://github.com/o/r/issues/7").reason
    assert fetch("/api/v3", url=f"{web.url}/o/r/issues/7").state == "completed"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({}, "either `url`, or `repo` and `number`"),
        ({"url": "github.com/o/r/issues/7", "number": 8}, "either `url`"),
        ({"url": "https://github.com/o/r"}, "not an issue"),
        ({"url": "https://github.com/o/../issues/7"}, "not an issue"),
        ({"url": "https://[/o/r/issues/7"}, "not an issue"),
        ({"repo": "o/..", "number": 7}, "not a repository"),
        ({"repo": "o/r", "number": 7, "max_comments": -1}, "out of range"),
    ],
)
def test_bad_arguments_are_explained(fetch, web, arguments, cause):
    assert cause in fetch(**arguments).reason
    assert not web.asked
