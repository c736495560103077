"""Chats: a gateway's conversations, in which people other than the user can write.

Tenfour is off in a chat until the user names it, which makes it an agent.
"""

import json
import shlex
from typing import Any

from tenfour.config import limits, names
from tenfour.core import feed
from tenfour.core.agents import identity, residents, sessions
from tenfour.core.records import Chat, to_datetime
from tenfour.errors import Conflict, Invalid, NotFound, Refused
from tenfour.store.database import Transaction

TOPIC = "chats"
MAX_UNNAMED = 200  # A public bot meets any number. Only the latest are listed.


def agent_of(tx: Transaction, key: str) -> str | None:
    agent_id: str | None = tx.value("SELECT agent_id FROM chats WHERE key = ?", key)
    return agent_id


def is_chat(tx: Transaction, agent_id: str) -> bool:
    return bool(tx.value("SELECT 1 FROM chats WHERE agent_id = ?", agent_id))


def refusal(key: str) -> Refused:
    return Refused(
        "Tenfour is off in this chat. Its owner can turn it on, from their own terminal: "
        f"tenfour chat add NAME {shlex.quote(key)}"
    )


def record(tx: Transaction, key: str, title: str, route: dict[str, Any] | None) -> None:
    """Record that someone spoke in a chat, so that the user can find it and name it."""
    printable = title.encode(errors="replace").decode()[: limits.LABEL_CHARACTERS]
    tx.run(
        """INSERT INTO chats VALUES (?1, NULL, ?2, ?3, ?4)
           ON CONFLICT DO UPDATE SET title = ?2, route = ?3, seen = ?4""",
        key,
        printable,
        json.dumps(route),
        tx.now,
    )
    oldest = "SELECT key FROM chats WHERE agent_id IS NULL ORDER BY seen DESC LIMIT -1 OFFSET ?"
    tx.run(f"DELETE FROM chats WHERE key IN ({oldest})", MAX_UNNAMED)


def named(tx: Transaction) -> dict[str, Any]:
    """Return the named chats, with what a gateway needs to open their sessions before anyone speaks."""
    rows = tx.all("SELECT key, agent_id, route FROM chats WHERE agent_id IS NOT NULL")
    return {key: {"agent": agent_id, "route": json.loads(route)} for key, agent_id, route in rows}


def list_all(tx: Transaction) -> list[Chat]:
    rows = tx.all(
        """SELECT key, name, title, chats.seen FROM chats LEFT JOIN agents ON agents.id = agent_id
           ORDER BY name IS NULL, name, chats.seen DESC"""
    )
    return [
        Chat(key=key, name=name, title=title, last_seen=to_datetime(seen)) for key, name, title, seen in rows
    ]


def find(tx: Transaction, typed: str) -> Chat:
    """Find a chat by its key or, if no other chat shares them, by the id in its key or by its title."""
    known, wanted = list_all(tx), typed.strip().casefold()
    found = [chat for chat in known if chat.key == typed.strip()] or [
        chat
        for chat in known
        if wanted and wanted in map(str.casefold, (chat.key, chat.key.partition(":")[2], chat.title))
    ]
    if len(found) > 1:
        keys = " or ".join(shlex.quote(chat.key) for chat in found[:5])
        raise Invalid(f"Several chats go by {typed!r:.80}. Give the key: {keys}.")
    if not found:
        raise NotFound(
            f"No chat goes by {typed!r:.80}. Say something to the bot in it, then see `tenfour chat list`."
        )
    return found[0]


def enable(tx: Transaction, typed_name: str, typed_chat: str) -> Chat:
    """Give a chat an agent. An offline agent's name comes with its inbox, as it does for a session."""
    chat, name = find(tx, typed_chat), names.validate(typed_name, "@")
    agent_id = identity.register(tx, name)
    if agent_id != agent_of(tx, chat.key):
        if (
            agent_id == identity.user(tx)
            or sessions.main_session(tx, agent_id)
            or residents.is_resident(tx, agent_id)
            or is_chat(tx, agent_id)
        ):
            raise Conflict(f"{name} is you, a live session, a resident or another chat. Choose another name.")
        tx.run("UPDATE chats SET agent_id = ? WHERE key = ?", agent_id, chat.key)
        feed.record(tx, "agent", agent_id, "was given a chat")
        tx.notify(TOPIC)
    return find(tx, chat.key)


def disable(tx: Transaction, typed_name: str) -> Chat:
    """Turn Tenfour off in a chat. Its agent stays, offline, with its inbox."""
    agent_id = identity.find(tx, name := names.validate(typed_name, "@"))
    key = tx.value("UPDATE chats SET agent_id = NULL WHERE agent_id = ? RETURNING key", agent_id)
    if key is None:
        raise NotFound(f"No chat is named {name}. See `tenfour chat list`.")
    feed.record(tx, "agent", agent_id, "was taken from its chat")
    tx.notify(TOPIC)
    return find(tx, key)
