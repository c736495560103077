"""Whether a git command would destroy or absorb what is not its caller's."""

from collections import defaultdict
from dataclasses import replace

from tenfour.api.caller import Caller
from tenfour.core import addresses, agents, checkout, edits, paths, refusals, reservations
from tenfour.guards import stakes
from tenfour.guards.effects import Sweep

_KEEPING = ("git add", "git commit")  # These lose nothing.


def root_of(sweep: Sweep) -> str:
    return checkout.root(paths.resolved(sweep.folder))


def objection(caller: Caller, sweep: Sweep) -> str | None:
    root, me = root_of(sweep), caller.agent_id
    if sweep.only_switches and sweep.revision == checkout.branch(root):
        return None
    sweep = replace(sweep, folder=paths.resolved(sweep.folder), paths=tuple(map(paths.resolved, sweep.paths)))
    with caller.hub.read() as tx:
        kin = agents.lineage(tx, me)
        made, under_way = edits.by_the_live(tx, "root = ?", root), stakes.under_way(tx, root)
        near = reservations.overlapping(tx, [paths.of_file(root, tree=True).pattern])
        leases = [lease for lease in near if lease.wait_id is None and lease.agent_id not in kin]
    if not leases and {edit.agent_id for edit in made} | {agent_id for _, agent_id in under_way} <= {me}:
        return None

    changes = stakes.changes(root, ignored=sweep.takes_ignored)
    taken = {path.casefold(): path for path, change in changes.items() if sweep.endangers(path, change)}
    current = stakes.not_since_committed(root, (edit for edit in made if edit.path.casefold() in taken))
    editors = defaultdict(set)
    for path, agent_id in [*((edit.path, edit.agent_id) for edit in current), *under_way]:
        if path.casefold() in taken:
            editors[taken[path.casefold()]].add(agent_id)

    theirs = defaultdict(set)
    for path, ids in editors.items():
        # Where two have changed a file, either must be able to commit it; and a subagent, its parent's.
        if not (sweep.command in _KEEPING and ids.intersection(kin)):
            for agent_id in ids - {me}:
                theirs[agent_id].add(path)
    # A plain shell's edits are not seen, but its reservations are. A revision overwrites clean files too.
    overwritten = filter(
        sweep.reaches, stakes.differences(root, "HEAD", sweep.revision) if sweep.revision else ()
    )
    at_risk = stakes.Files([*(p for p in taken.values() if editors.get(p) != {me}), *overwritten])
    for lease in leases:
        if covered := [
            p for p in at_risk.covered_by(lease.pattern) if not (lease.shared and me in editors.get(p, ()))
        ]:
            theirs[lease.agent_id].update(covered)
    return _words(caller, sweep, root, theirs) if theirs else None


def _words(caller: Caller, sweep: Sweep, root: str, theirs: dict[str, set[str]]) -> str:
    with caller.hub.read() as tx:
        named = {addresses.name_of(tx, agent_id): sorted(files) for agent_id, files in theirs.items()}
    whose = "; ".join(
        f"{name}: {refusals.listed([paths.shown(path, root) for path in files], ', ')}"
        for name, files in named.items()
    )
    return (
        f"`{sweep.command}` would take or disturb work that is not yours ({whose}). "
        f"Use `{sweep.instead}` instead, or ask them: {caller.reach(next(iter(named)))}"
    )
