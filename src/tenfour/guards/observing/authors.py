"""Works out which agent changed a file, from the tool calls that were running at the time.

The operating system does not say who wrote a file. So a change counts as an agent's only if its call was the
only one that could have made it, and the user's editor is never ruled out.
"""

import os
import re
import time
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import partial
from itertools import islice

from tenfour.config import limits
from tenfour.core.agents import identity
from tenfour.core.files import edits, observed_calls, paths, reservations
from tenfour.core.files.observed_calls import ObservedCall
from tenfour.core.hub import Hub
from tenfour.core.mail import notices
from tenfour.core.projects import checkouts
from tenfour.git import checkout
from tenfour.git.git_cli import FileStatus
from tenfour.guards import ownership
from tenfour.guards.observing import unlisted_files
from tenfour.guards.observing.recent_writes import RecentWrites
from tenfour.guards.observing.watched_files import change_time, is_folder, stamp_of
from tenfour.guards.tool_specs import LONGEST_PATH
from tenfour.store.database import Transaction
from tenfour.system.filesystem import forward_slashes

FILES_PER_WRITE = 200  # So that no other writer waits long.
FILES_IN_FEED = 20

_PROGRAM_FOLDERS = ("bin", ".bin", "Scripts")
_GIT_READER = r"git\s+(?:status|diff|log|show|blame|worktree\s+list)"
_READER = rf"(?:cat|cd|echo|grep|head|ls|pwd|rg|sleep|tail|true|wc|{_GIT_READER})"
_PLAIN_READER = re.compile(rf"\s*{_READER}(?:\s[^<>`$()&]*)?")
_READER_WRITES = re.compile(r"--(?:output|pre\b|ext-diff)")
_LEAVES_PROCESSES = re.compile(
    r"(?<![&>|<])&(?![&>])|\b(?:nohup|setsid|disown|tmux|screen|Popen|Start-Job|Start-Process)\b"
)
_LISTS_WORKTREES = re.compile(r"\bworktree\W+list\b")
_WORD = re.compile(r"""[^\s'"`;|&()<>=,]+""")
_QUOTED = re.compile(r"""(?=['"]([^'"\n]+)['"])""")


def only_reads(command: str) -> bool:
    """Return whether a command is made up of a few programs that are known to write no file."""
    parts = [part for part in re.split(r"&&|[|;\n\r]", command) if part.strip()]
    return bool(parts) and all(map(_PLAIN_READER.fullmatch, parts)) and not _READER_WRITES.search(command)


def may_leave_processes(command: str) -> bool:
    return bool(_LEAVES_PROCESSES.search(command))


def checkouts_named(command: str, folder: str, roots: Iterable[str]) -> set[str]:
    """Return those of these checkouts that a command has a path into, or finds by listing the worktrees."""
    roots = [root for root in roots if checkout.is_git(root)]
    if not roots:
        return set()
    words = {*_WORD.findall(command), *_QUOTED.findall(command)}
    named: set[str] = set()
    if _LISTS_WORKTREES.search(command):
        repository = checkout.common_folder(checkout.root(folder))
        named.update(root for root in roots if checkout.common_folder(root) == repository)
    prefixes = tuple(f"{root}/" for root in roots)
    for word in (word for word in words if len(word) < LONGEST_PATH):
        with suppress(OSError, ValueError):  # It cannot be a path.
            path = forward_slashes(os.path.normpath(os.path.join(folder, os.path.expanduser(word))))
            if os.path.basename(os.path.dirname(path)) in _PROGRAM_FOLDERS:  # It is only run.
                continue
            if "/" in word and os.path.exists(path):
                path = paths.resolved(path)
            if f"{path}/".startswith(prefixes):
                named.add(checkout.root(path))
            elif "*" in word:
                named.update(root for root in roots if _reaches(path, root))
    return named.intersection(roots)


def _reaches(pattern: str, root: str) -> bool:
    """Return whether a glob leads into a checkout."""
    parts, names = pattern.split("/"), root.split("/")
    return len(parts) >= len(names) and all(map(fnmatchcase, names, parts))


