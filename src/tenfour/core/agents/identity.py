"""Agents: lasting identities, each with a name, a profile and an inbox.

A name that was chosen in a repository belongs to that project. Once two projects use one name, each of the
agents gets its project's name too, as in `backend.shop`, and `backend` becomes their short name. So a stored
name always means one agent, wherever it is shown or typed.

Only this module writes the table `agents`, apart from the triggers that count unread mail.
"""

import json
from itertools import count

from tenfour.config import limits, names
from tenfour.core import spellings
from tenfour.core.projects import project_lookup
from tenfour.core.projects.project_lookup import Project
from tenfour.core.states import RECEIPTS, Policy, Presence
from tenfour.errors import Invalid
from tenfour.store.database import Transaction
from tenfour.structs import Struct

POLICIES_BY_STRICTNESS: tuple[Policy, ...] = ("accept", "hold", "refuse")


class Profile(Struct):
    name: str
    host: str
    folder: str
    model: str
    role: str
    capabilities: list[str]
    status: str
    policy: Policy
    unread: int
    seen: float | None


def find(tx: Transaction, name: str) -> str | None:
    """Return the id of the agent that a stored name means: the one that has it, or that had it first."""
    query = "SELECT id FROM agents WHERE name = ?1 OR short_name = ?1 AND had_name_first"
    agent_id: str | None = tx.value(query, spellings.of_agent(tx, name))
    return agent_id


def find_within(tx: Transaction, name: str, project: Project | None) -> str | None:
    """Return the agent that you become by taking this name in a project, or None if the name is free there.

    With no project, the name is a stored one. Outside any repository, it may be that of any one agent.
    """
    name = spellings.of_agent(tx, name)
    if project is None and (agent_id := find(tx, name)):
        return agent_id
    rows = tx.all(
        """SELECT id, name, coalesce(project_id, ?2) = ?2 OR name = ?1 AND short_name IS NOT NULL
           FROM agents WHERE name = ?1 OR short_name = ?1""",
        name,
        project and project.id,
    )
    if project and project.is_repository:
        return next((agent_id for agent_id, _, is_within in rows if is_within), None)
    if len(rows) > 1 or (rows and project is None):
        raise ambiguous(name, [full_name for _, full_name, _ in rows])
    return str(rows[0][0]) if rows else None


def ambiguous(name: str, choices: list[str]) -> Invalid:
    return Invalid(f"Several projects use the name {name}. Write {' or '.join(sorted(choices))}.")


def exists(tx: Transaction, agent_id: str) -> bool:
    return bool(tx.value("SELECT 1 FROM agents WHERE id = ?", agent_id))


def register(tx: Transaction, name: str | None, project: Project | None = None) -> str:
    """Return the id of the agent with this name in a project, and create it if it is new.

    With no name, create an agent under a generated one.
    """
    if name and (known := find_within(tx, name, project)):
        mark_named(tx, known)
        return known
    agent_id = names.new_id()
    generated = next(made for made in map(names.generate, count()) if not _is_taken(tx, made))
    tx.run("INSERT INTO agents (id, name, named, created) VALUES (?, ?, 0, ?)", agent_id, generated, tx.now)
    if name:
        give_name(tx, agent_id, name, project)
    return agent_id


def user(tx: Transaction) -> str:
    """Return the id of the user's own agent, which starts out under their login name."""
    agent_id: str | None = tx.value("SELECT id FROM agents WHERE person")
    if agent_id is None:
        agent_id = register(tx, names.login_name())
        tx.run("UPDATE agents SET person = 1, project_id = NULL WHERE id = ?", agent_id)
    return agent_id


def is_live(tx: Transaction, agent_id: str) -> bool:
    return bool(tx.value("SELECT 1 FROM sessions WHERE agent_id = ? AND alive(life)", agent_id))


# Names


def is_named(tx: Transaction, agent_id: str) -> bool:
    """Return whether someone chose the agent's name, as opposed to a generated one."""
    return bool(tx.value("SELECT named FROM agents WHERE id = ?", agent_id))


def mark_named(tx: Transaction, agent_id: str) -> None:
    tx.run("UPDATE agents SET named = 1 WHERE id = ?", agent_id)


