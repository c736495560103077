"""Decides, before a tool call runs, whether its effects would certainly harm a peer's work.

A crew's worker has a worktree of its own, so for it, any change to the user's checkout is such harm.
"""

import glob
import os
from pathlib import PurePath

from tenfour.config import home as homes
from tenfour.core.agents import addresses, identity
from tenfour.core.caller import Caller
from tenfour.core.files import edits, paths, patterns, reservations
from tenfour.core.files.paths import FileTarget
from tenfour.core.files.reservations import ReservationRow
from tenfour.core.mail import notices
from tenfour.git import checkout
from tenfour.guards import destructive_git, ownership
from tenfour.guards.effects import Effect, FileWrite, GitEffect, LimitReached

_ADVICE = "Do not work around this. Ask them, queue with peer_reserve(wait=...), or do something else."


def reason_to_block(caller: Caller, effects: list[Effect]) -> str | None:
    """Return the reason to block a call. If there is none, but a limit cut the check short, tell the caller.

    This may run git or walk folders, so call it outside any transaction.
    """
    for index, effect in enumerate(effects):
        reason = None
        if isinstance(effect, FileWrite):
            reason = _reserved_by_peer(caller, effect) or _removes_peers_checkout(caller, effect)
        elif isinstance(effect, GitEffect):
            reason = destructive_git.reason_to_block(caller, effect, effects[:index])
        if reason:
            return reason
    if limit := next((effect for effect in effects if isinstance(effect, LimitReached)), None):
        _report_limit(caller, limit)
    return None


def _reserved_by_peer(caller: Caller, write: FileWrite) -> str | None:
    if write.removes and not os.path.lexists(write.path):
        return None
    target = ownership.target_of(write)
    with caller.hub.expire_and_read() as tx:
        blocking = reservations.blocking_edit(tx, caller.agent_id, [target])
    if write.tree:
        blocking = _without_unmatched_globs(blocking, target.path)
    if blocking and write.removes and _is_cache(caller, target):
        blocking = [row for row in blocking if ownership.is_ignored(target.root, row.path)]
    if not blocking:
        return None
    with caller.hub.read() as tx:
        return f"{reservations.describe(tx, blocking, caller.callbacks.contact_hint)}\n{_ADVICE}"


def _without_unmatched_globs(rows: list[ReservationRow], folder: str) -> list[ReservationRow]:
    """Leave out the globs that match nothing in this folder. `**/*.md` could match in any, but may not."""
    globs = [row for row in rows if patterns.is_glob(row.pattern.removesuffix(paths.BENEATH))]
    if not globs:
        return rows
    files = ownership.FileIndex([folder, *ownership.files_beneath(folder)])
    return [row for row in rows if row not in globs or files.covered_by(row.pattern)]


def _is_cache(caller: Caller, target: FileTarget) -> bool:
    """Return whether git ignores a path, and no peer is known to have written anything there."""
    with caller.hub.read() as tx:
        is_edited = any(edit.agent_id != caller.agent_id for edit in edits.touching(tx, target.pattern))
    return not is_edited and ownership.is_ignored(target.root, target.path)


def _removes_peers_checkout(caller: Caller, write: FileWrite) -> str | None:
    if not (write.removes and write.tree):
        return None
    folder = paths.resolved(write.path)
    for root, agent_ids in destructive_git.peers_by_checkout(caller).items():
        if f"{root}/".startswith(f"{folder}/") and checkout.is_git(root):
            with caller.hub.read() as tx:
                name = addresses.name_of(tx, min(agent_ids))
            contact = caller.callbacks.contact_hint(name)
            return f"This would delete the checkout {root}, where {name} is working. Ask them: {contact}"
    return None


def _report_limit(caller: Caller, limit: LimitReached) -> None:
    if not destructive_git.has_peers(caller, checkout.root(paths.resolved(limit.folder))):
        return
    text = (
        f"Your last call was not fully checked before it ran, and other agents work here. {limit.reason} "
        "You are still told if it changed their files."
    )
    with caller.hub.write(durable=False) as tx:
        notices.send(tx, caller.agent_id, text)


def reason_to_keep_attachment(caller: Caller, effects: list[Effect]) -> str | None:
    """Return why a call may not go ahead, if it would change the stored copy of an attachment."""
    for effect in effects:
        if isinstance(effect, FileWrite):
            folder = paths.resolved(str(caller.hub.store.home / homes.ATTACHMENTS))
            if paths.resolved(effect.path).startswith(f"{folder}/"):
                return (
                    "That is the stored copy of an attachment, which other readers share. "
                    "Work on a copy of it, such as `tenfour save ID` makes."
                )
    return None


def reason_to_block_worker(caller: Caller, effects: list[Effect]) -> str | None:
    """Return why a call may not go ahead, if a worker or its subagent aims it at the user's checkout."""
    if not effects:
        return None
    with caller.hub.read() as tx:
        if not identity.launch_depth(tx, caller.agent_id):
            return None
        name = addresses.name_of(tx, identity.lineage(tx, caller.agent_id)[-1])

    worktrees = caller.hub.store.home / "worktrees"
    for folder in worktrees.glob(f"*/{glob.escape(name)}*"):
        if folder.name.partition(".")[0] != name:
            continue
        root = checkout.source_root(str(folder))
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
