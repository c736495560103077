import pytest

from tests.rig.drivers import DRIVERS


@pytest.fixture
def set_up(user, shop, run, closing):
    """Makes a real host's home, and runs `tenfour setup` for it. Its windows open in a git checkout."""

    def set_up(name, config=None):
        driver = DRIVERS[name]
        host = closing.enter_context(driver(user, cwd=shop, config=config or driver.CONFIG))
        host.name = name
        run("setup", name)
        return host

    return set_up


@pytest.fixture(params=[name for name, driver in DRIVERS.items() if driver.IN_EVERY_TEST])
def host(request, set_up):
    """Each host that runs in every test. The mark `every_host` adds the others."""
    return set_up(request.param)