def checkouts_inside(folders: Iterable[str], roots: Iterable[str]) -> set[str]:
    """Return those of these checkouts that a command can reach by walking down from one of the folders."""
    prefixes = tuple(f"{folder.rstrip('/')}/" for folder in folders)
    return {root for root in roots if root.startswith(prefixes) and checkout.is_git(root)}


def process_ids() -> list[int]:
    import psutil  # Slow to import.

    return list(psutil.pids())


def processes_left_by(call: ObservedCall) -> list[int]:
    """Return the processes that began during a call and can reach its checkout, but for the hook's own."""
    import psutil

    left = []
    for pid in set(psutil.pids()).difference(call.processes):
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            folder = forward_slashes(process.cwd())
            is_here = f"{folder}/".startswith(f"{call.root}/")
            is_above = call.root.startswith(f"{folder}/") and checkout.is_git(checkout.root(folder))
            if (is_here or is_above) and "relay.py" not in " ".join(process.cmdline()):
                left.append(pid)
    return left


def has_finished(call: ObservedCall) -> bool:
    """Return whether a background command is over."""
    import psutil

    if call.ended:
        return time.time_ns() > call.ended
    for pid in call.processes:
        with suppress(psutil.Error):
            if psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
                return False
    return True


def possible(calls: list[ObservedCall], path: str, changed: int | None) -> list[ObservedCall]:
    """Return the calls that could have changed a file. `changed` is None if it was deleted."""
    return [
        call
        for call in calls
        if call.state != "starting"
        and (call.is_shell or call.names(path))
        and (changed is None or call.began <= changed <= (call.ended or changed))
    ]


def record_script_edits(hub: Hub, root: str, recent: RecentWrites) -> list[str]:
    """Find the uncommitted files that changed while commands ran, and record whose edits they are.

    This may look through the whole checkout. So it runs when a peer needs the answer, or else between hooks.
    Return the checkouts inside this one that were searched too.
    """
    with hub.read() as tx:
        ended = [call for call in observed_calls.in_checkout(tx, root) if call.state == "ended"]
        cutoff = tx.now - limits.PROTECTED_AFTER_EXIT
    try:
        with recent.searching() as places:
            if checkout.is_git(root):
                inner = _search_checkout(hub, root, places)
            else:
                inner = []
                _record_authors(hub, root, _visible_files(hub, root))
    except OSError:  # The next search needs these calls. If git never works, they must not pile up.
        _forget(hub, [call for call in ended if call.time < cutoff])
        raise
    _forget(hub, ended)
    return inner


def _forget(hub: Hub, calls: list[ObservedCall]) -> None:
    if calls:
        with hub.write(durable=False) as tx:
            observed_calls.delete(tx, calls)


def _search_checkout(hub: Hub, root: str, places: list[str]) -> list[str]:
    """Record the authors of the work in these places. Return the inner checkouts that were searched."""
    found = _status(hub, root, places)
    files = [path for path, status in found.items() if status.staged or not status.ignored]
    ignored = unlisted_files.without_build_output(list(found.keys() - files))
    small = set(filter(unlisted_files.is_small, ignored))
    overlooked = _maybe_unrecorded(hub, root, unlisted_files.overlooked(root))
    _record_authors(
        hub, root, [*files, *unlisted_files.with_changes(root, overlooked), *small], ignored=small
    )
    if large := set(ignored) - small:  # Such as a database that has grown, which each hook would copy again.
        with hub.write(durable=False) as tx:
            edits.forget_uncertain(tx, large)
            _tell_of_large(tx, root, large)
    return _search_inner_checkouts(hub, root, files=files, places=places)


def _maybe_unrecorded(hub: Hub, root: str, places: Iterable[str]) -> list[str]:
    """Return the folders among these, and the files that a call may have changed without being recorded."""
    times = {path: change_time(stamp) for path in places if (stamp := stamp_of(path))}
    if not times:
        return []
    with hub.read() as tx:
        calls = observed_calls.in_checkout(tx, root)
        return [
            path
            for path, changed in times.items()
            if os.path.isdir(path) or _suspects_if_unrecorded(tx, calls, path, changed)
        ]


