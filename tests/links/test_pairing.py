import re

import pytest

from tenfour import Invalid, Refused
from tenfour.api.connection import OPERATIONS
from tenfour.errors import NotFound
from tenfour.links import pairing

from .simulated_network import bodies, receipt_states


@pytest.fixture
def owner(mesh):
    machine = mesh.machine()
    machine.ann, machine.user = machine.join("ann", created=True), machine.agent()
    machine.user.pairing_require("ops")
    return machine


def newcomer(mesh, *others, name="ben"):
    machine = mesh.machine()
    machine.member = machine.join(name)
    for other in others:
        mesh.connect(machine, other)
    mesh.settle()
    return machine


def code_of(machine):
    found = re.search(r"approve (\w+)`", machine.note())
    return found and found[1]


def test_the_owner_is_told_of_a_newcomer_but_never_its_code(mesh, owner):
    new = mesh.machine()
    new.join("ben")
    mesh.connect(new, owner).settle()
    code = code_of(new)
    assert re.fullmatch("[A-HJ-NP-Z2-9]{8}", code)
    [notice] = bodies(owner.user.read())
    assert new.label in notice
    assert code not in notice + repr(owner.user.pairing_list())
    assert [each.label for each in owner.user.pairing_list() if each.pending] == [new.label]


def test_a_newcomer_gets_nothing_and_gives_nothing_until_its_code_is_approved(mesh, owner):
    owner.ann.send("ops", "from inside")
    new = mesh.machine()
    ben = new.join("ben")
    ben.send("ops", "from outside")
    mesh.connect(new, owner).settle()
    assert (ben.read(), owner.ann.read(), owner.ann.channels("ops")[0].members) == ([], [], ["ann"])
    assert "until this one is approved" in ben.send("ops", "waiting").notes[0]
    code = code_of(new)
    assert owner.user.pairing_approve(f" {code[:4]}-{code[4:]}\n".lower()).channels == ["#ops"]
    mesh.settle()
    assert (bodies(ben.read()), bodies(owner.ann.read()), new.note()) == (
        ["from inside"],
        ["from outside", "waiting"],
        "",
    )
    with pytest.raises(NotFound):
        owner.user.pairing_approve(code)


def test_members_follow_the_owners_word(mesh, owner):
    member = newcomer(mesh, owner)
    owner.user.pairing_approve(code_of(member))
    new = newcomer(mesh, member, name="cat")
    member.member.send("ops", "hello")
    mesh.settle()
    assert (new.member.read(), code_of(new)) == ([], None)
    assert f"Waiting for a code from {owner.label}" in new.note()
    mesh.connect(new, owner).settle()
    with pytest.raises(NotFound):
        member.agent().pairing_approve(code_of(new))
    owner.user.pairing_approve(code_of(new))
    mesh.isolate(new)
    mesh.connect(new, member).settle()
    assert bodies(new.member.read()) == ["hello"]


def test_a_machine_gets_one_code_in_ten_minutes_and_each_lasts_an_hour(mesh, owner):
    new = newcomer(mesh, owner)

    def code_after(seconds):
        mesh.clock.now += seconds
        new.restart()
        mesh.connect(new, owner).settle()
        return code_of(new)

    first = code_of(new)
    assert code_after(550) == first
    second = code_after(50)
    assert len({first, second, code_after(3_000)}) == 3
    with pytest.raises(NotFound):
        owner.user.pairing_approve(first)
    assert owner.user.pairing_approve(second).key == new.key
    assert owner.query("SELECT code FROM codes") == []


def test_at_most_three_machines_wait(mesh, owner):
    waiting = [newcomer(mesh, owner) for _ in range(4)]
    assert [bool(code_of(each)) for each in waiting] == [True, True, True, False]
    owner.user.pairing_approve(code_of(waiting[0]))
    mesh.settle()
    assert code_of(waiting[3])


def test_five_wrong_codes_lock_approval_for_an_hour(mesh, owner):
    new = newcomer(mesh, owner)
    for _ in range(pairing.MAX_WRONG_CODES):
        with pytest.raises(NotFound):
            owner.user.pairing_approve("AAAAAAAA")
    mesh.clock.now += 3_000
    with pytest.raises(Refused, match="locked"):
        owner.user.pairing_approve(code_of(new))
    mesh.clock.now += 601
    mesh.settle()
    assert owner.user.pairing_approve(code_of(new)).key == new.key
    with pytest.raises(Invalid, match="8 characters"):
        owner.user.pairing_approve("short")


def test_a_machine_on_the_allowlist_needs_no_code(mesh):
    new = mesh.machine()
    owner = mesh.machine(f'[pairing]\nallowlist = ["{new.key.upper()}"]')
    ann, ben = owner.join("ann", created=True), new.join("ben")
    owner.agent().pairing_require("ops")
    ann.send("ops", "welcome")
    mesh.connect(new, owner).settle()
    assert bodies(ben.read()) == ["welcome"]


