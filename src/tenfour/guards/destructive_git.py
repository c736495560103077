"""Decides whether a git command would take work that is not its caller's.

That work is a peer's uncommitted files, its commits, its stashes, or the worktree that it is in.
"""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from tenfour.config import limits
from tenfour.core.agents import addresses, identity
from tenfour.core.caller import Caller
from tenfour.core.files import edits, paths, reservations
from tenfour.core.files.edits import FileEdit
from tenfour.core.files.reservations import ReservationRow
from tenfour.core.projects import git_authors
from tenfour.errors import TenfourError
from tenfour.git import checkout, git_cli
from tenfour.guards import ownership
from tenfour.guards.effects import ALL_STASHES, Effect, FileWrite, GitEffect

_LOSSLESS = ("git add", "git commit")
_PRE_COMMIT_MARK = b"hook-impl"  # The subcommand that each hook of the pre-commit framework calls.


def root_of(effect: GitEffect) -> str:
    return checkout.root(paths.resolved(effect.folder))


def reason_to_block(caller: Caller, effect: GitEffect, earlier: Sequence[Effect] = ()) -> str | None:
    """Return why the effect must not happen. `earlier` holds what the same command does before it."""
    if not os.path.isdir(effect.folder):  # The command makes it first, perhaps as a checkout of its own.
        return None
    root, effect = root_of(effect), _resolved(effect)
    return (
        _removes_peers_checkout(caller, effect, root)
        or _drops_peers_stash(caller, effect, root, earlier)
        or _drops_peers_commit(caller, effect, root, earlier)
        or _takes_peers_files(caller, effect, root)
    )


def peers_by_checkout(caller: Caller) -> dict[str, set[str]]:
    """Map the root of each checkout in which other agents are working to those agents."""
    with caller.hub.expire_and_read() as tx:
        workplaces = git_authors.workplaces(tx)
    found = defaultdict(set)
    for agent_id, folder in workplaces:
        if agent_id != caller.agent_id:
            found[checkout.root(paths.resolved(folder))].add(agent_id)
    return dict(found)


def has_peers(caller: Caller, root: str) -> bool:
    """Return whether another agent is working in any worktree of this repository."""
    common = checkout.common_folder(root)
    return any(checkout.common_folder(each) == common for each in peers_by_checkout(caller))


def explain(caller: Caller, command: str, theirs: dict[str, list[str]], instead: str) -> str:
    """Say whose work is at stake. `theirs` maps each agent to the names of its files, commits or stashes."""
    with caller.hub.read() as tx:
        named = {addresses.name_of(tx, agent_id): things for agent_id, things in theirs.items()}
    whose = "; ".join(f"{name}: {limits.abridge(things, ', ')}" for name, things in named.items())
    return (
        f"`{command}` would take or disturb work that is not yours ({whose}). "
        f"Use `{instead}` instead, or ask them: {caller.callbacks.contact_hint(next(iter(named)))}"
    )


def _resolved(effect: GitEffect) -> GitEffect:
    return effect._replace(
        folder=paths.resolved(effect.folder),
        paths=tuple(map(paths.resolved, effect.paths)),
        excluded=tuple(map(paths.resolved, effect.excluded)),
    )


def _git_effects_in(root: str, effects: Iterable[Effect]) -> list[GitEffect]:
    return [_resolved(each) for each in effects if isinstance(each, GitEffect) and root_of(each) == root]


def _commit_of(root: str, revision: str) -> str:
    with suppress(TenfourError):
        return git_cli.run_for_line(root, "rev-parse", "--verify", "--end-of-options", revision)
    return ""


def _removes_peers_checkout(caller: Caller, effect: GitEffect, root: str) -> str | None:
    if not effect.removes_checkouts or effect.takes == "nothing":
        return None
    theirs = defaultdict(list)
    for place, agent_ids in peers_by_checkout(caller).items():
        if effect.command == "git clean":
            is_removed = place.startswith(f"{root}/") and _is_cleaned(effect, root, place)
        else:
            is_removed = f"{place}/".startswith(f"{effect.folder}/")
        if is_removed:
            for agent_id in sorted(agent_ids):
                theirs[agent_id].append(f"the checkout {place}")
    if not theirs:
        return None
    # If they have files there too, those are the better reason.
    return _takes_peers_files(caller, effect, root) or explain(caller, effect.command, theirs, effect.instead)


