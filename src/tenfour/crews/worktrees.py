"""A run's branch and worktrees. Nothing here touches the user's checkout, index or branches.

Each task becomes one commit on the branch. A worktree's HEAD stays on the commit that its task builds on,
and its work so far is kept on a branch of its own, so that no ending loses it.
"""

import hashlib
import os
import re
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from tenfour.core.hub import Hub
from tenfour.errors import Conflict, Invalid, TenfourError
from tenfour.flows.runs.run_record import RunEntry, RunRecord
from tenfour.git import checkout, git_cli

MESSAGE_CHARACTERS = 2_000

_SUBMODULE = "160000"  # Its mode in the index.
_worktree_lock = threading.RLock()  # Git fails if it lists worktrees while another is half made.


def name_for(run_id: str, path: str, role: str = "") -> str:
    """Return the name of a task's agent, which its worktree and its branch have too."""
    step = re.findall(r"(?:^|/)([\w-]+)", path)[-1][:40]
    digest = hashlib.sha256(f"{run_id}:{path}".encode()).hexdigest()[:6]
    return "-".join(filter(None, [step, role, digest]))


def starting_commit(folder: Path) -> str:
    """Return the commit that a run in this folder starts from. Refuse a folder that cannot have a run."""
    root = checkout.root(str(folder))
    if not checkout.is_git(root) or not (commit := git_cli.head(root)):
        raise Invalid(f"Tasks with `files` need a git repository with a commit, and {folder} is in none.")
    git_cli.require_version(root)
    if git_cli.run_for_line(root, "rev-parse", "--quiet", "--verify", "refs/heads/tenfour", accept=(0, 1)):
        raise Invalid("A branch named tenfour keeps git from making tenfour/RUN. Rename it: git branch -m")
    return commit


def _checked_commit(given: object) -> str:
    """Return a commit id from a record, which may have come from an untrusted file."""
    if not re.fullmatch("[0-9a-f]{40,64}", str(given)):
        raise Invalid(f"The record is damaged: {given!r:.60} is not a commit. Start a new run.")
    return str(given)


def _author_options(name: str) -> tuple[str, ...]:
    return ("-c", f"user.name={name}", "-c", "user.email=tenfour@localhost")


