"""Whether a tool call may go ahead, and the record of what it then did. Written once, for every host."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from tenfour.api.caller import Caller
from tenfour.core import (
    addresses,
    agents,
    checkout,
    checkouts,
    edits,
    feed,
    inbox,
    paths,
    refusals,
    reservations,
)
from tenfour.core.paths import Target
from tenfour.guards.effects import Effect, Sweep, Write
from tenfour.guards.uncommitted import Uncommitted
from tenfour.store.database import Transaction


def before(caller: Caller, call_id: str, effects: list[Effect], *, is_shell: bool) -> str | None:
    """The reason to block the call, for the model; or None, and `after` is due once it has run."""
    writes = [effect for effect in effects if isinstance(effect, Write)]
    sweeps = [effect for effect in effects if isinstance(effect, Sweep)]
    targets = [paths.of_file(write.path, tree=write.tree) for write in writes]
    commits_in = [_root(sweep) for sweep in sweeps if sweep.command == "git commit"]
    checkouts.repositories(caller.hub, commits_in)
    uncommitted = Uncommitted(caller.hub)
    # These may ask git, so they come before the lock is taken.
    danger = next(filter(None, (_endangered(caller, sweep, uncommitted) for sweep in sweeps)), None)
    overtaken = list(_overtaken(caller, targets, uncommitted))
    with caller.hub.write(durable=False) as tx:
        agents.note_heard(tx, caller.agent_id)
        reason = (
            (_losses(tx, caller) if effects else None)
            or _reserved(tx, caller, targets)
            or danger
            or _stop_once(tx, caller, overtaken)
        )
        if reason:
            what = sweeps[0].command if reason == danger or not targets else targets[0].shown
            feed.record(tx, "edit", caller.agent_id, f"was stopped at {what}")
            return f"Blocked by Tenfour. {reason}"
        for root in commits_in:
            checkouts.note_commits(tx, root, None)
        expected = {"files": [(w.path, w.tree, _stamp(w.path)) for w in writes], "commits_in": commits_in}
        row = (caller.session_id, call_id, is_shell, json.dumps(expected))
        tx.run("INSERT OR REPLACE INTO tool_calls VALUES (?, ?, ?, ?)", *row)
    return None


def after(caller: Caller, call_id: str) -> None:
    """Record the files that really changed, and the commits that were made."""
    with caller.hub.write(durable=False) as tx:
        query = "DELETE FROM tool_calls WHERE session_id = ? AND id = ? RETURNING expected"
        expected = json.loads(tx.value(query, caller.session_id, call_id) or "{}")
        committed = [
            root
            for root in expected.get("commits_in", ())
            if checkouts.note_commits(tx, root, caller.agent_id)
        ]
    files = expected.get("files", ())
    if changed := [paths.of_file(path, tree=tree) for path, tree, stamp in files if _stamp(path) != stamp]:
        repositories = checkouts.repositories(caller.hub, (target.root for target in changed))
        with caller.hub.write(durable=False) as tx:
            for target in changed:
                edits.record(tx, caller.agent_id, target, repositories.get(target.root))
    for root in committed:
        Uncommitted(caller.hub).forget_committed(root)


def _stamp(path: str) -> list[int] | None:
    with suppress(OSError):
        found = os.stat(path)
        return [found.st_ino, found.st_size, found.st_ctime_ns]
    return None


def _root(sweep: Sweep) -> str:
    return checkout.root(os.path.realpath(sweep.folder))


def _losses(tx: Transaction, caller: Caller) -> str | None:
    unread = tx.all(
        """SELECT id, body FROM losses CROSS JOIN deliveries USING (seq) JOIN messages USING (seq)
           WHERE agent_id = ? AND state = 'queued' LIMIT ?""",
        *(caller.agent_id, refusals.LISTED),
    )
    inbox.confirm(tx, caller.agent_id, {message_id: "" for message_id, _ in unread})
    return (
        "\n".join([*(body for _, body in unread), "This call was stopped once, so that you know."])
        if unread
        else None
    )


def _reserved(tx: Transaction, caller: Caller, targets: list[Target]) -> str | None:
    if barring := reservations.against_edit(tx, caller.agent_id, targets):
        advice = "Do not work around this. Ask them, queue with peer_reserve(wait=...), or do something else."
        return f"{refusals.describe(tx, barring, caller.reach)}\n{advice}"
    return None


def _overtaken(
    caller: Caller, targets: list[Target], uncommitted: Uncommitted
) -> Iterator[tuple[Target, edits.Edit]]:
    """Peers' edits of these files that are still uncommitted."""
    with caller.hub.read() as tx:
        kin = agents.lineage(tx, caller.agent_id)
        found = [(t, edit) for t in targets for edit in edits.touching(tx, "pattern", t.pattern)]
    return ((target, edit) for target, edit in found if edit.agent_id not in kin and uncommitted.holds(edit))


def _stop_once(tx: Transaction, caller: Caller, overtaken: list[tuple[Target, edits.Edit]]) -> str | None:
    lines = []
    for target, edit in overtaken:
        if edits.is_news(tx, caller.agent_id, f"{edit.agent_id} {edit.time} {edit.pattern}"):
            name, age = addresses.name_of(tx, edit.agent_id), refusals.span(tx.now - edit.time)
            lines.append(
                f"{name} changed {target.shown} {age} ago, uncommitted. Reach them with: {caller.reach(name)}"
            )
    advice = "Read the file again and keep their changes. Then repeat the call, and it will go through."
    return f"{refusals.listed(lines)}\n{advice}" if lines else None


def _endangered(caller: Caller, sweep: Sweep, uncommitted: Uncommitted) -> str | None:
    root = _root(sweep)
    real = replace(
        sweep, folder=os.path.realpath(sweep.folder), paths=tuple(map(os.path.realpath, sweep.paths))
    )
    files: dict[str, list[str]] = {}
    for name, change, workers in uncommitted.with_workers(root, apart_from=caller.agent_id):
        # Where two have changed one file, either must be able to commit it.
        is_joint = caller.agent_id in workers and sweep.command in ("git add", "git commit")
        if real.endangers(f"{root}/{name}", change) and not (
            is_joint and (sweep.paths or sweep.takes == "staged")
        ):
            for worker_id in workers - {caller.agent_id}:
                files.setdefault(worker_id, []).append(name)
    if not files:
        return None
    with caller.hub.read() as tx:
        theirs = {addresses.name_of(tx, worker_id): names for worker_id, names in files.items()}
    whose = "; ".join(f"{name}: {refusals.listed(names, ', ')}" for name, names in theirs.items())
    return (
        f"`{sweep.command}` would take or disturb uncommitted work that is not yours ({whose}). "
        f"Use `{sweep.instead}` with only your own files, or ask them: {caller.reach(next(iter(theirs)))}"
    )
