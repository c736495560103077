import pytest

from tests.rig.hermes import Hermes


@pytest.fixture
def install(user, run, closing):
    """Makes a Hermes home with the given settings, and sets Tenfour up in it."""

    def install(**options):
        hermes = closing.enter_context(Hermes(user, **options))
        run("setup", "hermes")
        return hermes

    return install


@pytest.fixture
def hermes(install):
    return install()
