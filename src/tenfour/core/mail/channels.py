"""Channels: named groups of agents. Each member gets its own copy of a post.

A project's channel also reaches that project's team, which does not join it. It is stored once it is used.
"""

from contextlib import suppress

from tenfour.config import limits, names
from tenfour.core import feed, spellings, visibility
from tenfour.core.agents import addresses, team_members
from tenfour.core.agents.addresses import Address, Typist
from tenfour.core.mail import deliveries, messages, outbox
from tenfour.core.projects import project_lookup
from tenfour.core.projects.project_lookup import Project
from tenfour.core.records import Channel
from tenfour.errors import Invalid, NotFound, Refused
from tenfour.store.database import Transaction

# An agent that was never named will not come back for its posts, so it is a member only while it is live.
_MEMBERS = """members JOIN agents ON agents.id = agent_id WHERE channel_id = ?1
    AND (named OR machine IS NOT NULL
         OR EXISTS (SELECT 1 FROM sessions WHERE agent_id = agents.id AND alive(life)))"""


def find(tx: Transaction, typed: str, *, by: Typist | None = None) -> Address:
    return addresses.resolve(tx, "#" + names.validate(typed, "#"), by=by)


def of_project(tx: Transaction, project: Project) -> Address:
    """Return a project's channel, and store it if it is new."""
    tx.run("INSERT OR IGNORE INTO channels VALUES (?, ?)", project.id, project.channel.removeprefix("#"))
    return addresses.of_project(project)


def project_of(tx: Transaction, channel: Address) -> Project | None:
    """Return the project whose channel this is, if it is one's."""
    word, _, name = channel.label.partition(".")
    return project_lookup.by_name(tx, name) if word == f"#{project_lookup.CHANNEL}" else None


def require_linkable(tx: Transaction, typed: str, *, by: Typist | None) -> None:
    """Refuse a project's channel, whose members never chose to write to other machines."""
    with suppress(NotFound):
        if project_of(tx, channel := find(tx, typed, by=by)):
            raise Invalid(f"{channel.label} is a project's channel, and stays here. Link another channel.")


def members(tx: Transaction, channel: Address, *, here_only: bool = False) -> dict[str, str]:
    """Return the names of a channel's members, by their ids."""
    query = f"SELECT agents.id, name FROM {_MEMBERS} AND (NOT ?2 OR machine IS NULL) ORDER BY name"
    joined: dict[str, str] = dict(tx.all(query, channel.channel_id, here_only))
    project = project_of(tx, channel)
    return team_members.members(tx, project.id) | joined if project else joined


def size(tx: Transaction, channel: Address) -> int:
    return int(tx.value(f"SELECT count(*) FROM {_MEMBERS}", channel.channel_id))


def is_member(tx: Transaction, channel_id: str, agent_id: str | None) -> bool:
    return bool(tx.value("SELECT 1 FROM members WHERE channel_id = ? AND agent_id = ?", channel_id, agent_id))


def joined_by(tx: Transaction, agent_id: str) -> list[Address]:
    query = "SELECT '#' || name, NULL, id FROM channels JOIN members ON channel_id = id WHERE agent_id = ?"
    return [Address(*row) for row in tx.all(query, agent_id)]


def join(tx: Transaction, agent_id: str, typed: str) -> Address:
    """Add an agent to a channel, and give it the recent posts. The channel is created if it is new."""
    name = spellings.of_channel(tx, names.validate(typed, "#"))
    if project := project_of(tx, Address(f"#{name.lower()}")):
        of_project(tx, project)
    elif tx.run("INSERT OR IGNORE INTO channels VALUES (?, ?)", names.new_id(), name):
        visibility.require_channel(tx, name)
        spellings.require_distinct(name, spellings.lookalike_in_reach(tx, name))
        feed.record(tx, "channel", agent_id, f"created #{name}")
    channel = find(tx, name)
    if add_member(tx, str(channel.channel_id), agent_id):
        if size(tx, channel) > limits.MEMBERS:
            raise Refused(
                f"{channel.label} is at the limit of {limits.MEMBERS:,} members. Use another channel."
            )
        feed.record(tx, "channel", agent_id, f"joined {channel.label}")
        _offer_recent_posts(tx, agent_id, channel)
        outbox.announce_members(tx, str(channel.channel_id))
    return channel


def add_member(tx: Transaction, channel_id: str, agent_id: str) -> bool:
    """Record a membership and do nothing more, as for a remote agent. Return whether it is new."""
    return bool(tx.run("INSERT OR IGNORE INTO members VALUES (?, ?)", channel_id, agent_id))


def _offer_recent_posts(tx: Transaction, agent_id: str, channel: Address) -> None:
    missed = tx.column(
        """SELECT seq FROM messages
           WHERE seq IN (
               SELECT seq FROM messages WHERE channel_id = ?1
               AND NOT EXISTS (SELECT 1 FROM requests WHERE seq = messages.seq AND board IS NOT NULL)
               ORDER BY seq DESC LIMIT ?2
           )
           AND sender_id != ?3 AND NOT withdrawn AND (expires IS NULL OR expires > ?4)
           AND NOT EXISTS (SELECT 1 FROM requests WHERE seq = messages.seq AND state != 'queued')
           AND NOT EXISTS (SELECT 1 FROM deliveries WHERE seq = messages.seq AND agent_id = ?3)""",
        channel.channel_id,
        limits.BACKLOG_POSTS,
        agent_id,
        tx.now,
    )
    for post in messages.by_seqs(tx, missed):
        deliveries.offer(tx, post, agent_id, wake=False)


def leave(tx: Transaction, agent_id: str, channel: Address) -> None:
    """Remove an agent from a channel. If it was the last one here, the caller closes the channel's link."""
    if tx.run("DELETE FROM members WHERE channel_id = ? AND agent_id = ?", channel.channel_id, agent_id):
        feed.record(tx, "channel", agent_id, f"left {channel.label}")
        outbox.announce_members(tx, str(channel.channel_id))


def remove_remote_members(tx: Transaction, channel_id: str, machine: str) -> list[str]:
    """Remove one machine's agents from a channel, and return their ids."""
    return tx.column(
        """DELETE FROM members WHERE channel_id = ? AND agent_id IN (SELECT id FROM agents WHERE machine = ?)
           RETURNING agent_id""",
        channel_id,
        machine,
    )


def view(tx: Transaction, viewer_id: str, channel: Address) -> Channel:
    inside = members(tx, channel)
    return Channel(
        name=channel.label,
        members=list(inside.values()),
        joined=viewer_id in inside,
        linked=outbox.is_linked(tx, channel.channel_id),
    )


def list_all(tx: Transaction, viewer_id: str) -> list[Channel]:
    rows = tx.all(
        f"SELECT '#' || name, NULL, id FROM channels WHERE {visibility.CHANNEL_IN_REACH} ORDER BY name"
    )
    return [view(tx, viewer_id, Address(*row)) for row in rows]


def prune(tx: Transaction) -> None:
    """Delete the channels of projects that are gone, once they have no posts and no members."""
    for project_id in project_lookup.list_gone(tx):
        tx.run(
            """DELETE FROM channels WHERE id = ?1
               AND NOT EXISTS (SELECT 1 FROM messages WHERE channel_id = ?1)
               AND NOT EXISTS (SELECT 1 FROM members WHERE channel_id = ?1)""",
            project_id,
        )
