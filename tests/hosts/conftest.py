import pytest

from tests.rig.claude import Claude
from tests.rig.codex import Codex
from tests.rig.hermes import EAGER_COMPRESSION, Hermes
from tests.rig.pi import Pi

HOSTS = {"hermes": Hermes, "claude": Claude, "codex": Codex, "pi": Pi}


@pytest.fixture
def set_up(user, shop, run, closing):
    """Makes a real host's home, and runs `tenfour setup` for it. Its windows open in a git checkout."""

    def set_up(name, config=None):
        config = config or (EAGER_COMPRESSION if name == "hermes" else None)
        host = closing.enter_context(HOSTS[name](user, cwd=shop, config=config))
        host.name = name
        run("setup", name)
        return host

    return set_up


@pytest.fixture(params=HOSTS)
def host(request, set_up):
    return set_up(request.param)
