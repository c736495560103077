from contextlib import contextmanager

import pytest

import tenfour
from tenfour.hosts import host as hosts
from tenfour.hosts.bridge import Bridge, Report


@pytest.mark.parametrize("chat", [None, "irc:#team"])
def test_a_session_is_never_listed_before_it_is_known_where_and_how_it_is(chat, person, user, closing):
    bridge = Bridge(hosts.load("hermes"), "token", lambda slot: None, lambda slot, words: None)
    closing.callback(bridge.close)
    report = Report("one", str(user), working=True, chat=chat, wanted="backend")
    if chat:
        with pytest.raises(tenfour.Refused):
            bridge.report("window", report)
        person.chat_add("backend", chat)
    write, listed = bridge.hub.write, set()

    @contextmanager
    def write_and_look(**options):
        with write(**options) as tx:
            yield tx
        listed.update((a.host, a.folder, a.state) for a in person.who() if a.name == "backend")

    bridge.hub.write = write_and_look
    bridge.report("window", report)
    assert listed == {("hermes", str(user), "working")}
