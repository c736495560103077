from contextlib import contextmanager

import pytest

import tenfour
from tenfour.hosts import registry
from tenfour.hosts.sessions.host_sessions import SessionManager, SlotReport


@pytest.mark.parametrize("chat", [None, "irc:#team"])
def test_a_session_is_never_listed_before_it_is_known_where_and_how_it_is(chat, person, user, closing):
    manager = SessionManager(registry.load("hermes"), "token", lambda slot: None, lambda slot, words: None)
    closing.callback(manager.close)
    report = SlotReport("one", str(user), working=True, chat=chat, wanted="backend")
    if chat:
        with pytest.raises(tenfour.Refused):
            manager.report("window", report)
        person.chat_add("backend", chat)
    write, listed = manager.hub.write, set()

    @contextmanager
    def write_and_look(**options):
        with write(**options) as tx:
            yield tx
        listed.update((a.host, a.folder, a.state) for a in person.who() if a.name == "backend")

    manager.hub.write = write_and_look
    manager.report("window", report)
    assert listed == {("hermes", str(user), "working")}
