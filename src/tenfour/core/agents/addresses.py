"""Addresses: finding the agent or channel that a typed name means.

A name that several projects use, and `#here`, mean what they do in the project of the one who typed them.
"""

from typing import NamedTuple, Protocol

from tenfour.config import names
from tenfour.core import spellings, visibility
from tenfour.core.agents import identity, machines
from tenfour.core.projects import project_lookup
from tenfour.core.projects.project_lookup import CHANNEL, Project
from tenfour.errors import Invalid, NotFound
from tenfour.store.database import Transaction

# An agent that was never named is forgotten once it has no session and nothing open. Its row stays
# while history refers to it, and resuming its conversation brings it back.
# A remote agent is known only while it is in a linked channel.
IS_KNOWN = """iif(
    agents.machine IS NOT NULL, EXISTS (SELECT 1 FROM members WHERE agent_id = agents.id),
    agents.named OR agents.unread
    OR EXISTS (SELECT 1 FROM sessions WHERE agent_id = agents.id AND alive(life))
    OR agents.id IN (SELECT agent_id FROM attempts WHERE outcome IS NULL)
    OR agents.id IN (SELECT sender_id FROM requests CROSS JOIN messages USING (seq)
                     WHERE ended IS NULL AND board IS NULL)
)"""


class Address(NamedTuple):
    """An address is an agent or a channel, so exactly one of the two ids is set."""

    label: str
    agent_id: str | None = None
    channel_id: str | None = None


class Typist(Protocol):
    """The agent that typed a name, and where."""

    @property
    def agent_id(self) -> str: ...

    @property
    def folder(self) -> str: ...


def resolve(tx: Transaction, typed: str, *, by: Typist | None = None, reply_to: str | None = None) -> Address:
    """Find what `name`, `@name`, `#name` or `name@machine` means, among what the caller may reach.

    Without `by`, it is a stored name, which goes on meaning what it did before a second project took it.
    `reply_to` is the id of the message that is being replied to.
    """
    sigil = typed[:1] if typed.startswith(("@", "#")) else ""
    name, _, machine = typed.removeprefix(sigil).partition("@")
    is_remote = machine and sigil != "#"
    name = names.validate(sigil + name if is_remote else typed, sigil, subagent=True)
    if is_remote:
        sigil, key = "@", machines.find(tx, machine)
        if key != machines.own_key(tx):
            name += f"@{machines.label(tx, key)}"
    if sigil != "@" and (project := _project_of_channel(tx, name, sigil, by, reply_to)):
        visibility.require_channel(tx, project.channel.removeprefix("#"))
        return of_project(project)
    agent_name, channel_name = spellings.of_agent(tx, name), spellings.of_channel(tx, name)
    if sigil == "#":
        visibility.require_channel(tx, channel_name)
    found = tx.all(
        f"""SELECT name, id, NULL FROM agents
            WHERE name = ?1 AND ?2 != '#' AND {IS_KNOWN} AND {visibility.AGENT_IN_REACH}
            UNION ALL SELECT '#' || name, NULL, id FROM channels
            WHERE name = ?3 AND ?2 != '@' AND {visibility.CHANNEL_IN_REACH}""",
        agent_name,
        sigil,
        channel_name,
    )
    may_be_short = sigil != "#" and not (found and found[0][1])
    if may_be_short and (namesake := _by_short_name(tx, agent_name, None if is_remote else by, reply_to)):
        found.append(namesake)
    if len(found) == 2:
        raise Invalid(f"{name} is both an agent and a channel. Write @{name} or '#{name}'.")
    if not found and is_remote and names.is_flow_or_schedule(name):
        raise NotFound(f"{name} is a flow or a schedule, and reads only answers. Post in the channel.")
    if not found:
        raise _not_found(tx, name, sigil)
    return Address(*found[0])


def exact(tx: Transaction, typed: str, *, by: Typist) -> str:
    """Return a typed address in a form that can be stored. One that means nothing yet is left as it is."""
    try:
        found = resolve(tx, typed, by=by)
    except NotFound:
        return typed
    if names.fold(typed.lstrip("@#")) == names.fold(found.label.lstrip("#")):
        return typed
    return f"@{found.label}" if typed.startswith("@") else found.label


def exact_agent(tx: Transaction, typed: str, *, by: Typist) -> str:
    """Return a typed name of an agent in a form that can be stored."""
    return exact(tx, "@" + names.validate(typed, "@"), by=by).removeprefix("@")


def of_project(project: Project) -> Address:
    """Return the address of a project's channel, which has the project's id."""
    return Address(project.channel, channel_id=project.id)


