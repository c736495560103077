"""Which listeners a notification wakes."""

from contextlib import closing

from tenfour.store.notifications import Notifier


def test_a_topic_with_a_dot_in_it_is_one_topic(tmp_path):
    with closing(Notifier(tmp_path)) as notifier, notifier.listening("stuck.agent") as listener:
        notifier.notify({"stuck"})
        assert not listener.wait(0)
        notifier.notify({"stuck.agent"})
        assert listener.wait(60)
