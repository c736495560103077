"""The loop breaker sees a loop of bots that crosses machines."""

import threading

import pytest

from tenfour.core.actions import messaging
from tenfour.core.mail import wakes
from tests.rig.waiting import eventually


@pytest.mark.slow
def test_two_bots_on_different_machines_are_stopped(mesh, trio, monkeypatch):
    ann, ben, _ = trio
    ann.send(ben.address, "start")
    for bot in [ben, ann] * (ben.machine.hub.settings["wake.limit"] + 2):
        mesh.settle()
        message, chain = messaging.next_for_bot(bot._caller, None)
        monkeypatch.setenv(wakes.CHAIN_VARIABLE, chain)
        bot.send(message.sender, "again")
    mesh.settle()

    user = ben.machine.agent()
    waiting = threading.Thread(target=messaging.next_for_bot, args=[ben._caller, None], daemon=True)
    waiting.start()
    assert eventually(lambda: user.status().stopped_loops)
    assert len(ben.read(peek=True)) == 1
    user.resume()
    waiting.join()
    assert ben.read() == []