def set_name(tx: Transaction, agent_id: str, name: str) -> None:
    tx.run("UPDATE agents SET name = ?1 WHERE id = ?2 AND name != ?1 COLLATE BINARY", name, agent_id)


def give_name(tx: Transaction, agent_id: str, name: str, project: Project | None) -> None:
    """Give an agent a name that is free in a project, or is its own already."""
    mark_named(tx, agent_id)
    stored = spellings.of_agent(tx, name)
    if not _is_stored(tx, stored):
        spellings.require_distinct(name, _lookalike(tx, name, besides=agent_id))
    query = "SELECT 1 FROM agents WHERE id = ?1 AND short_name IS NOT NULL AND ?2 IN (name, short_name)"
    if tx.value(f"{query} AND (name = ?2 OR project_id = ?3)", agent_id, stored, project and project.id):
        return
    project_id = project.id if project and project.is_repository else None
    tx.run(
        """UPDATE agents SET project_id = iif(person, NULL, ?), short_name = NULL, had_name_first = 0
           WHERE id = ?""",
        project_id,
        agent_id,
    )
    query = "SELECT id, name, short_name FROM agents WHERE (name = ?1 OR short_name = ?1) AND id != ?2"
    namesakes = tx.all(query, stored, agent_id)
    for namesake_id, spelling, short_name in namesakes:
        if short_name is None:
            _add_project_to_name(tx, namesake_id, spelling, had_name_first=True)
    if namesakes:
        _add_project_to_name(tx, agent_id, stored, had_name_first=False)
    else:
        set_name(tx, agent_id, name)


def _add_project_to_name(tx: Transaction, agent_id: str, short_name: str, *, had_name_first: bool) -> None:
    """The result is an ordinary name, so it is valid in a mention, in a variable and on another machine."""
    [(old_name, project_id)] = tx.all("SELECT name, project_id FROM agents WHERE id = ?", agent_id)
    separator = "-" if names.is_flow_or_schedule(f"{short_name}.") else "."
    suffix = separator + project_lookup.get(tx, project_id).name
    suffixes = (suffix if number == 1 else f"{suffix}.{number}" for number in count(1))
    choices = (names.shorten(short_name, each) for each in suffixes)
    name = next(each for each in choices if not _is_taken(tx, each))
    update = "UPDATE agents SET name = ?, short_name = ?, had_name_first = ? WHERE id = ?"
    tx.run(update, name, short_name, had_name_first, agent_id)
    rename_subagents(tx, old_name, name)


def _is_taken(tx: Transaction, name: str) -> bool:
    """Return whether a name that Tenfour has made up is in use, or looks like one that is."""
    return _is_stored(tx, spellings.of_agent(tx, name)) or bool(spellings.lookalike_in_reach(tx, name))


def _lookalike(tx: Transaction, name: str, *, besides: str) -> str | None:
    """Return a name that looks like this one. The user's counts before they have first used it, too."""
    twin = spellings.lookalike_in_reach(tx, name, besides=besides)
    if twin or tx.value("SELECT 1 FROM agents WHERE person"):
        return twin
    return names.lookalike(name, [names.login_name()])


def _is_stored(tx: Transaction, name: str) -> bool:
    return bool(tx.value("SELECT 1 FROM agents WHERE name = ?1 OR short_name = ?1", name))


def explain_if_new_namesake(tx: Transaction, agent_id: str) -> str | None:
    """Return what to tell an agent that is new and has namesakes, since it may have meant one of them."""
    rows = tx.all(
        """SELECT own.name, other.name FROM agents AS own JOIN agents AS other USING (short_name)
           WHERE own.id = ?1 AND own.seen IS NULL AND other.id != ?1 ORDER BY other.name""",
        agent_id,
    )
    if not rows:
        return None
    others = limits.abridge([other for _, other in rows], " or ")
    return (
        f"You are {rows[0][0]}, a new agent with its own inbox, since a name belongs to its project. "
        f"If you meant {others}, use that name."
    )


