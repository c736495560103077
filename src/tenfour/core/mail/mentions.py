"""Which members of a channel a post mentions with `@`."""

import json

from tenfour.config import names
from tenfour.core.agents import machines
from tenfour.core.mail import channels
from tenfour.core.mail.messages import Header
from tenfour.core.projects import project_lookup
from tenfour.store.database import Transaction


def of_post(tx: Transaction, header: Header, body: str, members: dict[str, str]) -> set[str]:
    """Return the ids of the members that a post mentions. `members` has their names, by their ids."""
    if not names.has_at_sign(body):
        return set()
    meanings = _by_short_name(tx, header, members)
    for member_id, name in members.items():
        meanings.setdefault(names.fold(name), set()).add(member_id)
    if header.route and (here := machines.own_key(tx)):
        # In a linked channel, `@name@this-machine` counts too, and so does the name that 0.1.0 shows.
        label = machines.label(tx, here)
        meanings = {names.as_ascii(name): ids for name, ids in meanings.items()} | meanings
        for name, ids in list(meanings.items()):
            meanings[f"{name}@{label}"] = meanings[f"{name}@{label.rpartition('-')[0]}"] = ids
    return {member_id for name in names.mentioned(body, meanings) for member_id in meanings[name]}


def _by_short_name(tx: Transaction, header: Header, members: dict[str, str]) -> dict[str, set[str]]:
    """Map each member's short name to the agent that has it in the post's project, or else to them all."""
    rows = tx.all(
        """SELECT short_name, id, project_id FROM agents WHERE short_name IN (
               SELECT short_name FROM agents WHERE id IN (SELECT value FROM json_each(?))
           )""",
        json.dumps(list(members)),
    )
    if not rows:
        return {}
    project = channels.project_of(tx, header.to) or project_lookup.of_agent(tx, header.sender_id or "")
    everywhere: dict[str, set[str]] = {}
    in_project: dict[str, set[str]] = {}
    for short_name, agent_id, project_id in rows:
        everywhere.setdefault(names.fold(short_name), set()).add(agent_id)
        if project and project_id == project.id:
            in_project.setdefault(names.fold(short_name), set()).add(agent_id)
    return everywhere | in_project