class RunBranch:
    """The branch `tenfour/RUN` that accepted tasks are merged into, and the worktrees of those tasks."""

    def __init__(self, home: Path, run_id: str, head: dict[str, Any]) -> None:
        self.root = checkout.root(head["folder"])
        self.name = f"tenfour/{run_id}"
        self._run_id = run_id
        self._base = _checked_commit(head["base"])
        self._start = _checked_commit(head.get("restored", head["base"]))
        self._folder = home / "worktrees" / run_id

    def _git(self, *arguments: str, **options: Any) -> str:
        return git_cli.run_for_line(self.root, *arguments, **options)

    def _resolve(self, branch: str) -> str:
        return self._git("rev-parse", "--quiet", "--verify", f"refs/heads/{branch}", accept=(0, 1))

    @property
    def exists(self) -> bool:
        return bool(self._resolve(self.name))

    def tip(self) -> str:
        """Return the branch's commit or, until a task has been merged, the commit that it starts from."""
        return self._resolve(self.name) or self._start

    def advance(self, commit: str) -> None:
        """Move the branch to the commit."""
        with _worktree_lock:
            listed = ("for-each-ref", "--format=%(worktreepath)", f"refs/heads/{self.name}")
            if place := self._git(*listed):
                raise Conflict(
                    f"The branch {self.name} cannot move while it is checked out in {place}. "
                    "Run `git switch --detach` there, then retry the task."
                )
            self._git("branch", "--force", self.name, commit)

    def _trailer(self, path: str) -> str:
        return f"Tenfour-Task: {self._run_id} {path}"

    def merged(self, path: str) -> str:
        """Return a task's commit if it is on the branch, and otherwise an empty string."""
        listed = ("rev-list", "--first-parent", "--fixed-strings", f"--grep={self._trailer(path)}.")
        return self._git(*listed, "-1", f"{self._start}..{self.tip()}", "--")

    def commit(self, tree: str, *, parent: str, author: str, path: str, goal: str) -> str:
        """Make a task's commit, and return it. No branch is moved."""
        subject = f"{path}: {goal.strip().partition(chr(10))[0]}"
        message = f"{subject[:72]}\n\n{goal[:MESSAGE_CHARACTERS]}".replace("\0", "")
        parts = ("-m", message, "-m", f"{self._trailer(path)}.")
        return self._git(*_author_options(author), "commit-tree", "--no-gpg-sign", *parts, "-p", parent, tree)

    def diff(self, commit: str) -> str:
        """Return a commit's diff. Attributes could hide a change, so only its bytes make a file binary."""
        options = ("--no-color", "--no-ext-diff", "--no-textconv", "--text", "--stat", "--patch")
        whole = git_cli.run(
            self.root, "-c", "core.quotePath=false", "diff", *options, f"{commit}^", commit, "--"
        )
        return "".join(
            each.partition("\n@@")[0] + "\n(Binary, and not shown.)\n" if "\0" in each else each
            for each in re.split("(?m)^(?=diff --git )", whole.decode(errors="replace"))
        )

    def changed(self, commit: str) -> list[str]:
        return git_cli.changed_files(self.root, f"{commit}^", commit)

    def _add(self, name: str, commit: str) -> str:
        for folder in (self._folder.parent, self._folder):
            folder.mkdir(0o700, exist_ok=True)
        with _worktree_lock:
            self._git("worktree", "add", "--force", "--detach", str(self._folder / name), commit)
        return str(self._folder / name)

    def _remove(self, name: str) -> None:
        folder = self._folder / name
        # Git will not remove a damaged worktree. Moving the folder frees its name, whatever is in it.
        with (
            suppress(OSError),
            TemporaryDirectory(dir=self._folder.parent, ignore_cleanup_errors=True) as trash,
        ):
            folder.rename(Path(trash, name))
        with _worktree_lock:
            self._git("worktree", "remove", "--force", "--force", str(folder), accept=(0, 128, 255))

    @contextmanager
    def scratch(self, name: str, commit: str) -> Iterator[str]:
        """Yield the folder of a worktree whose changes are thrown away."""
        self._remove(name := f"{name}.scratch")
        try:
            yield self._add(name, commit)
        finally:
            self._remove(name)

    @contextmanager
    def worktree(self, name: str, start: str | None) -> Iterator["Worktree"]:
        """Yield a task's worktree with its unmerged work. A new one begins at `start`, or at the tip."""
        self._save_and_remove(name)
        if work := self._resolve(f"tenfour/{name}"):
            worktree = Worktree(self, name, self._add(name, f"{work}^"))
            worktree.restore(work)
        else:
            tip = self.tip()
            worktree = Worktree(
                self,
                name,
                self._add(name, (start and self._git("merge-base", _checked_commit(start), tip)) or tip),
            )
        try:
            yield worktree
        finally:
            self._save_and_remove(name)

    def _save_and_remove(self, name: str) -> None:
        if name.endswith(".scratch") or not os.path.isfile(self._folder / name / ".git"):
            self._remove(name)
            return
        worktree = Worktree(self, name, str(self._folder / name))
        if not self.changed(worktree.salvage()):
            self._delete_kept(name)
        self._remove(name)

    def keep(self, name: str, tree: str, base: str) -> str:
        """Commit a task's unmerged work on a branch of its own, and return that commit."""
        branch = f"tenfour/{name}"
        kept = self._resolve(branch)
        if kept and self._git("rev-parse", f"{kept}^{{tree}}", f"{kept}^").split() == [tree, base]:
            return kept
        commit = self._git(
            *_author_options(name), "commit-tree", "--no-gpg-sign", "-m", "Unfinished", "-p", base, tree
        )
        self._git("update-ref", f"refs/heads/{branch}", commit)
        return commit

    def _delete_kept(self, name: str) -> None:
        self._git("update-ref", "-d", f"refs/heads/tenfour/{name}")

    def branches(self) -> set[str]:
        return set(self._git("for-each-ref", "--format=%(refname:strip=2)", "refs/heads/tenfour/").split())

    def clear(self) -> None:
        """Remove any worktrees that are left, as after a crash, and keep the work in them."""
        for folder in self._folder.glob("*"):
            self._save_and_remove(folder.name)
        with suppress(OSError):
            self._folder.rmdir()

    def rebuild(self, reused: list[RunEntry]) -> tuple[str, list[RunEntry]]:
        """Return a commit with just the tasks that a fork reuses, and their entries with the new ids."""
        commits = {
            _checked_commit(found) for each in reused if (found := each.data.get("details", {}).get("commit"))
        }
        tip, new_ids = self._base, {}
        try:
            for commit in sorted(commits, key=lambda each: int(self._git("rev-list", "--count", each, "--"))):
                is_next = self._git("rev-parse", f"{commit}^") == tip
                tip = new_ids[commit] = commit if is_next else self._cherry_pick(commit, tip)
        except Conflict:
            raise
        except TenfourError as error:
            raise Invalid(f"The run's commits are not all in {self.root}. Start a new run. {error}") from None
        finally:
            self.clear()

        def moved(entry: RunEntry) -> RunEntry:
            details = entry.data.get("details", {})
            if details.get("commit") not in new_ids:
                return entry
            return entry._replace(
                data=entry.data | {"details": details | {"commit": new_ids[details["commit"]]}}
            )

        return tip, [moved(each) for each in reused]

    def _cherry_pick(self, commit: str, onto: str) -> str:
        with self.scratch("fork", onto) as folder:
            options = ("--no-gpg-sign", "--allow-empty", "--keep-redundant-commits")
            git_cli.run(folder, *_author_options("Tenfour"), "cherry-pick", *options, commit, accept=(0, 1))
            if (tip := git_cli.head(folder)) == onto:
                subject = self._git("log", "-1", "--format=%s", commit, "--")
                raise Conflict(
                    f'"{subject}" builds on lines that the fork takes away. Fork at an earlier task.'
                )
            return tip or onto


