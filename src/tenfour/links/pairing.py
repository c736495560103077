"""Channels that require approval: codes, their limits, and revoking. All of it happens on the owner."""

import os
import secrets
from typing import Literal

from tenfour.config.settings import Settings
from tenfour.core import restores
from tenfour.core.agents import machines
from tenfour.core.common import feed
from tenfour.core.mail import messages, notices, outbox
from tenfour.core.requests import attempts, lifecycle
from tenfour.errors import Invalid, NotFound, Refused
from tenfour.links import crypto, membership
from tenfour.links.membership import Link
from tenfour.links.sync.request_sync import _stop_work
from tenfour.store.database import Transaction

CODE_LETTERS = "ABCDEFGHJKLMNPQRSTUVWXYZ23456789"  # No I, O, 0 or 1, which are misread.
CODE_LENGTH = 8
CODE_SECONDS = 3_600
ASK_SECONDS = 600
"""Between two requests of one machine."""
MAX_PENDING = 3
MAX_WRONG_CODES, LOCKOUT_SECONDS = 5, 3_600

_LIVE = f"time > ?1 - {CODE_SECONDS}"


def require_approval(tx: Transaction, link: Link) -> None:
    """From now on newcomers need approval. Machines that are already in the channel stay."""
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
    """A machine that knows the secret, and is not admitted, has been heard from. It may get a code."""
    if link.owner != machines.own_key(tx) or not crypto.is_usable_key(key) or _state(tx, link, key):
        return
    if key in settings["pairing.allowlist"]:
        _admit(tx, link, key)
        return
    latest = f"SELECT max(time) FROM codes WHERE {_LIVE} AND channel_id = ?2 AND machine = ?3"
    asked = tx.value(latest, tx.now, link.channel_id, key)
    if tx.now < asked + ASK_SECONDS if asked else len(pending_codes(tx, link)) >= MAX_PENDING:
        return
    code = "".join(secrets.choice(CODE_LETTERS) for _ in range(CODE_LENGTH))
    tx.run(f"DELETE FROM codes WHERE NOT {_LIVE}", tx.now)
    tx.run("INSERT INTO codes VALUES (?, ?, ?, ?)", code, link.channel_id, key, tx.now)
    _publish_member_list(tx, link)
    if not asked:
        text = (
            f"The machine {machines.label(tx, key)} asks to join #{link.name}. If you expect it, get the "
            "code that `tenfour status` shows there, and run `tenfour pairing approve CODE` here."
        )
        notices.send_to_user(tx, settings, text, lifetime=CODE_SECONDS)


def pending_codes(tx: Transaction, link: Link) -> dict[str, str]:
    """The latest code of each machine. Its earlier ones last their hour too."""
    query = f"SELECT machine, code FROM codes WHERE {_LIVE} AND channel_id = ?2 ORDER BY time"
    return dict(tx.all(query, tx.now, link.channel_id))


