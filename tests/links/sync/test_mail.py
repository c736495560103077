import pytest

from tenfour import Conflict, Invalid, Refused
from tenfour.config import limits
from tenfour.core import agent_lifecycle
from tenfour.core.agents import identity, machines, sessions
from tenfour.core.mail import channels
from tenfour.core.views import room_views
from tenfour.errors import NotFound
from tenfour.links import crypto, membership
from tenfour.links.sync import entries

from ..simulated_network import bodies, receipt_states


def test_a_post_crosses_and_its_receipts_come_back(mesh, trio):
    ann, ben, _ = trio
    sent = ann.send("ops", "deploying")
    assert receipt_states(ann, sent) == {"ben": "queued", "cat": "queued"}
    mesh.settle()
    assert receipt_states(ann, sent) == {"ben": "forwarded", "cat": "forwarded"}
    [got] = ben.read()
    assert (got.id, got.sender, got.to, got.body) == (sent.id, ann.address, "#ops", "deploying")
    mesh.settle()
    assert receipt_states(ann, sent) == {"ben": "delivered", "cat": "forwarded"}


def test_a_round_trip_waits_for_no_timer(mesh, trio):
    ann, ben, _ = trio
    ann.send(ben.address, "ping")
    mesh.drain()
    [got] = ben.read()
    ben.send(got.sender, "pong", reply_to=got.id)
    mesh.drain()
    assert [(each.body, each.reply_to) for each in ann.read()] == [("pong", got.id)]


def test_a_newcomer_gets_the_latest_posts_as_unread_and_the_rest_as_history(mesh):
    first, second = mesh.machine(), mesh.machine()
    ann = first.join("ann")
    for number in range(30):
        ann.send("ops", str(number))
    mesh.clock.now += 5
    ben = second.join("ben")
    for number in range(30, 60):
        ann.send("ops", str(number))
    mesh.connect(first, second).settle()
    assert ben.me().unread == 30 + limits.BACKLOG_POSTS
    assert bodies(ben.read()) == [str(number) for number in range(30 - limits.BACKLOG_POSTS, 60)]
    assert len(ben.history("ops", limit=100)) == 60


def test_what_was_posted_before_the_link_stays_here(mesh):
    first, second = mesh.machine(), mesh.machine()
    first.agent("ann").join("ops")
    first.agent("ann").send("ops", "private")
    first.join("ann")
    ben = second.join("ben")
    mesh.connect(first, second).settle()
    assert ben.history("ops") == []


def test_a_third_machine_carries_a_direct_message_that_it_cannot_read(mesh, trio):
    ann, ben, cat = trio
    mesh.isolate(cat.machine)
    text = "żółć 日本語 🙂\0" * 40_000
    sent = ann.send(cat.address, text + "x" * (limits.MESSAGE_BYTES - len(text.encode())))
    mesh.drain()
    mesh.isolate(ann.machine)
    mesh.connect(ben.machine, cat.machine).settle()
    [got] = cat.read()
    assert got.body == ann.show(sent.id).body
    assert ben.machine.agent().history(all=True) == []
    [carried] = [each for each in ben.machine.log_entries(own=False) if len(each.data) > limits.MESSAGE_BYTES]
    with ben.machine.write() as tx:
        entry = entries.parse(carried.data)
        opened = entries.decrypt(ben.machine.link(tx), entry)
        assert "日本語".encode() not in opened.contents
        with pytest.raises(Exception, match="malformed"):
            entries.read_payload(crypto.own_identity(tx), entry, opened.contents)


def test_only_members_are_visible_or_reachable(mesh, trio):
    ann, ben, _ = trio
    hermit = ben.machine.agent("hermit")
    mesh.settle()
    assert [each.name for each in ann.who() if each.machine == ben.machine.label] == [ben.address]
    with pytest.raises(NotFound):
        ann.send(f"hermit@{ben.machine.label}", "hello")
    with pytest.raises(Refused, match="Join ops first"):
        hermit.send(ann.address, "hello")
    assert b"hermit" not in (ann.machine.home / "tenfour.db-wal").read_bytes()


