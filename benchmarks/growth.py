"""What the everyday calls cost as the store fills.

The costs of sends, reads and edit checks are means, so that checkpoints and pruning count.
"""

import os
import random
import subprocess
import sys
from collections import Counter, defaultdict
from contextlib import ExitStack
from functools import partial
from itertools import accumulate
from pathlib import Path
from pydoc_data.topics import topics
from statistics import median

import tenfour
from benchmarks.floors import BODY, timed
from benchmarks.table import PYTHON, ms, ratio
from tenfour.core.agents import identity
from tenfour.core.home_wide import home_state
from tenfour.core.mail import messages as stored_messages
from tenfour.core.mail import search_index
from tenfour.guards import guard
from tenfour.guards.effects import FileWrite

MESSAGES, AGENTS = 1_000_000, 1_000
FEW, MANY = 100, 10_000
ROUNDS, EACH = 15, 200  # A round's total counts, so that its checkpoints and its tidying do too.
SIZES = (MESSAGES // 10, MESSAGES)
OLDEST = "The quokka is in 后端."  # This is the only mail of `loner`, and the only one with these rare words.
# Who searches, for what, and how many messages must be found.
SEARCHES = {
    "a common word": (None, "object", 50),
    "a rare word": (None, "quokka", 1),
    "a rare word of two letters": (None, "后端", 1),
    "several words, common": (None, "of the", 50),
    "several words, rare": (None, "the quokka is in", 1),
    "no match": (None, "zebra", 0),
    "common words, never in a row": (None, "exception statement attribute value", 0),
    "an agent with one message": ("loner", "the", 1),
    "an agent with 1 in 500": ("agent7", "the", 50),
}
GUARD = "The guard's entry point"
# Files, folders, and globs that start or end alike, all close to the files that are checked.
FORMS = ["src/app/file{}.py", "src/app/folder{}/", "src/app/part{}_*.py", "**/name{}.py", "src/*/mod{}.py"]

# What a million sends would leave, had nine in ten been read. Making them one by one would take ten minutes.
HISTORY = """
    WITH crowd AS MATERIALIZED (
        SELECT id, row_number() OVER () - 1 AS place FROM agents WHERE name GLOB 'agent*'
    ),
    numbers (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM numbers LIMIT ?1)
    INSERT INTO messages (id, kind, sender_id, recipient_id, time, body)
    SELECT lower(hex(randomblob(8))), 'message', sender.id, reader.id, ?3, next_body() FROM numbers
    CROSS JOIN crowd sender ON sender.place = n / ?2 % ?2 CROSS JOIN crowd reader ON reader.place = n % ?2
"""
RECEIPTS = """
    INSERT INTO deliveries (seq, agent_id, state, wake, settled)
    SELECT seq, recipient_id, iif(unread, 'queued', 'delivered'), 1, iif(unread, NULL, time)
    FROM (SELECT *, seq > ?1 * 0.9 AS unread FROM messages WHERE seq > ?2)
"""
FEED = """
    INSERT INTO events (time, kind, agent, action, subject)
    SELECT time, column1, 'agent1', column2, id
    FROM messages CROSS JOIN (VALUES ('message', 'wrote to agent2'), ('receipt', 'delivered'))
"""


def fill(me, count=MESSAGES, next_body=lambda: BODY):
    with me._hub.write() as tx:
        last = stored_messages.latest_seq(tx)
        tx._db.create_scalar_function("next_body", next_body, 0)
        for number in range(AGENTS):
            identity.register(tx, f"agent{number}")
        tx.run(HISTORY, count, AGENTS, tx.now)
        tx.run(RECEIPTS, count, last)
        tx.run(FEED)
        while home_state.indexed_seq(tx) < stored_messages.latest_seq(tx):
            search_index.extend(tx)


def prose():
    """Returns a function that makes up a message of 20 words, each as common as it is in Python's manual."""
    counts = Counter(word for text in topics.values() for word in text.split() if word.isalpha())
    words, weights, chance = list(counts), list(accumulate(counts.values())), random.Random(0)
    return lambda: " ".join(chance.choices(words, cum_weights=weights, k=20))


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


def fill_with_prose(home, count):
    with ExitStack() as stack:
        sender, _ = pair(stack, home)
        stack.enter_context(tenfour.connect("loner", home=home))
        sender.send("loner", OLDEST)
        fill(sender, count, prose())


def search_cost(home, name, text, expected):
    """Returns the median time of a search through the Python API, and through the command."""
    command = [Path(sys.executable).with_name("tenfour"), "history", "--search", text]
    command += ["--as", name] if name else ["--all"]
    variables = os.environ | {"TENFOUR_HOME": str(home)}

    def by_command():
        subprocess.run(command, env=variables, check=True, capture_output=True)

    with tenfour.connect(name, home=home) as me:

        def by_api():
            assert len(me.history(search=text, all=not name)) == expected

        calls = {"api": by_api, "command": by_command}
        return {way: median(timed(call) for _ in range(ROUNDS)) for way, call in calls.items()}


def take_over_cost(home):
    """Returns the median time in which a nameless agent that has mail takes an offline agent's name."""
    times = []
    for number in range(100, 100 + ROUNDS):
        with tenfour.connect(f"newcomer{number}", home=home) as me:
            me.send("agent1", BODY)
            with me._hub.write() as tx:
                identity.retire(tx, me._me)  # Like a host's session that was given no name.
            times.append(timed(partial(me.me, name=f"agent{number}")))
    return median(times)


def compare_sizes(homes):
    sizes = f"{SIZES[1]:,} messages to {SIZES[0]:,}"
    for what, search in SEARCHES.items():
        few, many = (search_cost(home, *search) for home in homes)
        yield ms(f"Search, {what}", "tenfour history --search", many["command"])
        yield ratio(sizes, many["command"] / few["command"], at_most=2)
        yield ms("  without the command's start", PYTHON, many["api"])
        yield ratio(sizes, many["api"] / few["api"], at_most=2)
    few, many = map(take_over_cost, homes)
    yield ms(f"Taking over a name, {SIZES[1]:,} messages", PYTHON, many, at_most=100)
    yield ratio(sizes, many / few)


def search_and_take_over(folder):
    homes = [folder / str(count) for count in SIZES]
    for home, count in zip(homes, SIZES, strict=True):
        fill_with_prose(home, count)
    yield from compare_sizes(homes)
