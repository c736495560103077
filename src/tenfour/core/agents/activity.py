"""Activity: the prompts, tool calls and replies of the agents on this machine, and what they ask the user.

A tool call is open while it runs, and a question is open until it is answered. Both end with their turn and
with their session. What a tool returned is never kept. `core.activity_recorder` masks an entry and adds it.
"""

from typing import NamedTuple

from tenfour.config import limits
from tenfour.core.agents.sessions import Session
from tenfour.core.records import Activity, to_datetime
from tenfour.core.states import ActivityKind, ToolAction
from tenfour.store.database import Transaction

TOPIC = "activity"

_VERBS: dict[ToolAction, str] = {"read": "reading", "edit": "editing", "run": "running", "other": "calling"}
_UNNAMED: dict[ToolAction, str] = {"read": "a file", "edit": "files", "run": "a command", "other": "a tool"}
_OPEN = "activity INDEXED BY open_activity JOIN sessions ON sessions.id = open_in AND alive(life)"


class ToolUse(NamedTuple):
    """One call of a host's tool, in terms that are the same for every host."""

    action: ToolAction
    subject: str
    """Its command, its files, or else the tool's name and arguments."""
    path: str = ""
    """The file that it reads or edits. Other agents are shown nothing else but the action."""

    @property
    def text(self) -> str:
        return f"{_VERBS[self.action]} {self.subject or _UNNAMED[self.action]}"

    @property
    def text_for_peers(self) -> str:
        return self._replace(subject=self.path).text


class OpenEntry(NamedTuple):
    """A tool call that is running, or a question that waits for the user."""

    seq: int
    kind: ActivityKind
    text: str
    text_for_peers: str
    since: float


# Writing


def add(
    tx: Transaction,
    session: Session,
    kind: ActivityKind,
    content: str | ToolUse,
    *,
    call_id: str,
    project_id: str,
) -> None:
    """Store an entry whose text is masked. The oldest entries past the limit are deleted."""
    use = content if isinstance(content, ToolUse) else None
    seq = tx.insert(
        """INSERT INTO activity (agent_id, project_id, time, kind, open_in, call_id, action, path, text)
           VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)""",
        session.agent_id,
        project_id,
        tx.now,
        kind,
        session.id if kind in ("tool", "needs_you") else None,
        call_id,
        use.action if use else None,
        use.path if use else "",
        use.subject if use else content,
    )
    tx.run("DELETE FROM activity WHERE seq <= ? AND open_in IS NULL", seq - limits.ACTIVITY_ENTRIES)
    tx.notify(TOPIC)


def close(
    tx: Transaction, session_id: int, *, kind: ActivityKind | None = None, call_id: str | None = None
) -> None:
    """End what is open in a session: all of it, or only that of one kind or of one call."""
    update = """UPDATE activity SET open_in = NULL
        WHERE open_in = ?1 AND (?2 IS NULL OR kind = ?2) AND (?3 IS NULL OR call_id = ?3)"""
    if tx.run(update, session_id, kind, call_id):
        tx.notify(TOPIC)


def prune(tx: Transaction, cutoff: float) -> None:
    tx.run("DELETE FROM activity WHERE time < ? AND open_in IS NULL", cutoff)


# Reading


def current(tx: Transaction, agent_id: str) -> OpenEntry | None:
    """Return what an agent asks the user, or else the latest of its tool calls that is running."""
    row = tx.one(
        f"""SELECT seq, kind, action, path, text, time FROM {_OPEN}
            WHERE open_in IS NOT NULL AND sessions.agent_id = ? ORDER BY kind = 'tool', seq DESC LIMIT 1""",
        agent_id,
    )
    if row is None:
        return None
    seq, kind, action, path, text, time = row
    if action is None:
        return OpenEntry(seq=seq, kind=kind, text=text, text_for_peers="", since=time)
    use = ToolUse(action, text, path)
    if kind == "tool":
        return OpenEntry(seq=seq, kind=kind, text=use.text, text_for_peers=use.text_for_peers, since=time)
    return OpenEntry(
        seq=seq, kind=kind, text=_asking(use.text), text_for_peers=_asking(use.text_for_peers), since=time
    )


def has_open(tx: Transaction, agent_id: str) -> bool:
    """Return whether an agent or one of its subagents runs a tool call, or waits for the user."""
    query = f"""SELECT 1 FROM {_OPEN} WHERE open_in IS NOT NULL
                AND sessions.agent_id IN (SELECT id FROM agents WHERE ? IN (id, parent_id))"""
    return bool(tx.value(query, agent_id))


def _asking(call: str) -> str:
    return f"asks before {call}"


def asking_agents(tx: Transaction) -> list[str]:
    """List the ids of the agents that wait for the user, the one that has waited longest first."""
    return tx.column(
        f"""SELECT sessions.agent_id FROM {_OPEN} WHERE open_in IS NOT NULL AND kind = 'needs_you'
            GROUP BY 1 ORDER BY min(seq)"""
    )


def entries(
    tx: Transaction,
    *,
    agent_id: str | None = None,
    project_id: str | None = None,
    after: int | None = None,
    since: float = 0.0,
    limit: int,
) -> list[Activity]:
    """Return the first entries after a given one, or else the latest. Either way the oldest comes first.

    An agent's entries include those of its subagents. Only the user may be shown them.
    """
    rows = tx.all(
        f"""SELECT seq, time, name, kind, action, text FROM activity JOIN agents ON agents.id = agent_id
            WHERE seq > ?2 AND time >= ?3 AND (?1 IS NULL OR ?1 IN (agent_id, parent_id))
            AND (?5 IS NULL OR activity.project_id = ?5)
            ORDER BY seq {"DESC" if after is None else "ASC"} LIMIT ?4""",
        agent_id,
        after or 0,
        since,
        limit,
        project_id,
    )
    found = []
    for seq, time, name, kind, action, text in sorted(rows):
        if action:
            call = ToolUse(action, text).text
            text = call if kind == "tool" else _asking(call)
        found.append(Activity(seq=seq, time=to_datetime(time), agent=name, kind=kind, text=text))
    return found


def change_marker(tx: Transaction) -> list[int]:
    """Return a value that changes whenever an entry is added or ends."""
    return tx.column(
        "SELECT max(seq) FROM activity UNION ALL SELECT seq FROM activity WHERE open_in IS NOT NULL"
    )
