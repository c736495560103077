"""A roster holds only the states that every release accepts, and no activity."""

from tenfour.core.agents import identity, sessions
from tenfour.core.agents.activity import ToolUse
from tests.rig.recording import listed, recorder_of


def test_an_agent_at_a_prompt_crosses_as_working(mesh, trio):
    ann, ben, _ = trio
    recorder_of(ben).ask(ToolUse("edit", "plans.md", "plans.md"))
    assert ben.me().state == "needs_you"
    mesh.clock.now += 61
    mesh.settle()
    seen = listed(ann, ben.address)
    assert (seen.state, seen.activity) == ("working", "")


def test_an_active_shell_agent_crosses_as_idle(mesh, trio):
    ann, ben, _ = trio
    with ben.machine.write() as tx:
        sessions.delete(tx, ben._caller.session_id)
        sessions.record_visit(tx, identity.find(tx, "ben"), sessions.Location("shell", ""))
    assert ben.me().state == "active"
    mesh.clock.now += 61
    mesh.settle()
    seen = listed(ann, ben.address)
    assert (seen.state, seen.host) == ("idle", "shell")
