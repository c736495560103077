"""Two agents in one checkout: each in a host of its own, or both in this process."""

import pytest

import tenfour
from tenfour.guards.observing import observer, recent_writes


@pytest.fixture
def backend(shop, plugin):
    return plugin().open("backend")


@pytest.fixture
def frontend(shop, plugin):
    return plugin().open("frontend")


@pytest.fixture(params=["small", "large"])
def agents(request, shop, closing, monkeypatch):
    monkeypatch.setattr(observer, "SEARCH_DELAY_SECONDS", 3_600)
    if request.param == "large":
        monkeypatch.setattr(recent_writes, "LARGE_CHECKOUT", 1)
    return [closing.enter_context(tenfour.connect(name)) for name in ("owner", "other")]


@pytest.fixture
def callers(agents):
    return [agent._caller.with_session() for agent in agents]
