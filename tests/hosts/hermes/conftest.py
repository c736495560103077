import pytest

from tests.rig.hermes import Hermes
from tests.rig.model import Model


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


@pytest.fixture
def new_model(closing):
    return lambda: closing.enter_context(Model())


@pytest.fixture
def model(new_model):
    return new_model()
