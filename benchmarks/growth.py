"""What the everyday calls cost as the store fills."""

import os
from collections import defaultdict
from contextlib import ExitStack
from statistics import median

import tenfour
from benchmarks.floors import BODY, timed
from benchmarks.table import PYTHON, ms, ratio
from tenfour.core.agents import identity
from tenfour.guards import guard
from tenfour.guards.effects import FileWrite

MESSAGES, AGENTS = 1_000_000, 1_000
FEW, MANY = 100, 10_000
ROUNDS, EACH = 15, 200  # A round's total counts, so that its checkpoints and its tidying do too.
GUARD = "The guard's entry point"
# Files, folders, and globs that start or end alike, all close to the files that are checked.
FORMS = ["src/app/file{}.py", "src/app/folder{}/", "src/app/part{}_*.py", "**/name{}.py", "src/*/mod{}.py"]

# What a million sends would leave, had nine in ten been read. Making them one by one would take ten minutes.
HISTORY = """
    WITH crowd AS MATERIALIZED (SELECT id, row_number() OVER () - 1 AS place FROM agents WHERE NOT person),
    numbers (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM numbers LIMIT ?1)
    INSERT INTO messages (id, kind, sender_id, recipient_id, time, body)
    SELECT lower(hex(randomblob(8))), 'message', sender.id, reader.id, ?3, ?4 FROM numbers
    CROSS JOIN crowd sender ON sender.place = n / ?2 % ?2 CROSS JOIN crowd reader ON reader.place = n % ?2
"""
RECEIPTS = """
    INSERT INTO deliveries (seq, agent_id, state, wake, settled)
    SELECT seq, recipient_id, iif(unread, 'queued', 'delivered'), 1, iif(unread, NULL, time)
    FROM (SELECT *, seq > ? * 0.9 AS unread FROM messages)
"""
FEED = """
    INSERT INTO events (time, kind, agent, action, subject)
    SELECT time, column1, 'agent1', column2, id
    FROM messages CROSS JOIN (VALUES ('message', 'wrote to agent2'), ('receipt', 'delivered'))
"""


def fill(me):
    with me._hub.write() as tx:
        for number in range(AGENTS):
            identity.register(tx, f"agent{number}")
        tx.run(HISTORY, MESSAGES, AGENTS, tx.now, BODY)
        tx.run(RECEIPTS, MESSAGES)
        tx.run(FEED)


def pair(stack, home):
    home.mkdir(0o700)
    (home / "config.toml").write_text("[retention]\nmegabytes = 2048\n")
    return [stack.enter_context(tenfour.connect(name, home=home)) for name in ("agent1", "agent2")]


def checker(holder, editor, folder, count):
    """Returns a function that times the checks of one edit that is blocked and one that is not."""
    os.chdir(folder)
    (folder / "src/app").mkdir(parents=True, exist_ok=True)
    paths = [FORMS[number % len(FORMS)].format(number) for number in range(count)]
    for start in range(0, count, FEW):
        holder.reserve(paths[start : start + FEW])
    assert len(holder.reservations()) == count

    def check(name, blocked):
        def before():
            writes = [FileWrite(f"{folder}/src/app/{name}")]
            assert bool(guard.before(editor._caller, "call", writes, is_shell=False)) == blocked

        seconds = timed(before)
        if not blocked:
            guard.after(editor._caller, "call")  # As a host does, or the calls would all count as running.
        return seconds

    return lambda number: check(f"part2_{number}.py", True) + check(f"free{number}.py", False)


def checks(check, round):
    return sum(check(number) for number in range(round * EACH, (round + 1) * EACH)) / EACH / 2


def reservations(folder):
    with ExitStack() as stack:
        checkers = [checker(*pair(stack, folder / str(count)), folder, count) for count in (FEW, MANY)]
        rounds = [[checks(check, round) for check in checkers] for round in range(ROUNDS)]
    few, many = map(median, zip(*rounds, strict=True))
    yield ms(f"Edit check, {FEW} reservations", GUARD, few)
    yield ms(f"Edit check, {MANY:,} reservations", GUARD, many)
    yield ratio("many to few", many / few, at_most=2)


def messages(folder):
    costs = defaultdict(list)
    with ExitStack() as stack:
        homes = {size: pair(stack, folder / size) for size in ("empty", "full")}
        fill(homes["full"][0])
        assert all(agent.read() for agent in homes["full"])  # So that these two start alike in both stores.
        checkers = {size: checker(*homes[size], folder, FEW) for size in homes}
        for round in range(ROUNDS):
            for size, (sender, reader) in homes.items():
                times = [(timed(sender.send, "agent2", BODY), timed(reader.read)) for _ in range(EACH)]
                for call, each in zip(("Send", "Read"), zip(*times, strict=True), strict=True):
                    costs[call, size].append(sum(each) / EACH)
                costs["Edit check", size].append(checks(checkers[size], round))
        with homes["full"][0]._hub.read() as tx:
            assert tx.value("SELECT count(*) FROM messages") == MESSAGES + ROUNDS * EACH
    for call, called in (("Send", PYTHON), ("Read", PYTHON), ("Edit check", GUARD)):
        empty, full = median(costs[call, "empty"]), median(costs[call, "full"])
        yield ms(f"{call}, empty store", called, empty)
        yield ms(f"{call}, {MESSAGES:,} messages and {AGENTS:,} agents", called, full)
        yield ratio("full to empty", full / empty, at_most=1.5)
