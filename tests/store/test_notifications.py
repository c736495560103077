import os

from tenfour.store.notifications import Notifier


def test_a_notification_reaches_every_listener_of_its_topic_and_no_other(tmp_path):
    notifier = Notifier(tmp_path)
    with notifier.listening("a") as one, notifier.listening("a") as two, notifier.listening("b") as other:
        notifier.notify({"a"})
        assert [one.wait(0), two.wait(0), other.wait(0), one.wait(0)] == [True, True, False, False]
    notifier.close()


def test_notifying_removes_a_listener_whose_process_died(run, tmp_path):
    (folder := tmp_path / "bells").mkdir()
    dying = (
        "import os, pathlib, sys, tenfour.system as s\n"
        "listener = s.Listener(pathlib.Path(sys.argv[1])); os._exit(0)"
    )
    assert run.script(dying, folder / "a.dead").wait() == 0
    assert os.listdir(folder) == ["a.dead"]
    Notifier(folder).notify({"a"})
    assert os.listdir(folder) == []
