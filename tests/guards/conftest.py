"""Two agents in one checkout, each in a host of its own."""

import pytest


@pytest.fixture
def backend(shop, plugin):
    return plugin().open("backend")


@pytest.fixture
def frontend(shop, plugin):
    return plugin().open("frontend")
