"""Keeps copies of agents' files around each tool call that can write, and reports what a peer changed.

All hooks in a checkout share one record of each watched file as it was last seen. A hook compares the files
with it, copies those that differ, and puts each change down to the calls that were running meanwhile. A call
is registered before its first comparison and stays so until after its last, so parallel calls, calls whose
end is never reported and background commands need no copies of their own.

A file that a command wrote is found by a search of the checkout. A hook waits for that search whenever a peer
could overwrite the file before a later hook. Otherwise it runs once the commands pause.

An agent that is alone in a checkout compares nothing. Only the times of its calls are noted. The same goes
for an editing tool whose files no peer has changed, while no peer has a command there.
"""

import os
import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from tenfour.config import limits, names
from tenfour.core.agents import identity
from tenfour.core.caller import Caller
from tenfour.core.files import copies, edits, observed_calls, overwrites, paths, reservations
from tenfour.core.files.copies import ABSENT, FileVersion
from tenfour.core.files.observed_calls import ObservedCall
from tenfour.core.files.overwrites import UNRELIABLE, Cause, OverwriteRow, SeenFile
from tenfour.core.hub import Hub
from tenfour.errors import TenfourError
from tenfour.git import checkout, git_cli
from tenfour.guards import ownership
from tenfour.guards.observing import authors, git_changes, overwrite_notices, unlisted_files
from tenfour.guards.observing.overwrite_notices import Finding
from tenfour.guards.observing.recent_writes import RecentWrites
from tenfour.guards.observing.watched_files import (
    Owners,
    Stamp,
    WatchedFiles,
    change_time,
    file_clock,
    folders_down_to,
    ignored_paths,
    is_settled,
    parse_stamp,
    stamp_of,
    wait_for_file_clock,
)
from tenfour.store.database import Transaction
from tenfour.system import FileLock

LOCK_SECONDS = 10.0
SEARCH_DELAY_SECONDS = 1.0
UNSEEN_BACKGROUND_NS = 60 * 10**9  # How long a background command counts if no process of it can be found.

_pending_searches: dict[tuple[Path, str], threading.Timer] = {}


class Change(NamedTuple):
    path: str
    old: FileVersion | None
    """It is None for a file that has not been seen before."""
    new: FileVersion
    time: int | None
    is_other_file: bool
    """Another file has taken its place. If that came with its folder, it keeps an older time."""


def scope_of(folder: str) -> str:
    return paths.storable(checkout.root(paths.resolved(folder)))


def prepare(
    caller: Caller,
    call_id: str,
    roots: Iterable[str],
    *,
    named: list[str],
    is_shell: bool,
    detached: bool,
) -> list[ObservedCall]:
    """Register a call and bring the copies up to date. Follow this with `start` or `cancel`.

    `named` has the files and folders that it is known to write.
    """
    arrived = time.time_ns()
    processes = authors.process_ids() if is_shell else []
    shared_id = _new_id()
    with caller.hub.write(durable=False) as tx:
        if is_shell:
            roots = {each for root in roots for each in (root, *edits.inner_checkouts(tx, root))}
        calls = [
            ObservedCall(
                id=shared_id,
                root=root,
                agent_id=caller.agent_id,
                session_id=caller.session_id,
                call_id=call_id,
                state="starting",
                is_shell=is_shell,
                detached=detached,
                began=0,
                ended=None,
                time=tx.now,
                named_paths=named,
                processes=processes,
            )
            for root in roots
        ]
        for call in calls:
            observed_calls.add(tx, call)
        for call in calls:
            for outer in _checkouts_around(call.root):
                observed_calls.extend(tx, outer, call.root)
        shared = {
            call.root: observed_calls.of_peers(tx, call.root, caller.agent_id)
            for call in calls
            if _needs_comparing(tx, call)
        }
    for root, peer_calls in shared.items():
        with _failure_reported(caller, root):
            compare(caller.hub, root)
            if any(call.is_shell and call.state != "starting" for call in peer_calls):
                _search_and_copy(caller.hub, root)
    if shared:  # So that a file which was saved just before is not put down to this call.
        wait_for_file_clock(arrived)
    return calls