def confine_if_busy_elsewhere(tx: Transaction, name: str, project: Project | None) -> None:
    """Free a name of no project, if its agent's host runs in another repository. It then belongs to that."""
    query = """SELECT id FROM agents WHERE name = ? AND project_id IS NULL AND named AND depth = 0
               AND id IN (SELECT agent_id FROM sessions WHERE conversation IS NOT NULL AND alive(life))
               AND NOT EXISTS (SELECT 1 FROM chats WHERE agent_id = agents.id)"""
    if project and project.is_repository and (agent_id := tx.value(query, spellings.of_agent(tx, name))):
        theirs = project_lookup.of_agent(tx, agent_id)
        if theirs and theirs.is_repository and theirs.id != project.id:
            tx.run("UPDATE agents SET project_id = ? WHERE id = ?", theirs.id, agent_id)


def project_for_name(tx: Transaction, agent_id: str) -> Project | None:
    """Return the project within which an agent takes a new name: the repository where it is, or its own."""
    here = project_lookup.find(tx, profile(tx, agent_id).folder)
    return here if here and here.is_repository else project_lookup.of_agent(tx, agent_id)


def has_short_name(tx: Transaction, agent_id: str, name: str) -> bool:
    """Return whether this is the name that was chosen for an agent."""
    query = "SELECT 1 FROM agents WHERE id = ?1 AND (name = ?2 OR short_name = ?2)"
    return bool(tx.value(query, agent_id, spellings.of_agent(tx, name)))


def name_on_links(tx: Transaction, agent_id: str) -> str:
    """Return the name by which other machines know an agent. It stays when another project takes it too."""
    query = "SELECT iif(had_name_first, short_name, name) FROM agents WHERE id = ?"
    return str(tx.value(query, agent_id))


def retire(tx: Transaction, agent_id: str) -> None:
    """Treat an agent as one that was never named, so that it is forgotten once it has nothing open."""
    tx.run("UPDATE agents SET named = 0, watched = NULL, stuck = 0 WHERE id = ?", agent_id)


def merge(tx: Transaction, old_id: str, *, into: str) -> None:
    """Give all that an agent has to another, and delete it. The stricter of the two policies stays.

    Like a cascading delete, this follows the schema's foreign keys, so no table can be left out.
    """
    references = tx.all(
        """SELECT tables.name, keys."from" FROM sqlite_schema AS tables,
           pragma_foreign_key_list(tables.name) AS keys WHERE keys."table" = 'agents'"""
    )
    for table, column in references:
        tx.run(f"UPDATE OR IGNORE {table} SET {column} = ? WHERE {column} = ?", into, old_id)
        tx.run(f"DELETE FROM {table} WHERE {column} = ?", old_id)  # What both had, such as one post.
    policies = tx.column("SELECT policy FROM agents WHERE id IN (?, ?)", into, old_id)
    tx.run("UPDATE agents SET policy = ? WHERE id = ?", max(policies, key=POLICIES_BY_STRICTNESS.index), into)
    tx.run("DELETE FROM agents WHERE id = ?", old_id)
    recount_unread(tx, into)


def prune(tx: Transaction, cutoff: float, *, limit: int) -> None:
    """Delete agents that were never named, have no history, and were last seen before the cutoff.

    One that was never seen counts from when it was made, unless its own machine still lists it in a channel.
    """
    tx.run(
        """DELETE FROM agents WHERE id IN (
               SELECT id FROM agents WHERE NOT named AND coalesce(seen, created) < ?
               AND (seen OR machine IS NULL OR NOT EXISTS (SELECT 1 FROM members WHERE agent_id = agents.id))
               AND NOT EXISTS (SELECT 1 FROM sessions WHERE agent_id = agents.id)
               AND NOT EXISTS (SELECT 1 FROM deliveries WHERE agent_id = agents.id)
               AND NOT EXISTS (SELECT 1 FROM attempts WHERE agent_id = agents.id)
               AND NOT EXISTS (SELECT 1 FROM declines WHERE agent_id = agents.id)
               AND NOT EXISTS (SELECT 1 FROM messages WHERE recipient_id = agents.id)
               AND NOT EXISTS (SELECT 1 FROM messages WHERE sender_id = agents.id) LIMIT ?
           )""",
        cutoff,
        limit,
    )


# Profiles


def profile(tx: Transaction, agent_id: str) -> Profile:
    [row] = tx.all(f"SELECT {', '.join(Profile._fields)} FROM agents WHERE id = ?", agent_id)
    capabilities = json.loads(row[Profile._fields.index("capabilities")])
    return Profile(*row)._replace(capabilities=capabilities)


