"""Approval of new machines, and revocation.

The machine that created a channel can require approval, and is then its owner. The owner gives each machine
that asks to join a one-time code, which the user types on the owner to admit it. The owner publishes its
decisions in the member list, and the other machines follow that.
"""

import os
import secrets
from typing import Any, Literal

from tenfour.config import limits
from tenfour.config.settings import Settings
from tenfour.core import feed
from tenfour.core.agents import machines
from tenfour.core.mail import channels, deliveries, notices, outbox
from tenfour.core.records import Machine, to_datetime
from tenfour.core.requests import lifecycle, request_owners
from tenfour.errors import Invalid, NotFound, Refused
from tenfour.links import crypto, membership
from tenfour.links.membership import Link
from tenfour.store.database import Transaction

CODE_LETTERS = "ABCDEFGHJKLMNPQRSTUVWXYZ23456789"  # No I, O, 0 or 1, which are misread.
CODE_LENGTH = 8
CODE_SECONDS = 3_600
ASK_SECONDS = 600
"""The least time between two codes for one machine."""
MAX_PENDING = 3
MAX_WRONG_CODES, LOCKOUT_SECONDS = 5, 3_600

_UNEXPIRED = f"time > ?1 - {CODE_SECONDS}"


def require_approval(tx: Transaction, link: Link) -> None:
    """Make new machines need approval. Machines that are already in the channel stay."""
    me = crypto.own_identity(tx)
    if link.owner == me.key:
        return
    if link.owner or not link.created:
        where = machines.label(tx, link.owner) if link.owner else "the machine that created it"
        raise Refused(f"Only the owner of #{link.name} decides who is in it. Run this on {where}.")
    tx.run("UPDATE links SET owner = ? WHERE channel_id = ?", me.key, link.channel_id)
    tx.run(
        """INSERT INTO admissions SELECT DISTINCT channel_id, machine, 'admitted', ? FROM streams
           WHERE channel_id = ? AND EXISTS (SELECT 1 FROM entries WHERE stream_id = id)""",
        tx.now,
        link.channel_id,
    )
    feed.record(tx, "channel", None, f"requires approval to join #{link.name}")
    _rotate_key(tx, link)


def request_admission(tx: Transaction, settings: Settings, link: Link, key: str) -> None:
    """Handle a machine that knows the secret but is not admitted. It may be given a code."""
    if link.owner != machines.own_key(tx) or not crypto.is_usable_key(key) or _admission(tx, link, key):
        return
    if key in settings["pairing.allowlist"]:
        _admit(tx, link, key)
        return
    latest = f"SELECT max(time) FROM codes WHERE {_UNEXPIRED} AND channel_id = ?2 AND machine = ?3"
    asked = tx.value(latest, tx.now, link.channel_id, key)
    if asked and tx.now < asked + ASK_SECONDS:
        return
    if not asked and len(pending_codes(tx, link)) >= MAX_PENDING:
        return
    code = "".join(secrets.choice(CODE_LETTERS) for _ in range(CODE_LENGTH))
    tx.run(f"DELETE FROM codes WHERE NOT {_UNEXPIRED}", tx.now)
    tx.run("INSERT INTO codes VALUES (?, ?, ?, ?)", code, link.channel_id, key, tx.now)
    _publish_member_list(tx, link)
    if not asked:
        text = (
            f"The machine {machines.label(tx, key)} asks to join #{link.name}. If you expect it, get the "
            "code that `tenfour status` shows there, and run `tenfour pairing approve CODE` here."
        )
        notices.send_to_user(tx, settings, text, lifetime=CODE_SECONDS)


def pending_codes(tx: Transaction, link: Link) -> dict[str, str]:
    """Return the latest code of each waiting machine. Its earlier codes stay valid until they expire."""
    query = f"SELECT machine, code FROM codes WHERE {_UNEXPIRED} AND channel_id = ?2 ORDER BY time"
    return dict(tx.all(query, tx.now, link.channel_id))


