"""Decides whether a tool call may go ahead, and records what it then did. Every host uses this one guard."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice

from tenfour.config import limits
from tenfour.core import feed
from tenfour.core.agents import identity
from tenfour.core.caller import Caller
from tenfour.core.files import edits, paths, reservations
from tenfour.core.files.edits import ExpectedChanges, ExpectedFile, NewEdit
from tenfour.core.files.paths import FileTarget
from tenfour.core.mail import deliveries
from tenfour.core.projects import checkouts
from tenfour.git import checkout
from tenfour.guards import destructive_git, ownership, predictions
from tenfour.guards.effects import Effect, FileWrite, GitEffect
from tenfour.guards.observing import authors, git_changes, observer
from tenfour.guards.observing.watched_files import change_time, file_clock, stamp_of
from tenfour.store.database import Transaction


def before(
    caller: Caller,
    call_id: str,
    effects: list[Effect],
    *,
    is_shell: bool,
    detached: bool = False,
    folder: str = "",
    command: str = "",
    unseen_work: Callable[[], str | None] = lambda: None,
) -> str | None:
    """Return the reason to block a call, for the model. If there is none, call `after` once it ends.

    `unseen_work` gives the reason, if any, why the call would replace work that the caller has not seen.
    """
    if not os.path.isdir(folder):  # The tool itself will fail, or it runs in a container.
        folder = caller.folder
    writes = [effect for effect in effects if isinstance(effect, FileWrite)]
    git_effects = [effect for effect in effects if isinstance(effect, GitEffect)]
    targets = [ownership.target_of(write) for write in writes]
    commits_in = [destructive_git.root_of(each) for each in git_effects if each.command == "git commit"]
    can_write = bool(effects) or (is_shell and not authors.only_reads(command))
    # An editing tool is judged by reservations alone. Other calls need to know what peers' scripts wrote.
    is_edit = not (is_shell or git_effects)
    reason = _predicted_harm(caller, effects) if is_edit else None
    observed = []
    if can_write and not reason:
        # A file with hard links has other names, so an edit of it is observed as a command is.
        writes_anywhere = is_shell or any(_has_hard_links(write.path) for write in writes)
        roots = _observed_roots(
            caller, targets, git_effects, shell_folder=folder if writes_anywhere else None
        )
        if is_shell:
            elsewhere = destructive_git.peers_by_checkout(caller).keys() - roots
            roots.update(
                map(paths.storable, authors.checkouts_named(command, paths.resolved(folder), elsewhere))
            )
            roots.update(map(paths.storable, authors.checkouts_inside(roots, elsewhere)))
        observed = observer.prepare(
            caller,
            call_id,
            roots,
            named=[target.path for target in targets],
            is_shell=writes_anywhere,
            detached=detached or authors.may_leave_processes(command),
        )
    # These may run git or walk folders, so they come before the lock is taken.
    checkouts.repositories(caller.hub.store, commits_in)
    if not is_edit:
        reason = _predicted_harm(caller, effects)
    reason = reason or unseen_work()
    git_states = git_changes.before(effects, folder, command) if is_shell and can_write and not reason else []
    with caller.hub.write(durable=False) as tx:
        identity.mark_seen(tx, caller.agent_id)
        if can_write:
            reason = "\n".join(filter(None, [_deliver_notices(tx, caller), reason]))
        if reason:
            observer.cancel(tx, observed)
            places = [target.display_path for target in targets] + [each.command for each in git_effects]
            feed.record(tx, "edit", caller.agent_id, f"was stopped at {places[0] if places else 'a command'}")
            return f"Blocked by Tenfour. {reason}"
        for root in commits_in:
            checkouts.record_commits(tx, root, None)
        # A background command changes its files after its call ends, so an empty stamp counts as changed.
        files = [ExpectedFile(each.path, each.tree, [] if detached else _stamp(each.path)) for each in writes]
        expected = ExpectedChanges(files, commits_in, since=file_clock(), git_states=git_states)
        edits.begin_tool_call(tx, caller.session_id, call_id, is_shell=is_shell, expected=expected)
        observer.start(tx, observed)
    return None


def after(caller: Caller, call_id: str) -> None:
    """Report what a call did to peers' files. Record the files that it changed, and the commits it made."""
    with caller.hub.read() as tx:
        expected = edits.expected_changes(tx, caller.session_id, call_id)
    with observer.ending(caller, call_id):
        git_changes.after(caller, expected.git_states)
        changed = [target for file in expected.files for target in _changed(file, expected.since)]
        repositories = checkouts.repositories(caller.hub.store, (target.root for target in changed))
        heads = {root: ownership.head(root) for root in repositories}
        # This may ask git for the reflog, which is then cached for use under the lock.
        checkouts.repositories(caller.hub.store, expected.commits_in)
        with caller.hub.write(durable=False) as tx:
            edits.end_tool_call(tx, caller.session_id, call_id)
            for target in changed:
                stamp = stamp_of(paths.on_disk(target.path))
                edit = NewEdit(
                    agent_id=caller.agent_id,
                    target=target,
                    repository=repositories.get(target.root),
                    head=heads.get(target.root),
                    changed=change_time(stamp) if stamp else None,
                )
                edits.record(tx, edit)
            for root in expected.commits_in:
                checkouts.record_commits(tx, root, caller.agent_id)