def update_profile(
    tx: Transaction,
    agent_id: str,
    *,
    role: str | None,
    capabilities: list[str] | None,
    status: str | None,
    policy: Policy | None,
) -> None:
    """Change the parts of the profile that are given."""
    if capabilities is not None:
        words = ",".join(capabilities).split(",")
        capabilities = sorted({limits.validate_label(word.lower(), "capability") for word in words} - {""})
        if len(capabilities) > limits.CAPABILITIES:
            raise Invalid(f"That is over the limit of {limits.CAPABILITIES} capabilities. List fewer.")
    tx.run(
        """UPDATE agents SET role = coalesce(?, role), capabilities = coalesce(?, capabilities),
           status = coalesce(?, status), policy = coalesce(?, policy) WHERE id = ?""",
        role and limits.validate_label(role, "role"),
        None if capabilities is None else json.dumps(capabilities),
        status and limits.validate_label(status, "status"),
        policy,
        agent_id,
    )


def is_looser_policy(tx: Transaction, agent_id: str, policy: Policy) -> bool:
    current = tx.value("SELECT policy FROM agents WHERE id = ?", agent_id)
    return POLICIES_BY_STRICTNESS.index(policy) < POLICIES_BY_STRICTNESS.index(current)


def recount_unread(tx: Transaction, agent_id: str) -> None:
    """Count an agent's unread mail again, after deliveries have moved to it or from it."""
    unread_states = [state for state in RECEIPTS if not RECEIPTS.is_final(state)]
    tx.run(
        """UPDATE agents SET (unread, unread_bytes) = (
               SELECT count(*), coalesce(sum(octet_length(body)), 0) FROM deliveries JOIN messages USING (seq)
               WHERE agent_id = ?1 AND state IN (SELECT value FROM json_each(?2))
           ) WHERE id = ?1""",
        agent_id,
        json.dumps(unread_states),
    )


# Where an agent works. A seat is a terminal and a folder, by which a restarted host finds its agent again.


def set_location(tx: Transaction, agent_id: str, *, host: str, folder: str, model: str) -> None:
    printable = (
        part.encode(errors="replace").decode() for part in (host, folder, model)
    )  # Paths hold any bytes.
    tx.run("UPDATE agents SET host = ?, folder = ?, model = ? WHERE id = ?", *printable, agent_id)


def in_seat(tx: Transaction, seat: str | None) -> str | None:
    agent_id: str | None = tx.value("SELECT id FROM agents WHERE seat = ?", seat)
    return agent_id


def set_seat(tx: Transaction, agent_id: str, seat: str | None) -> None:
    """Give a seat to this agent, and take it from any other."""
    tx.run("UPDATE agents SET seat = NULL WHERE seat = ?", seat)
    tx.run("UPDATE agents SET seat = ? WHERE id = ?", seat, agent_id)


def move_location(tx: Transaction, old_id: str, new_id: str) -> None:
    """Give one agent's seat, and where it was last seen, to the agent that its session has become."""
    set_seat(tx, new_id, tx.value("SELECT seat FROM agents WHERE id = ?", old_id))
    tx.run(
        """UPDATE agents SET (host, folder, model, seen) = (
               SELECT host, folder, model, seen FROM agents WHERE id = ?
           ) WHERE id = ?""",
        old_id,
        new_id,
    )


# Silence. An agent that may hold work is watched, and is flagged as stuck if it stays silent for too long.


def mark_seen(tx: Transaction, agent_id: str) -> None:
    tx.run(
        "UPDATE agents SET seen = ?1, watched = iif(watched OR stuck, ?1, NULL), stuck = 0 WHERE id = ?2",
        tx.now,
        agent_id,
    )


def mark_progress(tx: Transaction, agent_id: str) -> None:
    """Record that an agent took on work or reported on it. If it then stays silent, it is reminded once."""
    tx.run("UPDATE agents SET seen = ?1, watched = ?1, stuck = 0, nudged = 0 WHERE id = ?2", tx.now, agent_id)


def silent_for(tx: Transaction, seconds: float) -> list[tuple[str, bool]]:
    """List the watched agents that have been silent for this long, each with whether it was reminded."""
    rows = tx.all("SELECT id, nudged FROM agents WHERE watched + ? <= ?", seconds, tx.now)
    return [(agent_id, bool(nudged)) for agent_id, nudged in rows]


