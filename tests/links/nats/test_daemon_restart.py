"""A linked machine does not go deaf when its background process is killed."""

import pytest

from tests.rig import background
from tests.rig.waiting import eventually

pytestmark = [pytest.mark.slow, pytest.mark.timeout(120)]


def test_a_running_watch_hears_mail_that_is_sent_after_the_kill(fleet, run):
    ann, ben = fleet.join("ann", "ben")
    watch = run.start("watch", ann.address, "--as", "ben", TENFOUR_HOME=str(ben.home))
    ann.send(ben.address, "before")
    assert "before" in watch.stdout.readline()
    eventually(lambda: not ben.read(peek=True))
    [process] = background.running_under(ben.home)
    process.kill()
    ann.send(ben.address, "after")
    assert any("after" in line for line in watch.stdout)
