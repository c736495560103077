"""Decides whether a tool call may go ahead, and records what it then did. Every host uses this one guard."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from tenfour.config import durations, limits
from tenfour.core import feed
from tenfour.core.agents import addresses, identity
from tenfour.core.caller import Caller
from tenfour.core.files import edits, paths, patterns, reservations
from tenfour.core.files.edits import ExpectedChanges, ExpectedFile, FileEdit
from tenfour.core.files.paths import FileTarget
from tenfour.core.files.reservations import ReservationRow
from tenfour.core.mail import deliveries
from tenfour.core.projects import checkouts
from tenfour.errors import TenfourError
from tenfour.git import git_cli
from tenfour.guards import destructive_git, ownership
from tenfour.guards.effects import Effect, FileWrite, GitEffect
from tenfour.store.database import Transaction

CLOCK_TICK_NS = 20_000_000  # A file's times lag the clock by up to this.


def before(
    caller: Caller, call_id: str, effects: list[Effect], *, is_shell: bool, detached: bool = False
) -> str | None:
    """Return the reason to block a call, for the model. If there is none, call `after` once it ends."""
    writes = [effect for effect in effects if isinstance(effect, FileWrite)]
    git_effects = [effect for effect in effects if isinstance(effect, GitEffect)]
    targets = [paths.of_file(write.path, tree=write.tree) for write in writes]
    commits_in = [destructive_git.root_of(each) for each in git_effects if each.command == "git commit"]
    # These may run git or walk folders, so they come before the lock is taken.
    checkouts.repositories(caller.hub.store, commits_in)
    reason = _reserved_by_peer(caller, targets) or _destructive_git(caller, git_effects)
    peer_edits = [] if reason else _uncommitted_peer_edits(caller, targets)
    with caller.hub.write(durable=False) as tx:
        identity.mark_seen(tx, caller.agent_id)
        if effects:
            reason = _deliver_release_notices(tx, caller) or reason or _warn_once(tx, caller, peer_edits)
        if reason:
            where = targets[0].display_path if targets else git_effects[0].command
            feed.record(tx, "edit", caller.agent_id, f"was stopped at {where}")
            return f"Blocked by Tenfour. {reason}"
        for root in commits_in:
            checkouts.record_commits(tx, root, None)
        # A background command changes its files after its call ends, so an empty stamp counts as changed.
        files = [ExpectedFile(each.path, each.tree, [] if detached else _stamp(each.path)) for each in writes]
        expected = ExpectedChanges(files, commits_in, since=time.time_ns() - CLOCK_TICK_NS)
        edits.begin_tool_call(tx, caller.session_id, call_id, is_shell=is_shell, expected=expected)
    return None


def after(caller: Caller, call_id: str) -> None:
    """Record the files that really changed, and the commits that were made."""
    with caller.hub.read() as tx:
        expected = edits.expected_changes(tx, caller.session_id, call_id)
    changed = [paths.of_file(path) for file in expected.files for path in _changed(file, expected.since)]
    repositories = checkouts.repositories(caller.hub.store, (target.root for target in changed))
    heads = {root: _head(root) for root in repositories}
    # This may ask git for the reflog, which is then cached for use under the lock.
    checkouts.repositories(caller.hub.store, expected.commits_in)
    with caller.hub.write(durable=False) as tx:
        edits.end_tool_call(tx, caller.session_id, call_id)
        for target in changed:
            repository, head = repositories.get(target.root), heads.get(target.root)
            edits.record(tx, caller.agent_id, target, repository=repository, head=head)
        for root in expected.commits_in:
            checkouts.record_commits(tx, root, caller.agent_id)


def _reserved_by_peer(caller: Caller, targets: list[FileTarget]) -> str | None:
    for target in targets:
        with caller.hub.expire_and_read() as tx:
            blocking = reservations.blocking_edit(tx, caller.agent_id, [target])
        if target.pattern.endswith(paths.BENEATH):
            blocking = _without_unmatched_globs(blocking, target.path)
        if blocking:
            advice = (
                "Do not work around this. Ask them, queue with peer_reserve(wait=...), or do something else."
            )
            with caller.hub.read() as tx:
                return f"{reservations.describe(tx, blocking, caller.callbacks.contact_hint)}\n{advice}"
    return None


def _without_unmatched_globs(rows: list[ReservationRow], folder: str) -> list[ReservationRow]:
    """Leave out the globs that match nothing in this folder. `**/*.md` could match in any, but may not."""
    globs = [row for row in rows if patterns.is_glob(row.pattern.removesuffix(paths.BENEATH))]
    if not globs:
        return rows
    files = ownership.FileIndex([folder, *ownership.files_beneath(folder)])
    return [row for row in rows if row not in globs or files.covered_by(row.pattern)]


def _destructive_git(caller: Caller, effects: list[GitEffect]) -> str | None:
    for effect in effects:
        if reason := destructive_git.reason_to_block(caller, effect):
            return reason
    return None


def _deliver_release_notices(tx: Transaction, caller: Caller) -> str | None:
    """Stop one call of an agent whose reservation the user has broken, and tell it so."""
    unread = reservations.unread_release_notices(tx, caller.agent_id)
    if not unread:
        return None
    deliveries.confirm(tx, caller.agent_id, list(unread))
    return "\n".join([*unread.values(), "This call was stopped once, so that you know."])


def _uncommitted_peer_edits(caller: Caller, targets: list[FileTarget]) -> list[FileEdit]:
    with caller.hub.read() as tx:
        lineage = identity.lineage(tx, caller.agent_id)
        found = [edit for target in targets for edit in edits.touching(tx, target.pattern)]
    return list(ownership.still_uncommitted(edit for edit in found if edit.agent_id not in lineage))


def _warn_once(tx: Transaction, caller: Caller, peer_edits: list[FileEdit]) -> str | None:
    """Stop the first call that would change a file after a peer's uncommitted edit of it."""
    lines = []
    for edit in peer_edits:
        if edits.mark_warned(tx, caller.agent_id, f"{edit.agent_id} {edit.time} {edit.path}"):
            name = addresses.name_of(tx, edit.agent_id)
            age = durations.approximate(tx.now - edit.time)
            file = paths.for_display(edit.path, edit.root)
            contact = caller.callbacks.contact_hint(name)
            lines.append(f"{name} changed {file} {age} ago, uncommitted. Reach them with: {contact}")
    advice = "Read the file again and keep their changes. Then repeat the call, and it will go through."
    return f"{limits.abridge(lines)}\n{advice}" if lines else None


def _head(root: str) -> str | None:
    with suppress(TenfourError):
        return git_cli.head(root)
    return None


def _stamp(path: str) -> list[int] | None:
    with suppress(OSError):
        status = os.stat(path)
        return [status.st_ino, status.st_size, status.st_ctime_ns]
    return None


def _changed(file: ExpectedFile, since: int) -> Iterator[str]:
    """Yield the file if the call changed it or, for a folder, each file in it that the call changed."""
    if not file.tree:
        if _stamp(file.path) != file.stamp:
            yield file.path
        return
    folder = paths.of_file(file.path)
    for path in islice(ownership.uncommitted_files(folder.root, [folder.path]), limits.PATHS):
        stamp = _stamp(path)
        if stamp is None or stamp[2] >= since or file.stamp is None:
            yield path