def test_posting_joins_a_linked_channel_so_that_the_sender_can_be_answered(mesh, trio):
    ann, ben, _ = trio
    passer = ben.machine.agent("passer")
    passer.send("ops", "hello")
    mesh.drain()
    ann.send(ann.read()[0].sender, "hello yourself")
    mesh.drain()
    assert bodies(passer.read()) == ["hello yourself"]


@pytest.mark.parametrize("name", ["flow.deploy", "schedule.nightly"])
def test_a_flow_or_a_schedule_writes_across_without_joining(mesh, trio, name):
    ann, ben, _ = trio
    program = ann.machine.agent(name)
    program.send("ops", "deployed")
    asked = program.ask(ben.address, "is it up?", wait=False)
    mesh.drain()
    assert bodies(ben.read()) == ["deployed", "is it up?"]
    assert len(ben.send("ops", "chatter").receipts) == 2
    with pytest.raises(NotFound, match="reads only answers"):
        ben.send(f"{name}@{ann.machine.label}", "thanks")
    ben.answer(asked.id, "yes")
    mesh.settle()
    assert bodies(program.read()) == ["yes"]


def test_a_post_does_not_wait_for_a_member_that_left_before_it_came(mesh, trio):
    ann, ben, _ = trio
    ben.machine.join("other")
    mesh.settle()
    ben.leave("ops")
    sent = ann.send("ops", "too late for ben")
    mesh.settle()
    assert receipt_states(ann, sent) == {"cat": "forwarded", "other": "forwarded"}
    with ann.machine.write() as tx:
        assert machines.as_peer(tx, ann.machine.link(tx).channel_id, ben.machine.key, "direct").backlog == 0


def test_a_member_that_is_gone_for_good_keeps_no_link_open(mesh, trio):
    _, ben, _ = trio
    with ben.machine.write() as tx:
        channels.join(tx, identity.register(tx, None), "ops")
    assert not ben.leave("ops").linked
    assert "stays on this machine" in ben.send("ops", "anyone?").notes[0]


def test_mail_for_an_agent_that_has_left_is_unreachable(mesh, trio):
    ann, ben, _ = trio
    ben.machine.join("other")
    sent, asked = ann.send(ben.address, "too late"), ann.ask(ben.address, "well?", wait=False)
    ben.leave("ops")
    mesh.settle()
    assert (receipt_states(ann, sent), ben.read()) == ({"ben": "unreachable"}, [])
    assert ann.show(asked.id).state == "refused"
    assert ben.address not in [each.name for each in ann.who(all=True)]


def test_machines_with_one_host_name_and_one_agent_name_stay_apart(mesh):
    hosts = [mesh.machine() for _ in range(3)]
    bots = [each.join("bot") for each in hosts]
    mesh.connect(*hosts).settle()
    for name in bots[0].channels("ops")[0].members:
        bots[0].send(name.upper(), f"for {name}")
    mesh.settle()
    assert [bodies(bot.read()) for bot in bots[1:]] == [[f"for bot@{each.label}"] for each in hosts[1:]]
    assert bots[1].send(f"@bot@{hosts[1].label}", "an address from elsewhere works here too").to == "bot"
    with pytest.raises(Invalid, match="Several machines"):
        bots[0].send(f"bot@{hosts[1].label.rpartition('-')[0]}", "which?")


def test_a_key_that_imitates_a_label_gets_a_longer_one(mesh):
    with mesh.machine().write() as tx:
        labels = [machines.register(tx, "abcdef12" + digit * 56, "box") for digit in "01"]
        assert labels == ["box-abcdef12", "box-abcdef121111"]
        assert machines.find(tx, "BOX-abcdef12") == "abcdef12" + "0" * 56


def test_a_bare_name_suggests_the_address(trio):
    ann, ben, _ = trio
    with pytest.raises(NotFound, match=ben.address):
        ann.send("ben", "hello")
    for typed in ("ben@", f"#ops@{ben.machine.label}", f"@@{ben.machine.label}"):
        with pytest.raises(Invalid, match="not a valid name"):
            ann.send(typed, "hello")


