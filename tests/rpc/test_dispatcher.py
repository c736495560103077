from concurrent.futures import ThreadPoolExecutor

import pytest

import tenfour
from tenfour.core.tokens import Grant
from tenfour.rpc.token_dispatcher import Dispatcher
from tests.rig.waiting import eventually

from .helpers import gated


def test_a_stopping_server_never_says_that_nothing_was_done_when_it_was(home, user, alice):
    """A hand-off takes `Busy` as leave to drive the run again."""

    def act_as_it_stops(caller, params):
        dispatcher.disconnect_all()
        return "done"

    dispatcher = Dispatcher(home, user, {}, methods={"act": act_as_it_stops})
    with dispatcher, dispatcher.connection(Grant("api")) as connection, ThreadPoolExecutor() as pool:
        waiting = pool.submit(connection.call, "ask", {"to": "alice", "text": "hi"})
        eventually(lambda: alice.read(peek=True))
        assert connection.call("act", {}) == "done"
        assert not isinstance(waiting.exception(60), tenfour.Busy)
        with pytest.raises(tenfour.Busy):
            connection.call("send", {"to": "alice", "text": "too late"})
    assert [message.body for message in alice.read()] == ["hi"]


def test_a_wait_for_a_run_that_is_ended_does_not_call_the_run_interrupted(home, user, flow):
    with (
        Dispatcher(home, user, {}, flows=[flow(gated("work"))]) as dispatcher,
        dispatcher.connection(Grant("api", ("*",))) as connection,
    ):
        connection.end()
        with pytest.raises(tenfour.TimedOut, match="goes on") as caught:
            connection.call("run", {"flow": "test"})
        assert connection.call("replay_inspect", {"run": caught.value.details["id"]}).state == "running"