def branch_of(hub: Hub, record: RunRecord) -> RunBranch | None:
    """Return a run's branch. A run in which no goal has `files` has none."""
    return RunBranch(hub.store.home, record.id, record.head) if "base" in record.head else None


class Worktree(NamedTuple):
    """The worktree in which one task edits its files."""

    branch: RunBranch
    name: str
    folder: str

    def base(self) -> str:
        """Return the commit that the task builds on, even if the worker has made commits of its own."""
        return git_cli.run_for_line(self.folder, "merge-base", "HEAD", self.branch.tip())

    def save(self) -> str:
        """Keep everything in the worktree as one commit on top of its base, and return that commit."""
        if not os.path.isfile(f"{self.folder}/.git"):  # Git would go by whatever repository is around it.
            raise TenfourError("Its worker has removed or replaced the worktree's .git. Retry the task.")
        # The worker has been ended, perhaps in the middle of a git command.
        index_lock = git_cli.run_for_line(self.folder, "rev-parse", "--git-path", "index.lock")
        Path(self.folder, index_lock).unlink(missing_ok=True)
        git_cli.run(
            self.folder, "-c", "core.safecrlf=false", "add", "--all", "--ignore-errors", accept=(0, 1)
        )
        return self.branch.keep(self.name, git_cli.run_for_line(self.folder, "write-tree"), self.base())

    def salvage(self) -> str:
        """Save a worktree that is about to be removed. A repository inside it becomes plain files."""
        dissolved: set[Path] = set()
        while True:
            commit = self.save()
            left = {Path(self.folder, name, ".git") for name in self.unsaved(self.branch.changed(commit))}
            if not (inner := {each for each in left - dissolved if not each.parent.is_symlink()}):
                return commit
            for each in inner:
                shutil.rmtree(each, ignore_errors=True)
            dissolved |= inner

    def restore(self, tree: str, *, base: str | None = None) -> None:
        """Make the worktree hold exactly that tree, on top of `base` or else of its present base."""
        git_cli.run(self.folder, "update-ref", "--no-deref", "HEAD", base or self.base())
        git_cli.run(self.folder, "read-tree", "--reset", "-u", tree)
        # The second --force removes inner repositories too.
        git_cli.run(self.folder, "clean", "--force", "--force", "-d", "--quiet")

    def _listed(self, command: str, *options: str) -> list[str]:
        return git_cli.run_for_list(self.folder, command, "-z", *options)

    def unsaved(self, changed: list[str]) -> list[str]:
        """List what `save` left out. Of an inner repository, git takes at most the id of a commit."""
        left = self._listed("ls-files", "--others", "--exclude-standard")
        left += self._listed("diff", "--name-only", "--ignore-submodules=untracked")
        for entry in (each for each in self._listed("ls-files", "--stage") if each.startswith(_SUBMODULE)):
            inner = Path(self.folder, name := entry.partition("\t")[2])
            if (inner / ".git").is_dir() and name in changed and ".gitmodules" not in changed:
                # Left in the index, it would stay a mere id.
                git_cli.run(self.folder, "update-index", "--force-remove", "--", name)
                left.append(name)
            elif any(inner.glob("*")) and not (inner / ".git").exists():
                left.append(name)
        return list(dict.fromkeys(left))

    def unresolved(self, commit: str) -> list[str]:
        """List the files to which the commit adds conflict markers."""
        markers = "-G^(<<<<<<<|>>>>>>>) [0-9a-f]{40}"
        return self._listed("diff", "--name-only", markers, f"{commit}^", commit, "--")
