"""Network tokens, and what each grants. Only the hash of a token is stored."""

import json
import os
from typing import NamedTuple

from tenfour.config import names
from tenfour.core import spellings
from tenfour.core.agents import identity
from tenfour.core.mail import deliveries
from tenfour.core.records import Token, to_datetime
from tenfour.errors import Invalid, NotFound, Refused, Unauthorized
from tenfour.store.database import Transaction

TOPIC = "tokens"
VARIABLE = "TENFOUR_TOKEN"
EVERY_FLOW = "*"
PREFIX = "tf_"
"""Every stored token starts with this."""


class Grant(NamedTuple):
    """A grant says as whom a network caller acts, and what it may run."""

    agent: str | None
    """None stands for the user."""
    flows: tuple[str, ...] = ()
    handoff: bool = False
    is_user: bool = False
    token_id: str | None = None
    """Only a stored token has one."""

    def covers(self, flow: str) -> bool:
        name, _, version = flow.partition("@")
        return any(each == EVERY_FLOW or names.matches_flow(each, name, version) for each in self.flows)


def digest(token: str) -> bytes:
    """Hash a token. It has 256 random bits, so a slow hash would add nothing."""
    from hashlib import sha256

    return sha256(token.encode(errors="replace")).digest()


def create(
    tx: Transaction, agent: str, *, flows: list[str], channels: list[str], handoff: bool, allowed: bool
) -> Token:
    name = spellings.of_agent(tx, names.validate(agent, "@"))
    agent_of(tx, Grant(name))
    listed = _split(flows)
    if odd := [each for each in listed if each != EVERY_FLOW and not names.is_flow_label(each)]:
        raise Invalid(f"A token names flows, and {odd[0]!r:.80} is no flow's name. Write NAME or NAME@1.0.0.")
    token, token_id = PREFIX + os.urandom(32).hex(), names.new_id()
    tx.run(
        "INSERT INTO tokens (id, hash, agent, flows, handoff, time, allowed) VALUES (?, ?, ?, ?, ?, ?, ?)",
        token_id,
        digest(token),
        name,
        json.dumps(listed),
        handoff,
        tx.now,
        allowed,
    )
    set_channels(tx, token_id, channels)
    return find(tx, token_id)._replace(token=token)


def _split(typed: list[str]) -> list[str]:
    return sorted({each.strip().lower() for each in ",".join(typed).split(",")} - {""})


def set_channels(tx: Transaction, token_id: str, channels: list[str]) -> None:
    """Replace the channels that a token reaches. This holds at once, for its open calls too."""
    tx.run("DELETE FROM token_channels WHERE token_id = ?", token_id)
    for typed in _split(channels):
        name = spellings.of_channel(tx, names.validate(typed, "#"))
        tx.run("INSERT OR IGNORE INTO token_channels VALUES (?, ?)", token_id, name)


def list_all(tx: Transaction) -> list[Token]:
    rows = tx.all("SELECT id, agent, flows, handoff, time, allowed, suspended FROM tokens ORDER BY time")
    return [
        Token(
            id=token_id,
            agent=agent,
            flows=json.loads(flows),
            handoff=bool(handoff),
            time=to_datetime(time),
            token=None,
            channels=tx.column("SELECT '#' || name FROM token_channels WHERE token_id = ?", token_id),
            allowed=bool(allowed),
            suspended=bool(suspended),
        )
        for token_id, agent, flows, handoff, time, allowed, suspended in rows
    ]


def find(tx: Transaction, token_id: str) -> Token:
    found = next((each for each in list_all(tx) if each.id == token_id.strip().lower()), None)
    if not found:
        raise NotFound("No token has that id. See `tenfour token list`.")
    return found


def allow(tx: Transaction, token_id: str) -> None:
    """Let a token's mail reach unattended agents, starting with what was held."""
    tx.run("UPDATE tokens SET allowed = 1 WHERE id = ?", token_id)
    _release_if_allowed(tx, token_id)


def _release_if_allowed(tx: Transaction, token_id: str) -> None:
    if tx.value("SELECT allowed AND NOT suspended FROM tokens WHERE id = ?", token_id):
        deliveries.release_from(tx, token_id)


def revoke(tx: Transaction, token_id: str) -> None:
    tx.run("DELETE FROM tokens WHERE id = ?", token_id)
    deliveries.hold_all_unallowed(tx)
    tx.notify(TOPIC)


def suspend_all(tx: Transaction) -> None:
    tx.run("UPDATE tokens SET suspended = 1")
    deliveries.hold_all_unallowed(tx)


def resume(tx: Transaction, token_id: str) -> None:
    tx.run("UPDATE tokens SET suspended = 0 WHERE id = ?", token_id)
    _release_if_allowed(tx, token_id)


def grant_of(tx: Transaction, token: str) -> Grant | None:
    row = tx.one("SELECT agent, flows, handoff, id, suspended FROM tokens WHERE hash = ?", digest(token))
    if row is None:
        return None
    agent, flows, handoff, token_id, suspended = row
    if suspended:
        raise Unauthorized(
            "That token is suspended, since the server's home was restored from a backup. "
            "See `tenfour doctor` there."
        )
    return Grant(agent, flows=tuple(json.loads(flows)), handoff=bool(handoff), token_id=token_id)


def is_revoked(tx: Transaction, grant: Grant) -> bool:
    return bool(grant.token_id) and not tx.value("SELECT 1 FROM tokens WHERE id = ?", grant.token_id)


def agent_of(tx: Transaction, grant: Grant) -> str:
    """Return the id of the agent that a grant acts as, and register it if it is new."""
    user_id = identity.user(tx)
    agent_id = identity.register(tx, grant.agent) if grant.agent else user_id
    if agent_id == user_id and not grant.is_user:
        raise Refused(f"A token cannot act as the user, who is {grant.agent} here. Use another name.")
    return agent_id
