"""The `github.fetch_issue` step."""

import re
import time
from itertools import count
from typing import Any, TypedDict

from tenfour import structs
from tenfour.config import limits
from tenfour.errors import Invalid, NotFound, TenfourError
from tenfour.flows import values
from tenfour.flows.step_registry import step
from tenfour.flows.steps import web_requests
from tenfour.flows.steps.step_context import StepContext

LONGEST_WAIT = 90
WAITS = 3


class Comment(TypedDict):
    author: str
    time: str
    body: str


class Issue(Comment):
    number: int
    title: str
    state: str
    url: str
    labels: list[str]
    comments: list[Comment]


@step("github.fetch_issue")
def fetch_issue(context: StepContext, repo: str, number: int) -> Issue:
    """Fetch an issue or a pull request, with all its comments. `repo` is `owner/name`."""
    if not re.fullmatch(r"[\w-]+/(?!\.+$)[\w.-]+", repo, re.ASCII):
        raise Invalid(f"{repo!r:.80} is not a repository. Write it as owner/name.")
    url = f"{context.setting('github.url').rstrip('/')}/repos/{repo}/issues/{int(number)}"
    issue, comments, size = _get(context, url)["body"], list[Comment](), 0
    for page in count(1):
        response = _get(context, f"{url}/comments", {"per_page": 100, "page": page})
        comments += (found := [_comment(each) for each in response["body"]])
        if (size := size + len(structs.as_text(found))) > limits.OUTPUT_BYTES:
            raise values.too_large("The issue")
        if not found or 'rel="next"' not in response["headers"].get("link", ""):
            break
    return Issue(
        **_comment(issue),
        number=issue["number"],
        title=issue["title"],
        state=issue["state"],
        url=issue["html_url"],
        labels=[each if isinstance(each, str) else each["name"] for each in issue["labels"]],
        comments=comments,
    )


def _comment(given: dict[str, Any]) -> Comment:
    """Read a comment. GitHub gives null for a deleted account, and for an empty body."""
    author = (given.get("user") or {}).get("login", "")
    return Comment(author=author, time=given["created_at"], body=given.get("body") or "")


def _get(context: StepContext, url: str, query: dict[str, Any] | None = None) -> web_requests.HttpResponse:
    headers = {"Accept": "application/vnd.github+json"}
    try:
        if token := context.setting("github.token"):
            headers["Authorization"] = f"Bearer {token}"
    except NotFound:
        pass  # A public repository needs none.
    for waits in count():
        # A moved repository redirects. httpx2 drops the token if the redirect leaves the host.
        response = web_requests.fetch(context, "GET", url, query, headers=headers, follow_redirects=True)
        if (wait := _rate_limit(response)) is None:
            break
        if wait > LONGEST_WAIT or waits == WAITS:
            raise TenfourError(
                f"GitHub's rate limit lasts another {wait:.0f} s. Resume the run then, or set GITHUB_TOKEN."
            )
        context.sleep(wait)
    web_requests.require_success(
        context, response, "GitHub", "Check the issue; a private one needs GITHUB_TOKEN."
    )
    return response


def _rate_limit(response: web_requests.HttpResponse) -> float | None:
    """Return the seconds to wait by GitHub's documented rules, or None if this is no rate limit."""
    headers = response["headers"]
    if response["status"] not in (403, 429):
        return None
    if headers.get("retry-after", "").isdecimal():
        return int(headers["retry-after"])
    if headers.get("x-ratelimit-remaining") == "0" and headers.get("x-ratelimit-reset", "").isdecimal():
        return max(int(headers["x-ratelimit-reset"]) - time.time(), 1)
    return 60 if response["status"] == 429 or "rate limit" in str(response["body"]) else None