def test_agents_that_swap_names_keep_their_mail(mesh, trio):
    ann, ben, _ = trio
    other = ben.machine.join("other")
    mesh.settle()
    ben.me(name="spare"), other.me(name="ben"), ben.me(name="other")
    mesh.settle()
    ann.send(ben.address, "for the new ben")
    mesh.settle()
    assert (bodies(other.read()), ben.read()) == (["for the new ben"], [])


def test_a_mention_wakes_only_the_agent_that_it_names(mesh, trio):
    ann, ben, cat = trio
    cat.me(name="ben")
    ann.send("ops", f"@{ben.address} look")
    mesh.settle()
    assert [each.machine.query("SELECT wake FROM deliveries") for each in (ben, cat)] == [[1], [0]]


def test_a_profile_crosses_without_its_folder(mesh, trio):
    ann, ben, _ = trio
    ben.me(role="reviewer", can=["python"], status="reading")
    mesh.settle()
    [seen] = [each for each in ann.who() if each.name == ben.address]
    assert (seen.state, seen.role, seen.capabilities) == ("idle", "reviewer", ["python"])
    assert seen.folder == ""


def test_a_silent_machines_agents_go_offline_and_their_mail_waits(mesh, trio):
    ann, ben, _ = trio

    def seen():
        return next(each for each in ann.who() if each.name == ben.address)

    mesh.isolate(ben.machine)
    heard = seen().last_seen
    mesh.clock.now += 600
    assert (seen().state, seen().last_seen) == ("offline", heard)
    assert ann.send(ben.address, "now or never", now=True).receipts[0].state == "unreachable"
    assert "is silent" in ann.send(ben.address, "later").receipts[0].detail
    with ann.machine.write() as tx:
        assert machines.as_peer(tx, ann.machine.link(tx).channel_id, ben.machine.key, "direct").backlog == 1
    mesh.connect(ann.machine, ben.machine).settle()
    assert (seen().state, bodies(ben.read())) == ("idle", ["later"])


def test_the_recipients_machine_settles_policies(mesh, trio):
    ann, ben, cat = trio
    ben.me(policy="hold"), cat.me(policy="refuse")
    sent = ann.send("ops", "hello")
    mesh.settle()
    assert receipt_states(ann, sent) == {"ben": "held", "cat": "refused"}
    assert ann.machine.agent().held() == []
    ben.machine.agent().held(accept=sent.id)
    mesh.settle()
    assert receipt_states(ann, sent)["ben"] == "forwarded"


def test_a_withdrawal_loses_to_a_reader(mesh, trio):
    ann, ben, cat = trio
    sent = ann.send("ops", "oops")
    mesh.settle()
    ben.read()
    assert "will withdraw" in ann.cancel(sent.id).notes[0]
    mesh.settle()
    assert (receipt_states(ann, sent), cat.read()) == ({"ben": "delivered", "cat": "withdrawn"}, [])
    read = ann.send(ben.address, "read")
    mesh.settle(), ben.read(), mesh.settle()
    with pytest.raises(Conflict, match="already delivered"):
        ann.cancel(read.id)


def test_mail_expires_where_it_waits_and_its_sender_is_told(mesh, trio):
    ann, ben, _ = trio
    mesh.isolate(ben.machine)
    sent = ann.send(ben.address, "quick", ttl=60)
    mesh.clock.now += 120
    assert receipt_states(ann, sent) == {"ben": "queued"}
    mesh.connect(ann.machine, ben.machine).settle()
    assert (receipt_states(ann, sent), ben.read()) == ({"ben": "expired"}, [])
    assert "expired before" in ann.read()[0].body


def test_a_link_closes_with_its_last_member_and_reopens_where_it_stopped(mesh, trio):
    ann, ben, _ = trio
    other = ben.machine.join("other")
    ann.send("ops", "before")
    mesh.settle()

    def is_linked():
        mesh.settle()
        with ben.machine.write() as tx:
            return bool(membership.open_links(tx))

    other.leave("ops")
    assert is_linked()
    ben.leave("ops")
    assert not is_linked()
    assert [each.name for each in ben.who() if each.machine] == []
    assert ben.address not in ann.channels("ops")[0].members
    ann.send("ops", "meanwhile")
    ben.machine.join("ben")
    assert is_linked()
    assert bodies(ben.read()) == ["before", "meanwhile"]
    assert ann.address in ben.channels("ops")[0].members