def _is_cleaned(effect: GitEffect, root: str, nested: str) -> bool:
    if not effect.reaches(nested):
        return False
    return any(effect.endangers(*each) for each in _changes(root, effect, [nested]).items())


def _drops_peers_stash(caller: Caller, effect: GitEffect, root: str, earlier: Sequence[Effect]) -> str | None:
    if not effect.drops_stash or not has_peers(caller, root):
        return None
    stashes = checkout.stashes(root)
    if effect.drops_stash == ALL_STASHES:
        dropped = stashes
    elif _changes_stashes(root, earlier):
        return None  # Its number is then not known.
    else:
        dropped = list({_commit_of(root, effect.drops_stash)}.intersection(stashes))
    with caller.hub.read() as tx:
        lineage = identity.lineage(tx, caller.agent_id)
        authors = {
            f"stash@{{{stashes.index(each)}}}": git_authors.author(tx, "stash", each) for each in dropped
        }
    theirs = defaultdict(list)
    for name, author in authors.items():
        if author and author not in lineage:
            theirs[author].append(name)
    if theirs:
        return explain(caller, effect.command, theirs, effect.instead)
    if unknown := [name for name, author in authors.items() if author is None]:
        listed = limits.abridge(unknown, ", ")
        return (
            f"`{effect.command}` would delete a stash that you did not make ({listed}). "
            "It may be the user's or a peer's. `git stash apply` uses a stash and keeps it."
        )
    return None


def _changes_stashes(root: str, effects: Sequence[Effect]) -> bool:
    """Return whether these effects add or drop a stash. With nothing to stash, `git stash` adds none."""
    in_root = _git_effects_in(root, effects)
    pushes = [each for each in in_root if each.command == "git stash"]
    if any(each.drops_stash for each in in_root):
        return True
    if pushes and any(isinstance(each, FileWrite) for each in effects):
        return True
    return any(
        push.takes == "nothing" or any(push.endangers(*each) for each in _changes(root, push).items())
        for push in pushes
    )


def _drops_peers_commit(
    caller: Caller, effect: GitEffect, root: str, earlier: Sequence[Effect]
) -> str | None:
    if not effect.moves_to or any(_moves_head(each) for each in _git_effects_in(root, earlier)):
        return None
    with caller.hub.read() as tx:
        lineage = identity.lineage(tx, caller.agent_id)
        authors = git_authors.of_commits(tx, root)
        peers = {each for each in set(authors.values()) if each not in lineage and identity.is_live(tx, each)}
    theirs = defaultdict(list)
    if peers:
        with suppress(TenfourError):  # The revision is unknown, so the command will fail too.
            for commit in git_cli.run_for_line(
                root, "rev-list", "HEAD", "--not", effect.moves_to, "--"
            ).split():
                if authors.get(short := commit[: git_authors.SHORT_ID]) in peers:
                    theirs[authors[short]].append(f"the commit {short}")
    instead = "git revert YOUR_COMMIT" if effect.command == "git reset" else effect.instead
    return explain(caller, effect.command, theirs, instead) if theirs else None


def _moves_head(effect: GitEffect) -> bool:
    return effect.command == "git commit" or bool(
        effect.moves_to or (effect.only_switches and effect.revision)
    )


