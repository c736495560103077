"""Channels that require approval: codes, their limits, and revoking. All of it happens on the owner."""

import os
import secrets
from typing import Literal

from tenfour.core import crossing, feed, machines, person, restores
from tenfour.core.settings import Settings
from tenfour.errors import Invalid, NotFound, Refused
from tenfour.links import identity, membership, tasks
from tenfour.links.membership import Link
from tenfour.store.database import Transaction

CODE_LETTERS = "ABCDEFGHJKLMNPQRSTUVWXYZ23456789"  # No I, O, 0 or 1, which are misread.
CODE_LENGTH = 8
CODE_LIFE = 3_600
ASK_SECONDS = 600
"""Between two requests of one machine."""
PENDING = 3
WRONG_CODES, LOCK = 5, 3_600

_LIVE = f"time > ?1 - {CODE_LIFE}"


def require(tx: Transaction, link: Link) -> None:
    """From now on newcomers need approval. Machines that are already in the channel stay."""
    me = identity.mine(tx)
    if link.owner == me.key:
        return
    if link.owner or not link.created:
        where = machines.label(tx, link.owner) if link.owner else "the machine that created it"
        raise Refused(f"Only the owner of #{link.name} decides who is in it. Run this on {where}.")
    tx.run("UPDATE links SET owner = ? WHERE channel_id = ?", me.key, link.channel_id)
    tx.run(
        """INSERT INTO admissions SELECT DISTINCT channel_id, machine, 'admitted', ? FROM streams
           WHERE channel_id = ? AND EXISTS (SELECT 1 FROM entries WHERE stream_id = id)""",
        *(tx.now, link.channel_id),
    )
    feed.record(tx, "channel", None, f"requires approval to join #{link.name}")
    _start_key(tx, link)


def knock(tx: Transaction, settings: Settings, link: Link, key: str) -> None:
    """A machine that knows the secret, and is not admitted, has been heard from. It may get a code."""
    if link.owner != machines.own(tx) or not identity.is_usable(key) or _state(tx, link, key):
        return
    if key in settings["pairing.allowlist"]:
        _admit(tx, link, key)
        return
    latest = f"SELECT max(time) FROM codes WHERE {_LIVE} AND channel_id = ?2 AND machine = ?3"
    asked = tx.value(latest, tx.now, link.channel_id, key)
    if tx.now < asked + ASK_SECONDS if asked else len(pending(tx, link)) >= PENDING:
        return
    code = "".join(secrets.choice(CODE_LETTERS) for _ in range(CODE_LENGTH))
    tx.run(f"DELETE FROM codes WHERE NOT {_LIVE}", tx.now)
    tx.run("INSERT INTO codes VALUES (?, ?, ?, ?)", code, link.channel_id, key, tx.now)
    _publish(tx, link)
    if not asked:
        text = (
            f"The machine {machines.label(tx, key)} asks to join #{link.name}. If you expect it, get the "
            "code that `tenfour status` shows there, and run `tenfour pairing approve CODE` here."
        )
        person.notify(tx, settings, text, lifetime=CODE_LIFE)


def pending(tx: Transaction, link: Link) -> dict[str, str]:
    """The latest code of each machine. Its earlier ones last their hour too."""
    query = f"SELECT machine, code FROM codes WHERE {_LIVE} AND channel_id = ?2 ORDER BY time"
    return dict(tx.all(query, tx.now, link.channel_id))


