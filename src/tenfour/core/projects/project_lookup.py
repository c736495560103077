"""Which project a folder or an agent belongs to.

Git is asked once for each clone, to learn which others share its first commit. From then on a few of git's
own files give the answer, so a lookup starts no process. A project keeps its id when its folder becomes a
repository, gets a first commit, has its history rewritten, or moves.
"""

import os
from itertools import count

from tenfour.config import names
from tenfour.core import spellings
from tenfour.errors import NotFound, TenfourError
from tenfour.git import checkout
from tenfour.store.database import Store, Transaction
from tenfour.structs import Struct
from tenfour.system.filesystem import forward_slashes

CHANNEL = "here"
"""This is what a project's agents call its channel. From anywhere, it is `here.PROJECT`."""
NAME_CHARACTERS = 24
_PLAIN = -1
_COLUMNS = """id, name, folder,
    EXISTS (SELECT 1 FROM project_folders WHERE project_id = projects.id AND created >= 0)"""


class Project(Struct):
    id: str
    name: str
    """A short, unique name that is safe in an address."""
    folder: str
    """Where it was first seen. It is for display, and may be gone."""
    is_repository: bool

    @property
    def channel(self) -> str:
        return f"#{CHANNEL}.{self.name}"


class _Place(Struct):
    """A clone or a plain folder, as its files describe it."""

    root: str
    git_folder: str
    created: int


def of_folder(store: Store, folder: str) -> Project:
    """Return the project of a folder, and store it if it is new. Call this outside any transaction."""
    place = _place_of(folder)
    with store.read() as tx:
        query = "SELECT project_id, repository FROM project_folders WHERE git_folder = ? AND created = ?"
        known = tx.one(query, place.git_folder, place.created)
        if known and (known[1] is not None or not _has_commits(place)):
            return get(tx, known[0])
        query = "SELECT git_folder FROM project_folders WHERE repository IS NULL AND created >= 0"
        were_empty = tx.column(query)
    # This may be a clone of a repository that had no commit when it was last seen.
    others = (_place_of(os.path.dirname(each)) for each in were_empty if each != place.git_folder)
    found = {each: _repository(each) for each in others if each.git_folder in were_empty}
    found[place] = _repository(place)
    with store.write(durable=False, optional=True) as tx:
        ids = [_store(tx, each, repository) for each, repository in found.items()]
        return get(tx, ids[-1])


def find(tx: Transaction, folder: str) -> Project | None:
    """Return the project of a folder, or None if `of_folder` has never been asked for it."""
    if not folder:
        return None
    place = _place_of(folder)
    project_id = _stored_id(tx, place) or _id_as_plain_folder(tx, place)
    return get(tx, project_id) if project_id else None


def of_agent(tx: Transaction, agent_id: str, folder: str | None = None) -> Project | None:
    """Return the project whose team an agent is in.

    That is the one in which it was named, wherever it goes. Any other agent is in the project where its host
    runs, or else in that of `folder`, or else where it was last seen. A remote agent is in none.
    """
    row = tx.one(
        """SELECT project_id, folder, EXISTS (
               SELECT 1 FROM sessions WHERE agent_id = ?1 AND conversation IS NOT NULL AND alive(life)
           ) FROM agents WHERE id = ?1""",
        agent_id,
    )
    if row is None:
        return None
    project_id, last_folder, is_in_host = row
    if project_id:
        return get(tx, project_id)
    return find(tx, folder if folder and not is_in_host else last_folder)


def current(store: Store, agent_id: str, folder: str) -> Project:
    """Return the project that an agent's command in a folder means. Call this outside any transaction.

    That is the folder's. Outside any repository, an agent that was named in one still means that one.
    """
    project = of_folder(store, folder)
    if project.is_repository:
        return project
    with store.read() as tx:
        return find_current(tx, agent_id, folder) or project


def find_current(tx: Transaction, agent_id: str, folder: str) -> Project | None:
    """Do as `current` does, inside a transaction. The result is None for a folder that is not yet known."""
    project = find(tx, folder)
    return project if project and project.is_repository else of_agent(tx, agent_id, folder) or project


def get(tx: Transaction, project_id: str) -> Project:
    if found := _select(tx, f"SELECT {_COLUMNS} FROM projects WHERE id = ?", project_id):
        return found[0]
    raise NotFound(f"There is no project {project_id!r:.40}.")


def by_name(tx: Transaction, name: str) -> Project | None:
    name = spellings.stored(tx, name, spellings.PROJECTS)
    return next(iter(_select(tx, f"SELECT {_COLUMNS} FROM projects WHERE name = ?", name)), None)


def list_all(tx: Transaction) -> list[Project]:
    return _select(tx, f"SELECT {_COLUMNS} FROM projects ORDER BY name")


def list_gone(tx: Transaction) -> set[str]:
    """List the ids of the projects whose folders are all gone."""
    folders = tx.all("SELECT project_id, git_folder FROM project_folders")
    present = {project_id for project_id, each in folders if os.path.isdir(os.path.dirname(each))}
    return set(tx.column("SELECT id FROM projects")) - present