def _checkouts_around(root: str) -> Iterator[str]:
    while (parent := os.path.dirname(root)) != root:
        if checkout.is_git(parent):
            yield parent
        root = parent


def _search_and_copy(hub: Hub, root: str) -> None:
    """Record whose edits the checkout's uncommitted files are, and copy them, while a hook waits."""
    recent = _recent_writes(root, hub.store.file_id)
    recent.is_worth_watching = True
    try:
        for inner in authors.record_script_edits(hub, root, recent):
            compare(hub, inner)
    finally:  # Some edits are known without a search.
        _copy_newly_watched(hub, root)


def start(tx: Transaction, calls: list[ObservedCall]) -> None:
    for call in calls:
        observed_calls.mark_running(tx, call, file_clock())


def cancel(tx: Transaction, calls: list[ObservedCall]) -> None:
    for call in calls:
        observed_calls.cancel(tx, call)


@contextmanager
def ending(caller: Caller, call_id: str | None) -> Iterator[None]:
    """Report what a call changed, and end it. In between, the body records the edits that it is known for.

    With no id, this ends every call of the session, since a host need not report one that failed.
    """
    hub, ended = caller.hub, time.time_ns()
    with hub.expire_and_read() as tx:
        running = observed_calls.running_in_session(tx, caller.session_id)
        calls = [call for call in running if call_id in (None, call.call_id)]
        shared = {call.root for call in calls if _needs_comparing(tx, call)}
    for root in shared:
        with _failure_reported(caller, root):
            compare(hub, root, finished={call.id for call in calls} if call_id is not None else set())
    yield
    if not calls:
        return
    may_go_on = [call for call in calls if call.is_shell and (call.detached or call_id is None)]
    left = {(call.root, call.id): authors.processes_left_by(call) for call in may_go_on}
    with hub.write(durable=False) as tx:
        # A peer's hook may have extended them to an inner checkout meanwhile.
        ids = {call.id for call in calls}
        calls = [call for call in observed_calls.running_in_session(tx, caller.session_id) if call.id in ids]
        for call in calls:
            _store_end(tx, call, left.get((call.root, call.id), []), ended)
        at_risk = {
            call.root
            for call in calls
            if any(each.state != "ended" for each in observed_calls.of_peers(tx, call.root, caller.agent_id))
        }
    for call in calls:
        if call.root not in at_risk:
            if call.is_shell:
                _search_later(hub, call.root)
        else:  # A peer's call has begun already, so no later hook would be in time.
            with _failure_reported(caller, call.root):
                if call.is_shell:
                    _search_and_copy(hub, call.root)
                else:
                    _copy_newly_watched(hub, call.root)
    if shared:  # So that a file which is saved just afterwards is not put down to these calls.
        wait_for_file_clock(ended)


def _store_end(tx: Transaction, call: ObservedCall, processes_left: list[int], ended: int) -> None:
    if not call.is_shell or call.state == "starting":
        observed_calls.delete(tx, [call])
    elif processes_left:
        observed_calls.mark_background(tx, call, processes_left, None)
    elif call.detached:
        observed_calls.mark_background(tx, call, [], ended + UNSEEN_BACKGROUND_NS)
    else:
        observed_calls.mark_ended(tx, call, ended)


def catch_up(caller: Caller) -> None:
    """Report what background commands have changed in the caller's checkout, or that its own have."""
    with caller.hub.read() as tx:
        roots = [
            root
            for root in observed_calls.roots_with_background_commands(tx)
            if _concerns(tx, caller, root) and _has_peers(tx, root, caller.agent_id)
        ]
    for root in roots:
        with _failure_reported(caller, root):
            compare(caller.hub, root)


def _concerns(tx: Transaction, caller: Caller, root: str) -> bool:
    has_calls = any(call.agent_id == caller.agent_id for call in observed_calls.in_checkout(tx, root))
    return has_calls or root == scope_of(caller.folder)


