"""Tells a project's agents that a branch has moved, and whether their own work conflicts with it."""

import json

from tenfour.config import limits
from tenfour.core import feed
from tenfour.core.agents import addresses, identity
from tenfour.core.files import paths
from tenfour.core.hub import Hub
from tenfour.core.mail import notices
from tenfour.core.projects import landings
from tenfour.core.projects.landings import PendingLanding
from tenfour.core.views import merge_conflicts
from tenfour.errors import TenfourError
from tenfour.git import checkout, fast_forward, git_cli, trial_merge
from tenfour.teams.landing_targets import LandingTarget


def listed(files: list[str]) -> str:
    """Name some files, each in quotes, since a peer chose the names."""
    return limits.abridge([json.dumps(each, ensure_ascii=not each.isprintable()) for each in files], ", ")


def announce(hub: Hub, target: LandingTarget, landing: PendingLanding) -> None:
    """Send each teammate a notice, once, and end the landing's record. The notice wakes nobody."""
    source, old, new = landing.source, landing.old_commit, landing.new_commit
    groups = merge_conflicts.active_checkouts(hub, source)
    # A shallow clone is not known to be related to its origin, so the target's checkouts are looked for too.
    related = {source, *map(paths.resolved, fast_forward.checkouts(target.root))}
    agents_by_root = {
        root: agents for each in groups if related & each.keys() for root, agents in each.items()
    }
    with hub.read() as tx:
        lander = addresses.name_of(tx, landing.agent_id)
        not_told = {lander, addresses.name_of(tx, identity.user(tx))}
    changed = listed(git_cli.changed_files(target.root, old, new)) or "no file"
    opening = f"{lander} landed work on {target.name}, which is now at {new[:8]}. It changed {changed}."
    texts = {}
    for root, agents in agents_by_root.items():
        if (told := set(agents) - not_told) and not checkout.source_root(root):  # A crew merges by itself.
            texts.update(dict.fromkeys(told, f"{opening}\n{_effect_on(root, target, new)}"))
    with hub.write() as tx:
        if not landings.end(tx, landing):
            return
        feed.record(tx, "commit", landing.agent_id, f"landed work on {target.name}", new[:7])
        for name, text in texts.items():
            if agent_id := identity.find(tx, name):
                notices.send(tx, agent_id, text)


def _effect_on(root: str, target: LandingTarget, commit: str) -> str:
    try:
        if git_cli.head(root) == commit:
            return "Your checkout has it already."
        conflicts = trial_merge.conflicts_with(root, target.root, commit)
    except TenfourError:
        return f"Your work could not be compared with it. To get it, run `{target.merge_command(root)}`."
    if conflicts:
        return (
            f"Your work now conflicts with it in {listed(conflicts)}. Commit, run "
            f"`{target.merge_command(root)}`, and resolve that before you land."
        )
    return (
        f"Nothing that you have so far conflicts with it. To get it now, run `{target.merge_command(root)}`."
    )
