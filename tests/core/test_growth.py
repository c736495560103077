"""What a call costs does not grow with other agents' mail. Costs are steps of SQLite's virtual machine."""

import pytest

from tenfour.core import agent_lifecycle, maintenance
from tenfour.core.agents import identity
from tenfour.core.home_wide import home_state
from tenfour.core.mail import messages, search_index
from tenfour.store.database import Store

# These hold only what is going on at the moment.
SMALL_TABLES = {"waits", "errands", "landings", "observed_calls", "interrupts", "stopped_loops"}


def add_mail(me, count):
    """Adds read mail between two agents that the tests do not otherwise use."""
    with me._hub.write() as tx:
        last, sender, reader = messages.latest_seq(tx), identity.register(tx, "x"), identity.register(tx, "y")
        tx.run(
            """WITH numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers LIMIT ?)
               INSERT INTO messages (id, kind, sender_id, recipient_id, time, body)
               SELECT hex(randomblob(8)), 'message', ?, ?, ?, 'the usual words' FROM numbers""",
            count,
            sender,
            reader,
            tx.now,
        )
        tx.run(
            """INSERT INTO deliveries (seq, agent_id, state, wake, settled)
               SELECT seq, recipient_id, 'delivered', 1, time FROM messages WHERE seq > ?""",
            last,
        )
        while home_state.indexed_seq(tx) < messages.latest_seq(tx):
            search_index.extend(tx)
        maintenance.prune(tx, me._hub.settings)


def steps(me, call):
    counted = 0

    def count():
        nonlocal counted
        counted += 1
        return False

    me._hub.store._db.set_progress_handler(count, 1)
    call()
    me._hub.store._db.set_progress_handler(None)
    return counted


def assert_does_not_grow(me, call):
    """Reading the added mail would take several steps for each message."""
    add_mail(me, 1_000)
    call()  # The first call also reads the schema.
    before = steps(me, call)
    add_mail(me, 4_000)
    assert steps(me, call) - before < 2_000


@pytest.mark.parametrize(
    ("text", "found"),
    [("usual", 50), ("quokka", 1), ("后端", 1), ("the usual words", 50), ("zebra", 0), ("z", 0)],
)
def test_searching_all_mail(alice, bob, person, text, found):
    alice.send("bob", "the quokka in 后端")

    def search():
        assert len(person.history(search=text, all=True)) == found

    assert_does_not_grow(person, search)


@pytest.mark.parametrize(
    "wanted", [{}, {"search": "the"}, {"peer": "bob"}, {"peer": "#team"}, {"thread": True}]
)
def test_the_history_of_an_agent_with_little_mail(alice, bob, wanted):
    alice.join("team")
    bob.join("team")
    bob.send("#team", "the post")
    sent = alice.send("bob", "the message")
    if "thread" in wanted:
        wanted = {"thread": sent.id}

    def look():
        assert alice.history(**wanted)

    assert_does_not_grow(alice, look)


def test_status(person):
    assert_does_not_grow(person, person.status)


def take_over(tx, token):
    session = agent_lifecycle.begin_session(tx, token, f"conversation {tx.now}")
    assert agent_lifecycle.rename(tx, session.agent_id, session.id, "y") != session.agent_id
    assert not identity.exists(tx, session.agent_id)
    agent_lifecycle.end_dead_sessions(tx, also=token)


def end_a_subagent(tx, token):
    session = agent_lifecycle.begin_subagent_session(tx, token, "sub", identity.register(tx, "y"))
    agent_lifecycle.end_session(tx, session)


def prune_a_nameless_agent(tx, token):
    agent_id = identity.register(tx, None)
    identity.prune(tx, tx.now + 1, limit=10)
    assert not identity.exists(tx, agent_id)


@pytest.mark.parametrize("change", [take_over, end_a_subagent, prune_a_nameless_agent])
def test_changing_agents(person, change):
    def write():
        with person._hub.write() as tx:
            change(tx, person._hub.process_token())

    assert_does_not_grow(person, write)


def test_deleting_an_agent_a_message_or_a_run_reads_no_whole_table(tmp_path, closing):
    store = Store(tmp_path / "home")
    closing.callback(store.close)
    with store.read() as tx:
        references = tx.all(
            """SELECT tables.name, keys."from" FROM sqlite_schema AS tables,
               pragma_foreign_key_list(tables.name) AS keys
               WHERE keys."table" IN ('agents', 'messages', 'requests', 'sessions', 'runs')"""
        )
        plans = {
            (table, column): tx.one(f"EXPLAIN QUERY PLAN SELECT 1 FROM {table} WHERE {column} = ?", 1)[-1]
            for table, column in references
            if table not in SMALL_TABLES
        }
    assert ("messages", "sender_id") in plans
    assert [reference for reference, plan in plans.items() if plan.startswith("SCAN")] == []