def _search_inner_checkouts(hub: Hub, root: str, *, files: list[str], places: list[str]) -> list[str]:
    """Search the submodules and clones that may have changed, since git lists none of their files."""
    folders = {os.path.dirname(path) for path in [*places, *files] if path != root}
    found = {*map(checkout.root, folders), *filter(checkout.is_git, files)}
    searched = []
    for inner in found:
        is_inside = inner.startswith(f"{root}/") and checkout.is_git(inner)
        if is_inside and paths.storable(paths.resolved(inner)) == inner:
            with hub.write(durable=False) as tx:
                observed_calls.extend(tx, root, inner)
            searched.append(inner)
            try:
                searched += record_script_edits(hub, inner, RecentWrites(inner))
            except OSError:  # Git fails there, so it is searched as a plain folder is.
                _record_authors(hub, inner, _visible_files(hub, inner))
    return searched


def _status(hub: Hub, root: str, places: list[str]) -> dict[str, FileStatus]:
    """Return what is uncommitted or ignored in these places, but for files whose author is settled."""
    ask_git = partial(ownership.uncommitted_files, root, ignored="matching", strict=True)
    if places == [root]:
        return ask_git()
    open_places = [path.removeprefix(f"{root}/") for path in _maybe_unrecorded(hub, root, places)]
    return ask_git(open_places) if open_places else {}


def _suspects_if_unrecorded(
    tx: Transaction, calls: list[ObservedCall], path: str, changed: int, moved: int = 0
) -> list[ObservedCall]:
    """`moved` is when the file's folder was put in its place, which leaves the file's own time as it was."""
    suspects = possible(calls, path, max(changed, moved)) or possible(calls, path, changed)
    return [] if suspects and edits.is_recorded(tx, path, changed) else suspects


def _move_time(root: str, folder: str) -> int:
    """Return when a folder, or one above it, was last moved, or 0 if that cannot be seen.

    A move raises a folder's change time alone. A new entry in it raises its modification time too.
    """
    if len(folder) <= len(root) or folder == os.path.dirname(folder):  # Under `/`, a path may begin `//`.
        return 0
    changed, modified, *_ = stamp_of(folder) or (0, 0)
    return max(changed if changed > modified else 0, _move_time(root, os.path.dirname(folder)))


def _record_authors(hub: Hub, root: str, files: list[str], ignored: Container[str] = ()) -> None:
    """Record who changed these files. The `ignored` ones may be mere output, so they block nobody."""
    if not files:
        return
    times = {path: change_time(stamp) for path in files if (stamp := stamp_of(path))}
    moves = {folder: _move_time(root, folder) for folder in set(map(os.path.dirname, times))}
    with hub.read() as tx:
        calls = observed_calls.in_checkout(tx, root)
        found = [
            (path, changed, suspects)
            for path, changed in times.items()
            if (suspects := _suspects_if_unrecorded(tx, calls, path, changed, moves[os.path.dirname(path)]))
        ]
        open_edits = edits.open_in(tx, edits.roots_within(tx, root))
        # Undoing a commit with `git reset` makes its files uncommitted again, and does not touch them.
        reopened = {
            path
            for path, changed in edits.marked_committed(tx, root)
            if changed and times.get(path) == changed
        }
    _follow_moved(hub, open_edits, times)
    repository = checkouts.repositories(hub.store, [root]).get(root) if found else None
    head = ownership.head(root) if found else None
    for start in range(0, len(found), FILES_PER_WRITE):
        batch = found[start : start + FILES_PER_WRITE]
        targets = {path: paths.of_entry(path) for path, _, _ in batch}
        with hub.write(durable=False) as tx:
            for number, (path, changed, suspects) in enumerate(batch, start):
                target = targets[path]
                # Its folder may have been replaced by a symlink, and a submodule is listed as one folder.
                if target.path != paths.storable(path) or is_folder(path):
                    continue
                if edits.is_recorded(tx, target.path, changed):
                    continue
                agent_ids = _likeliest(tx, suspects, target)
                certain = len(agent_ids) == 1 and path not in ignored
                for agent_id in agent_ids:
                    edit = edits.NewEdit(agent_id, target, repository, head, changed, certain)
                    edits.record(tx, edit, announce=edit.certain and number < FILES_IN_FEED)
    with hub.write(durable=False) as tx:
        for path in reopened:
            edits.mark_uncommitted(tx, path, times[path])