def _needs_comparing(tx: Transaction, call: ObservedCall) -> bool:
    """Return whether a call may change a peer's file, or a peer's command may change files meanwhile."""
    if call.is_shell or not call.named_paths:
        return _has_peers(tx, call.root, call.agent_id)
    if any(each.is_shell for each in observed_calls.of_peers(tx, call.root, call.agent_id)):
        return True
    # A peer's reservation either blocks the call, or is shared with the caller.
    return any(edits.is_edited_by_other(tx, path, call.agent_id) for path in call.named_paths)


def _has_peers(tx: Transaction, root: str, agent_id: str) -> bool:
    """Return whether other agents have calls, reservations or edits in a checkout."""
    if observed_calls.of_peers(tx, root, agent_id):
        return True
    roots = edits.roots_within(tx, root)
    if reservations.has_other_holder(tx, roots, agent_id):
        return True
    return bool(edits.summary_by_agent(tx, roots).keys() - {agent_id})


@contextmanager
def _failure_reported(caller: Caller, root: str) -> Iterator[None]:
    """Tell the caller if copies cannot be kept. The rest of the guard goes on."""
    try:
        yield
    except OSError as error:
        with caller.hub.write(durable=False, optional=True) as tx:
            overwrite_notices.tell_of_failure(tx, caller.agent_id, root, error)


def _search_later(hub: Hub, root: str) -> None:
    """Look for scripts' edits once the commands pause, so that no hook has to wait for it."""

    def search() -> None:
        with suppress(TenfourError, OSError):  # The calls stay recorded, and a peer's hook searches again.
            _end_finished_if_alone(hub, root)
            authors.record_script_edits(hub, root, _recent_writes(root, hub.store.file_id))

    timer = threading.Timer(SEARCH_DELAY_SECONDS, search)
    timer.daemon = True
    if earlier := _pending_searches.get((hub.store.home, root)):
        earlier.cancel()
    _pending_searches[hub.store.home, root] = timer
    timer.start()


def _end_finished_if_alone(hub: Hub, root: str) -> None:
    """End the background commands that are over. Where there are peers, a comparison has to do that."""
    with hub.read() as tx:
        calls = observed_calls.in_background(tx, root)
        alone = [call for call in calls if not _has_peers(tx, root, call.agent_id)]
    _end(hub, [call for call in alone if authors.has_finished(call)], time.time_ns())


def _end(hub: Hub, calls: list[ObservedCall], ended: int) -> None:
    if calls:
        with hub.write(durable=False) as tx:
            for call in calls:
                observed_calls.mark_ended(tx, call, ended)


def _new_id() -> str:
    return names.new_id()[:8]


@lru_cache(maxsize=32)
def _watched_files(home: Path, root: str, _store_id: str) -> WatchedFiles:
    return WatchedFiles(home, root)


@lru_cache(maxsize=4)
def _recent_writes(root: str, _store_id: str) -> RecentWrites:
    return RecentWrites(root)


@contextmanager
def locked(hub: Hub, root: str) -> Iterator[None]:
    """Keep every other thread and process from comparing this checkout's files."""
    lock = FileLock(copies.lock_file(hub.store.home, root), LOCK_SECONDS)
    with closing(lock), lock:
        yield


def compare(hub: Hub, root: str, finished: set[str] | None = None) -> None:
    """Copy the watched files that have changed, and report that. `finished` has the ids of ending calls."""
    with locked(hub, root):
        compare_under_lock(hub, root, finished)


def _copy_newly_watched(hub: Hub, root: str) -> None:
    """Compare again within one hook, if there have been new edits or reservations since it last did."""
    watched = _watched_files(hub.store.home, root, hub.store.file_id)
    with locked(hub, root):
        with hub.read() as tx:
            watched.load(tx)
        if watched.compared_stamps is None:
            compare_under_lock(hub, root)


@contextmanager
def changed_by_tenfour(hub: Hub, root: str, files: Iterable[str]) -> Iterator[None]:
    """Put what happens to these files inside the block down to no agent, as when work is landed."""
    with locked(hub, root):
        compare_under_lock(hub, root)
        try:
            yield
        finally:
            compare_under_lock(hub, root, excused=frozenset(files))


