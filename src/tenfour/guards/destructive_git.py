"""Decides whether a git command would destroy, stash or commit work that is not its caller's."""

from collections import defaultdict
from dataclasses import replace

from tenfour.config import limits
from tenfour.core.agents import addresses, identity
from tenfour.core.caller import Caller
from tenfour.core.files import edits, paths, reservations
from tenfour.core.files.edits import FileEdit
from tenfour.git import checkout
from tenfour.guards import ownership
from tenfour.guards.effects import GitEffect

_LOSSLESS = ("git add", "git commit")


def root_of(effect: GitEffect) -> str:
    return checkout.root(paths.resolved(effect.folder))


def reason_to_block(caller: Caller, effect: GitEffect) -> str | None:
    root, me = root_of(effect), caller.agent_id
    if effect.only_switches and effect.revision == checkout.branch(root):
        return None
    effect = replace(
        effect, folder=paths.resolved(effect.folder), paths=tuple(map(paths.resolved, effect.paths))
    )
    with caller.hub.expire_and_read() as tx:
        lineage = identity.lineage(tx, me)
        made = edits.in_checkout(tx, root)
        in_progress = ownership.edits_in_progress(tx, root)
        held = reservations.held_overlapping(tx, [paths.of_file(root, tree=True).pattern])
    peers_hold = [row for row in held if row.agent_id not in lineage]
    active = {edit.agent_id for edit in made} | {agent_id for _, agent_id in in_progress}
    if not peers_hold and active <= {me}:  # Nobody else works here, so git need not be asked.
        return None

    editors = _editors_of_affected_files(root, effect, made, in_progress)
    theirs = defaultdict(set)
    for path, agent_ids in editors.items():
        # If two agents changed a file, either must be able to commit it. So must a subagent of either.
        if not (effect.command in _LOSSLESS and agent_ids.intersection(lineage)):
            for agent_id in agent_ids - {me}:
                theirs[agent_id].add(path)

    # A plain shell's edits are not seen, but its reservations are.
    not_only_mine = [path for path, agent_ids in editors.items() if agent_ids != {me}]
    at_risk = ownership.FileIndex(not_only_mine + _replaced_by_revision(root, effect))
    for row in peers_hold:
        for path in at_risk.covered_by(row.pattern):
            if not (row.shared and me in editors.get(path, ())):
                theirs[row.agent_id].add(path)
    return _explain(caller, effect, root, theirs) if theirs else None


def _editors_of_affected_files(
    root: str, effect: GitEffect, made: list[FileEdit], in_progress: list[tuple[str, str]]
) -> dict[str, set[str]]:
    """Map each uncommitted file that the command affects to the agents that are known to have changed it."""
    uncommitted = ownership.uncommitted_files(root, ignored=effect.takes_ignored)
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
    if not effect.revision:
        return []
    return [path for path in ownership.changed_between(root, "HEAD", effect.revision) if effect.reaches(path)]


def _explain(caller: Caller, effect: GitEffect, root: str, theirs: dict[str, set[str]]) -> str:
    with caller.hub.read() as tx:
        named = {addresses.name_of(tx, agent_id): sorted(files) for agent_id, files in theirs.items()}
    whose = "; ".join(
        f"{name}: {limits.abridge([paths.for_display(path, root) for path in files], ', ')}"
        for name, files in named.items()
    )
    return (
        f"`{effect.command}` would take or disturb work that is not yours ({whose}). "
        f"Use `{effect.instead}` instead, or ask them: {caller.callbacks.contact_hint(next(iter(named)))}"
    )
