"""A run's branch and worktrees. Nothing here touches the person's checkout, index or branches.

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

from tenfour.errors import Conflict, Invalid, TenfourError
from tenfour.flows.runs.run_record import RunEntry
from tenfour.git import checkout, git_cli

MESSAGE_CHARACTERS = 2_000

_SUBMODULE = "160000"  # Its mode in the index.
_listing = threading.RLock()  # Git fails if it lists worktrees while another is half made.


def name_for(run_id: str, path: str, role: str = "") -> str:
    """Of a task's agent, worktree and branch."""
    step = re.findall(r"(?:^|/)([\w-]+)", path)[-1][:40]
    digest = hashlib.sha256(f"{run_id}:{path}".encode()).hexdigest()[:6]
    return "-".join(filter(None, [step, role, digest]))


def starting_commit(folder: Path) -> str:
    root = checkout.root(str(folder))
    if not checkout.is_git(root) or not (commit := git_cli.head(root)):
        raise Invalid(f"Tasks with `files` need a git repository with a commit, and {folder} is in none.")
    git_cli.require_version(root)
    if git_cli.run_for_line(root, "rev-parse", "--quiet", "--verify", "refs/heads/tenfour", accept=(0, 1)):
        raise Invalid("A branch named tenfour keeps git from making tenfour/RUN. Rename it: git branch -m")
    return commit


def _commit(given: object) -> str:
    """A record may come from a stranger's file."""
    if not re.fullmatch("[0-9a-f]{40,64}", str(given)):
        raise Invalid(f"The record is damaged: {given!r:.60} is not a commit. Start a new run.")
    return str(given)


def _as(name: str) -> tuple[str, ...]:
    return ("-c", f"user.name={name}", "-c", "user.email=tenfour@localhost")


class RunBranch:
    def __init__(self, home: Path, run_id: str, head: dict[str, Any]) -> None:
        self.root = checkout.root(head["folder"])
        self.branch = f"tenfour/{run_id}"
        self._run_id = run_id
        self._base = _commit(head["base"])
        self._start = _commit(head.get("restored", head["base"]))
        self._folder = home / "worktrees" / run_id

    def _git(self, *arguments: str, **options: Any) -> str:
        return git_cli.run_for_line(self.root, *arguments, **options)

    def _resolve(self, branch: str) -> str:
        return self._git("rev-parse", "--quiet", "--verify", f"refs/heads/{branch}", accept=(0, 1))

    @property
    def has_branch(self) -> bool:
        return bool(self._resolve(self.branch))

    def tip(self) -> str:
        return self._resolve(self.branch) or self._start

    def advance(self, commit: str) -> None:
        with _listing:
            listed = ("for-each-ref", "--format=%(worktreepath)", f"refs/heads/{self.branch}")
            if place := self._git(*listed):
                raise Conflict(
                    f"The branch {self.branch} cannot move while it is checked out in {place}. "
                    "Run `git switch --detach` there, then retry the task."
                )
            self._git("branch", "--force", self.branch, commit)

    def _trailer(self, path: str) -> str:
        return f"Tenfour-Task: {self._run_id} {path}"

    def merged(self, path: str) -> str:
        """The commit of a task, if it is on the branch."""
        listed = ("rev-list", "--first-parent", "--fixed-strings", f"--grep={self._trailer(path)}.")
        return self._git(*listed, "-1", f"{self._start}..{self.tip()}", "--")

    def commit(self, tree: str, parent: str, author: str, path: str, goal: str) -> str:
        subject = f"{path}: {goal.strip().partition(chr(10))[0]}"
        message = f"{subject[:72]}\n\n{goal[:MESSAGE_CHARACTERS]}".replace("\0", "")
        parts = ("-m", message, "-m", f"{self._trailer(path)}.")
        return self._git(*_as(author), "commit-tree", "--no-gpg-sign", *parts, "-p", parent, tree)

    def diff(self, commit: str) -> str:
        """A file is binary by its bytes, and not by attributes, with which a change could be hidden."""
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
        with _listing:
            self._git("worktree", "add", "--force", "--detach", str(self._folder / name), commit)
        return str(self._folder / name)

    def _remove(self, name: str) -> None:
        folder = self._folder / name
        # First, since git will not remove one that is damaged. Moved, its name is free whatever is in it.
        with (
            suppress(OSError),
            TemporaryDirectory(dir=self._folder.parent, ignore_cleanup_errors=True) as bin,
        ):
            folder.rename(Path(bin, name))
        with _listing:
            self._git("worktree", "remove", "--force", "--force", str(folder), accept=(0, 128, 255))

    @contextmanager
    def scratch(self, name: str, commit: str) -> Iterator[str]:
        """A worktree whose changes are thrown away."""
        self._remove(name := f"{name}.scratch")
        try:
            yield self._add(name, commit)
        finally:
            self._remove(name)

    @contextmanager
    def worktree(self, name: str, start: str | None) -> Iterator["Worktree"]:
        """A task's worktree: as it was left, or else at `start` if the branch holds that, or at its tip."""
        self._shelve(name)
        if work := self._resolve(f"tenfour/{name}"):
            worktree = Worktree(self, name, self._add(name, f"{work}^"))
            worktree.restore(work)
        else:
            tip = self.tip()
            worktree = Worktree(
                self, name, self._add(name, (start and self._git("merge-base", _commit(start), tip)) or tip)
            )
        try:
            yield worktree
        finally:
            self._shelve(name)

    def _shelve(self, name: str) -> None:
        if name.endswith(".scratch") or not os.path.isfile(self._folder / name / ".git"):
            self._remove(name)
            return
        worktree = Worktree(self, name, str(self._folder / name))
        if not self.changed(worktree.salvage()):
            self.drop(name)
        self._remove(name)

    def keep(self, name: str, tree: str, base: str) -> str:
        branch = f"tenfour/{name}"
        kept = self._resolve(branch)
        if kept and self._git("rev-parse", f"{kept}^{{tree}}", f"{kept}^").split() == [tree, base]:
            return kept
        commit = self._git(*_as(name), "commit-tree", "--no-gpg-sign", "-m", "Unfinished", "-p", base, tree)
        self._git("update-ref", f"refs/heads/{branch}", commit)
        return commit

    def drop(self, name: str) -> None:
        self._git("update-ref", "-d", f"refs/heads/tenfour/{name}")

    def branches(self) -> set[str]:
        return set(self._git("for-each-ref", "--format=%(refname:strip=2)", "refs/heads/tenfour/").split())

    def clear(self) -> None:
        """Put away whatever worktrees are left, as by a crash."""
        for folder in self._folder.glob("*"):
            self._shelve(folder.name)
        with suppress(OSError):
            self._folder.rmdir()

    def rebuild(self, reused: list[RunEntry]) -> tuple[str, list[RunEntry]]:
        """For a fork: the commit that holds just the reused tasks, and their entries as they then stand."""
        commits = {_commit(found) for each in reused if (found := each.data.get("details", {}).get("commit"))}
        tip, now = self._base, {}
        try:
            for commit in sorted(commits, key=lambda each: int(self._git("rev-list", "--count", each, "--"))):
                is_next = self._git("rev-parse", f"{commit}^") == tip
                tip = now[commit] = commit if is_next else self._picked(commit, tip)
        except Conflict:
            raise
        except TenfourError as error:
            raise Invalid(f"The run's commits are not all in {self.root}. Start a new run. {error}") from None
        finally:
            self.clear()

        def moved(entry: RunEntry) -> RunEntry:
            details = entry.data.get("details", {})
            if details.get("commit") not in now:
                return entry
            return entry._replace(data=entry.data | {"details": details | {"commit": now[details["commit"]]}})

        return tip, [moved(each) for each in reused]

    def _picked(self, commit: str, onto: str) -> str:
        with self.scratch("fork", onto) as folder:
            options = ("--no-gpg-sign", "--allow-empty", "--keep-redundant-commits")
            git_cli.run(folder, *_as("Tenfour"), "cherry-pick", *options, commit, accept=(0, 1))
            if (tip := git_cli.head(folder)) == onto:
                subject = self._git("log", "-1", "--format=%s", commit, "--")
                raise Conflict(
                    f'"{subject}" builds on lines that the fork takes away. Fork at an earlier task.'
                )
            return tip or onto


