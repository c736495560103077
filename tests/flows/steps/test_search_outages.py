"""`web.search` tells a search that found nothing from one that could not be made."""

import pytest

from tests.rig.web import Answer

from ..helpers import step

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
