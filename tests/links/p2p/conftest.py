import sys

import pytest

from tests.rig.lab import SYSTEM_PATH, Lab
from tests.rig.needs import need_namespaces

# libtorrent has no wheel for later Pythons.
collect_ignore = ["test_dht.py"] if sys.version_info >= (3, 14) else []


@pytest.fixture
def lab(tmp_path, closing):
    need_namespaces(SYSTEM_PATH)
    return closing.enter_context(Lab(tmp_path))


@pytest.fixture
def relay(lab):
    return lab.relay()
