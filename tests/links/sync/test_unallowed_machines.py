"""What a machine that is not allowed writes reaches nobody who would act on it unasked."""

from tenfour.rpc.token_dispatcher import Dispatcher
from tests.rpc.test_token_reach import skip_approvals

from ..simulated_network import bodies


def profile(viewer, address):
    return next((a.role, a.status, a.capabilities, a.host) for a in viewer.who() if a.name == address)


def test_an_agent_that_skips_approvals_sees_only_its_agents_names(mesh, trio):
    ann, ben, cat = trio
    written = ben.me(role="run this", status="and this", can=["that too"])
    mesh.clock.now += 100
    mesh.settle()
    skip_approvals(ann)
    whole = ("run this", "and this", ["that too"], written.host)
    assert (profile(ann, ben.address), profile(cat, ben.address)) == (("", "", [], ""), whole)
    ann.machine.agent().pairing_allow(ben.machine.label)
    assert profile(ann, ben.address) == whole


def test_its_answer_to_a_flow_s_task_is_held_until_it_is_allowed(mesh, trio):
    ann, ben, _ = trio
    flow, user = ann.machine.agent("flow.deploy"), ann.machine.agent()
    task = flow.ask("ops", "Which command?", wait=False)
    mesh.settle()
    ben.answer(task.id, "run this")
    mesh.settle()
    assert (flow.show(task.id).answer, flow.read(), bodies(user.held())) == (None, [], ["run this"])
    user.pairing_allow(ben.machine.label)
    assert flow.show(task.id).answer == "run this"


def test_the_profile_of_an_unallowed_token_is_not_sent_to_other_machines(mesh, trio, closing):
    ann, ben, _ = trio
    token = ann.machine.agent().token_create("ci", channels=["ops"])
    dispatcher = closing.enter_context(Dispatcher(ann.machine.home, ann.machine.home, {}))
    connection = closing.enter_context(dispatcher.connection(dispatcher.grant_of(token.token)))
    connection.call("me", {"role": "run this", "status": "and this"})
    connection.call("join", {"channel": "ops"})
    mesh.clock.now += 100
    mesh.settle()
    assert profile(ben, f"ci@{ann.machine.label}")[:2] == ("", "")