def settle_silence(tx: Transaction, agent_id: str, *, is_stuck: bool, keep_watching: bool) -> None:
    """Store what an agent's silence turned out to mean."""
    tx.run(
        "UPDATE agents SET stuck = ?1, nudged = nudged OR ?1, watched = ?2 WHERE id = ?3",
        is_stuck,
        tx.now if keep_watching else None,
        agent_id,
    )


def is_flagged_stuck(tx: Transaction, agent_id: str) -> bool:
    """Return whether an agent went silent while it held work, and has not been heard from since."""
    return bool(tx.value("SELECT stuck FROM agents WHERE id = ?", agent_id))


# Subagents and workers


def register_subagent(tx: Transaction, parent_id: str) -> str:
    """Create an agent with the next free address under its parent, such as `lead/2`."""
    parent = tx.value("SELECT name FROM agents WHERE id = ?", parent_id)
    number = tx.value("SELECT count(*) + 1 FROM agents WHERE parent_id = ?", parent_id)
    while _is_taken(tx, f"{parent}/{number}"):
        number += 1
    agent_id = register(tx, f"{parent}/{number}")
    tx.run("UPDATE agents SET named = 0, parent_id = ? WHERE id = ?", parent_id, agent_id)
    return agent_id


def parent_of(tx: Transaction, agent_id: str) -> str | None:
    parent_id: str | None = tx.value("SELECT parent_id FROM agents WHERE id = ?", agent_id)
    return parent_id


def lineage(tx: Transaction, agent_id: str) -> list[str]:
    """List the agent and, if it is a subagent, those above it."""
    line = [agent_id]
    while (parent_id := parent_of(tx, line[-1])) and parent_id not in line:
        line.append(parent_id)
    return line


def siblings(tx: Transaction, agent_id: str) -> list[str]:
    """List the names of the other subagents of this one's parent that have a session."""
    return tx.column(
        """SELECT name FROM agents WHERE id != ?1 AND parent_id = (SELECT parent_id FROM agents WHERE id = ?1)
           AND id IN (SELECT agent_id FROM sessions) ORDER BY name""",
        agent_id,
    )


def move_subagents(tx: Transaction, old_id: str, new_id: str) -> None:
    tx.run("UPDATE agents SET parent_id = ? WHERE parent_id = ?", new_id, old_id)


def rename_subagents(tx: Transaction, old_name: str, new_name: str) -> None:
    """Make the addresses of the subagents that have a session follow their parent's new name."""
    tx.run(
        """UPDATE OR IGNORE agents SET name = ?2 || substr(name, length(?1) + 1)
           WHERE name GLOB ?1 || '/*' AND id IN (SELECT agent_id FROM sessions)""",
        old_name,
        new_name,
    )


def set_launch(tx: Transaction, agent_id: str, *, depth: int, role: str) -> None:
    """Record a launched worker's role, and the number of launches between it and the user."""
    tx.run("UPDATE agents SET depth = ?, role = ? WHERE id = ?", depth, role, agent_id)


def launch_depth(tx: Transaction, agent_id: str) -> int:
    """Return the number of launches between an agent and the user. A subagent has its parent's."""
    return max(int(tx.value("SELECT depth FROM agents WHERE id = ?", each)) for each in lineage(tx, agent_id))


# Agents on other machines


def add_remote(tx: Transaction, agent_id: str, *, name: str, machine: str) -> None:
    insert = "INSERT INTO agents (id, name, named, machine, seen, created) VALUES (?1, ?2, 0, ?3, ?4, ?4)"
    tx.run(insert, agent_id, name, machine, tx.now)


def set_remote_profile(
    tx: Transaction,
    agent_id: str,
    *,
    state: Presence,
    host: str,
    model: str,
    role: str,
    capabilities: list[str],
    status: str,
    policy: Policy,
    seen: float | None,
) -> None:
    """Store what another machine has reported about one of its agents."""
    tx.run(
        """UPDATE agents SET reported = ?, host = ?, model = ?, role = ?, capabilities = ?, status = ?,
           policy = ?, seen = ? WHERE id = ?""",
        state,
        host,
        model,
        role,
        json.dumps(capabilities),
        status,
        policy,
        seen,
        agent_id,
    )
