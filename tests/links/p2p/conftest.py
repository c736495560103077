import pytest

from tests.rig.lab import SYSTEM_PATH, Lab
from tests.rig.needs import need_namespaces


@pytest.fixture
def lab(tmp_path, closing):
    need_namespaces(SYSTEM_PATH)
    return closing.enter_context(Lab(tmp_path))


@pytest.fixture
def relay(lab):
    return lab.relay()