def test_a_revoked_machine_reads_nothing_further_and_is_not_heard(mesh, trio):
    ann, ben, cat = trio
    user = ann.machine.agent()
    with pytest.raises(Refused, match="Only the owner"):
        ben.machine.agent().pairing_revoke(cat.machine.label)
    mesh.isolate(cat.machine)
    stranded = ann.send(cat.address, "never arrives")
    assert user.pairing_revoke(cat.machine.label).revoked == ["#ops"]
    mesh.settle()
    ann.send("ops", "after, from the owner"), ben.send("ops", "after, from a member")
    cat.send("ops", "still here?")
    mesh.connect(*mesh.machines).settle()
    assert (bodies(ann.read()), bodies(ben.read())) == (["after, from a member"], ["after, from the owner"])
    assert (receipt_states(ann, stranded), cat.read()) == ({"cat": "unreachable"}, [])
    assert cat.address not in ben.channels("ops")[0].members
    assert "was revoked" in cat.machine.note()
    # Not even with every entry in its hands, as a broker would hand them over.
    cat.machine.receive([each.data for each in ben.machine.log_entries(own=False)])
    assert not [each for each in bodies(cat.history("ops")) if each.startswith("after")]
    ben.machine.receive([each.data for each in cat.machine.log_entries()])
    assert ben.read() == []


def test_no_request_is_left_waiting_on_a_revoked_machine(mesh, trio):
    ann, ben, cat = trio
    direct, task = (ben.ask(to, "build it", wait=False).id for to in (cat.address, "ops"))
    theirs = cat.ask(ben.address, "run this", wait=False).id
    mesh.settle()
    cat.answer(task, state="accepted")
    mesh.settle()
    ann.machine.agent().pairing_revoke(cat.machine.label)
    mesh.settle()
    assert [ben.show(each).state for each in (direct, task)] == ["refused", "queued"]
    assert theirs not in [each.id for each in ben.read()]
    ann.answer(task, "built")
    mesh.settle()
    assert ben.show(task).answer == "built"


def test_a_revoked_machine_may_ask_again_once_allowed(mesh, trio):
    ann, _, cat = trio
    user = ann.machine.agent()
    user.pairing_revoke(cat.machine.label, channel="ops")
    mesh.settle()
    user.pairing_allow(cat.machine.label)
    mesh.settle()
    user.pairing_approve(code_of(cat.machine))
    mesh.settle()
    assert cat.address in ann.channels("ops")[0].members
    assert ann.address in cat.channels("ops")[0].members


def test_a_newcomer_that_was_told_the_owner_believes_no_other(mesh, owner):
    impostor, new = mesh.machine(), mesh.machine()
    impostor.join("ann", created=True)
    impostor.agent().pairing_require("ops")
    new.join("ben", owner=owner.key)
    mesh.connect(new, impostor).settle()
    assert (code_of(new), new.drops()["not from the owner"] > 0) == (None, True)


def test_pairing_works_through_a_carrier_of_entries_alone(mesh, owner):
    new = mesh.machine()
    ben = new.join("ben")
    owner.ann.send("ops", "from inside")

    def swap():
        for _ in range(2):
            mesh.clock.now += 1
            new.receive([each.data for each in owner.log_entries()])
            owner.receive([each.data for each in new.log_entries()])

    swap()
    assert ben.read() == []
    mesh.clock.now += pairing.CODE_SECONDS
    swap()
    owner.user.pairing_approve(code_of(new))
    swap()
    assert bodies(ben.read()) == ["from inside"]
    assert f"ben@{new.label}" in owner.ann.channels("ops")[0].members


def test_the_list_prints_this_machine_and_its_key(run):
    assert re.search(r"\(this machine\)\n  key [0-9a-f]{64}", run("pairing", "list").stdout)


def test_the_commands_are_for_the_user_only():
    assert {each.kind for name, each in OPERATIONS.items() if name.startswith("pairing_")} == {"user"}


def test_restoring_the_owner_undoes_no_revocation(mesh, trio, tmp_path):
    ann, ben, cat = trio
    ann.machine.agent().pairing_require("ops")
    mesh.settle()
    ann.machine.back_up(tmp_path / "copy")
    ann.machine.agent().pairing_revoke(cat.machine.label)
    mesh.connect(*mesh.machines).settle()
    ann.machine.restore(tmp_path / "copy")
    newcomer(mesh, ann.machine)  # Its code makes the owner issue a member list, from what it knew before.
    mesh.connect(*mesh.machines).settle()
    ann.machine.agent("ann").send("ops", "after")
    mesh.settle()
    assert (bodies(ben.read()), cat.read()) == (["after"], [])