def compare_under_lock(
    hub: Hub, root: str, finished: set[str] | None = None, *, excused: frozenset[str] = frozenset()
) -> None:
    watched = _watched_files(hub.store.home, root, hub.store.file_id)
    with hub.read() as tx:
        watched.load(tx)
        in_background = observed_calls.in_background(tx, root)
        over = observed_calls.abandoned(tx, root)
    # This is asked first, so that whatever these calls wrote is there to be seen.
    over += [call for call in in_background if authors.has_finished(call)]
    now, clock, reflog_length = time.time_ns(), file_clock(), checkout.reflog_length(root)
    watched.list_files()
    stamps = list(map(stamp_of, watched.files))
    if stamps != watched.compared_stamps:
        is_reliable = _record_changes(
            hub, watched, stamps, clock=clock, finished=finished or set(), excused=excused
        )
        watched.compared_stamps = stamps if is_reliable else None
    _end(hub, over, now)
    # This comes last, since a command may overwrite a file and then commit it.
    if reflog_length != watched.reflog_length:
        _stop_watching_committed(hub, watched)
        watched.reflog_length = reflog_length


def _record_changes(
    hub: Hub,
    watched: WatchedFiles,
    stamps: list[Stamp | None],
    *,
    clock: int,
    finished: set[str],
    excused: frozenset[str],
) -> bool:
    """Copy and record what differs from the last seen versions. Return whether the stamps are reliable."""
    home, root = hub.store.home, watched.root
    with hub.read() as tx:
        seen = overwrites.last_seen(tx, root)
    current = dict(zip(watched.files, stamps, strict=True))
    unlisted = seen.keys() - current.keys()
    current |= {path: None for path in unlisted if not stamp_of(path) and watched.owners(path).agent_ids}

    updates, changes = _copy_changed(home, root, current, seen, clock)
    updates |= _with_ignored_noted(root, updates, seen)
    only_touched = updates.keys() - {change.path for change in changes}
    changes = [change for change in changes if change.path not in excused]
    with hub.read() as tx:
        calls = [call for call in observed_calls.in_checkout(tx, root) if call.state != "ended"]
        overlap_id = _new_id()
        judged = (_judge(tx, watched, change, calls, finished, overlap_id) for change in changes)
        findings = [finding for finding in judged if finding]
    findings = _without_notices_of_output(watched, findings)
    were_ignored = {path for path, known in seen.items() if known.ignored}
    diffs = overwrite_notices.diffs(home, findings, were_ignored)
    uncopied = defaultdict(list)
    for change in changes:
        if change.new.lacks_copy and not (change.old and change.old.lacks_copy):
            for agent_id in watched.owners(change.path).agent_ids:
                uncopied[agent_id].append(change.path)
    if updates or unlisted:
        with hub.write(durable=False) as tx:
            for path, update in updates.items():
                overwrites.mark_seen(tx, root, path, update)
            _keep_authors(tx, only_touched, seen, current)
            overwrites.stop_watching(tx, root, unlisted)
            for finding in findings:
                overwrites.add(tx, finding.row)
                for agent_id in finding.guessed_owners:  # They are told once, and the copy is kept.
                    edits.forget(tx, agent_id, finding.row.path)
            overwrite_notices.send(tx, findings, diffs)
            for agent_id, files in uncopied.items():
                overwrite_notices.tell_of_uncopied(tx, agent_id, root, files)
    return not any(update.stamp.startswith(UNRELIABLE) for update in updates.values())


def _with_ignored_noted(
    root: str, updates: dict[str, SeenFile], seen: dict[str, SeenFile]
) -> dict[str, SeenFile]:
    """Ask git whether it ignores the newly copied files. It cannot say once a `.gitignore` is gone."""
    new = [
        path
        for path, update in updates.items()
        if update.version != ABSENT and seen.get(path, update).ignored is None
    ]
    if new and checkout.is_git(root):
        with suppress(TenfourError):
            ignored = set(git_cli.matching_ignore_rules(root, new))
            return {path: updates[path]._replace(ignored=path in ignored) for path in new}
    return {}