def _by_short_name(tx: Transaction, name: str, by: Typist | None, reply_to: str | None) -> Address | None:
    """Choose among the agents that have one name in several projects. If that is a guess, refuse."""
    rows = tx.all(
        f"SELECT name, id, project_id, had_name_first FROM agents WHERE short_name = ? AND {IS_KNOWN}", name
    )
    if not rows:
        return None
    if by is None:
        return next((Address(label, agent_id) for label, agent_id, _, is_first in rows if is_first), None)
    project = project_lookup.of_agent(tx, by.agent_id, by.folder)
    author_id = tx.value("SELECT sender_id FROM messages WHERE id = ?", (reply_to or "").strip().lower())
    likely = [
        Address(label, agent_id)
        for label, agent_id, project_id, _ in rows
        if agent_id == author_id or (project and project_id == project.id)
    ]
    choices = likely or [Address(label, agent_id) for label, agent_id, _, _ in rows]
    if len(choices) > 1:
        raise identity.ambiguous(name, [each.label for each in choices])
    return choices[0]


def _project_of_channel(
    tx: Transaction, name: str, sigil: str, by: Typist | None, reply_to: str | None
) -> Project | None:
    """Return the project whose channel `here` or `here.PROJECT` is. Any other name is no project's."""
    word, dot, project_name = name.lower().partition(".")
    if word != CHANNEL or (not sigil and identity.find(tx, name)):
        return None
    if dot:
        return project_lookup.by_name(tx, project_name)
    if by is None or _uses_channel_named_here(tx, by.agent_id):
        return None
    project = project_lookup.of_agent(tx, by.agent_id, by.folder)
    if project is None:
        raise NotFound("This folder is not yet known as a project. Run `tenfour who` in it, and try again.")
    query = "SELECT id FROM projects WHERE id = (SELECT channel_id FROM messages WHERE id = ?)"
    posted_in = tx.value(query, (reply_to or "").strip().lower())
    if posted_in not in (None, project.id):
        raise identity.ambiguous(f"#{CHANNEL}", [project.channel, project_lookup.get(tx, posted_in).channel])
    return project


def _uses_channel_named_here(tx: Transaction, agent_id: str) -> bool:
    """Return whether `#here` is an ordinary channel for this caller, as it is while one of that name is used.

    One that is linked counts only for its members, so that nobody's post leaves the machine by surprise.
    """
    query = """SELECT EXISTS (SELECT 1 FROM token_channels WHERE token_id = ?1 AND name = ?2) OR EXISTS (
                   SELECT 1 FROM channels JOIN members ON channel_id = channels.id WHERE name = ?2
                   AND (agent_id = ?3 OR channels.id NOT IN (SELECT channel_id FROM linked_channels))
               )"""
    return bool(tx.value(query, tx.token_id, CHANNEL, agent_id))


def _not_found(tx: Transaction, name: str, sigil: str) -> NotFound:
    known = sorted(
        tx.column(f"SELECT name FROM agents WHERE {IS_KNOWN} AND {visibility.AGENT_IN_REACH}")
        + visibility.channels_in_reach(tx)
    )
    what = {"@": "agent", "#": "channel", "": "agent or channel"}[sigil]
    longer = (f"{names.fold(name)}@", f"{names.fold(name)}.")
    namesakes = " or ".join(each for each in known if names.fold(each).startswith(longer))
    hint = f" Did you mean {namesakes}?" if namesakes else names.suggestion(name, known)
    hint = hint or f" See `tenfour {'channels' if sigil == '#' else 'who'}`."
    if twin := names.lookalike(name, (each.removeprefix("#") for each in known)):
        hint = f" It looks like {twin}, but has other characters. Copy that name if you meant it."
    if tx.token_id and not sigil:
        hint += " A token reaches only the channels that it names."
    return NotFound(f"There is no {what} named {name}.{hint}")


def is_known(tx: Transaction, agent_id: str) -> bool:
    """Return whether an agent can be addressed, as opposed to forgotten."""
    return bool(tx.value(f"SELECT {IS_KNOWN} FROM agents WHERE id = ?", agent_id))


def of_agent(tx: Transaction, agent_id: str) -> Address:
    name = tx.value("SELECT name FROM agents WHERE id = ?", agent_id)
    if name is None:
        raise NotFound("Another session has taken over this agent's name and inbox. Connect again.")
    return Address(name, agent_id)


def name_of(tx: Transaction, agent_id: str) -> str:
    return of_agent(tx, agent_id).label