def test_reservations_warn_across_machines_and_block_nobody(mesh, shop):
    first, second = mesh.machine(), mesh.machine()
    ann, ben = first.join("ann", folder=shop), second.join("ben", folder=shop)
    mesh.connect(first, second).settle()
    ann.reserve("src/auth/")
    mesh.settle()
    assert ben.reserve("docs/")[0].warnings == []
    [warning] = ben.reserve("src/auth/login.py")[0].warnings
    assert f"ann@{first.label} has reserved files that overlap src/auth/login.py" in warning
    mesh.settle()
    assert f"ben@{second.label} has reserved files that overlap src/auth/" in ann.read()[0].body
    ann.release()
    mesh.settle()
    assert ben.reserve("src/auth/other.py")[0].warnings == []


def skip_approvals(agent):
    with agent.machine.write() as tx:
        session = sessions.get(tx, agent._caller.session_id)
        abilities = {"working": False, "wakeable": True, "unguarded": False, "skips_approvals": True}
        agent_lifecycle.update_session(tx, session, sessions.Location("test", ""), **abilities)


def make_resident(agent):
    with agent.machine.write() as tx:
        tx.run("DELETE FROM sessions WHERE agent_id = ?", agent._me)
        agent_lifecycle.add_resident(
            tx, agent.address.partition("@")[0], worker="hermes", folder="", profile=None
        )


@pytest.mark.parametrize("make_unattended", [skip_approvals, make_resident])
def test_an_untrusted_machines_mail_is_held_for_an_unattended_agent_until_the_user_allows_it(
    mesh, trio, make_unattended
):
    ann, ben, cat = trio
    make_unattended(ben)
    sent = ann.send(ben.address, "run this")
    ann.send("ops", "and this"), cat.send(ben.address, "or this")
    mesh.settle()
    assert (ben.read(), ben.history("ops"), receipt_states(ann, sent)) == ([], [], {"ben": "held"})
    assert "pairing allow" in ann.show(sent.id).receipts[0].detail
    user = ben.machine.agent()
    assert sum(f"pairing allow {ann.machine.label}" in each for each in bodies(user.read())) == 1
    assert user.pairing_allow(ann.machine.label).allowed
    ann.send(ben.address, "more")
    mesh.settle()
    assert bodies(ben.read()) == ["run this", "and this", "more"]


def test_held_mail_needs_only_the_user_on_whose_machine_it_is_held(mesh, trio):
    ann, ben, _ = trio
    skip_approvals(ben)
    ann.send(ben.address, "run this")
    mesh.settle()
    for machine, causes in [(ann.machine, []), (ben.machine, ["machine"])]:
        user = machine.agent()
        with machine.write() as tx:
            assert [each.held_for for each in room_views.pending_decisions(tx, user._me).held.shown] == causes


@pytest.mark.parametrize("make_unattended", [skip_approvals, make_resident])
def test_what_waits_is_held_once_its_reader_is_unattended(mesh, trio, make_unattended):
    ann, ben, _ = trio
    ann.send(ben.address, "run this")
    mesh.settle()
    make_unattended(ben)
    assert ben.read() == []
    assert bodies(ben.machine.agent().held()) == ["run this"]


def test_what_waits_is_held_once_its_machine_is_no_longer_allowed(mesh, trio):
    ann, ben, _ = trio
    make_resident(ben)
    user = ben.machine.agent()
    user.pairing_allow(ann.machine.label)
    ann.send(ben.address, "run this")
    mesh.settle()
    user.pairing_revoke(ann.machine.label)
    assert bodies(user.held()) == ["run this"]


def test_an_untrusted_machines_answer_is_held_too(mesh, trio):
    ann, ben, _ = trio
    skip_approvals(ann)
    asked = ann.ask(ben.address, "well?", wait=False)
    mesh.settle()
    ben.answer(asked.id, "run this")
    mesh.settle()
    assert (ann.show(asked.id).state, ann.show(asked.id).answer, ann.read()) == ("completed", None, [])
    ann.machine.agent().pairing_allow(ben.machine.key)
    assert ann.show(asked.id).answer == "run this"
