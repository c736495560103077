"""Whether a git command would destroy or absorb what is not its caller's."""

from collections import defaultdict
from dataclasses import replace

from tenfour.config import limits
from tenfour.core.agents import addresses, identity
from tenfour.core.caller import Caller
from tenfour.core.files import edits, paths, reservations
from tenfour.git import checkout
from tenfour.guards import ownership
from tenfour.guards.effects import GitEffect

_KEEPING = ("git add", "git commit")  # These lose nothing.


def root_of(effect: GitEffect) -> str:
    return checkout.root(paths.resolved(effect.folder))


def reason_to_block(caller: Caller, effect: GitEffect) -> str | None:
    root, me = root_of(effect), caller.agent_id
    if effect.only_switches and effect.revision == checkout.branch(root):
        return None
    effect = replace(
        effect, folder=paths.resolved(effect.folder), paths=tuple(map(paths.resolved, effect.paths))
    )
    with caller.hub.read() as tx:
        kin = identity.lineage(tx, me)
        made, under_way = edits.by_the_live(tx, "root = ?", root), ownership.under_way(tx, root)
        near = reservations.overlapping(tx, [paths.of_file(root, tree=True).pattern])
        reserved = [
            reservation
            for reservation in near
            if reservation.wait_id is None and reservation.agent_id not in kin
        ]
    if not reserved and {edit.agent_id for edit in made} | {agent_id for _, agent_id in under_way} <= {me}:
        return None

    changes = ownership.changes(root, ignored=effect.takes_ignored)
    taken = {path.casefold(): path for path, change in changes.items() if effect.endangers(path, change)}
    current = ownership.not_since_committed(root, (edit for edit in made if edit.path.casefold() in taken))
    editors = defaultdict(set)
    for path, agent_id in [*((edit.path, edit.agent_id) for edit in current), *under_way]:
        if path.casefold() in taken:
            editors[taken[path.casefold()]].add(agent_id)

    theirs = defaultdict(set)
    for path, ids in editors.items():
        # Where two have changed a file, either must be able to commit it; and a subagent, its parent's.
        if not (effect.command in _KEEPING and ids.intersection(kin)):
            for agent_id in ids - {me}:
                theirs[agent_id].add(path)
    # A plain shell's edits are not seen, but its reservations are. A revision overwrites clean files too.
    overwritten = filter(
        effect.reaches, ownership.differences(root, "HEAD", effect.revision) if effect.revision else ()
    )
    at_risk = ownership.FileIndex([*(p for p in taken.values() if editors.get(p) != {me}), *overwritten])
    for reservation in reserved:
        if covered := [
            p
            for p in at_risk.covered_by(reservation.pattern)
            if not (reservation.shared and me in editors.get(p, ()))
        ]:
            theirs[reservation.agent_id].update(covered)
    return _words(caller, effect, root, theirs) if theirs else None


def _words(caller: Caller, effect: GitEffect, root: str, theirs: dict[str, set[str]]) -> str:
    with caller.hub.read() as tx:
        named = {addresses.name_of(tx, agent_id): sorted(files) for agent_id, files in theirs.items()}
    whose = "; ".join(
        f"{name}: {limits.abridge([paths.for_display(path, root) for path in files], ', ')}"
        for name, files in named.items()
    )
    return (
        f"`{effect.command}` would take or disturb work that is not yours ({whose}). "
        f"Use `{effect.instead}` instead, or ask them: {caller.reach(next(iter(named)))}"
    )
