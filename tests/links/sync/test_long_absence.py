"""What one machine owes another outlasts any time offline, and any volume that is posted meanwhile."""

import pytest

from tenfour.links.sync import entry_log, replica

from ..simulated_network import SECRET, bodies, receipt_states

pytestmark = pytest.mark.slow

DAY = 86_400
SMALL_STORE = "[retention]\nmegabytes = 1"


@pytest.fixture
def trio(mesh):
    machines = [mesh.machine(SMALL_STORE) for _ in range(3)]
    agents = [machine.join(name) for machine, name in zip(machines, ("ann", "ben", "cat"), strict=True)]
    mesh.connect(*machines).settle()
    for agent, machine in zip(agents, machines, strict=True):
        agent.machine, agent.address = machine, f"{agent.me().name}@{machine.label}"
    return agents


def let_pass(mesh, seconds, *agents):
    """Those agents' machines go on running, and prune."""
    mesh.clock.now += seconds
    for agent in agents:
        agent.machine.flush()
    mesh.settle()


def a_month_passes(mesh, poster, other):
    let_pass(mesh, 31 * DAY, poster, other)


def much_is_posted(mesh, poster, other):
    for _ in range(6):
        poster.send("ops", "x" * 200_000)
    mesh.settle()
    other.read()
    let_pass(mesh, replica.PRUNE_SECONDS, poster, other)


absences = pytest.mark.parametrize("meanwhile", [a_month_passes, much_is_posted])


def answers(agent):
    return [message.body for message in agent.read() if message.kind == "answer"]


def entries_for(machine, reader):
    return [each for each in machine.log_entries(own=False) if each.toward == reader.key]


@absences
@pytest.mark.parametrize("is_task", [False, True])
def test_an_answer_waits_for_an_asker_that_is_offline(mesh, trio, meanwhile, is_task):
    ann, ben, cat = trio
    asked = ann.ask("ops" if is_task else ben.address, "well?", wait=False)
    ann.machine.flush()
    ben.machine.receive([each.data for each in ann.machine.log_entries()])
    mesh.isolate(ann.machine)
    ben.read(), ben.answer(asked.id, "yes")
    mesh.settle()
    meanwhile(mesh, ben, cat)
    mesh.connect(*mesh.machines).settle()
    assert answers(ann) == ["yes"]
    assert [each.show(asked.id).state for each in (ann, ben)] == ["completed"] * 2
    assert receipt_states(ann, asked)["ben"] == "delivered"


@absences
def test_a_carrier_keeps_an_answer_whose_sender_has_gone(mesh, trio, meanwhile):
    ann, ben, cat = trio
    asked = ann.ask(ben.address, "well?", wait=False)
    mesh.settle()
    mesh.isolate(ann.machine)
    ben.answer(asked.id, "yes")
    mesh.settle()
    meanwhile(mesh, ben, cat)
    mesh.connect(ann.machine, cat.machine).isolate(ben.machine)
    mesh.settle()
    assert answers(ann) == ["yes"]


@pytest.mark.parametrize("is_task", [False, True])
def test_a_responder_that_was_offline_learns_that_its_answer_was_granted(mesh, trio, is_task):
    ann, ben, cat = trio
    asked = ann.ask("ops" if is_task else ben.address, "well?", wait=False)
    mesh.settle()
    ben.read(), cat.read(), mesh.settle()
    mesh.isolate(ben.machine)
    ben.answer(asked.id, "yes")
    ann.machine.receive([each.data for each in ben.machine.log_entries()])
    mesh.settle()
    assert answers(ann) == ["yes"]
    ann.send("ann", "newer")
    a_month_passes(mesh, ann, cat)
    assert ann.history(search="well?") == []
    mesh.connect(*mesh.machines).settle()
    done = ben.show(asked.id)
    assert (done.state, done.answer, done.notes) == ("completed", "yes", [])


@pytest.mark.parametrize(("has_read", "state"), [(False, "completed"), (True, "expired")])
def test_a_task_that_ended_while_a_member_was_offline_does_not_stay_open_there(mesh, trio, has_read, state):
    """Once every member has read it, the asker's machine deletes it in time, and knows only that it ended."""
    ann, ben, cat = trio
    task = ann.ask("ops", "build it", wait=False)
    mesh.settle()
    if has_read:
        cat.read(), mesh.settle()
    mesh.isolate(cat.machine)
    ben.read(), ben.answer(task.id, "built")
    mesh.settle()
    a_month_passes(mesh, ann, ben)
    mesh.connect(*mesh.machines).settle()
    assert cat.show(task.id).state == state