def _keep_authors(
    tx: Transaction, files: set[str], seen: dict[str, SeenFile], current: dict[str, Stamp | None]
) -> None:
    """Keep files that were only touched from counting as edits of the command that touched them."""
    for path in files:
        old, new = parse_stamp(seen[path].stamp), current[path]
        if old and new and old != new:
            edits.update_change_time(tx, path, old=change_time(old), new=change_time(new))


def _copy_changed(
    home: Path, root: str, current: dict[str, Stamp | None], seen: dict[str, SeenFile], clock: int
) -> tuple[dict[str, SeenFile], list[Change]]:
    """Copy the files whose stamps differ. Return them as they are now, and those that really changed."""
    updates: dict[str, SeenFile] = {}
    changes: list[Change] = []
    deadline = time.monotonic() + limits.COPY_SECONDS
    total = 0
    is_link = lru_cache(maxsize=None)(os.path.islink)
    for path, stamp in current.items():
        known = seen.get(path)
        size = stamp[2] if stamp else 0
        if size <= limits.COPY_BYTES:
            total += size
        if known and known.stamp == str(stamp):
            continue
        fits = size <= limits.COPY_BYTES and total <= limits.COPY_TOTAL_BYTES
        # A file that has a copy is always read, so that reaching a limit loses no evidence.
        is_wanted = (fits and time.monotonic() < deadline) or bool(known and known.version.digest)
        # If a symlink has taken its folder's place, the path leads to some other file.
        is_gone = any(map(is_link, folders_down_to(root, os.path.dirname(path))))
        version = ABSENT if is_gone else copies.take(home, path, with_content=is_wanted)
        is_put_off = version.lacks_copy and fits
        is_reliable = is_settled(stamp, clock) and not is_put_off
        updates[path] = SeenFile(str(stamp) if is_reliable else f"{UNRELIABLE}{stamp}", version)
        if not known or _differs(known, version, stamp):
            old = known.version if known else None
            is_other_file = bool(known and _has_other_inode(known, stamp))
            changes.append(Change(path, old, version, stamp and change_time(stamp), is_other_file))
    return updates, changes


def _has_other_inode(known: SeenFile, stamp: Stamp | None) -> bool:
    earlier = parse_stamp(known.stamp)
    return bool(earlier and stamp and earlier[3] != stamp[3])


def _last_folder_change(root: str, path: str) -> int:
    folders = [root, *folders_down_to(root, os.path.dirname(path))]
    return max((change_time(stamp) for stamp in map(stamp_of, folders) if stamp), default=0)


def _differs(known: SeenFile, version: FileVersion, stamp: Stamp | None) -> bool:
    if known.version.lacks_copy:  # Then only the stamp can tell.
        return known.stamp.removeprefix(UNRELIABLE) != str(stamp)
    return known.version != version


def _judge(
    tx: Transaction,
    watched: WatchedFiles,
    change: Change,
    calls: list[ObservedCall],
    finished: set[str],
    overlap_id: str,
) -> Finding | None:
    """Decide what caused a change, and who has to be told. Return None if it is only a first sight."""
    suspects = authors.possible(calls, change.path, change.time)
    if not suspects and change.is_other_file:
        suspects = authors.possible(calls, change.path, _last_folder_change(watched.root, change.path))
    if change.old is None and (not suspects or change.new == ABSENT or change.path in watched.ignored):
        return None
    owners = watched.owners(change.path)
    if not owners.agent_ids or (change.old is None and not _was_watched(owners, suspects)):
        return None
    suspects = _narrowed(suspects, change.path, owners, finished)
    suspect_ids = list(dict.fromkeys(call.agent_id for call in suspects))
    harmed = [
        owner_id
        for owner_id in owners.agent_ids
        if any(_harms(tx, call, owner_id, owners) for call in suspects)
    ]
    cause: Cause
    if not suspects:
        cause = "unknown"
    elif not harmed:
        cause = "own"
    elif len(suspect_ids) > 1:
        cause = "overlap"
    else:
        cause = "background" if suspects[-1].state == "background" else "command"
    author = suspects[-1] if len(suspect_ids) == 1 else None
    row = OverwriteRow(
        id=_id_for(author, cause, overlap_id),
        root=watched.root,
        path=change.path,
        owner_id=(harmed or owners.agent_ids)[0],
        by_id=author.agent_id if author else None,
        by_was_owner=bool(author and author.agent_id in owners.agent_ids),
        cause=cause,
        old=change.old or ABSENT,
        new=change.new,
        time=tx.now,
    )
    guessed = [owner_id for owner_id in harmed if owner_id not in owners.certain_ids and author]
    return Finding(row, suspects=suspect_ids, owners=harmed, guessed_owners=guessed)