def approve(tx: Transaction, typed: str) -> str | None:
    """The machine that had this code. None is a wrong try, which counts only if the caller commits."""
    code = "".join(typed.replace("-", "").split()).upper()
    if len(code) != CODE_LENGTH:
        raise Invalid(f"A code has {CODE_LENGTH} characters. `tenfour status` on the new machine shows it.")
    tries, last = tx.all("SELECT count(*), max(time) FROM wrong_codes")[0]
    if tries >= WRONG_CODES and tx.now < last + LOCK:
        minutes = int((last + LOCK - tx.now) // 60) + 1
        raise Refused(f"After {WRONG_CODES} wrong codes, approval is locked. Try again in {minutes} minutes.")
    tx.run("DELETE FROM wrong_codes WHERE time <= ?", tx.now - LOCK)
    found = tx.one(f"SELECT channel_id, machine FROM codes WHERE {_LIVE} AND code = ?2", tx.now, code)
    if not found:
        tx.run("INSERT INTO wrong_codes VALUES (?)", tx.now)
        return None
    _admit(tx, membership.current(tx, found[0]), found[1])
    return str(found[1])


def _state(tx: Transaction, link: Link, key: str) -> str | None:
    query = "SELECT state FROM admissions WHERE channel_id = ? AND machine = ?"
    state: str | None = tx.value(query, link.channel_id, key)
    return state


def is_revoked(tx: Transaction, link: Link, key: str) -> bool:
    return _state(tx, link, key) == "revoked"


def settle(tx: Transaction, link: Link, key: str, state: Literal["admitted", "revoked"]) -> None:
    tx.run("REPLACE INTO admissions VALUES (?, ?, ?, ?)", link.channel_id, key, state, tx.now)
    tx.run("DELETE FROM codes WHERE channel_id = ? AND machine = ?", link.channel_id, key)


def _admit(tx: Transaction, link: Link, key: str) -> None:
    settle(tx, link, key, "admitted")
    feed.record(tx, "channel", None, f"admitted {machines.label(tx, key)} to #{link.name}")
    _publish(tx, link)


def revoke(tx: Transaction, link: Link, key: str) -> None:
    """It still knows the secret, so the channel requires approval from now on, if it did not."""
    require(tx, link)
    if _state(tx, link, key) != "admitted" and key not in pending(tx, link):
        raise NotFound(f"{machines.label(tx, key)} is not in #{link.name}. See `tenfour pairing list`.")
    settle(tx, link, key, "revoked")
    feed.record(tx, "channel", None, f"revoked {machines.label(tx, key)} from #{link.name}")
    expel(tx, link, key)
    _start_key(tx, link)


def lose_sight_of(tx: Transaction, link: Link, key: str) -> None:
    """Its last roster takes effect again if both machines are once more admitted."""
    crossing.part(tx, link.channel_id, key)
    roster = "SELECT id FROM streams WHERE channel_id = ? AND machine = ? AND incarnation = 0"
    tx.run(f"UPDATE entries SET heeded = 0 WHERE stream_id = ({roster})", link.channel_id, key)


def expel(tx: Transaction, link: Link, key: str) -> None:
    lose_sight_of(tx, link, key)
    crossing.abandon(tx, link.channel_id, "their machine was revoked", key)
    tasks.abandon(tx, link, key)


def abandon_old_secret(tx: Transaction, channel_id: str, root: bytes) -> None:
    """If a closed link is being given another secret, end the requests that wait on its machines."""
    query = "SELECT 1 FROM links WHERE channel_id = ? AND root != ? AND closed IS NOT NULL"
    if tx.value(query, channel_id, root):
        crossing.abandon(tx, channel_id, "its channel was given another secret")
        for key in tx.column("SELECT machine FROM link_machines WHERE channel_id = ?", channel_id):
            tasks.abandon(tx, membership.current(tx, channel_id), key)


def pardon(tx: Transaction, key: str) -> None:
    """A machine that this one revoked may ask again."""
    for channel_id in tx.column(
        """DELETE FROM admissions WHERE machine = ? AND state = 'revoked'
           AND channel_id IN (SELECT channel_id FROM links WHERE owner = ?) RETURNING channel_id""",
        *(key, machines.own(tx)),
    ):
        _publish(tx, membership.current(tx, channel_id))


def _start_key(tx: Transaction, link: Link) -> None:
    keys = membership.current(tx, link.channel_id).keys + os.urandom(membership.KEY_BYTES)
    tx.run("UPDATE links SET keys = ? WHERE channel_id = ?", keys, link.channel_id)
    _publish(tx, link)


def _publish(tx: Transaction, link: Link) -> None:
    membership.revise(tx, link)
    crossing.announce(tx, "charter", link.channel_id)


def own_code(tx: Transaction, link: Link) -> str | None:
    code: str | None = tx.value("SELECT code FROM links WHERE channel_id = ?", link.channel_id)
    return code


def note(tx: Transaction, link: Link) -> str:
    """Why this machine is not in the channel yet, if it is not."""
    link = membership.current(tx, link.channel_id)
    if link.paused:
        return restores.paused_link(link.name)
    if not link.owner or not crossing.awaits_approval(tx, link.channel_id):
        return ""
    owner = machines.label(tx, link.owner)
    if code := own_code(tx, link):
        return f"Waiting for approval. On {owner}, run `tenfour pairing approve {code}`."
    if is_revoked(tx, link, str(machines.own(tx))):
        return f"This machine was revoked. It can ask again once {owner} runs `tenfour pairing allow` for it."
    return f"Waiting for a code from {owner}, which must be online, with fewer than {PENDING} others waiting."
