"""The `github.fetch_issue` step.

Every request goes to the API that `github.url` names. An issue's URL only says which issue is meant, so no
URL can lead the token elsewhere.
"""

import re
import time
from collections.abc import Iterator
from itertools import count, islice
from typing import Any, NotRequired, TypedDict
from urllib.parse import urlsplit

from tenfour import structs
from tenfour.config import limits
from tenfour.errors import Invalid, NotFound, TenfourError
from tenfour.flows import values
from tenfour.flows.step_registry import step
from tenfour.flows.steps.step_context import StepContext
from tenfour.flows.steps.web_requests import HttpResponse, fetch, require_success

GITHUB_LONGEST_WAIT = 90
GITHUB_MAX_WAITS = 3
_REPOSITORY = r"[\w-]+/(?!\.+(?:/|$))[\w.-]+"
_ISSUE_PATH = rf"(?:/api/v3)?(?:/repos)?/({_REPOSITORY})/(?:issues|pulls?)/([0-9]{{1,12}})(?:/.*)?"


class IssueText(TypedDict):
    author: str
    time: str
    body: str


class Comment(IssueText):
    """A comment. One from a review also has the place in the code that it is about."""

    path: NotRequired[str]
    line: NotRequired[int | None]


class Issue(IssueText):
    number: int
    title: str
    state: str
    url: str
    labels: list[str]
    comments: list[Comment]
    has_more_comments: bool


@step("github.fetch_issue")
def fetch_issue(
    context: StepContext,
    repo: str | None = None,
    number: int | None = None,
    url: str | None = None,
    max_comments: int | None = None,
) -> Issue:
    """Fetch an issue or a pull request, with its comments. Give its `url`, or `repo` and `number`.

    Comments come oldest first, and review comments have a `path` and a `line`. It waits out a rate limit of
    up to 90 seconds.
    """
    api = context.setting("github.url").rstrip("/")
    if url and repo is None and number is None:
        repo, number = _parse_url(url, api)
    elif url or repo is None or number is None:
        raise Invalid("Give either `url`, or `repo` and `number`.")
    if not re.fullmatch(_REPOSITORY, repo, re.ASCII):
        raise Invalid(f"{repo!r:.80} is not a repository. Write it as owner/name.")
    if max_comments is not None and not 0 <= max_comments <= 1e9:
        raise Invalid("max_comments is out of range. Give 0 or more, or leave it out for all of them.")
    issue = _github_get(context, f"{api}/repos/{repo}/issues/{int(number)}")["body"]
    most = None if max_comments is None else int(max_comments)
    comments: list[Comment] = []
    for endpoint in ("issues", "pulls") if issue.get("pull_request") is not None else ("issues",):
        every = _comments(context, f"{api}/repos/{repo}/{endpoint}/{int(number)}/comments")
        comments += islice(every, None if most is None else most + 1)  # One more tells if any is left out.
    comments.sort(key=lambda each: each["time"])
    return Issue(
        **_text_of(issue),
        number=issue["number"],
        title=issue["title"],
        state=issue["state"],
        url=issue["html_url"],
        labels=[each if isinstance(each, str) else each["name"] for each in issue["labels"]],
        comments=comments[:most],
        has_more_comments=most is not None and len(comments) > most,
    )


def _parse_url(url: str, api: str) -> tuple[str, int]:
    """Return the repository and the number in the URL of an issue that this API serves."""
    address = url.strip()
    try:
        parts = urlsplit(address if "://" in address else f"https://{address}")
        found = re.fullmatch(_ISSUE_PATH, parts.path, re.ASCII)
    except ValueError:
        found = None
    if not found:
        raise Invalid(
            f"{url!r:.120} is not an issue or a pull request. "
            "Write a URL such as https://github.com/OWNER/NAME/issues/1."
        )
    if (host := parts.netloc.lower()) not in _sites_of(api):
        raise Invalid(
            f"The URL is on {host!r:.80}, which the setting github.url does not serve, so nothing was sent. "
            "For another GitHub server, set github.url and github.token in the home's config.toml."
        )
    return found[1], int(found[2])


def _sites_of(api: str) -> set[str]:
    """Return the hosts whose issues an API serves. Any but an Enterprise server's stands for github.com."""
    parts = urlsplit(api)
    host = parts.netloc.lower().rpartition("@")[2]
    own = {host, host.removeprefix("api.")}
    is_enterprise = parts.path.endswith("/api/v3") or host.endswith(".ghe.com")
    return own if is_enterprise else own | {"github.com", "www.github.com", "api.github.com"}


def _comments(context: StepContext, url: str) -> Iterator[Comment]:
    """Yield the comments at an endpoint, oldest first. A page is fetched only when it is needed."""
    size = 0
    for page in count(1):
        response = _github_get(context, url, {"per_page": 100, "page": page})
        found = [_comment(each) for each in response["body"]]
        if (size := size + len(structs.as_text(found))) > limits.OUTPUT_BYTES:
            raise values.too_large("The issue")
        yield from found
        if not found or 'rel="next"' not in response["headers"].get("link", ""):
            return


def _text_of(given: dict[str, Any]) -> IssueText:
    """Read an issue or a comment. GitHub gives null for a deleted account, and for an empty body."""
    author = (given.get("user") or {}).get("login", "")
    return IssueText(author=author, time=given["created_at"], body=given.get("body") or "")


def _comment(given: dict[str, Any]) -> Comment:
    text = _text_of(given)
    comment = Comment(author=text["author"], time=text["time"], body=text["body"])
    if given.get("path"):
        comment["path"] = given["path"]
        comment["line"] = given.get("line") or given.get("original_line")  # An outdated one has no line.
    return comment


def _github_get(context: StepContext, url: str, query: dict[str, Any] | None = None) -> HttpResponse:
    headers = {"Accept": "application/vnd.github+json"}
    try:
        if token := context.setting("github.token"):
            headers["Authorization"] = f"Bearer {token}"
    except NotFound:
        pass  # A public repository needs none.
    for waits in count():
        # A moved repository redirects. httpx2 drops the token if the redirect leaves the host.
        response = fetch(context, "GET", url, query, headers=headers, follow_redirects=True)
        if (wait := _rate_limit(response)) is None:
            break
        if wait > GITHUB_LONGEST_WAIT or waits == GITHUB_MAX_WAITS:
            raise TenfourError(
                f"GitHub's rate limit lasts another {wait:.0f} s. Resume the run then, or set GITHUB_TOKEN."
            )
        context.sleep(wait)
    require_success(context, response, "GitHub", "Check the issue; a private one needs GITHUB_TOKEN.")
    return response


def _rate_limit(response: HttpResponse) -> float | None:
    """Return the seconds to wait by GitHub's documented rules, or None if this is no rate limit."""
    headers = response["headers"]
    if response["status"] not in (403, 429):
        return None
    if headers.get("retry-after", "").isdecimal():
        return int(headers["retry-after"])
    if headers.get("x-ratelimit-remaining") == "0" and headers.get("x-ratelimit-reset", "").isdecimal():
        return max(int(headers["x-ratelimit-reset"]) - time.time(), 1)
    return 60 if response["status"] == 429 or "rate limit" in str(response["body"]) else None