class Worktree(NamedTuple):
    workshop: RunBranch
    name: str
    folder: str

    def base(self) -> str:
        """Even if the worker has made commits of its own."""
        return git_cli.run_for_line(self.folder, "merge-base", "HEAD", self.workshop.tip())

    def save(self) -> str:
        """All that is in it, as one commit on top of its base."""
        if not os.path.isfile(f"{self.folder}/.git"):  # Git would go by whatever repository is around it.
            raise TenfourError("Its worker has removed or replaced the worktree's .git. Retry the task.")
        # The worker has been ended, perhaps in the middle of a git command.
        Path(self.folder, git_cli.run_for_line(self.folder, "rev-parse", "--git-path", "index.lock")).unlink(
            missing_ok=True
        )
        git_cli.run(
            self.folder, "-c", "core.safecrlf=false", "add", "--all", "--ignore-errors", accept=(0, 1)
        )
        return self.workshop.keep(self.name, git_cli.run_for_line(self.folder, "write-tree"), self.base())

    def salvage(self) -> str:
        """Like `save`, for a worktree that is about to go: a repository inside it becomes plain files."""
        dissolved: set[Path] = set()
        while True:
            commit = self.save()
            left = {Path(self.folder, name, ".git") for name in self.unsaved(self.workshop.changed(commit))}
            if not (inner := {each for each in left - dissolved if not each.parent.is_symlink()}):
                return commit
            for each in inner:
                shutil.rmtree(each, ignore_errors=True)
            dissolved |= inner

    def restore(self, tree: str, *, base: str | None = None) -> None:
        git_cli.run(self.folder, "update-ref", "--no-deref", "HEAD", base or self.base())
        git_cli.run(self.folder, "read-tree", "--reset", "-u", tree)
        git_cli.run(
            self.folder, "clean", "--force", "--force", "-d", "--quiet"
        )  # Twice, for repositories too.

    def _listed(self, command: str, *options: str) -> list[str]:
        return git_cli.run_for_list(self.folder, command, "-z", *options)

    def unsaved(self, changed: list[str]) -> list[str]:
        """What `save` left out. Of a repository inside it, git takes at most the id of a commit."""
        left = self._listed("ls-files", "--others", "--exclude-standard")
        left += self._listed("diff", "--name-only", "--ignore-submodules=untracked")
        for entry in (each for each in self._listed("ls-files", "--stage") if each.startswith(_SUBMODULE)):
            inner = Path(self.folder, name := entry.partition("\t")[2])
            if (inner / ".git").is_dir() and name in changed and ".gitmodules" not in changed:
                git_cli.run(
                    self.folder, "update-index", "--force-remove", "--", name
                )  # Or it stays a mere id.
                left.append(name)
            elif any(inner.glob("*")) and not (inner / ".git").exists():
                left.append(name)
        return list(dict.fromkeys(left))

    def unresolved(self, commit: str) -> list[str]:
        """The files to which it adds a conflict's markers."""
        markers = "-G^(<<<<<<<|>>>>>>>) [0-9a-f]{40}"
        return self._listed("diff", "--name-only", markers, f"{commit}^", commit, "--")
