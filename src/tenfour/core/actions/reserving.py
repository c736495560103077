"""Reserving, releasing and checking files on a caller's behalf."""

from time import monotonic

from tenfour.config import durations, limits
from tenfour.config.durations import Duration
from tenfour.core.actions import blocking
from tenfour.core.agents import sessions
from tenfour.core.caller import Caller
from tenfour.core.files import edits, reservations
from tenfour.core.files.paths import FileTarget, of_file, parse
from tenfour.core.projects import checkouts
from tenfour.core.records import Reservation
from tenfour.core.requests import wait_graph
from tenfour.errors import Invalid, TimedOut
from tenfour.git import checkout
from tenfour.store.database import Transaction


def reserve(
    caller: Caller,
    paths: list[str],
    *,
    reason: str = "",
    shared: bool = False,
    ttl: Duration | None = None,
    wait: bool = False,
    timeout: Duration | None = None,
) -> list[Reservation]:
    """Reserve all of the paths or none. A caller that waits keeps its place in the queue."""
    hub, agent_id, contact_hint = caller.hub, caller.agent_id, caller.callbacks.contact_hint
    targets = _targets(caller, paths)
    lifetime = None if ttl is None else durations.seconds(ttl)
    wait_seconds = None if timeout is None else durations.seconds(timeout)
    if not targets or lifetime == 0:
        raise Invalid("Give at least one path, and a ttl above zero if any.")
    repositories = checkouts.repositories(hub.store, (target.root for target in targets))
    terms = reservations.ReservationTerms(agent_id, shared, limits.validate_label(reason, "reason"), lifetime)

    def is_first(tx: Transaction) -> bool:
        return not reservations.ahead_of(tx, wait_id)

    def grant(tx: Transaction) -> list[Reservation]:
        session_id = sessions.main_session(tx, agent_id, caller.session_id)
        granted = reservations.grant(tx, wait_id, terms, session_id)
        wait_graph.end(tx, wait_id)
        records = []
        for reservation, target in zip(granted, targets, strict=True):
            warnings = edits.warn_of_other_checkouts(tx, agent_id, target, repositories.get(target.root))
            records.append(reservations.as_record(tx, reservation, warnings))
        return records

    with hub.write() as tx:
        wait_id = wait_graph.begin(tx, agent_id, hub.process_token())
        reservations.queue(tx, wait_id, terms, targets, repositories)
        if not (ahead := reservations.ahead_of(tx, wait_id)):
            return grant(tx)
        if not wait and timeout is None:
            raise reservations.conflict_error(tx, ahead, contact_hint)
    deadline = None if wait_seconds is None else monotonic() + wait_seconds
    try:
        while True:
            left = None if deadline is None else deadline - monotonic()
            was_first = blocking.wait_until(
                caller, wait_id, topic=reservations.TOPIC, is_over=is_first, timeout=left
            )
            with hub.write() as tx:
                if not (ahead := reservations.ahead_of(tx, wait_id)):
                    return grant(tx)
                if not was_first:
                    why = reservations.describe(tx, ahead, contact_hint)
                    raise TimedOut(
                        f"Time ran out, and nothing was reserved. {why}",
                        **reservations.error_details(tx, ahead),
                    )
    finally:
        hub.retry_cleanup(lambda tx: wait_graph.end(tx, wait_id))


def release(caller: Caller, paths: list[str] | None = None, *, force: bool = False) -> list[Reservation]:
    """End the caller's reservations at or beneath the paths, or all of them. `force` ends others' too."""
    targets = _targets(caller, paths) if paths else None
    if force:
        caller.require_user("Breaking a reservation")
        if not targets:
            raise Invalid("Name the paths whose reservations to break.")
    with caller.hub.write() as tx:
        own = reservations.held_within(tx, caller.agent_id, targets)
        overlapping = reservations.overlapping(tx, [target.pattern for target in targets or ()])
        others = [each for each in overlapping if each.agent_id != caller.agent_id and each.wait_id is None]
        if others and not (own or force):
            shown = reservations.as_seen_by(tx, caller.agent_id, others)
            raise reservations.conflict_error(tx, shown, caller.callbacks.contact_hint)
        if overlapping and not (own or others):
            raise Invalid(f"That is part of your reservation of {overlapping[0].path}. Release that instead.")
        broken = others if force else []
        reservations.release(tx, own, None, "released")
        reservations.force_release(tx, broken, caller.agent_id)
        return [reservations.as_record(tx, each) for each in own + broken]


def check(caller: Caller, paths: list[str], *, staged: bool = False) -> None:
    """Raise `Conflict` if another agent's reservation keeps the caller out of any of the paths."""
    if not paths and not staged:
        raise Invalid("Give the paths to check, or --staged.")
    targets = _targets(caller, paths)
    if staged:
        from tenfour.git import git_cli

        root = checkout.root(caller.folder)
        targets += [of_file(f"{root}/{name}") for name in git_cli.staged(root)]
    with caller.hub.expire_and_read() as tx:
        if blocking := reservations.blocking_edit(tx, caller.agent_id, targets):
            raise reservations.conflict_error(tx, blocking, caller.callbacks.contact_hint)


def is_in_reach(caller: Caller, path: str) -> bool:
    """Say whether the caller may see or reserve a path. A token reaches only the server's checkout."""
    if not caller.hub.store.token_id:
        return True
    root = checkout.root(caller.folder).rstrip("/")
    return f"{path}/".startswith(f"{root}/")


def _targets(caller: Caller, paths: list[str]) -> list[FileTarget]:
    """Resolve the paths as typed, and drop those that repeat."""
    if len(paths) > limits.PATHS:
        raise Invalid(f"That is over the limit of {limits.PATHS:,} paths at once. Use a folder or a glob.")
    targets = [parse(caller.folder, text) for text in paths]
    if not all(is_in_reach(caller, target.path) for target in targets):
        caller.require_local("A path outside the server's checkout")
    return list({target.path.rstrip("/"): target for target in targets}.values())
