"""The loop breaker sees a loop of bots that crosses machines."""

import threading

from tenfour.core.actions.bots import BotInbox
from tenfour.core.mail import wakes
from tests.rig.waiting import eventually


def test_two_bots_on_different_machines_are_stopped(mesh, trio, monkeypatch):
    ann, ben, _ = trio
    ann.send(ben.address, "start")
    for bot in [ben, ann] * (ben.machine.hub.settings["wake.limit"] + 2):
        mesh.settle()
        message, chain = BotInbox(bot._caller).next_message(None)
        monkeypatch.setenv(wakes.CHAIN_VARIABLE, chain)
        bot.send(message.sender, "again")
    mesh.settle()

    person = ben.machine.agent()
    waiting = threading.Thread(target=BotInbox(ben._caller).next_message, args=[None], daemon=True)
    waiting.start()
    assert eventually(lambda: person.status().stopped_loops)
    assert len(ben.read(peek=True)) == 1
    person.resume()
    waiting.join()
    assert ben.read() == []
