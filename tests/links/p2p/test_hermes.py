import pytest

from tests.hosts.helpers import answering, name
from tests.links.p2p.helpers import SECRET, address
from tests.rig.hermes import Hermes
from tests.rig.model import call, say

pytestmark = pytest.mark.slow


def test_a_session_asks_one_on_another_machine_and_gets_the_answer(lab, relay, new_model, closing):
    def session(agent):
        machine = lab.machine(f"{agent}-box", lab.nat(), relays=[relay])
        hermes = closing.enter_context(Hermes(machine.user))
        machine("setup", "hermes")
        with machine.inside():
            model = new_model()
            window = name(hermes.cli(model, **machine.variables), agent)
        machine("--as", agent, "join", "ops", "-s", SECRET)
        return machine, model, window

    (front, front_model, frontend), (back, back_model, _) = session("frontend"), session("backend")
    backend = address(front, "backend")
    # These sessions skip Hermes's approvals, so a machine's mail is held until the user allows it.
    front("pairing", "allow", backend.partition("@")[2])
    back("pairing", "allow", address(back, "frontend").partition("@")[2])

    question = "Is the migration complete?"
    front_model.on("ask backend", call("peer_list_agents"))
    front_model.on(backend, call("peer_request", target=backend, message=question))
    back_model.on(question, answering("Yes, all 14 tables."))
    front_model.on("Yes, all 14 tables.", say("backend says that it is done"))
    frontend.type("ask backend about the migration")

    assert "frontend@frontend-box" in back_model.saw(question).latest
    front_model.saw(f"{backend}: Yes, all 14 tables.")
    frontend.shows("backend says that it is done")
    assert front.json("status")["counts"]["requests"] == {"completed": 1}