def _takes_peers_files(caller: Caller, effect: GitEffect, root: str) -> str | None:
    if effect.takes == "nothing" and not effect.hooks:
        return None
    me = caller.agent_id
    with caller.hub.expire_and_read() as tx:
        lineage = identity.lineage(tx, me)
        made = edits.in_checkout(tx, root)
        in_progress = ownership.edits_in_progress(tx, root)
        held = reservations.held_overlapping(tx, [paths.of_file(root, tree=True).pattern])
    peers_hold = [row for row in held if row.agent_id not in lineage]
    active = {edit.agent_id for edit in made} | {agent_id for _, agent_id in in_progress}
    if not peers_hold and active <= {me}:  # Nobody else works here, so git need not be asked.
        return None
    if effect.only_switches and _commit_of(root, f"{effect.revision}^{{commit}}") == _commit_of(root, "HEAD"):
        return None
    if _runs_pre_commit(root, effect.hooks):
        effect = _under_pre_commit(effect)

    editors = _editors_of_affected_files(root, effect, made, in_progress)
    theirs = defaultdict(set)
    for path, agent_ids in editors.items():
        # If two agents changed a file, either must be able to commit it. So must a subagent of either.
        if not (effect.command in _LOSSLESS and agent_ids.intersection(lineage)):
            for agent_id in agent_ids - {me}:
                theirs[agent_id].add(path)

    # A plain shell's edits are not seen, but its reservations are.
    at_risk = [] if effect.aborts else [path for path, agent_ids in editors.items() if agent_ids != {me}]
    for row, path in _reserved_among(at_risk + _replaced_by_revision(root, effect), peers_hold, effect):
        if not (row.shared and me in editors.get(path, ())):
            theirs[row.agent_id].add(path)
    named = {
        each: [paths.for_display(path, root) for path in sorted(files)] for each, files in theirs.items()
    }
    return explain(caller, effect.command, named, effect.instead) if named else None


def _reserved_among(
    files: list[str], held: list[ReservationRow], effect: GitEffect
) -> Iterator[tuple[ReservationRow, str]]:
    """Yield each reservation with a few of the files that it covers."""
    root = root_of(effect)
    ignored = _ignored_files(root) if effect.takes_ignored else set()
    every_file, unless_ignored = ownership.FileIndex(files), ownership.FileIndex(set(files) - ignored)
    for row in held:
        covered = every_file.covered_by(row.pattern)
        # Ignored files in a reserved folder are its caches, unless the reservation is for ignored files.
        if ignored.intersection(covered) and not ownership.is_ignored(root, row.path):
            covered = unless_ignored.covered_by(row.pattern)
        yield from ((row, path) for path in covered)


def _runs_pre_commit(root: str, hooks: tuple[str, ...]) -> bool:
    if not hooks:
        return False
    with suppress(TenfourError, OSError):
        folder = git_cli.hooks_folder(root)
        files = [Path(folder, name) for name in hooks]
        return any(file.is_file() and _PRE_COMMIT_MARK in file.read_bytes() for file in files)
    return False


def _under_pre_commit(effect: GitEffect) -> GitEffect:
    """Return the effect with the framework's own: it stashes every other change while its hooks run."""
    unhooked = effect.instead
    if effect.command == "git commit":
        unhooked = "git commit --no-verify -m MESSAGE -- YOUR_FILES"
    return effect._replace(
        command=f"pre-commit (run by {effect.command})",
        instead=f"pre-commit run --files YOUR_FILES && {unhooked}",
        takes="tracked",
        paths=(),
        excluded=(),
    )


def _ignored_files(root: str) -> set[str]:
    found = ownership.uncommitted_files(root, ignored="traditional")
    return {path for path, status in found.items() if status.ignored and not status.staged}


def _changes(root: str, effect: GitEffect, within: Sequence[str] = ()) -> dict[str, git_cli.FileStatus]:
    """Return the uncommitted files, with or without the ignored ones, as the command sees them."""
    return ownership.uncommitted_files(root, within, ignored="traditional" if effect.takes_ignored else "no")


def _editors_of_affected_files(
    root: str, effect: GitEffect, made: list[FileEdit], in_progress: list[tuple[str, str]]
) -> dict[str, set[str]]:
    """Map each uncommitted file that the command affects to the agents that are known to have changed it."""
    uncommitted = {} if effect.takes == "nothing" else _changes(root, effect)
    affected = {
        path.casefold(): path for path, status in uncommitted.items() if effect.endangers(path, status)
    }
    current = ownership.not_since_committed(root, (edit for edit in made if edit.path.casefold() in affected))
    editors: dict[str, set[str]] = {path: set() for path in affected.values()}
    for path, agent_id in [(edit.path, edit.agent_id) for edit in current] + in_progress:
        if path.casefold() in affected:
            editors[affected[path.casefold()]].add(agent_id)
    return editors


def _replaced_by_revision(root: str, effect: GitEffect) -> list[str]:
    """Return the files, clean ones included, that the command overwrites with those of another revision."""
    if not effect.revision or effect.takes == "nothing":
        return []
    return [path for path in ownership.changed_between(root, "HEAD", effect.revision) if effect.reaches(path)]
