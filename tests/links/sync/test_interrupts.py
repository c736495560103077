"""An agent on another machine cannot be stopped, and nothing makes the user's words its own user's."""

import pytest

from tenfour import Refused


def test_an_interrupt_crosses_a_link_only_as_a_peers_message(mesh, trio):
    ann, ben, _ = trio
    ann._caller = ann._caller._replace(is_typed=True)
    with pytest.raises(Refused, match="cannot be stopped"):
        ann.interrupt(ben.address)
    assert ann.interrupt(ben.address, "Stop.").how == "message_only"
    mesh.settle()
    assert [(each.body, each.from_user) for each in ben.read()] == [("Stop.", False)]
