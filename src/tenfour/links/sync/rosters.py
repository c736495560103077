"""Presence: each machine's list of its agents in a channel, and of what they have reserved."""

import json

from tenfour.config import limits
from tenfour.core import presence
from tenfour.core.agents import machines
from tenfour.core.files import edits, paths, patterns, reservations
from tenfour.core.mail import channels, messages
from tenfour.core.requests import lifecycle
from tenfour.links.membership import Link
from tenfour.links.sync import apply
from tenfour.links.sync.payloads import RosterAgent, RosterPayload
from tenfour.store.database import Transaction

HEARTBEAT_SECONDS = 60.0
MISSED_BEATS = 3
PROFILE_BYTES = 512 << 10
PATTERN_BYTES = 256 << 10


def intervals(tx: Transaction, link: Link) -> tuple[float, float]:
    """The least and the most seconds between rosters. Both grow, so that a machine hears a steady rate."""
    crowd = tx.value("SELECT count(*) FROM streams WHERE channel_id = ? AND incarnation = 0", link.channel_id)
    return crowd / 20, max(HEARTBEAT_SECONDS, crowd)


def compose(tx: Transaction, link: Link, heartbeat: float) -> RosterPayload:
    members, size = [], 0
    for agent_id, name in channels.members(tx, link.address, here_only=True).items():
        [(host, model, role, capabilities, status, policy)] = tx.all(
            "SELECT host, model, role, capabilities, status, policy FROM agents WHERE id = ?", agent_id
        )
        size += len(json.dumps([role, status, capabilities]))
        is_brief = size > PROFILE_BYTES  # Everyone must fit in one entry.
        member = RosterAgent(
            id=agent_id,
            name=name,
            state=presence.state_of(tx, agent_id)[0],
            host=host[:32],
            model=model[:64],
            role="" if is_brief else role,
            capabilities=[] if is_brief else json.loads(capabilities),
            status="" if is_brief else status,
            policy=policy,
        )
        members.append(member)
    return RosterPayload(
        members=members[: limits.MEMBERS], reservations=_reserved(tx, link), patience=MISSED_BEATS * heartbeat
    )


def _reserved(tx: Transaction, link: Link) -> list[tuple[str, str]]:
    """Only by their place in a repository, which other machines can have too."""
    found, size = [], 0
    for agent_id, pattern in tx.all(
        f"""SELECT agent_id, spans.pattern FROM reservations JOIN spans ON reservation_id = id
            WHERE agent_id IN (SELECT agent_id FROM members WHERE channel_id = ?) AND wait_id IS NULL
            AND spans.pattern NOT GLOB '/*' AND spans.pattern NOT GLOB 'folder:*'
            AND length(spans.pattern) <= ? AND {reservations._IS_LIVE} ORDER BY id LIMIT ?""",
        link.channel_id,
        patterns.MAX_LENGTH,
        limits.PATHS,
    ):
        if (size := size + len(json.dumps(pattern))) <= PATTERN_BYTES:
            found.append((agent_id, pattern))
    return found


def apply_roster(tx: Transaction, link: Link, machine: str, roster: RosterPayload) -> None:
    theirs = "channel_id = ? AND agent_id IN (SELECT id FROM agents WHERE machine = ?)"
    tx.run("UPDATE machines SET patience = ? WHERE key = ?", roster.patience, machine)
    former = tx.column(f"DELETE FROM members WHERE {theirs} RETURNING agent_id", link.channel_id, machine)
    tx.notify(machines.TOPIC)
    room = limits.MEMBERS - channels.size(tx, link.address)
    listed = {}
    for member in roster.members[: max(room, 0)]:
        agent_id = listed[member.id] = apply.resolve_agent(tx, machine, member)
        apply.rename_agent(tx, agent_id, member.name)
        tx.run(
            """UPDATE agents SET reported = ?, host = ?, model = ?, role = ?, capabilities = ?, status = ?,
               policy = ?, seen = ? WHERE id = ?""",
            member.state,
            member.host,
            member.model,
            member.role,
            json.dumps(member.capabilities),
            member.status,
            member.policy,
            machines.last_heard(tx, machine),
            agent_id,
        )
        tx.run("INSERT OR IGNORE INTO members VALUES (?, ?)", link.channel_id, agent_id)
    for agent_id in set(former).difference(listed.values()):
        _stop_expecting(tx, link, agent_id)
    before = set(
        tx.all(
            f"DELETE FROM distant_reservations WHERE {theirs} RETURNING agent_id, pattern",
            link.channel_id,
            machine,
        )
    )
    wanted = [(listed[who], each) for who, each in roster.reservations if who in listed]
    cheap = patterns.simplify_costly(each for _, each in wanted)
    for agent_id, pattern in set(zip((holder for holder, _ in wanted), cheap, strict=True)):
        tx.run("INSERT INTO distant_reservations VALUES (?, ?, ?)", link.channel_id, agent_id, pattern)
        if (agent_id, pattern) not in before:
            _warn(tx, agent_id, pattern)


def _stop_expecting(tx: Transaction, link: Link, agent_id: str) -> None:
    """It left, so posts that are still on their way pass it by. A receipt would bring its copy back."""
    unsent = tx.column(
        """DELETE FROM deliveries WHERE agent_id = ? AND state = 'queued'
           AND (SELECT channel_id FROM messages WHERE seq = deliveries.seq) = ? RETURNING seq""",
        agent_id,
        link.channel_id,
    )
    tasks = "kind = 'request' AND seq IN (SELECT value FROM json_each(?))"
    for header in messages.headers(tx, tasks, json.dumps(unsent)):
        lifecycle.close_if_unwanted(tx, header)


def _warn(tx: Transaction, other_id: str, pattern: str) -> None:
    """Tell those here who have reserved or edited the same files."""
    patterns.anchors(pattern)  # Refuses one that is past the limits.
    if not tx.value("SELECT 1 FROM checkouts WHERE repository = ?", pattern.partition("/")[0]):
        return
    for reservation in reservations.overlapping(tx, [pattern], "wait_id IS NULL"):
        edits.warn_of_remote_reservation(
            tx, reservation.agent_id, other_id, paths.for_display(reservation.path, reservation.root)
        )
    for edit in edits.touching(tx, "twin", pattern):
        edits.warn_of_remote_reservation(tx, edit.agent_id, other_id, paths.for_display(edit.path, edit.root))
