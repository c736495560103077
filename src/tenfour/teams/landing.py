"""`tenfour land`: takes a checkout's branch to its target, if the project's check passes on the result.

The target moves to the branch itself if it can, and otherwise to a merge commit. The branch's own commits are
never rewritten, and a landing that fails changes no checkout. A landing is recorded just before the target
moves, so that the daemon can finish it if its process is killed.
"""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tenfour.config import names
from tenfour.core.caller import Caller
from tenfour.core.files import paths
from tenfour.core.hub import Hub
from tenfour.core.projects import landings
from tenfour.core.projects.landings import PendingLanding
from tenfour.core.records import Landing
from tenfour.crews.branches import merging
from tenfour.crews.branches.worktrees import WorktreeFolder
from tenfour.errors import Conflict, Invalid, Refused, TenfourError
from tenfour.git import checkout, fast_forward, git_cli
from tenfour.git.fast_forward import BranchMove
from tenfour.teams import landing_checks, landing_notices, landing_targets
from tenfour.teams.landing_checks import CheckFailed
from tenfour.teams.landing_notices import listed
from tenfour.teams.landing_targets import LandingTarget


def land(caller: Caller, onto: str | None) -> Landing:
    """Land the branch of the caller's checkout. An error's details have the `state` in which that ended."""
    source = checkout.root(paths.resolved(caller.folder))
    if not checkout.is_git(source) or not git_cli.head(source):
        raise Invalid(f"Landing needs a git repository with a commit, and {source} is in none.")
    if checkout.source_root(source):
        raise Refused("This is a crew's worktree. Give your answer, and the crew checks and merges the work.")
    git_cli.require_version(source)
    fast_forward.finish_interrupted(source)
    finish_abandoned(caller.hub, caller.callbacks.tell)
    return BranchLanding(caller, source, onto).run()


def finish_abandoned(hub: Hub, tell: Callable[[str], None]) -> None:
    """Finish the move of each landing whose process was killed, and tell teammates if the target moved."""
    with hub.read() as tx:
        abandoned = landings.abandoned(tx)
    for landing in abandoned:
        try:
            target = LandingTarget(hub, landing.source, branch="", onto=landing.target)
            fast_forward.finish_interrupted(target.root)
            fast_forward.finish_interrupted(landing.source)
            if _is_ancestor(target.root, landing.new_commit, target.tip()):
                landing_notices.announce(hub, target, landing)
        except (TenfourError, OSError) as error:  # The next landing there takes up the move's journal.
            tell(f"A landing from {landing.source} was killed, and could not be finished. {error}")
        with hub.write(durable=False) as tx:
            landings.end(tx, landing)


