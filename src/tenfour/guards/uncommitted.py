"""Whose uncommitted work is in a checkout. git is slow, so it is asked only when a peer has a stake there."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

from tenfour.core import checkout, edits, git, paths, reservations
from tenfour.core.hub import Hub
from tenfour.errors import TenfourError


class Uncommitted:
    """For one tool call: it asks git once for each checkout."""

    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self._known: dict[str, dict[str, tuple[git.Change, list[str]]]] = {}

    def _changes(self, root: str) -> dict[str, tuple[git.Change, list[str]]]:
        """Each changed file, with the patterns under which an edit of it may be recorded."""
        if root not in self._known:
            self._known[root] = {}
            with suppress(TenfourError):  # Where git fails, so will the command.
                for name, change in git.uncommitted(root).items():
                    pattern = paths.of_file(f"{root}/{name}").pattern
                    self._known[root][name] = change, [pattern, *paths.trees_above(pattern)]
        return self._known[root]

    def _patterns(self, root: str) -> set[str]:
        return {pattern for _, patterns in self._changes(root).values() for pattern in patterns}

    def holds(self, edit: edits.Edit) -> bool:
        return not checkout.is_git(edit.root) or edit.pattern in self._patterns(edit.root)

    def with_workers(self, root: str, *, apart_from: str) -> Iterator[tuple[str, git.Change, set[str]]]:
        """Each changed file, with the live agents that edited it or have it reserved."""
        with self._hub.read() as tx:
            made = edits.by_the_live(tx, "root = ?", root)
            leases = reservations.overlapping(tx, [paths.of_file(root, tree=True).pattern])
        if {edit.agent_id for edit in made} | {lease.agent_id for lease in leases} <= {apart_from}:
            return
        editors = defaultdict(set)
        for edit in made:
            editors[edit.pattern].add(edit.agent_id)
        for name, (change, patterns) in self._changes(root).items():
            workers = {agent_id for pattern in patterns for agent_id in editors.get(pattern, ())}
            if leases and not workers:  # A plain shell's edits are not seen, but its reservations are.
                with self._hub.read() as tx:
                    workers = {
                        x.agent_id for x in reservations.overlapping(tx, patterns[:1]) if x.wait_id is None
                    }
            yield name, change, workers

    def forget_committed(self, root: str) -> None:
        with self._hub.read() as tx:
            made = edits.by_the_live(tx, "root = ?", root)
        dirty = self._patterns(root)
        with self._hub.write(durable=False) as tx:
            for edit in made:
                if edit.pattern not in dirty:
                    edits.forget(tx, edit)