def _without_notices_of_output(watched: WatchedFiles, findings: list[Finding]) -> list[Finding]:
    """Tell nobody when a command rewrites an ignored file that only scripts wrote. Both versions are kept.

    Each run of the tests may rewrite a report or a database. A deletion is still reported.
    """
    rows = [each.row for each in findings if each.owners and not watched.owners(each.row.path).certain_ids]
    rewritten = [row.path for row in rows if row.new != ABSENT]
    output = ignored_paths(watched.root, rewritten).intersection(rewritten)
    output.update(filter(unlisted_files.is_journal_of_kept_database, (row.path for row in rows)))
    return [_unreported(each) if each.row.path in output else each for each in findings]


def _unreported(finding: Finding) -> Finding:
    row = finding.row._replace(id=_new_id(), cause="own")
    return finding._replace(row=row, owners=[], guessed_owners=[])


def _id_for(author: ObservedCall | None, cause: Cause, overlap_id: str) -> str:
    """Return the id under which a change is undone. What harmed no peer is not undone with what did."""
    if cause == "overlap":
        return overlap_id
    return author.id if author and cause != "own" else _new_id()


def _was_watched(owners: Owners, suspects: list[ObservedCall]) -> bool:
    """Return whether a file that is seen for the first time would have been seen before these calls."""
    return any(row.time < call.time for row in owners.reserved for call in suspects)


def _narrowed(
    suspects: list[ObservedCall], path: str, owners: Owners, finished: set[str]
) -> list[ObservedCall]:
    """Leave out the calls that are unlikely beside the others. The likeliest comes last."""
    if named := [call for call in suspects if call.id in finished and call.names(path)]:
        return named
    running = [call for call in suspects if call.state == "running"]
    if not running:
        return suspects
    # An owner's own watcher or formatter stays as likely as a peer's command.
    of_owners = [
        call for call in suspects if call.state == "background" and call.agent_id in owners.agent_ids
    ]
    return of_owners + sorted(running, key=lambda call: call.id in finished)


def _harms(tx: Transaction, call: ObservedCall, owner_id: str, owners: Owners) -> bool:
    """Return whether a change by this call would be news to an owner.

    An editing tool is aimed at one file, so it is no accident in a file that the caller works on too, or
    whose owner has gone.
    """
    if owner_id in identity.lineage(tx, call.agent_id):
        return False
    return call.is_shell or (call.agent_id not in owners.agent_ids and identity.is_live(tx, owner_id))


def _stop_watching_committed(hub: Hub, watched: WatchedFiles) -> None:
    """Mark the edits that a commit has made safe. One that was only partly committed stays watched."""
    made = [edit for in_file in watched.edits.values() for edit in in_file]
    if not made or not checkout.is_git(watched.root):
        return
    head = ownership.head(watched.root)
    committed = {
        base: ownership.changed_between(watched.root, base or ownership.EMPTY_TREE, "HEAD")
        for base in {edit.head for edit in made} - {head}
    }
    made = [edit for edit in made if edit.path in committed.get(edit.head, ())]
    if not made:
        return
    dirty = ownership.uncommitted_files(watched.root)
    by_owner = defaultdict(list)
    for edit in made:
        stamp = stamp_of(edit.path)
        if not (edit.path in dirty and stamp and change_time(stamp) == edit.changed):
            by_owner[edit.agent_id].append(edit)
    with hub.write(durable=False) as tx:
        for owner_id, owned in by_owner.items():
            git_changes.record_committed(tx, watched.root, owner_id, owned)
