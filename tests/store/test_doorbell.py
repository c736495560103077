import os

from tenfour.store.doorbell import Doorbell


def test_a_ring_reaches_every_listener_of_its_topic_and_no_other(tmp_path):
    doorbell = Doorbell(tmp_path)
    with doorbell.listening("a") as one, doorbell.listening("a") as two, doorbell.listening("b") as other:
        doorbell.ring({"a"})
        assert [one.wait(0), two.wait(0), other.wait(0), one.wait(0)] == [True, True, False, False]
    doorbell.close()


def test_ringing_removes_a_dead_waiters_bell(tmp_path):
    os.mkfifo(tmp_path / "a.dead")
    Doorbell(tmp_path).ring({"a"})
    assert not (tmp_path / "a.dead").exists()
