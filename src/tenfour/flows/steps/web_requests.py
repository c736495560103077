"""The steps that call the web: `http.request`, `web.search` and `github.fetch_issue`."""

import json
import re
import time
from contextlib import suppress
from itertools import count
from typing import Any, TypedDict

import httpx2

from tenfour import structs
from tenfour.config import limits
from tenfour.errors import Invalid, NotFound, TenfourError
from tenfour.flows import values
from tenfour.flows.step_registry import step
from tenfour.flows.steps.step_context import StepContext

SILENCE_SECONDS = 60
GITHUB_LONGEST_WAIT = 90
GITHUB_MAX_WAITS = 3


class HttpResponse(TypedDict):
    status: int
    headers: dict[str, str]
    body: Any


class SearchHit(TypedDict):
    title: str
    url: str
    snippet: str


def fetch(
    context: StepContext, method: str, url: str, query: dict[str, Any] | None = None, **options: Any
) -> HttpResponse:
    data = bytearray()
    try:
        address = httpx2.URL(url).copy_merge_params(query) if query else url
        with httpx2.stream(method, address, timeout=SILENCE_SECONDS, **options) as response:
            for chunk in response.iter_bytes():
                context.raise_if_stopped()
                data += chunk
                if len(data) > limits.OUTPUT_BYTES:
                    raise values.too_large("The response")
    except (httpx2.HTTPError, httpx2.InvalidURL, UnicodeError) as error:
        raise TenfourError(
            f"{method} {url} failed: {error or type(error).__name__}. Check the request."
        ) from None
    body: Any = _decoded(data, response.encoding or "utf-8")
    if "json" in response.headers.get("content-type", ""):
        with suppress(ValueError):
            body = json.loads(data)
    # A cookie is a credential that nobody named, so it could not be hidden.
    headers = {name: value for name, value in response.headers.items() if name != "set-cookie"}
    return HttpResponse(status=response.status_code, headers=headers, body=body)


def _decoded(data: bytearray, encoding: str) -> str:
    """Decode a body, and keep the bytes that are not text, as `shell` does."""
    try:
        return data.decode(encoding, "surrogateescape")
    except (UnicodeError, LookupError):
        return data.decode("utf-8", "surrogateescape")


def require_success(context: StepContext, response: HttpResponse, who: str, advice: str = "") -> None:
    if not 200 <= response["status"] < 300:
        context.details.update(response)
        said = structs.as_text(context.secrets.mask(response["body"]))[:300]
        raise TenfourError(f"{who} answered {response['status']}: {said} {advice}".strip())


@step("http.request")
def request(
    context: StepContext,
    url: str,
    method: str = "GET",
    query: dict[str, Any] | None = None,
    headers: dict[str, Any] | None = None,
    json: Any = None,
    body: str | None = None,
    check: bool = True,
) -> HttpResponse:
    """Make one request, and follow no redirect. With `check`, any status outside 2xx fails the step."""
    if json is not None and body is not None:
        raise Invalid("Give `json` or `body`, not both.")
    texts = {name: structs.as_text(value) for name, value in (headers or {}).items()}
    content = None if body is None else values.as_bytes(body, "The body")
    response = fetch(context, method.upper(), url, query, headers=texts, json=json, content=content)
    if check:
        require_success(context, response, url)
    return response


@step("web.search")
def search(context: StepContext, query: str, limit: int = 10) -> list[SearchHit]:
    """Search with the SearXNG server that the setting `search.url` names."""
    if not (url := context.setting("search.url")):
        raise Invalid("web.search needs a SearXNG server. Set search.url in the home's config.toml.")
    address = f"{url.rstrip('/').removesuffix('/search')}/search"
    response = fetch(context, "GET", address, {"q": query, "format": "json"})
    advice = "Check search.url, and that json is among search.formats in the server's settings.yml."
    require_success(context, response, "SearXNG", advice)
    if not isinstance(response["body"], dict) or "results" not in response["body"]:
        raise TenfourError(f"The answer holds no search results. {advice}")
    if failed := response["body"].get("unresponsive_engines"):
        context.details["unresponsive_engines"] = failed
        if not response["body"]["results"]:  # With engines missing, no results does not mean no matches.
            engines = ", ".join(_engine_failure(each) for each in failed)
            raise TenfourError(
                f"SearXNG found nothing, and these engines did not respond: {engines}. "
                "Try again later, or switch on other engines in the server's settings.yml."
            )
    return [
        SearchHit(title=hit.get("title") or "", url=hit.get("url") or "", snippet=hit.get("content") or "")
        for hit in response["body"]["results"][: max(limit, 0)]
    ]


def _engine_failure(failure: Any) -> str:
    match failure:
        case [engine, reason]:
            return f"{engine} ({reason})"
        case _:
            return structs.as_text(failure)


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
    issue, comments, size = _github_get(context, url)["body"], list[Comment](), 0
    for page in count(1):
        response = _github_get(context, f"{url}/comments", {"per_page": 100, "page": page})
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
