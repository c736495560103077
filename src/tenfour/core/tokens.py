"""Tokens, and what each grants over a network. Only a hash is stored."""

import json
import os
from dataclasses import dataclass

from tenfour.core import agents, labels, names
from tenfour.core.records import Token, moment
from tenfour.errors import Invalid, NotFound, Refused
from tenfour.store.database import Transaction

TOPIC = "tokens"
VARIABLE = "TENFOUR_TOKEN"
EVERY_FLOW = "*"
PREFIX = "tf_"
"""How a stored token starts."""


@dataclass(frozen=True)
class Grant:
    agent: str | None
    """None stands for the person."""
    flows: tuple[str, ...] = ()
    handoff: bool = False
    is_person: bool = False
    token_id: str | None = None
    """Only a stored token has one."""

    def covers(self, flow: str) -> bool:
        name, _, version = flow.partition("@")
        return any(each == EVERY_FLOW or labels.fits(each, name, version) for each in self.flows)


def digest(token: str) -> bytes:
    """A token has 256 random bits, so a slow hash would add nothing."""
    from hashlib import sha256

    return sha256(token.encode(errors="replace")).digest()


def create(tx: Transaction, agent: str, flows: list[str], *, handoff: bool) -> Token:
    name = names.checked(agent, "@")
    agent_of(tx, Grant(name))
    listed = sorted({each.strip().lower() for each in ",".join(flows).split(",")} - {""})
    if odd := [each for each in listed if each != EVERY_FLOW and not labels.is_label(each)]:
        raise Invalid(f"A token names flows, and {odd[0]!r:.80} is no flow's name. Write NAME or NAME@1.0.0.")
    token, token_id = PREFIX + os.urandom(32).hex(), names.new_id()
    tx.run(
        "INSERT INTO tokens VALUES (?, ?, ?, ?, ?, ?)",
        *(token_id, digest(token), name, json.dumps(listed), handoff, tx.now),
    )
    return Token(token_id, name, listed, handoff, moment(tx.now), token)


def listing(tx: Transaction) -> list[Token]:
    return [
        Token(id, agent, json.loads(flows), bool(handoff), moment(time), None)
        for id, agent, flows, handoff, time in tx.all(
            "SELECT id, agent, flows, handoff, time FROM tokens ORDER BY time"
        )
    ]


def revoke(tx: Transaction, token_id: str) -> Token:
    found = next((each for each in listing(tx) if each.id == token_id.strip().lower()), None)
    if not found:
        raise NotFound("No token has that id. See `tenfour token list`.")
    tx.run("DELETE FROM tokens WHERE id = ?", found.id)
    tx.rings.add(TOPIC)
    return found


def grant_of(tx: Transaction, token: str) -> Grant | None:
    row = tx.one("SELECT agent, flows, handoff, id FROM tokens WHERE hash = ?", digest(token))
    return Grant(row[0], tuple(json.loads(row[1])), bool(row[2]), token_id=row[3]) if row else None


def is_revoked(tx: Transaction, grant: Grant) -> bool:
    return bool(grant.token_id) and not tx.value("SELECT 1 FROM tokens WHERE id = ?", grant.token_id)


def agent_of(tx: Transaction, grant: Grant) -> str:
    person_id = agents.person(tx)
    agent_id = agents.register(tx, grant.agent) if grant.agent else person_id
    if agent_id == person_id and not grant.is_person:
        raise Refused(f"A token cannot act as the person, who is {grant.agent} here. Use another name.")
    return agent_id
