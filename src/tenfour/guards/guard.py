"""Whether a tool call may go ahead, and the record of what it then did. Written once, for every host."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from tenfour.config import durations, limits
from tenfour.core.agents import addresses, identity
from tenfour.core.caller import Caller
from tenfour.core.common import feed
from tenfour.core.files import edits, paths, patterns, refusals, reservations
from tenfour.core.files.edits import FileEdit
from tenfour.core.files.paths import FileTarget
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
    """The reason to block the call, for the model; or None, and `after` is due once it has run."""
    writes = [effect for effect in effects if isinstance(effect, FileWrite)]
    git_calls = [effect for effect in effects if isinstance(effect, GitEffect)]
    targets = [paths.of_file(write.path, tree=write.tree) for write in writes]
    commits_in = [destructive_git.root_of(effect) for effect in git_calls if effect.command == "git commit"]
    # These may ask git or walk folders, so they come before the lock is taken.
    checkouts.repositories(caller.hub, commits_in)
    reason = _reserved(caller, targets) or next(
        filter(None, (destructive_git.reason_to_block(caller, s) for s in git_calls)), None
    )
    overtaken = [] if reason else _overtaken(caller, targets)
    with caller.hub.write(durable=False) as tx:
        identity.mark_seen(tx, caller.agent_id)
        if (
            reason := (_losses(tx, caller) if effects else None)
            or reason
            or _stop_once(tx, caller, overtaken)
        ):
            feed.record(
                tx,
                "edit",
                caller.agent_id,
                f"was stopped at {targets[0].shown if targets else git_calls[0].command}",
            )
            return f"Blocked by Tenfour. {reason}"
        for root in commits_in:
            checkouts.record_commits(tx, root, None)
        # What runs on in the background will not have changed its files yet when its call ends.
        files = [(write.path, write.tree, [] if detached else _stamp(write.path)) for write in writes]
        expected = {"files": files, "commits_in": commits_in, "since": time.time_ns() - CLOCK_TICK_NS}
        row = (caller.session_id, call_id, is_shell, json.dumps(expected))
        tx.run("INSERT OR REPLACE INTO tool_calls VALUES (?, ?, ?, ?)", *row)
    return None


def after(caller: Caller, call_id: str) -> None:
    """Record the files that really changed, and the commits that were made."""
    call = (caller.session_id, call_id)
    with caller.hub.read() as tx:
        expected = json.loads(
            tx.value("SELECT expected FROM tool_calls WHERE session_id = ? AND id = ?", *call) or "{}"
        )
    changed = [
        paths.of_file(path)
        for file in expected.get("files", ())
        for path in _changed(*file, since=expected["since"])
    ]
    repositories = checkouts.repositories(caller.hub, (target.root for target in changed))
    heads = {root: _head(root) for root in repositories}
    # This may ask git for the reflog, which is then at hand while the lock is held.
    checkouts.repositories(caller.hub, expected.get("commits_in", ()))
    with caller.hub.write(durable=False) as tx:
        tx.run("DELETE FROM tool_calls WHERE session_id = ? AND id = ?", *call)
        for target in changed:
            edits.record(tx, caller.agent_id, target, repositories.get(target.root), heads.get(target.root))
        for root in expected.get("commits_in", ()):
            checkouts.record_commits(tx, root, caller.agent_id)


def _head(root: str) -> str | None:
    with suppress(TenfourError):
        return git_cli.head(root)
    return None


def _stamp(path: str) -> list[int] | None:
    with suppress(OSError):
        found = os.stat(path)
        return [found.st_ino, found.st_size, found.st_ctime_ns]
    return None


def _changed(path: str, tree: bool, stamp: list[int] | None, *, since: int) -> Iterator[str]:
    if not tree:
        yield from [path] * (_stamp(path) != stamp)
        return
    folder = paths.of_file(path)
    for file in islice(ownership.changes(folder.root, [folder.path]), limits.PATHS):
        if (now := _stamp(file)) is None or now[2] >= since or stamp is None:
            yield file


def _losses(tx: Transaction, caller: Caller) -> str | None:
    unread = tx.all(
        """SELECT id, body FROM losses CROSS JOIN deliveries USING (seq) JOIN messages USING (seq)
           WHERE agent_id = ? AND state = 'queued' LIMIT ?""",
        caller.agent_id,
        limits.LISTED_ITEMS,
    )
    deliveries.confirm(tx, caller.agent_id, {message_id: "" for message_id, _ in unread})
    return (
        "\n".join([*(body for _, body in unread), "This call was stopped once, so that you know."])
        if unread
        else None
    )


def _reserved(caller: Caller, targets: list[FileTarget]) -> str | None:
    for target in targets:
        with caller.hub.read() as tx:
            barring = reservations.blocking_edit(tx, caller.agent_id, [target])
        # `**/*.md` could match in any folder, but only keeps others from one in which it does.
        globs = [
            reservation
            for reservation in barring
            if patterns.is_glob(reservation.pattern.removesuffix(paths.BENEATH))
        ]
        if globs and target.pattern.endswith(paths.BENEATH):
            there = ownership.FileIndex([target.path, *ownership.files_beneath(target.path)])
            barring = [
                reservation
                for reservation in barring
                if reservation not in globs or there.covered_by(reservation.pattern)
            ]
        if barring:
            advice = (
                "Do not work around this. Ask them, queue with peer_reserve(wait=...), or do something else."
            )
            with caller.hub.read() as tx:
                return f"{refusals.describe(tx, barring, caller.reach)}\n{advice}"
    return None


def _overtaken(caller: Caller, targets: list[FileTarget]) -> list[FileEdit]:
    """Peers' edits of these files that are still uncommitted."""
    with caller.hub.read() as tx:
        kin = identity.lineage(tx, caller.agent_id)
        found = [edit for target in targets for edit in edits.touching(tx, "pattern", target.pattern)]
    return list(ownership.still_uncommitted(edit for edit in found if edit.agent_id not in kin))


def _stop_once(tx: Transaction, caller: Caller, overtaken: list[FileEdit]) -> str | None:
    lines = []
    for edit in overtaken:
        if edits.is_first_warning(tx, caller.agent_id, f"{edit.agent_id} {edit.time} {edit.path}"):
            name, age = addresses.name_of(tx, edit.agent_id), durations.approximate(tx.now - edit.time)
            file = paths.for_display(edit.path, edit.root)
            lines.append(
                f"{name} changed {file} {age} ago, uncommitted. Reach them with: {caller.reach(name)}"
            )
    advice = "Read the file again and keep their changes. Then repeat the call, and it will go through."
    return f"{limits.abridge(lines)}\n{advice}" if lines else None
