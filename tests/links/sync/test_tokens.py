"""Other machines trust this one as a whole, so a token writes to them only once it is allowed."""

import pytest

import tenfour
from tenfour.rpc.token_dispatcher import Dispatcher

from ..simulated_network import bodies


@pytest.fixture
def owner(trio):
    return trio[0].machine.agent()


@pytest.fixture
def caller(trio, closing):
    """Gives the function by which a token calls a server on ann's machine."""
    home = trio[0].machine.home
    dispatcher = closing.enter_context(Dispatcher(home, home, {}))

    def caller(token):
        connection = closing.enter_context(dispatcher.connection(dispatcher.grant_of(token.token)))
        return lambda method, **params: connection.call(method, params)

    return caller


def test_a_token_writes_to_another_machine_only_once_it_is_allowed(mesh, trio, owner, caller):
    _, ben, _ = trio
    call = caller(token := owner.token_create("ci", channels=["ops"]))
    call("join", channel="ops")
    task = ben.ask("ops", "Ready?", wait=False)
    mesh.settle()
    for method, params in [
        ("send", {"to": "ops"}),
        ("ask", {"to": ben.address}),
        ("answer", {"id": task.id}),
    ]:
        with pytest.raises(tenfour.Refused, match="token allow"):
            call(method, text="run this", **params)
    owner.token_allow(token.id)
    call("send", to="ops", text="allowed")
    mesh.settle()
    assert bodies(ben.read()) == ["allowed"]


def test_a_token_knows_nothing_of_a_linked_channel_that_it_does_not_name(trio, owner, caller):
    _, ben, _ = trio
    call = caller(owner.token_create("ann", allow=True))
    assert [agent.name for agent in call("who") if agent.machine] == []
    assert call("status").links == []
    with pytest.raises(tenfour.NotFound):
        call("send", to=ben.address, text="hello")
