"""Keeps a crew's worker, which has a worktree of its own, from changing the user's checkout."""

import glob
from pathlib import PurePath

from tenfour.core.agents import addresses, identity
from tenfour.core.caller import Caller
from tenfour.core.files import paths
from tenfour.guards.effects import Effect, FileWrite, GitEffect


def reason_to_block(caller: Caller, effects: list[Effect]) -> str | None:
    """Return why a call may not go ahead, if a worker or its subagent aims it at the user's checkout."""
    if not effects:
        return None
    with caller.hub.read() as tx:
        if not identity.launch_depth(tx, caller.agent_id):
            return None
        name = addresses.name_of(tx, identity.lineage(tx, caller.agent_id)[-1])

    from tenfour.git import shared_clones

    worktrees = caller.hub.store.home / "worktrees"
    for folder in worktrees.glob(f"*/{glob.escape(name)}*"):
        root = shared_clones.source_root(str(folder))
        if root and any(
            _reaches(each, paths.resolved(root), paths.resolved(str(worktrees))) for each in effects
        ):
            return (
                f"That would change the user's own checkout, {root}, which is no part of your task. "
                f"Make the change in your worktree, {folder}."
            )
    return None


def _reaches(effect: Effect, root: str, worktrees: str) -> bool:
    if isinstance(effect, FileWrite):
        path = PurePath(paths.resolved(effect.path))
        if effect.tree and PurePath(root).is_relative_to(path):
            return True
    elif isinstance(effect, GitEffect):
        path = PurePath(paths.resolved(effect.folder))
    else:
        return False
    # The home may be inside the checkout, as in a repository of dotfiles.
    return path.is_relative_to(root) and not path.is_relative_to(worktrees)
