import pytest

from tenfour.core import agent_lifecycle, maintenance
from tenfour.core.agents import identity
from tests.rig.waiting import eventually

MONTHS = 90 * 86_400


def test_old_finished_mail_goes_and_unread_mail_and_open_work_stay(alice, bob, carol, connect, advance):
    alice.send("bob", "finished")
    task = alice.ask("bob", "open", wait=False)
    bob.read()
    alice.send("bob", "unread")
    carol.me(policy="hold")
    alice.send("carol", "held")
    advance(MONTHS)
    alice.send("bob", "recent")
    person = connect()
    assert [message.body for message in person.history(all=True)] == ["open", "unread", "held", "recent"]
    assert [event.action for event in person.feed(kind="message")] == ["wrote to bob"]
    assert bob.answer(task.id, "at last").state == "completed"


def test_a_wall_of_old_unread_mail_does_not_shield_what_is_behind_it(alice, bob, carol, advance, monkeypatch):
    monkeypatch.setattr(maintenance, "BATCH", 5)
    for _ in range(12):
        alice.send("carol", "unread")
    alice.send("bob", "finished")
    bob.read()
    advance(MONTHS)
    monkeypatch.setattr(maintenance, "PRUNE_MESSAGES", 1)
    for _ in range(3):
        alice.send("bob", "new")
    assert alice.history(search="finished") == []
    assert len(carol.read()) == 12


@pytest.mark.slow
def test_the_store_stays_within_its_size(connect, home, monkeypatch):
    monkeypatch.setenv("TENFOUR_RETENTION_MEGABYTES", "2")
    alice, bob, carol = map(connect, ("alice", "bob", "carol"))
    alice.send("carol", "unread")
    for number in range(100):
        alice.send("bob", f"{number} " + "x" * 200_000)
        bob.read()
    assert (home / "tenfour.db").stat().st_size < 3 << 20
    assert bob.history(limit=1)[0].body.startswith("99 ")
    assert [message.body for message in carol.read()] == ["unread"]


def test_what_dead_processes_left_is_cleared_away(plugin, connect, home, advance):
    host = plugin()
    host.open()
    eventually(lambda: list(home.glob("bells/[!.]*")))  # Another thread makes the session's listener.
    host.kill()
    advance(MONTHS)
    with connect("alice")._hub.read() as tx:
        assert sorted(tx.column("SELECT name FROM agents")) == ["alice", "owner"]
    assert list((home / "bells").iterdir()) == []
    assert len(list((home / "lives").iterdir())) == 1


def test_a_store_that_is_never_idle_and_never_opened_anew_still_drops_old_runs(
    alice, user, advance, monkeypatch
):
    (user / "one.yaml").write_text(
        "{name: one, version: 1.0.0, steps: [{id: a, uses: shell, with: {run: [git, version]}}]}"
    )
    monkeypatch.setattr(maintenance, "PRUNE_MESSAGES", 1)
    alice.run("one.yaml")
    advance(MONTHS)
    alice.send("alice", "busy")
    assert alice.replay_list() == []


@pytest.mark.parametrize("config", ["[retention]\ndays = 365\n", "[retention]\nda"])
def test_a_process_that_outlives_its_settings_does_not_prune_by_them(alice, home, advance, config):
    alice.send("alice", "finished")
    alice.read()
    (home / "config.toml").write_text(config)
    advance(MONTHS)
    alice.send("alice", "long enough to set off pruning".ljust(maintenance.PRUNE_BYTES + 1))
    assert alice.history()[0].body == "finished"


def test_events_that_a_wrong_clock_stamped_do_not_make_the_feed_grow(connect, advance, monkeypatch):
    monkeypatch.setenv("TENFOUR_RETENTION_MEGABYTES", "1")
    monkeypatch.setattr(maintenance, "BYTES_PER_EVENT", 1 << 17)
    monkeypatch.setattr(maintenance, "PRUNE_MESSAGES", 1)
    advance(MONTHS)
    alice = connect("alice")
    advance(-MONTHS)
    for _ in range(30):
        alice.send("alice", "again")
    assert len(alice.feed()) == 9


@pytest.mark.parametrize("was_seen", [True, False])
def test_nameless_agents_are_forgotten_once_they_are_old(alice, bob, advance, was_seen):
    def nameless():
        with alice._hub.write() as tx:
            maintenance.prune_old_records(tx, alice._hub.settings)
            return tx.value("SELECT count(*) FROM agents WHERE NOT named")

    with alice._hub.write() as tx:
        for _ in range(30):
            agent_id = identity.register(tx, None)
            if was_seen:
                identity.mark_seen(tx, agent_id)
    assert nameless() == 30
    advance(MONTHS)
    assert nameless() == 0


def test_old_conversations_are_forgotten_apart_from_open_ones_and_each_agents_latest(alice, advance):
    hub = alice._hub

    def converse(conversation, name, *, ends=True):
        with hub.write() as tx:
            session = agent_lifecycle.begin_session(tx, hub.process_token(), conversation, wanted=name)
            if ends:
                agent_lifecycle.end_session(tx, session)
        advance(60)

    for conversation in ("old", "resumed", "latest"):
        converse(conversation, "bob")
    for conversation in ("carol's old", "carol's latest"):
        converse(conversation, "carol")
    converse("open", "dave", ends=False)
    advance(MONTHS)
    converse("resumed", None)
    converse("recent", "bob")
    with hub.write() as tx:
        maintenance.prune_old_records(tx, hub.settings)
        assert set(tx.column("SELECT id FROM conversations")) == {
            "resumed",
            "recent",
            "carol's latest",
            "open",
        }
