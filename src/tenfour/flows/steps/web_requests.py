"""The steps that call the web: `http.request` and `web.search`."""

import json
from contextlib import suppress
from typing import Any, TypedDict

import httpx2

from tenfour import structs
from tenfour.config import limits
from tenfour.errors import Invalid, TenfourError
from tenfour.flows import values
from tenfour.flows.step_registry import step
from tenfour.flows.steps.step_context import StepContext

SILENCE_SECONDS = 60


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
    """Make one request, and follow no redirect. With `check`, any status outside 2xx fails the step.

    Values in `query` and `json` are encoded for you. In the `url`, use the filter `urlencode`.
    """
    if json is not None and body is not None:
        raise Invalid("Give `json` or `body`, not both.")
    texts = {name: structs.as_text(value) for name, value in (headers or {}).items()}
    content = None if body is None else values.as_bytes(body, "The body")
    response = fetch(context, method.upper(), url, query, headers=texts, json=json, content=content)
    if check:
        require_success(context, response, url)
    return response


@step("web.search")
def search(
    context: StepContext, query: str, limit: int = 10, max_results: int | None = None
) -> list[SearchHit]:
    """Search with the SearXNG server in `search.url`, for up to `max_results` hits, or else `limit`.

    The server must have its JSON format switched on. Each hit has a `title`, `url` and `snippet`, and
    `steps.ID.output.snippets` lists their texts.
    """
    most = int(limit if max_results is None else max_results)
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
        for hit in response["body"]["results"][: max(most, 0)]
    ]


def _engine_failure(failure: Any) -> str:
    match failure:
        case [engine, reason]:
            return f"{engine} ({reason})"
        case _:
            return structs.as_text(failure)
