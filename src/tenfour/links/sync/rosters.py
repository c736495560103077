"""Rosters, in which each machine lists its agents in a channel, their presence and their reservations."""

import json

from tenfour.config import limits
from tenfour.core import presence, spellings, visibility
from tenfour.core.agents import identity, machines
from tenfour.core.files import edits, patterns, reservations
from tenfour.core.mail import channels, deliveries, messages, notices
from tenfour.core.mail.attached import attachments
from tenfour.core.requests import lifecycle
from tenfour.links import membership
from tenfour.links.membership import Link
from tenfour.links.sync import apply, encode
from tenfour.links.sync.payloads import RosterAgent, RosterPayload
from tenfour.store.database import Transaction

HEARTBEAT_SECONDS = 60.0
MISSED_HEARTBEATS = 3
PROFILE_BYTES = 512 << 10
PATTERN_BYTES = 256 << 10


def intervals(tx: Transaction, link: Link) -> tuple[float, float]:
    """Return the least and the most seconds between two rosters.

    Both grow with the number of machines, so that each machine receives rosters at a steady rate.
    """
    machine_count = tx.value(
        "SELECT count(*) FROM streams WHERE channel_id = ? AND incarnation = 0", link.channel_id
    )
    return machine_count / 20, max(HEARTBEAT_SECONDS, machine_count)


def compose(tx: Transaction, link: Link, heartbeat: float) -> RosterPayload:
    """Build this machine's roster. `heartbeat` is the longest time until its next one."""
    members, size = [], 0
    for agent_id in channels.members(tx, link.address, here_only=True):
        profile = identity.profile(tx, agent_id)
        if visibility.is_unallowed(tx, agent_id):  # Other machines would trust a token's text as this one's.
            profile = profile._replace(role="", status="")
        size += len(json.dumps([profile.role, profile.status, profile.capabilities]))
        is_brief = size > PROFILE_BYTES  # All the agents must fit in one entry.
        who = encode.agent_ref(tx, agent_id)
        member = RosterAgent(
            id=agent_id,
            name=who.name,
            unicode_name=who.unicode_name,
            state=presence.state_for_links(tx, agent_id),
            host=profile.host[:32],
            model=profile.model[:64],
            role="" if is_brief else profile.role,
            capabilities=[] if is_brief else profile.capabilities,
            status="" if is_brief else profile.status,
            policy=profile.policy,
        )
        members.append(member)
    return RosterPayload(
        members=members[: limits.MEMBERS],
        reservations=_reservations(tx, link),
        patience=MISSED_HEARTBEATS * heartbeat,
        features=list(machines.FEATURES),
    )


def _reservations(tx: Transaction, link: Link) -> list[tuple[str, str]]:
    """List the members' reservations that are inside a repository, which other machines can have too."""
    found, size = [], 0
    for agent_id, pattern in reservations.repository_patterns(tx, link.channel_id):
        if (size := size + len(json.dumps(pattern))) <= PATTERN_BYTES:
            found.append((agent_id, pattern))
    return found


def apply_roster(tx: Transaction, link: Link, machine: str, roster: RosterPayload) -> None:
    """Replace what is known of another machine's agents in the channel, and of their reservations."""
    machines.set_offline_after(tx, machine, roster.patience)
    if "attachments" not in roster.features and machines.supports(tx, machine, "attachments"):
        _report_lost_files(tx, machine)
    machines.set_features(tx, machine, roster.features)
    former = channels.remove_remote_members(tx, link.channel_id, machine)
    tx.notify(machines.TOPIC)
    room = limits.MEMBERS - channels.size(tx, link.address)
    local_ids = {}
    taken = spellings.RemoteNames(tx, machine)
    for member in roster.members[: max(room, 0)]:
        agent_id = local_ids[member.id] = apply.resolve_agent(tx, machine, member, taken)
        apply.rename_agent(tx, agent_id, member.shown_name, taken)
        identity.set_remote_profile(
            tx,
            agent_id,
            state=member.state,
            host=member.host,
            model=member.model,
            role=member.role,
            capabilities=member.capabilities,
            status=member.status,
            policy=member.policy,
            seen=machines.last_heard(tx, machine),
        )
        channels.add_member(tx, link.channel_id, agent_id)
    for agent_id in set(former).difference(local_ids.values()):
        _drop_queued_posts(tx, link, agent_id)
    listed = [(local_ids[who], pattern) for who, pattern in roster.reservations if who in local_ids]
    simplified = patterns.simplify_costly(pattern for _, pattern in listed)
    reserved = set(zip((holder for holder, _ in listed), simplified, strict=True))
    for agent_id, pattern in membership.replace_reservations(tx, link, machine, reserved):
        edits.warn_of_remote_reservation(tx, agent_id, pattern)


def _report_lost_files(tx: Transaction, machine: str) -> None:
    """Tell those who sent files to a machine before it was known to be too old for them."""
    for header in messages.by_seqs(tx, attachments.sent_to(tx, machine)):
        senders = lifecycle.responders(tx, header) if header.origin else [str(header.sender_id)]
        for agent_id in senders:
            text = (
                f"The Tenfour on {machines.label(tx, machine)} is too old for files and code, so it gets "
                f"only your text of {header.id}. Have it upgraded, and send them again."
            )
            notices.send(tx, agent_id, text, about=header, wake=True)


def _drop_queued_posts(tx: Transaction, link: Link, agent_id: str) -> None:
    """Stop waiting for posts to reach an agent that has left. A late receipt brings its delivery back."""
    for header in deliveries.drop_queued_posts(tx, agent_id, link.channel_id):
        if header.kind == "request":
            lifecycle.close_if_unwanted(tx, header)