def end_turn(caller: Caller) -> None:
    """Deal with the calls whose end the host has not reported, because they failed or are still running."""
    with observer.ending(caller, None):
        pass


def _predicted_harm(caller: Caller, effects: list[Effect]) -> str | None:
    return (
        predictions.reason_to_keep_attachment(caller, effects)
        or predictions.reason_to_block_worker(caller, effects)
        or predictions.reason_to_block(caller, effects)
    )


def _observed_roots(
    caller: Caller, targets: list[FileTarget], git_effects: list[GitEffect], *, shell_folder: str | None
) -> set[str]:
    """Return the checkouts in which a call may write. Outside git, its folder stands in for one."""
    own = {observer.scope_of(caller.folder), observer.scope_of(shell_folder or caller.folder)}
    roots = {paths.storable(destructive_git.root_of(effect)) for effect in git_effects}
    for target in targets:
        if checkout.is_git(target.root):
            roots.add(target.root)
        else:
            roots.update(root for root in own if target.path.startswith(f"{root}/"))
    return roots | own if shell_folder else roots


def _deliver_notices(tx: Transaction, caller: Caller) -> str | None:
    """Stop one call of an agent that has yet to read of a broken reservation, or of a change to its work."""
    unread = reservations.unread_release_notices(tx, caller.agent_id)
    if not unread:
        return None
    deliveries.confirm(tx, caller.agent_id, list(unread))
    return "\n".join([*unread.values(), "This call was stopped once, so that you know."])


def _stamp(path: str) -> list[int] | None:
    with suppress(OSError):
        status = os.stat(path)
        return [status.st_ino, status.st_size, status.st_ctime_ns]
    return None


def _has_hard_links(path: str) -> bool:
    with suppress(OSError):
        return os.path.isfile(path) and os.stat(path).st_nlink > 1
    return False


def _is_new(path: str, since: int) -> bool:
    """Return whether an entry has changed or gone since this time. A symlink is not followed."""
    stamp = stamp_of(path)
    return stamp is None or change_time(stamp) >= since


def _changed(file: ExpectedFile, since: int) -> Iterator[FileTarget]:
    """Yield the file if the call changed it or, for a folder, each file in it that the call changed."""
    is_new_link = os.path.islink(file.path) and _is_new(file.path, since)
    if is_new_link or not file.tree:
        if _stamp(file.path) != file.stamp:
            yield paths.of_entry(file.path) if is_new_link else paths.of_file(file.path)
        return
    folder = paths.of_file(file.path)
    for path in islice(ownership.uncommitted_files(folder.root, [folder.path]), limits.PATHS):
        if _is_new(path, since) or file.stamp is None:
            yield paths.of_entry(path)