def approve(tx: Transaction, typed: str) -> str | None:
    """Admit the machine that has this code, and return its key.

    A wrong code returns None, and counts towards the lockout only if the caller commits.
    """
    code = "".join(typed.replace("-", "").split()).upper()
    if len(code) != CODE_LENGTH:
        raise Invalid(f"A code has {CODE_LENGTH} characters. `tenfour status` on the new machine shows it.")
    tries, last = tx.all("SELECT count(*), max(time) FROM wrong_codes")[0]
    if tries >= MAX_WRONG_CODES and tx.now < last + LOCKOUT_SECONDS:
        minutes = int((last + LOCKOUT_SECONDS - tx.now) // 60) + 1
        raise Refused(
            f"After {MAX_WRONG_CODES} wrong codes, approval is locked. "
            f"Try again in {limits.counted(minutes, 'minute')}."
        )
    tx.run("DELETE FROM wrong_codes WHERE time <= ?", tx.now - LOCKOUT_SECONDS)
    found = tx.one(f"SELECT channel_id, machine FROM codes WHERE {_UNEXPIRED} AND code = ?2", tx.now, code)
    if not found:
        tx.run("INSERT INTO wrong_codes VALUES (?)", tx.now)
        return None
    _admit(tx, membership.get(tx, found[0]), found[1])
    return str(found[1])


def _admission(tx: Transaction, link: Link, key: str) -> str | None:
    query = "SELECT state FROM admissions WHERE channel_id = ? AND machine = ?"
    state: str | None = tx.value(query, link.channel_id, key)
    return state


def is_revoked(tx: Transaction, link: Link, key: str) -> bool:
    return _admission(tx, link, key) == "revoked"


def set_admission(tx: Transaction, link: Link, key: str, state: Literal["admitted", "revoked"]) -> None:
    tx.run("REPLACE INTO admissions VALUES (?, ?, ?, ?)", link.channel_id, key, state, tx.now)
    tx.run("DELETE FROM codes WHERE channel_id = ? AND machine = ?", link.channel_id, key)


def _admit(tx: Transaction, link: Link, key: str) -> None:
    set_admission(tx, link, key, "admitted")
    feed.record(tx, "channel", None, f"admitted {machines.label(tx, key)} to #{link.name}")
    _publish_member_list(tx, link)


def revoke(tx: Transaction, link: Link, key: str) -> None:
    """Remove a machine from the channel, and change the channel key.

    The machine still knows the secret, so the channel requires approval from then on.
    """
    require_approval(tx, link)
    if _admission(tx, link, key) != "admitted" and key not in pending_codes(tx, link):
        raise NotFound(f"{machines.label(tx, key)} is not in #{link.name}. See `tenfour pairing list`.")
    set_admission(tx, link, key, "revoked")
    feed.record(tx, "channel", None, f"revoked {machines.label(tx, key)} from #{link.name}")
    remove_machine(tx, link, key)
    _rotate_key(tx, link)


def revoke_machine(tx: Transaction, agent_id: str, machine: str, channel: str | None) -> Machine:
    """Stop allowing a machine, and revoke it from one channel or from all that this machine owns."""
    key, own_key = machines.find(tx, machine), machines.own_key(tx)
    if key == own_key:
        raise Invalid("That is this machine. To take it out of a channel, use `tenfour leave`.")
    before = machine_view(tx, key)
    labels = [channels.find(tx, channel).label] if channel else before.channels + before.pending
    links = [link for link in membership.open_links(tx) if link.address.label in labels]
    if channel and not links:
        raise Invalid(f"{labels[0]} is on this machine only, so no other machine is in it.")
    chosen = [link for link in links if link.owner == own_key or (link.created and not link.owner)]
    if not chosen and (channel or not before.allowed):
        chosen = links  # There is nothing to take from it here, so `revoke` refuses and names the owner.
    for link in chosen:
        revoke(tx, link, key)
    deliveries.disallow_machine(tx, agent_id, key)
    return machine_view(tx, key)


def hide_agents(tx: Transaction, link: Link, key: str) -> None:
    """Remove a machine's agents. Its last roster applies again once both machines are admitted."""
    membership.remove_agents(tx, link, key)
    roster = "SELECT id FROM streams WHERE channel_id = ? AND machine = ? AND incarnation = 0"
    tx.run(f"UPDATE entries SET heeded = 0 WHERE stream_id = ({roster})", link.channel_id, key)


def remove_machine(tx: Transaction, link: Link, key: str) -> None:
    """Remove a machine's agents, and end the mail and the requests that wait on it."""
    hide_agents(tx, link, key)
    outbox.abandon(tx, link.channel_id, "machine_revoked", key)
    _abandon_requests(tx, link, key)


def abandon_old_secret(tx: Transaction, channel_id: str, root: bytes) -> None:
    """If a closed link is being given another secret, end the requests that wait on its machines."""
    query = "SELECT 1 FROM links WHERE channel_id = ? AND root != ?"
    if outbox.was_linked(tx, channel_id) and tx.value(query, channel_id, root):
        outbox.abandon(tx, channel_id, "secret_changed")
        for key in tx.column("SELECT machine FROM link_machines WHERE channel_id = ?", channel_id):
            _abandon_requests(tx, membership.get(tx, channel_id), key)


def _abandon_requests(tx: Transaction, link: Link, machine: str) -> None:
    """End or requeue each open request that depends on a machine that will not be heard again."""
    for header in lifecycle.open_via(tx, link.channel_id):
        owner_id = lifecycle.status_of(tx, header).owner_id
        if header.origin == machine:
            lifecycle.set_state(tx, None, header, "cancelled")
            lifecycle.tell_to_stop(tx, header, owner_id, "cancelled")
            deliveries.end_unread(tx, header, "withdrawn")
            request_owners.drop_claims(tx, header)
        elif header.origin:
            continue
        elif machines.key_of(header.to.agent_id) == machine:
            lifecycle.refuse(tx, header)
        elif machines.key_of(owner_id) == machine:
            request_owners.reassign(tx, None, header, None)
        else:
            lifecycle.close_if_unwanted(tx, header)


def lift_revocation(tx: Transaction, key: str) -> None:
    """Let a machine that this one revoked ask to join again."""
    for channel_id in tx.column(
        """DELETE FROM admissions WHERE machine = ? AND state = 'revoked'
           AND channel_id IN (SELECT channel_id FROM links WHERE owner = ?) RETURNING channel_id""",
        key,
        machines.own_key(tx),
    ):
        _publish_member_list(tx, membership.get(tx, channel_id))


def _rotate_key(tx: Transaction, link: Link) -> None:
    keys = membership.get(tx, link.channel_id).keys + os.urandom(membership.KEY_BYTES)
    tx.run("UPDATE links SET keys = ? WHERE channel_id = ?", keys, link.channel_id)
    _publish_member_list(tx, link)


def _publish_member_list(tx: Transaction, link: Link) -> None:
    membership.bump_revision(tx, link)
    outbox.announce(tx, "charter", link.channel_id)


def own_code(tx: Transaction, link: Link) -> str | None:
    """Return the code that the owner has given this machine, if it is waiting for approval."""
    code: str | None = tx.value("SELECT code FROM links WHERE channel_id = ?", link.channel_id)
    return code


def why_waiting(tx: Transaction, link: Link) -> str:
    """Explain why this machine cannot take part in the channel yet, or return "" if it can."""
    link = membership.get(tx, link.channel_id)
    if link.paused:
        return _paused_notice(link)
    if not link.owner or not outbox.awaits_approval(tx, link.channel_id):
        return ""
    owner = machines.label(tx, link.owner)
    if code := own_code(tx, link):
        return f"Waiting for approval. On {owner}, run `tenfour pairing approve {code}`."
    if is_revoked(tx, link, str(machines.own_key(tx))):
        return f"This machine was revoked. It can ask again once {owner} runs `tenfour pairing allow` for it."
    return (
        f"Waiting for a code from {owner}, which must be online, "
        f"with fewer than {MAX_PENDING} others waiting."
    )


def list_machines(tx: Transaction) -> list[Machine]:
    """Describe this machine, creating its key if need be, and then every other that it knows."""
    crypto.own_identity(tx)
    keys = tx.column("SELECT key FROM machines ORDER BY seed IS NULL, label")
    return [machine_view(tx, key) for key in keys]


def machine_view(tx: Transaction, key: str) -> Machine:
    """Describe a machine, with the channels that it is in, waits to join, or was revoked from."""
    is_own = key == machines.own_key(tx)
    inside, pending, revoked = [], [], []
    for link in sorted(membership.open_links(tx), key=lambda each: each.name):
        query = "SELECT 1 FROM streams WHERE channel_id = ? AND machine = ?"
        has_written = tx.value(query, link.channel_id, key)
        if membership.is_admitted(tx, link, key) and (is_own or link.owner or has_written):
            inside.append(link.address.label)
        elif is_revoked(tx, link, key):
            revoked.append(link.address.label)
        elif is_own or key in pending_codes(tx, link):
            pending.append(link.address.label)
    heard = None if is_own else machines.last_heard(tx, key)
    return Machine(
        label=machines.label(tx, key),
        key=key,
        this=is_own,
        allowed=machines.is_allowed(tx, key),
        channels=inside,
        pending=pending,
        revoked=revoked,
        last_heard=to_datetime(heard) if heard else None,
    )


def pause_after_restore(tx: Transaction) -> None:
    """Pause the channels from which this machine can revoke another. The rest follow their owner's list."""
    query = "SELECT channel_id FROM links WHERE iif(owner IS NULL, created, owner = ?)"
    for channel_id in tx.column(query, machines.own_key(tx)):
        outbox.set_paused(tx, channel_id, True)
    tx.run("DELETE FROM codes")  # Each works once, and may have been used.


def paused_notices(tx: Transaction) -> list[str]:
    """Return, for each link that a restore has paused, what the user must do to resume it."""
    return [_paused_notice(link) for link in membership.active_links(tx) if link.paused]


def _paused_notice(link: Link) -> str:
    return (
        f"The link of #{link.name} is paused since a restore. See `tenfour pairing list`, revoke again any "
        f"machine that you had revoked, and run `tenfour pairing resume {link.name}`."
    )


def change_marker(tx: Transaction) -> list[Any]:
    """Return a value that changes whenever a machine asks to join, is admitted or is revoked."""
    return [tx.all("SELECT state, time FROM admissions"), tx.all("SELECT time FROM codes")]
