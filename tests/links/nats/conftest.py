import pytest

from tests.rig.fleet import Fleet
from tests.rig.nats import Broker


@pytest.fixture
def broker(tmp_path, closing):
    return closing.enter_context(Broker(tmp_path / "broker"))


@pytest.fixture
def fleet(tmp_path, broker, closing):
    return closing.enter_context(Fleet(tmp_path, broker.url))
