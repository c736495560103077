import pytest

from tests.flows.conftest import flow, settings  # noqa: F401
from tests.rig.command import Command
from tests.rig.nats import Broker
from tests.rig.web import Web


@pytest.fixture
def broker(tmp_path, closing):
    return closing.enter_context(Broker(tmp_path / "broker"))


@pytest.fixture
def machine(tmp_path, closing):
    """Gives the command of another home, which shares the test's current folder, and so its flows."""
    return lambda name: closing.enter_context(Command(tmp_path / name))


@pytest.fixture
def web(closing):
    return closing.enter_context(Web())


@pytest.fixture(autouse=True)
def end_orphaned_steps(user):
    yield
    (user / "gate").touch()
