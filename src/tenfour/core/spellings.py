"""Comparing a name with the stored ones: how it is spelled there, and which of them it looks like.

SQLite ignores the case of ASCII letters only. So a query for a name is given the stored spelling.
"""

from functools import cached_property

from tenfour.config import names
from tenfour.core import visibility
from tenfour.errors import Invalid
from tenfour.store.database import Transaction

# Each of these selects the stored names of one kind.
AGENTS = "SELECT name FROM agents"
SHORT_NAMES = "SELECT short_name AS name FROM agents WHERE short_name IS NOT NULL"
CHANNELS = "SELECT name FROM channels UNION ALL SELECT name FROM token_channels"
PROJECTS = "SELECT name FROM projects"

IS_UNICODE = "octet_length(name) > length(name)"
"""This condition holds for a name that is not ASCII. It is that of the index `unicode_agents`."""


def stored(tx: Transaction, name: str, *kinds: str) -> str:
    """Return a name as it is stored among those of these kinds, or as it is if it is new."""
    if not names.has_unicode_spelling(name):
        return name
    folded = names.fold(name)
    for kind in kinds:
        if found := tx.value(f"SELECT name FROM ({kind}) WHERE name IN (?, ?)", name, folded):
            return str(found)
    for kind in kinds:
        for each in tx.column(f"SELECT name FROM ({kind}) WHERE {IS_UNICODE}"):
            if names.fold(each) == folded:
                return str(each)
    return name


def of_agent(tx: Transaction, name: str) -> str:
    return stored(tx, name, AGENTS, SHORT_NAMES)


def of_channel(tx: Transaction, name: str) -> str:
    return stored(tx, name, CHANNELS)


def lookalike(tx: Transaction, name: str, kind: str, *parameters: str) -> str | None:
    """Return another name that `kind` selects and that looks like this one."""
    condition = IS_UNICODE if name.isascii() else "1"
    return names.lookalike(name, tx.column(f"SELECT name FROM ({kind}) WHERE {condition}", *parameters))


def lookalike_in_reach(tx: Transaction, name: str, *, besides: str = "") -> str | None:
    """Return an agent or a channel whose name looks like this one. `besides` is an id to leave out."""
    channels = f"SELECT name FROM channels WHERE {visibility.CHANNEL_IN_REACH}"
    twin = lookalike(tx, name, f"{AGENTS} WHERE machine IS NULL AND id != ?", besides)
    twin = twin or lookalike(tx, name, f"{SHORT_NAMES} AND id != ?", besides)
    if not twin and (channel := lookalike(tx, name, channels)):
        return f"#{channel}"
    return twin


def require_distinct(name: str, twin: str | None) -> None:
    """Refuse a new name if it has a look-alike, or mixes scripts as only a look-alike would."""
    if twin:
        raise Invalid(
            f"{name} looks like {twin}, but has other characters. Copy that name if you meant it, "
            "or choose one that looks different."
        )
    if names.mixes_scripts(name):
        raise Invalid(f"{name} mixes scripts in one word. Use one script, or put '-' between them.")


class RemoteNames:
    """The names of another machine's agents, by how they look, so that a long roster is checked quickly."""

    def __init__(self, tx: Transaction, machine: str) -> None:
        self._tx, self._machine = tx, machine
        self._by_appearance: dict[str, dict[str, str]] = {}

    @cached_property
    def _has_unicode(self) -> bool:
        return bool(self._tx.value(f"{AGENTS} WHERE machine = ? AND {IS_UNICODE} LIMIT 1", self._machine))

    def claim(self, agent_id: str, address: str) -> bool:
        """Count `name@machine` as an agent's and return True, unless it looks like another's."""
        name = address.partition("@")[0]
        if not self._by_appearance:
            if name.isascii() and not self._has_unicode:
                return True
            for other_id, other in self._tx.all(
                "SELECT id, name FROM agents WHERE machine = ?", self._machine
            ):
                self._add(other_id, other.partition("@")[0])
        alike = (self._by_appearance.get(each, {}) for each in names.appearances(name))
        others = [other for found in alike for other_id, other in found.items() if other_id != agent_id]
        if names.lookalike(name, others):
            return False
        self._add(agent_id, name)
        return True

    def _add(self, agent_id: str, name: str) -> None:
        for appearance in names.appearances(name):
            self._by_appearance.setdefault(appearance, {})[agent_id] = name
