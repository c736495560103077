"""The chain of `watch --exec` commands that led to a message, which tells a loop from busy traffic.

`watch` gives its command the chain of the message in hand, with its own agent added. Whatever the command
sends is stored with that chain. Only in a loop does a chain keep coming back to one agent.
"""

import os
import re

from tenfour.core.messages import Header
from tenfour.store.database import Transaction

VARIABLE = "TENFOUR_CHAIN"
CHARACTERS = 1_000  # The latest 76 agents.


def inherit(tx: Transaction, header: Header) -> None:
    """Store this process's chain, if it has one, with a message that it sends."""
    store(tx, header, os.environ.get(VARIABLE, ""))


def store(tx: Transaction, header: Header, chain: str) -> None:
    if re.fullmatch("[a-z0-9,]+", chain):  # It may be a peer's, and goes into a command's environment.
        tx.run("INSERT OR IGNORE INTO chains VALUES (?, ?)", header.seq, chain[-CHARACTERS:])


def of(tx: Transaction, header: Header) -> str:
    """Give a message's chain. An answer has that of its request."""
    query = """SELECT agents FROM chains JOIN messages USING (seq)
        WHERE id = (SELECT iif(kind = 'answer', reply_to, id) FROM messages WHERE seq = ?)"""
    return str(tx.value(query, header.seq) or "")


def extended(chain: str, agent_id: str) -> str:
    return f"{chain},{agent_id}" if chain else agent_id


def is_loop(chain: str, agent_id: str) -> bool:
    """Coming back once is no loop: that is how a command gets the reply to what it sent."""
    return chain.split(",").count(agent_id) >= 2