def prune(tx: Transaction) -> None:
    """Forget deleted clones, and the projects whose folders are all gone and to which nothing belongs.

    A clone is forgotten only if another of its repository is left, by which it would find its project again.
    """
    clones = tx.all(
        "SELECT git_folder, repository, project_id FROM project_folders WHERE repository IS NOT NULL"
    )
    gone = {git_folder for git_folder, _, _ in clones if not os.path.isdir(os.path.dirname(git_folder))}
    left = {(repository, project_id) for folder, repository, project_id in clones if folder not in gone}
    delete = "DELETE FROM project_folders WHERE git_folder = ? AND repository = ? AND project_id = ?"
    for git_folder, repository, project_id in clones:
        if git_folder in gone and (repository, project_id) in left:
            tx.run(delete, git_folder, repository, project_id)
    for project_id in list_gone(tx):
        _delete_if_unused(tx, project_id)


def _select(tx: Transaction, query: str, *values: str) -> list[Project]:
    return [Project(id, name, folder, bool(is_git)) for id, name, folder, is_git in tx.all(query, *values)]


def _place_of(folder: str) -> _Place:
    root = checkout.root(os.path.realpath(folder))
    root = checkout.source_root(root) or root  # A task's worktree belongs to the checkout that it came from.
    if not checkout.is_git(root):
        return _Place(root, _storable(forward_slashes(os.path.join(root, ".git"))), _PLAIN)
    git_folder = os.path.join(root, ".git")
    try:
        git_folder = checkout.common_folder(root)
        created = os.stat(f"{git_folder}/description").st_mtime_ns  # Git writes that file only once.
    except OSError:
        created = 0
    return _Place(root, _storable(git_folder), created)


def _storable(path: str) -> str:
    return path.encode(errors="backslashreplace").decode()


def _has_commits(place: _Place) -> bool:
    return place.created != _PLAIN and checkout.reflog_length(place.root) > 0


def _repository(place: _Place) -> str | None:
    """Return the id that a clone shares with the others, or None if it has no commit yet."""
    if place.created == _PLAIN:
        return None
    from tenfour.git import git_cli

    try:
        repository = git_cli.repository_id(place.root)
    except TenfourError:  # Without git, only worktrees are known to be related.
        repository = f"folder:{place.git_folder}"
    return None if repository.startswith("folder:") and not _has_commits(place) else repository


def _stored_id(tx: Transaction, place: _Place) -> str | None:
    query = "SELECT project_id FROM project_folders WHERE git_folder = ? AND created = ?"
    project_id: str | None = tx.value(query, place.git_folder, place.created)
    return project_id


def _id_as_plain_folder(tx: Transaction, place: _Place) -> str | None:
    return _stored_id(tx, place._replace(created=_PLAIN))


def _store(tx: Transaction, place: _Place, repository: str | None) -> str:
    """Store a place, and return its project's id. One with nothing to lose joins its clones' project."""
    earlier = _stored_id(tx, place) or _id_as_plain_folder(tx, place)
    related: str | None = tx.value(
        "SELECT project_id FROM project_folders WHERE repository = ? AND project_id IS NOT ?",
        repository,
        earlier,
    )
    if earlier and related and _delete_if_unused(tx, earlier):
        earlier = None
    project_id = earlier or related or _create(tx, place)
    tx.run("DELETE FROM project_folders WHERE git_folder = ? AND created = ?", place.git_folder, _PLAIN)
    insert = "INSERT OR REPLACE INTO project_folders VALUES (?, ?, ?, ?)"
    tx.run(insert, place.git_folder, place.created, repository, project_id)
    if not os.path.isdir(get(tx, project_id).folder):
        tx.run("UPDATE projects SET folder = ? WHERE id = ?", _main_folder(place), project_id)
    return project_id


def _main_folder(place: _Place) -> str:
    parent, name = os.path.split(place.git_folder)
    return parent if name == ".git" else _storable(place.root)


def _create(tx: Transaction, place: _Place) -> str:
    folder = _main_folder(place)
    words = names.from_text(os.path.basename(folder).lower())
    base = words[:NAME_CHARACTERS].rstrip("-") or "project"
    choices = (base if number == 1 else f"{base}-{number}" for number in count(1))
    name = next(each for each in choices if not _is_taken(tx, each))
    project_id = names.new_id()
    tx.run("INSERT INTO projects VALUES (?, ?, ?)", project_id, name, folder)
    return project_id


def _is_taken(tx: Transaction, name: str) -> bool:
    channel = spellings.of_channel(tx, f"{CHANNEL}.{name}")
    return bool(
        by_name(tx, name)
        or tx.value("SELECT 1 FROM channels WHERE name = ?", channel)
        or spellings.lookalike(tx, name, spellings.PROJECTS)
    )


def _delete_if_unused(tx: Transaction, project_id: str) -> bool:
    """Delete a project unless a row of any table refers to it. Its channel has the same id."""
    references = tx.all(
        """SELECT tables.name, keys."from" FROM sqlite_schema AS tables,
           pragma_foreign_key_list(tables.name) AS keys
           WHERE keys."table" = 'projects' AND tables.name != 'project_folders'"""
    )
    for table, column in [*references, ("channels", "id")]:
        if tx.value(f"SELECT 1 FROM {table} WHERE {column} = ? LIMIT 1", project_id):
            return False
    return bool(tx.run("DELETE FROM projects WHERE id = ?", project_id))
