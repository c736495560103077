import threading

import pytest

from tenfour.daemon.supervisor import Supervisor


def test_it_closes_after_a_signal_has_cut_the_start_of_a_job_short(monkeypatch):
    def interrupted(_):
        raise KeyboardInterrupt

    supervisor = Supervisor(print)
    with monkeypatch.context() as patch:
        patch.setattr(threading.Thread, "start", interrupted)
        with pytest.raises(KeyboardInterrupt):
            supervisor.start("job", print)
    supervisor.close(1)
    assert supervisor.uninterrupted() == []
