"""Teams: the agents of one project, whom its channel reaches with no joining."""

from functools import cache

from tenfour.core.projects import project_lookup
from tenfour.store.database import Transaction


def members(tx: Transaction, project_id: str) -> dict[str, str]:
    """Return the names of a project's agents, by their ids.

    Left out are the user, chats and tokens, which work in no folder, and subagents and workers, which are
    there for one job. An agent that was never named counts only while it is live.
    """

    @cache
    def is_in_project(folder: str) -> bool:
        found = project_lookup.find(tx, folder)
        return found is not None and found.id == project_id

    rows = tx.all(
        """SELECT id, name, project_id, folder FROM agents
           WHERE coalesce(project_id, ?1) = ?1 AND machine IS NULL
           AND NOT person AND parent_id IS NULL
           AND (project_id IS NOT NULL OR (depth = 0 OR seat IS NOT NULL) AND host != 'network')
           AND NOT EXISTS (SELECT 1 FROM chats WHERE agent_id = agents.id)
           AND (named OR EXISTS (SELECT 1 FROM sessions WHERE agent_id = agents.id AND alive(life)))
           ORDER BY name""",
        project_id,
    )
    return {agent_id: name for agent_id, name, named_in, folder in rows if named_in or is_in_project(folder)}