def _follow_moved(hub: Hub, open_edits: list[edits.OpenEdit], times: dict[str, int]) -> None:
    """Keep an edit its author's when its folder is renamed, which leaves the file's change time as it was."""
    gone = defaultdict(list)  # A file that changed while several agents' commands ran has an edit of each.
    for edit in open_edits:
        if edit.path not in times and not os.path.lexists(edit.path):
            gone[os.path.basename(edit.path), edit.changed].append(edit)
    for path, changed in times.items():
        if moved := gone.get((os.path.basename(path), changed)):
            target = paths.of_entry(path)
            repository = checkouts.repositories(hub.store, [target.root]).get(target.root)
            with hub.write(durable=False) as tx:
                if edits.is_recorded(tx, target.path, changed):
                    continue
                for edit in moved:
                    new = edits.NewEdit(edit.agent_id, target, repository, edit.head, changed, edit.certain)
                    edits.record(tx, new, announce=False)


def _likeliest(tx: Transaction, suspects: list[ObservedCall], target: paths.FileTarget) -> set[str]:
    """Return the agents that a change belongs to. Writing into a peer's reservation gains no file."""
    named = [call for call in suspects if call.names(target.path)]
    in_foreground = [call for call in suspects if call.state != "background" and not call.detached]
    # An editing tool's change is recorded when that call ends.
    agent_ids = {call.agent_id for call in named or in_foreground or suspects if call.is_shell}
    return {agent_id for agent_id in agent_ids if not reservations.blocking_edit(tx, agent_id, [target])}


def _visible_files(hub: Hub, root: str) -> list[str]:
    """Return the files in a folder that git cannot list. If there are too many, tell the agents there."""
    files = list(islice(_walk_visible(root), limits.SEARCHED_FILES + 1))
    if len(files) > limits.SEARCHED_FILES:
        with hub.write(durable=False) as tx:
            _tell_of_limit(tx, root)
    return files


def _walk_visible(root: str) -> Iterator[str]:
    for parent, folders, names in os.walk(root):
        names += [name for name in folders if os.path.islink(os.path.join(parent, name))]
        folders[:] = [name for name in folders if not name.startswith((".", "__pycache__", "node_modules"))]
        yield from (f"{forward_slashes(parent)}/{name}" for name in names)


def _tell_of_large(tx: Transaction, root: str, files: set[str]) -> None:
    """Tell an agent, once for each file, that an ignored file which its command wrote is not copied."""
    calls = observed_calls.in_checkout(tx, root)
    times = {path: change_time(stamp) for path in files if (stamp := stamp_of(path))}
    news = defaultdict(list)
    for path, changed in sorted(times.items()):
        for call in _suspects_if_unrecorded(tx, calls, path, changed):
            if edits.mark_warned(tx, call.agent_id, f"uncopied {paths.storable(path)}"):
                news[call.agent_id].append(paths.storable(paths.for_display(path, root)))
    for agent_id, names in news.items():
        notices.send(
            tx,
            agent_id,
            f"Tenfour keeps no copy of {limits.abridge(names, ', ')}: an ignored file of over "
            f"{limits.IGNORED_BYTES >> 10} KiB is copied only if it is reserved. Reserve what you could not "
            "make again.",
        )


def _tell_of_limit(tx: Transaction, root: str) -> None:
    calls = observed_calls.in_checkout(tx, root)
    for agent_id in {identity.lineage(tx, call.agent_id)[-1] for call in calls}:
        if edits.mark_warned(tx, agent_id, f"unsearched {root}"):
            notices.send(
                tx,
                agent_id,
                f"Git cannot list {root}, which has over {limits.SEARCHED_FILES:,} files, so Tenfour may "
                "miss what your commands change there. Reserve the files that you work on.",
            )