def test_a_task_that_nobody_has_taken_reaches_a_member_that_was_offline(mesh, trio):
    ann, ben, cat = trio
    mesh.isolate(cat.machine)
    task = ann.ask("ops", "build it", wait=False)
    mesh.settle()
    ben.answer(task.id, state="refused")
    a_month_passes(mesh, ann, ben)
    mesh.connect(*mesh.machines).settle()
    assert (bodies(cat.read()), bodies(ben.read())) == (["build it"], ["build it"])
    cat.answer(task.id, "built")
    mesh.settle()
    assert answers(ann) == ["built"]


@pytest.mark.parametrize("is_post", [False, True])
def test_a_receipt_waits_for_a_sender_that_is_offline_and_the_mail_comes_once(mesh, trio, is_post):
    ann, ben, cat = trio
    mesh.isolate(ann.machine)
    sent = ann.send("ops" if is_post else ben.address, "hello")
    ben.machine.receive([each.data for each in ann.machine.log_entries()])
    assert bodies(ben.read()) == ["hello"]
    ben.send("ben", "newer"), ben.read(), mesh.settle()
    a_month_passes(mesh, ben, cat)
    mesh.connect(*mesh.machines).settle()
    assert (receipt_states(ann, sent)["ben"], ben.read()) == ("delivered", [])


def test_what_was_acknowledged_is_pruned_by_its_sender_and_its_carriers(mesh, trio):
    ann, ben, cat = trio
    mesh.isolate(ben.machine)
    ann.send(ben.address, "hello")
    mesh.settle()
    [mail_payload] = entries_for(ann.machine, ben.machine)
    a_month_passes(mesh, ann, cat)
    assert [entries_for(each.machine, ben.machine) for each in (ann, cat)] == [[mail_payload]] * 2
    mesh.connect(*mesh.machines).settle()
    for _ in range(2):
        let_pass(mesh, replica.PRUNE_SECONDS, *trio)
    assert not any(mail_payload in entries_for(each.machine, ben.machine) for each in (ann, cat))
    written = [len(each.machine.log_entries()) for each in trio]
    let_pass(mesh, replica.PRUNE_SECONDS, *trio)
    assert [len(each.machine.log_entries()) for each in trio] == written


def test_an_answer_that_an_earlier_version_pruned_is_sent_again(mesh, trio):
    ann, ben, _ = trio
    asked = ann.ask(ben.address, "well?", wait=False)
    mesh.settle()
    mesh.isolate(ben.machine)
    ben.answer(asked.id, "yes")
    ben.machine.flush()
    with ben.machine.write() as tx:
        entry_log.delete(
            tx, tx.column("SELECT position FROM entries JOIN streams ON id = stream_id WHERE toward NOT NULL")
        )
    mesh.connect(*mesh.machines).settle()
    assert (answers(ann), ben.show(asked.id).state) == (["yes"], "completed")


def test_a_flood_in_one_channel_does_not_prune_the_posts_that_wait_in_another(mesh, trio):
    ann, ben, cat = trio
    ann.machine.join("ann", "quiet"), ben.machine.join("ben", "quiet")
    mesh.settle()
    mesh.isolate(ann.machine)
    ben.send("quiet", "for when you are back")
    mesh.settle()
    much_is_posted(mesh, ben, cat)
    mesh.connect(*mesh.machines).settle()
    assert bodies(ann.read("#quiet")) == ["for when you are back"]


def test_a_machine_that_floods_is_refused_and_costs_local_agents_nothing(mesh, trio):
    ann, ben, _ = trio
    local = ann.machine.agent("local")
    first = local.send("ann", "deploy" * 1_000, key="once")
    ann.read()
    for _ in range(10):
        last = ben.send("ops", "x" * 200_000)
        mesh.drain()
    mesh.settle()
    assert receipt_states(ben, last)["ann"] == "refused"
    assert "size limit" in ben.show(last.id).receipts[0].detail
    assert any("inbox of ann is full" in each for each in bodies(ann.machine.agent().read()))
    assert local.send("ann", "deploy" * 1_000, key="once").id == first.id
    assert receipt_states(local, local.send("ann", "still here")) == {"ann": "queued"}


def test_giving_a_channel_another_secret_ends_the_requests_that_waited_on_it(mesh, trio, monkeypatch):
    monkeypatch.setattr("tenfour.links.linking.ensure_running", lambda _: None)  # The test carries the bytes.
    ann, ben, _ = trio
    asked, given = ann.ask(ben.address, "well?", wait=False), ben.ask(ann.address, "and?", wait=False)
    mesh.settle()
    ann.read(), ann.leave("ops")
    ann.create("ops", secret=SECRET[::-1])
    assert [ann.show(each.id).state for each in (asked, given)] == ["refused", "cancelled"]