def approve(tx: Transaction, typed: str) -> str | None:
    """The machine that had this code. None is a wrong try, which counts only if the caller commits."""
    code = "".join(typed.replace("-", "").split()).upper()
    if len(code) != CODE_LENGTH:
        raise Invalid(f"A code has {CODE_LENGTH} characters. `tenfour status` on the new machine shows it.")
    tries, last = tx.all("SELECT count(*), max(time) FROM wrong_codes")[0]
    if tries >= MAX_WRONG_CODES and tx.now < last + LOCKOUT_SECONDS:
        minutes = int((last + LOCKOUT_SECONDS - tx.now) // 60) + 1
        raise Refused(
            f"After {MAX_WRONG_CODES} wrong codes, approval is locked. Try again in {minutes} minutes."
        )
    tx.run("DELETE FROM wrong_codes WHERE time <= ?", tx.now - LOCKOUT_SECONDS)
    found = tx.one(f"SELECT channel_id, machine FROM codes WHERE {_LIVE} AND code = ?2", tx.now, code)
    if not found:
        tx.run("INSERT INTO wrong_codes VALUES (?)", tx.now)
        return None
    _admit(tx, membership.get(tx, found[0]), found[1])
    return str(found[1])


def _state(tx: Transaction, link: Link, key: str) -> str | None:
    query = "SELECT state FROM admissions WHERE channel_id = ? AND machine = ?"
    state: str | None = tx.value(query, link.channel_id, key)
    return state


def is_revoked(tx: Transaction, link: Link, key: str) -> bool:
    return _state(tx, link, key) == "revoked"


def set_admission(tx: Transaction, link: Link, key: str, state: Literal["admitted", "revoked"]) -> None:
    tx.run("REPLACE INTO admissions VALUES (?, ?, ?, ?)", link.channel_id, key, state, tx.now)
    tx.run("DELETE FROM codes WHERE channel_id = ? AND machine = ?", link.channel_id, key)


def _admit(tx: Transaction, link: Link, key: str) -> None:
    set_admission(tx, link, key, "admitted")
    feed.record(tx, "channel", None, f"admitted {machines.label(tx, key)} to #{link.name}")
    _publish_member_list(tx, link)


def revoke(tx: Transaction, link: Link, key: str) -> None:
    """It still knows the secret, so the channel requires approval from now on, if it did not."""
    require_approval(tx, link)
    if _state(tx, link, key) != "admitted" and key not in pending_codes(tx, link):
        raise NotFound(f"{machines.label(tx, key)} is not in #{link.name}. See `tenfour pairing list`.")
    set_admission(tx, link, key, "revoked")
    feed.record(tx, "channel", None, f"revoked {machines.label(tx, key)} from #{link.name}")
    remove_machine(tx, link, key)
    _rotate_key(tx, link)


def hide_agents(tx: Transaction, link: Link, key: str) -> None:
    """Its last roster takes effect again if both machines are once more admitted."""
    outbox.part(tx, link.channel_id, key)
    roster = "SELECT id FROM streams WHERE channel_id = ? AND machine = ? AND incarnation = 0"
    tx.run(f"UPDATE entries SET heeded = 0 WHERE stream_id = ({roster})", link.channel_id, key)


def remove_machine(tx: Transaction, link: Link, key: str) -> None:
    hide_agents(tx, link, key)
    outbox.abandon(tx, link.channel_id, "their machine was revoked", key)
    _abandon_requests(tx, link, key)


def abandon_old_secret(tx: Transaction, channel_id: str, root: bytes) -> None:
    """If a closed link is being given another secret, end the requests that wait on its machines."""
    query = "SELECT 1 FROM links WHERE channel_id = ? AND root != ? AND closed IS NOT NULL"
    if tx.value(query, channel_id, root):
        outbox.abandon(tx, channel_id, "its channel was given another secret")
        for key in tx.column("SELECT machine FROM link_machines WHERE channel_id = ?", channel_id):
            _abandon_requests(tx, membership.get(tx, channel_id), key)


def lift_revocation(tx: Transaction, key: str) -> None:
    """A machine that this one revoked may ask again."""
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
    code: str | None = tx.value("SELECT code FROM links WHERE channel_id = ?", link.channel_id)
    return code


def why_waiting(tx: Transaction, link: Link) -> str:
    """Why this machine is not in the channel yet, if it is not."""
    link = membership.get(tx, link.channel_id)
    if link.paused:
        return restores.paused_link_notice(link.name)
    if not link.owner or not outbox.awaits_approval(tx, link.channel_id):
        return ""
    owner = machines.label(tx, link.owner)
    if code := own_code(tx, link):
        return f"Waiting for approval. On {owner}, run `tenfour pairing approve {code}`."
    if is_revoked(tx, link, str(machines.own_key(tx))):
        return f"This machine was revoked. It can ask again once {owner} runs `tenfour pairing allow` for it."
    return f"Waiting for a code from {owner}, which must be online, with fewer than {MAX_PENDING} others waiting."


def _abandon_requests(tx: Transaction, link: Link, machine: str) -> None:
    """No request is left to wait on a machine that will not be heard again."""
    still_open = "seq IN (SELECT seq FROM requests WHERE ended IS NULL) AND via = ?"
    for header in messages.headers(tx, still_open, link.channel_id):
        owner_id = lifecycle.status_of(tx, header).owner_id
        if header.origin == machine:
            lifecycle.set_state(tx, None, header, "cancelled")
            _stop_work(tx, header, owner_id, "cancelled")
            tx.run("DELETE FROM claims WHERE seq = ?", header.seq)
        elif header.origin:
            continue
        elif machines.key_of(header.to.agent_id) == machine:
            lifecycle.refuse(tx, header)
        elif machines.key_of(owner_id) == machine:
            attempts.reassign(tx, None, header, None)
        else:
            lifecycle.close_if_unwanted(tx, header)
