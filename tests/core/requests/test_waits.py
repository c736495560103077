import json
from concurrent.futures import ThreadPoolExecutor

import pytest

import tenfour
from tenfour.core.hub import Interrupt
from tests.rig.waiting import eventually

pytestmark = pytest.mark.usefixtures("shop")


@pytest.fixture
def block(run, connect):
    """Starts a command that blocks, and returns once the graph holds its wait."""
    observer = connect("observer")

    def block(name, *words):
        process = run.start("--as", name, *words, "--json")

        def is_waiting():
            with observer._hub.read() as tx:
                return tx.value(
                    "SELECT 1 FROM waits JOIN agents ON agents.id = agent_id WHERE name = ?", name
                )

        eventually(is_waiting)
        return process

    return block


def test_two_askers_are_a_cycle_and_the_second_is_handed_the_question(run, block, alice, bob):
    asking = block("alice", "ask", "bob", "which port?")
    failed = run.json("--as", "bob", "ask", "alice", "which host?", status=3)
    assert (failed["error"]["code"], failed["cycle"]) == ("deadlock", ["bob", "alice"])
    assert "alice: which port?" in failed["error"]["message"]
    assert bob.read() == []
    bob.answer(failed["question"]["id"], "8080")
    assert json.load(asking.stdout)["answer"] == "8080"
    assert [message.body for message in alice.read()] == ["which host?"]


def test_two_holders_are_a_cycle(block, alice, bob):
    alice.reserve("src"), bob.reserve("docs")
    waiting = block("alice", "reserve", "docs", "--wait")
    with pytest.raises(
        tenfour.Deadlock, match="bob waits for files held by alice; alice waits for files held by bob"
    ):
        bob.reserve("src", wait=True)
    bob.release()
    assert waiting.wait() == 0


@pytest.mark.parametrize("last", range(3))
def test_three_agents_mixing_requests_and_reservations_are_a_cycle(run, block, alice, bob, carol, last):
    carol.reserve("src")
    ring = [
        ("alice", "ask", "bob", "ready?"),
        ("bob", "reserve", "src/db.py", "--wait"),
        ("carol", "ask", "alice", "done?"),
    ]
    closer, *others = ring[last:] + ring[:last]
    waiting = [block(*each) for each in others]
    assert run.json("--as", *closer, status=3)["cycle"] == [closer[0], *(each[0] for each in others)]
    assert [process.poll() for process in waiting] == [None, None]


def test_a_task_deadlocks_only_when_no_member_could_take_it(block, alice, bob, carol):
    for member in (alice, bob, carol):
        member.join("team")
    block("bob", "ask", "alice", "first")
    with pytest.raises(tenfour.TimedOut):
        alice.ask("team", "carol still can", timeout=0)
    block("carol", "ask", "bob", "second")
    with pytest.raises(tenfour.Deadlock):
        alice.ask("team", "nobody can")


def test_a_dead_waiter_and_a_request_that_blocks_nobody_close_no_cycle(block, alice, bob):
    asking = block("alice", "ask", "bob", "ready?")
    asking.kill(), asking.wait()
    with pytest.raises(tenfour.TimedOut):
        bob.ask("alice", "ready?", timeout=0)


def test_a_models_deadlock_hands_over_the_question_inside_an_envelope(block, plugin, alice):
    window = plugin().open("backend")
    block("alice", "ask", "backend", "which port?")
    result = window.tool("peer_request", target="alice", message="which host?", wait=100)
    assert result.index("deadlock") < result.index("<tenfour") < result.index("which port?")
    assert "which port?" not in window.turn()


def test_queueing_behind_an_idle_holder_that_waits_for_your_answer_is_a_cycle(plugin, bob):
    window = plugin().open("backend")
    window.tool("peer_reserve", paths=["src"])
    window.tool("peer_request", target="bob", message="which port?")
    with pytest.raises(tenfour.TimedOut):  # Mail would wake it, so this is no cycle.
        bob.ask("backend", "for what?", timeout=0)
    with pytest.raises(tenfour.Deadlock, match="which port"):
        bob.reserve("src/db.py", wait=True)


def test_a_silent_owner_is_marked_nudged_once_and_reported_but_keeps_its_work(alice, bob, advance):
    task = alice.ask("bob", "migrate", wait=False)
    bob.answer(bob.read()[0].id, state="accepted")
    advance(800)
    bob.answer(task.id, "half way", state="in_progress")
    advance(800)
    assert not bob.me().stuck
    advance(101)
    assert [agent.name for agent in alice.who() if agent.stuck] == ["bob"]
    assert "silent for 15 min" in alice.read()[-1].body
    assert task.id in bob.read()[0].body

    bob.send("alice", "still here")
    assert not bob.me().stuck
    advance(901)
    assert bob.me().stuck
    assert bob.read() == []
    assert bob.answer(task.id, "done").attempt == 1
    assert not bob.me().stuck


def test_whoever_queues_for_a_silent_holder_is_told(alice, bob, advance):
    alice.reserve("src")
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(bob.reserve, "src", timeout=100)
        eventually(lambda: len(alice.reservations()) == 2)
        advance(901)
        assert "alice, whom you wait on" in bob.read()[0].body
        alice.release()
        waiting.result()


def test_a_dead_owners_task_goes_back_and_its_old_attempt_is_refused(alice, bob, plugin):
    window = plugin().open("backend", conversation="c")
    window.command("peer-group", "join team"), bob.join("team")
    task = alice.ask("team", "migrate", wait=False)
    window.tool("peer_request", action="accept", id=task.id)
    window.plugin.kill()
    assert alice.show(task.id).state == "queued"
    assert "no owner again" in bob.read()[-1].body

    resumed = plugin().open(conversation="c")
    assert "taken back" in resumed.turn()
    with pytest.raises(Exception, match="taken back"):
        resumed.tool("peer_request", action="complete", id=task.id, message="stale")
    assert bob.answer(task.id, "done").attempt == 2


def test_a_script_that_closes_its_connection_keeps_its_task(alice, bob, connect):
    bob.join("team")
    task = alice.ask("team", "migrate", wait=False)
    bob.answer(task.id, state="accepted")
    bob.close()
    assert connect("bob").answer(task.id, "done").attempt == 1


def test_the_user_reassigns_and_the_old_owner_is_refused(alice, bob, carol, person):
    task = alice.ask("bob", "migrate", wait=False)
    bob.answer(task.id, state="accepted")
    assert person.reassign(task.id, "carol").state == "queued"
    for state in ("completed", "accepted"):
        with pytest.raises(tenfour.Refused):
            bob.answer(task.id, "stale", state=state)
    person.reassign(task.id, "bob"), person.reassign(task.id, "carol")
    assert carol.answer(carol.read()[0].id, "done").attempt == 2
    assert alice.read()[-1].body == "done"


def test_a_wait_that_is_interrupted_before_it_sleeps_still_counts_as_a_wait(alice):
    waited = []
    (interrupt := Interrupt(lambda: waited.append(True))).set()
    assert alice._hub.wait("topic", lambda _: None, None, interrupt) is None
    assert waited == [True]
