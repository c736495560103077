import json

import pytest

from tests.rig.browser import PATIENCE_MS, chromium
from tests.rig.needs import need_offline, need_program
from tests.rig.waiting import eventually


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    """For one module at a time: Playwright's event loop would be in the way of other tests."""
    need_offline()
    with chromium(need_program("chromium"), tmp_path_factory.mktemp("browser")) as started:
        yield started


@pytest.fixture
def page(browser):
    """A test fails if the page throws, breaks its content policy or asks another machine for anything."""
    faults = []
    with browser.new_context() as context:
        context.set_default_timeout(PATIENCE_MS)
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
