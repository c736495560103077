import json
from importlib.resources import files

import pytest
from playwright.sync_api import Locator

from tests.rig.browser import PATIENCE_MS, chromium
from tests.rig.needs import need_offline, need_program
from tests.rig.waiting import eventually

# The page's own listener has been added by then, so this one hears what became of each click.
REPORT_IGNORED_CLICKS = """addEventListener("DOMContentLoaded", () => addEventListener(
  "click", (event) => event.cancelBubble && console.debug("ignored click"), { capture: true }
));"""
MOST_CLICKS = 5


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    """For one module at a time: Playwright's event loop would be in the way of other tests."""
    need_offline()
    with chromium(need_program("chromium"), tmp_path_factory.mktemp("browser")) as started:
        yield started


@pytest.fixture
def settle_ms():
    """How long a new button ignores clicks. Only the tests of that need to wait as long as a user does."""
    return 50


def shorten_settling(context, milliseconds):
    source = (files("tenfour.web") / "page/clicks.js").read_text(encoding="utf-8")
    before, found, after = source.partition("const SETTLE_MS = 700;")
    assert found
    body = f"{before}const SETTLE_MS = {milliseconds};{after}"
    context.route("**/clicks.js", lambda route: route.fulfill(body=body, content_type="text/javascript"))


def repeat_ignored_clicks(context, monkeypatch):
    """Click again when the page says that it was changing, as a user would.

    Playwright waits for a button to be enabled, but the page may change again before the click lands.
    """
    ignored, click_once = [], Locator.click
    context.add_init_script(REPORT_IGNORED_CLICKS)
    context.on("console", lambda said: said.text == "ignored click" and ignored.append(said))

    def click(locator, **options):
        for _ in range(MOST_CLICKS):
            locator.page.evaluate("0")  # So that the report of an earlier click has arrived.
            ignored.clear()
            click_once(locator, **options)
            if not ignored:
                return
        pytest.fail(f"The page ignored {MOST_CLICKS} clicks on {locator}.")

    monkeypatch.setattr(Locator, "click", click)


@pytest.fixture
def page(browser, settle_ms, monkeypatch):
    """A test fails if the page throws, breaks its content policy or asks another machine for anything."""
    faults = []
    with browser.new_context() as context:
        context.set_default_timeout(PATIENCE_MS)
        if settle_ms:
            shorten_settling(context, settle_ms)
        repeat_ignored_clicks(context, monkeypatch)
        opened = context.new_page()
        opened.on("pageerror", faults.append)
        opened.on("console", lambda said: "Content Security Policy" in said.text and faults.append(said.text))
        opened.on("request", lambda asked: "//127.0.0.1:" in asked.url or faults.append(asked.url))
        yield opened
    assert not faults


@pytest.fixture
def serve(run):
    """Starts `tenfour web`, and gives its process and the address that it printed."""

    def serve(*words, port=0, **env):
        process = run.start("web", "--json", "--no-open", "--port", str(port), *words, **env)
        return process, json.loads(process.stdout.readline())["url"]

    return serve


@pytest.fixture
def visit(page, serve):
    """Opens the control room at a view."""

    def visit(view, **env):
        page.goto(f"{serve(**env)[1]}#/{view}")
        return page

    return visit


@pytest.fixture
def hold_call(page):
    """Holds back the page's next call of a method. Gives a function that waits for it and returns it."""

    def hold_call(method):
        held = []

        def hold(route):
            if route.request.post_data_json["method"] == method and not held:
                held.append(route)
            else:
                route.fallback()

        def has_come():
            page.evaluate("0")  # Playwright runs handlers only during one of its own calls.
            return held

        page.route("**/rpc", hold)
        return lambda: eventually(has_come)[0]

    return hold_call