class BranchLanding:
    """One landing of one checkout's commits."""

    def __init__(self, caller: Caller, source: str, onto: str | None) -> None:
        self._caller, self._source = caller, source
        self._branch = git_cli.branch(source)
        self._target = LandingTarget(caller.hub, source, self._branch, onto)
        self._work = ""
        self._pending: PendingLanding | None = None
        self._is_checked = False

    def run(self) -> Landing:
        try:
            return self._land()
        except TenfourError as error:
            error.details |= {"branch": self._branch, "onto": self._target.name}
            if isinstance(error, Conflict):  # The target has stayed as it was, so there is nothing to finish.
                self._forget_pending()
            raise

    def _land(self) -> Landing:
        target = self._target
        with self._explaining_failures():
            untracked = self._require_committed()
            self._work = git_cli.head(self._source) or ""
            with target.turn(self._caller):
                fast_forward.finish_interrupted(target.root)
                target.receive(self._work)
                commit = target.tip()
                is_new = not _is_ancestor(target.root, self._work, commit)
                if is_new:
                    self._clones(commit).remove_all()
                    commit = merging.merge(target, self._work, self._commit_and_check)
        notes = (
            [f"These files are not committed, so they stay behind: {listed(untracked)}"] if untracked else []
        )
        if is_new and not self._is_checked:
            notes.append("No check ran. To have one, set `check` under [project] in .tenfour/config.toml.")
        notes += self._catch_up(commit)
        if self._pending:
            with suppress(TenfourError):  # The work has landed, whoever can be told.
                landing_notices.announce(self._caller.hub, target, self._pending)
        return Landing(
            state="landed" if is_new else "nothing_to_land",
            commit=commit,
            branch=self._branch,
            onto=target.name,
            checked=self._is_checked,
            notes=notes,
        )

    def _require_committed(self) -> list[str]:
        """Refuse changes to tracked files, which the lander would take for landed. Return the new files."""
        changes = git_cli.uncommitted(self._source)
        if files := [name for name, status in changes.items() if status.staged or not status.untracked]:
            raise Refused(
                f"Only commits land, and these files have changes: {listed(files)}. "
                "Commit them, and land again.",
                state="uncommitted",
                files=files,
            )
        return list(changes)

    def _clones(self, tip: str) -> WorktreeFolder:
        """Return the place for the repository's checks, which only the landing whose turn it is uses."""
        digest = hashlib.sha256(bytes(fast_forward.state_folder(self._target.root))).hexdigest()[:12]
        folder = Path(self._caller.hub.store.home, "worktrees", f"landing-{digest}")
        return WorktreeFolder(self._target.root, folder, base=tip)

    def _commit_and_check(self, merged: merging.MergedTree) -> str:
        target, clones = self._target, self._clones(merged.tip)
        self._forget_pending()  # The target has moved since an earlier check.
        commit = self._work
        if not _is_ancestor(target.root, merged.tip, self._work):
            message = f"Merge branch '{self._branch}' into {target.name}"
            commit = clones.commit_tree(merged.tree, parent=merged.tip, merged=self._work, message=message)
        # The move looks again, but only after a check that may be long.
        target.require_room(merged.tip, commit)
        self._is_checked = landing_checks.judge(self._caller, target, clones, tip=merged.tip, commit=commit)
        if self._caller.interrupt.is_set:
            raise TenfourError("It was stopped.")
        self._pending = PendingLanding(
            id=names.new_id(),
            agent_id=self._caller.agent_id,
            source=self._source,
            target=target.name,
            old_commit=merged.tip,
            new_commit=commit,
        )
        with self._caller.hub.write() as tx:
            landings.begin(tx, self._pending, self._caller.hub.process_token())
        return commit

    def _forget_pending(self) -> None:
        if pending := self._pending:
            self._caller.hub.retry_cleanup(lambda tx: landings.end(tx, pending))
        self._pending = None

    def _catch_up(self, commit: str) -> list[str]:
        """Bring the lander's own branch up to the target. Return a note if that cannot be done."""
        wanted = BranchMove(self._source, self._branch, self._work, commit)
        try:
            self._target.send_back()
            if commit == self._work or landing_targets.advance(self._caller.hub, wanted):
                return []
        except (TenfourError, OSError) as error:
            if isinstance(error, TenfourError) and error.details.get("unfinished"):
                return [str(error)]
        command = self._target.merge_command(self._source)
        return [f"This checkout is behind {self._target.name}. To catch up, run `{command}`."]

    @contextmanager
    def _explaining_failures(self) -> Iterator[None]:
        """Give each error the state of the landing, and what its author needs in order to fix it."""
        name = self._target.name
        try:
            yield
        except merging.MergeConflicted as error:
            files = error.merged.conflicts
            raise Conflict(
                f"Nothing landed: this branch conflicts with {name} in {listed(files)}. Run "
                f"`{self._target.merge_command(self._source)}`, resolve that, commit, and land again.",
                state="conflict",
                commit=None,
                files=files,
            ) from None
        except CheckFailed as error:
            raise CheckFailed(
                f"Nothing landed. {error}\nTo get the same code here, run "
                f"`{self._target.merge_command(self._source)}`. Fix it, commit, and land again.",
                state="check_failed",
                commit=None,
                **error.details,
            ) from None
        except Conflict as error:
            files = error.details.get("files", [])
            which = f" Ask whoever changed {listed(files)} there to commit or move that, and land again."
            text = f"Nothing landed. {error}{which if files else ''}"
            raise Conflict(text, state="blocked", commit=None, files=files) from None
        except TenfourError as error:
            state = "refused" if isinstance(error, Refused) else "failed"
            error.details = {"state": state, "commit": None} | error.details
            raise


def _is_ancestor(root: str, older: str, newer: str) -> bool:
    base = git_cli.run_for_line(root, "merge-base", older, newer, accept=(0, 1))
    if not base:
        raise Invalid("This branch and its target have no commit in common. Name another with --onto.")
    return base == older
