"""A run's branch and worktrees. Nothing here touches the user's checkout, index, stash or branches.

Each task becomes one commit on the branch. A worktree is a clone with refs of its own (`git/shared_clones`).
Its HEAD stays on the commit that its task builds on. So that no ending loses its work, that is kept on a
branch of the user's repository, and whatever cannot be committed is moved aside (`kept_files`).
"""

import filecmp
import hashlib
import json
import os
import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from tenfour.core.files import paths, patterns
from tenfour.core.hub import Hub
from tenfour.crews.branches import kept_files
from tenfour.crews.packages import environments
from tenfour.errors import Conflict, Invalid, TenfourError
from tenfour.flows.runs.run_record import RunEntry, RunRecord
from tenfour.git import checkout, git_cli, shared_clones

_SUBMODULE = "160000"  # Its mode in the index.
_SCRATCH = ".scratch"
_TASK_NOTE = ".git/tenfour-task.json"
"""Holds the task's `files`. It is written last, so a worktree without it was never worked in."""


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


class WorktreeFolder:
    """A folder of the home in which clones of one repository are made, and removed again."""

    def __init__(self, root: str, folder: Path, *, base: str, stopped: threading.Event | None = None) -> None:
        """`base` is the commit that the work starts from. Setting `stopped` ends a checkout under way."""
        self.root, self._folder, self._base, self._stopped = root, folder, base, stopped

    @cached_property
    def source(self) -> shared_clones.CloneSource:
        return shared_clones.describe_source(self.root)

    def _git(self, *arguments: str, **options: Any) -> str:
        return git_cli.run_for_line(self.root, *arguments, **options)

    def commit_tree(self, tree: str, *, parent: str, message: str, merged: str | None = None) -> str:
        """Commit a tree as the user, and return the commit. `merged` is its second parent, if it has one."""
        text = f"{message}\n".encode(errors="replace")
        parents = ["-p", parent, "-p", merged] if merged else ["-p", parent]
        return git_cli.run_as_user(self.root, "commit-tree", "--no-gpg-sign", *parents, tree, stdin=text)

    def _add(self, name: str, commit: str, refs: dict[str, str], files: Sequence[str] = ()) -> str:
        """Make a worktree of the commit, and return its folder."""
        for parent in (self._folder.parent, self._folder):
            parent.mkdir(0o700, exist_ok=True)
        folder = str(self._folder / name)
        shared_clones.create(folder, self.source, commit=commit, refs=refs)
        # A partial clone lacks the files outside its cone, so there it could not check them out.
        if self.source.is_sparse and not any(self.source.shared.glob("objects/pack/*.promisor")):
            literal = [os.path.normpath(each).replace(os.sep, "/") for each in files]
            shared_clones.widen(
                folder, [*map(shared_clones.literal_pattern, literal), *map("/{}".format, literal)]
            )
        self.check_out(folder, commit, stopped=self._stopped)
        return folder

    def check_out(self, folder: str, tree: str, *, stopped: threading.Event | None = None) -> None:
        """Make a worktree's index and files those of a tree. A sparse one gets all of the run's files."""
        if self.source.is_sparse:
            changed = git_cli.changed_files(self.root, self._base, tree)
            shared_clones.widen(folder, map(shared_clones.literal_pattern, changed))
        options = ("--reset", "-u", "--no-recurse-submodules")
        git_cli.run(folder, "read-tree", *options, tree, slow=True, stopped=stopped)

    def _remove(self, name: str) -> None:
        folder = self._folder / name
        is_linked = os.path.isfile(folder / ".git")  # Version 0.1.0 made linked worktrees.
        # Moving the folder frees its name, whatever is in it.
        with (
            suppress(OSError),
            TemporaryDirectory(dir=self._folder.parent, ignore_cleanup_errors=True) as trash,
        ):
            folder.rename(Path(trash, name))
        environments.remove(str(folder))
        if is_linked:
            self._git("worktree", "remove", "--force", "--force", str(folder), accept=(0, 128, 255))

    @contextmanager
    def scratch(self, name: str, commit: str) -> Iterator[str]:
        """Yield the folder of a worktree whose changes are thrown away."""
        self._remove(name := name + _SCRATCH)
        try:
            yield self._add(name, commit, shared_clones.copied_refs(self.root))
        finally:
            self._remove(name)

    def remove_all(self) -> None:
        """Remove the worktrees that a killed process has left here, with whatever is in them."""
        for name in {each.name.removesuffix(environments.SUFFIX) for each in self._folder.glob("*")}:
            self._remove(name)


class RunBranch(WorktreeFolder):
    """The branch `tenfour/RUN` that accepted tasks are merged into, and the worktrees of those tasks."""

    def __init__(
        self, home: Path, run_id: str, head: dict[str, Any], *, stopped: threading.Event | None = None
    ) -> None:
        """Setting `stopped` ends a checkout that is under way."""
        root, base = checkout.root(head["folder"]), _checked_commit(head["base"])
        super().__init__(root, home / "worktrees" / run_id, base=base, stopped=stopped)
        self.name = f"tenfour/{run_id}"
        self._run_id = run_id
        self._start = _checked_commit(head.get("restored", head["base"]))
        self._kept = kept_files.run_folder(home, run_id)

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
        try:
            self._git("branch", "--force", self.name, commit)
        except TenfourError:
            if place := self._git("for-each-ref", "--format=%(worktreepath)", f"refs/heads/{self.name}"):
                raise Conflict(
                    f"The branch {self.name} cannot move while it is checked out in {place}. "
                    "Run `git switch --detach` there, then retry the task."
                ) from None
            raise

    def advance_from(self, tip: str, commit: str) -> bool:
        """Move the branch from its tip to the commit. Only its run may move it."""
        if self.tip() != tip:
            raise TenfourError(f"The branch {self.name} was moved during the merge. Retry the task.")
        self.advance(commit)
        return True

    def _trailer(self, path: str) -> str:
        return f"Tenfour-Task: {self._run_id} {path}"

    def merged(self, path: str) -> str:
        """Return a task's commit if it is on the branch, and otherwise an empty string."""
        listed = ("rev-list", "--first-parent", "--fixed-strings", f"--grep={self._trailer(path)}.")
        return self._git(*listed, "-1", f"{self._start}..{self.tip()}", "--")

    def commit(self, tree: str, *, parent: str, path: str, message: str, worker: str) -> str:
        """Make a task's commit, and return it. No branch is moved."""
        trailers = f"Tenfour-Worker: {worker}\n{self._trailer(path)}."
        return self.commit_tree(tree, parent=parent, message=f"{message}\n\n{trailers}")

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

    @contextmanager
    def worktree(self, name: str, start: str | None, *, files: Sequence[str]) -> Iterator["Worktree"]:
        """Yield a task's worktree with its unmerged work. A new one begins at `start`, or at the tip."""
        self._save_and_remove(name)
        refs = shared_clones.copied_refs(self.root)
        tip = refs.get(f"refs/heads/{self.name}", self._start)
        if work := refs.get(f"refs/heads/tenfour/{name}"):
            base = self._git("rev-parse", f"{work}^")
        else:
            base = self._git("merge-base", _checked_commit(start), tip) if start else tip
        worktree = None
        try:
            folder = self._add(name, work or base, refs, files)
            shared_clones.detach_head(folder, base)
            Path(folder, _TASK_NOTE).write_text(json.dumps(list(files)), encoding="utf-8")
            worktree = Worktree(self, name, folder, files=files, base=base)
            kept_files.put_back(self._kept / name, folder)
            yield worktree
        finally:
            self._save_and_remove(name, worktree)

    def _save_and_remove(self, name: str, worktree: "Worktree | None" = None) -> None:
        folder = self._folder / name
        if name.endswith(_SCRATCH) or not folder.is_dir():
            pass
        elif _is_intact(str(folder)):
            if not worktree:
                note = folder / _TASK_NOTE
                files = json.loads(note.read_text(encoding="utf-8") or "[]") if note.exists() else []
                worktree = Worktree(self, name, str(folder), files=files)
            if not worktree.salvage(self._kept / name):
                self._git("update-ref", "-d", f"refs/heads/tenfour/{name}")
        elif not checkout.source_root(str(folder)):
            # Its .git is gone or is another, so nothing tells the work from the rest.
            provided = set(environments.provided(str(folder)))
            for entry in sorted(set(os.listdir(folder)) - provided):
                kept_files.keep(str(folder), entry, self._kept / name)
        self._remove(name)

    def keep(self, name: str, tree: str, base: str) -> str:
        """Commit a task's unmerged work on a branch of its own, and return that commit."""
        branch = f"refs/heads/tenfour/{name}"
        kept = self._git("for-each-ref", "--format=%(objectname) %(tree) %(parent)", branch).split()
        if kept[1:] == [tree, base]:
            return kept[0]
        commit = self.commit_tree(
            tree, parent=base, message=f"Keep unfinished work\n\nTenfour-Worker: {name}"
        )
        self._git("update-ref", branch, commit)
        return commit

    def kept_folder(self, path: str) -> str | None:
        """Return the folder with those files of a task that could not be committed, if there are any."""
        folder = self._kept / name_for(self._run_id, path)
        return str(folder) if folder.is_dir() else None

    def branches(self) -> set[str]:
        return set(self._git("for-each-ref", "--format=%(refname:strip=2)", "refs/heads/tenfour/").split())

    def clear(self) -> None:
        """Remove any worktrees that are left, as after a crash, and keep the work in them."""
        for name in {each.name.removesuffix(environments.SUFFIX) for each in self._folder.glob("*")}:
            self._save_and_remove(name)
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
            git_cli.run(folder, "cherry-pick", "--no-commit", commit, accept=(0, 1), slow=True)
            if git_cli.run(folder, "ls-files", "--unmerged"):
                subject = self._git("log", "-1", "--format=%s", commit, "--")
                raise Conflict(
                    f'"{subject}" builds on lines that the fork takes away. Fork at an earlier task.'
                )
            tree = git_cli.run_for_line(folder, "write-tree")
            shared_clones.copy_tree_to_source(folder, self.source, tree=tree, base=onto)
        message = self._git("log", "-1", "--no-show-signature", "--format=%B", commit, "--")
        return self.commit_tree(tree, parent=onto, message=message.strip())


def branch_of(hub: Hub, record: RunRecord, *, stopped: threading.Event | None = None) -> RunBranch | None:
    """Return a run's branch. A run in which no goal has `files` has none."""
    if "base" not in record.head:
        return None
    return RunBranch(hub.store.home, record.id, record.head, stopped=stopped)


def _is_intact(folder: str) -> bool:
    """Say whether a folder is a task's worktree, as this version makes it or as version 0.1.0 did."""
    return os.path.isfile(f"{folder}/{_TASK_NOTE}") or os.path.isfile(f"{folder}/.git")


def _is_within(name: str, entries: set[str]) -> bool:
    """Say whether a relative path is one of the entries, or is beneath one."""
    while name and name not in entries:
        name = name.rpartition("/")[0]
    return bool(name)


def _null_separated(names: Sequence[str]) -> bytes:
    return b"".join(os.fsencode(name) + b"\0" for name in names)


class _Staged(NamedTuple):
    """What became of a worktree's files when they were added to its index."""

    changed: list[str]
    left_out: list[str]
    """What git failed to add."""
    ignored: list[str]
    """The files that git ignores, and that the task does not name."""
    submodules: list[str]


class Worktree:
    """The worktree in which one task edits its files."""

    def __init__(
        self, branch: RunBranch, name: str, folder: str, *, files: Sequence[str], base: str = ""
    ) -> None:
        self.branch, self.name, self.folder = branch, name, folder
        self._files, self._base = files, base
        self._staged = _Staged([], [], [], [])
        self._provided: set[str] = set()

    def _git(self, *arguments: str, **options: Any) -> str:
        return git_cli.run_for_line(self.folder, *arguments, slow=True, **options)

    def _listed(self, command: str, *options: str, **keywords: Any) -> list[str]:
        return git_cli.run_for_list(self.folder, command, "-z", *options, slow=True, **keywords)

    def base(self) -> str:
        """Return the commit that the task builds on, even if the worker has made commits of its own."""
        if not (self._base and shared_clones.is_detached_at(self.folder, self._base)):
            found = self._git("merge-base", "HEAD", self.branch.tip(), accept=(0, 1, 128))
            self._base = found or self._base or self.branch.tip()
        return self._base

    def save(self) -> str:
        """Keep everything in the worktree as one commit on top of its base, and return that commit."""
        if not _is_intact(self.folder):  # Git would go by whatever repository is around it.
            raise TenfourError("Its worker has removed or replaced the worktree's .git. Retry the task.")
        self._stage(base := self.base())
        return self._commit(base)

    def unsaved(self) -> list[str]:
        """List what the last `save` failed to commit. Of an inner repository, git takes at most an id."""
        return self._staged.left_out

    def _commit(self, base: str) -> str:
        tree = self._git("write-tree")
        shared_clones.copy_tree_to_source(self.folder, self.branch.source, tree=tree, base=base)
        return self.branch.keep(self.name, tree, base)

    def _ignore_provided(self) -> None:
        """Have git pass over what Tenfour put in the worktree, such as its installed packages."""
        if new := set(environments.provided(self.folder)) - self._provided:
            shared_clones.ignore(self.folder, sorted(new))
            self._provided |= new

    def _is_provided(self, name: str) -> bool:
        if _is_within(name, self._provided):
            return True
        return os.path.islink(f"{self.folder}/{name}") and environments.is_link_to_provided(self.folder, name)

    def _stage(self, base: str) -> _Staged:
        """Add all of the work to the index, and nothing that Tenfour provided."""
        self._ignore_provided()
        git_folder = Path(self.folder, ".git")
        if not git_folder.is_dir():
            git_folder = Path(self._git("rev-parse", "--absolute-git-dir"))
        (git_folder / "index.lock").unlink(
            missing_ok=True
        )  # The worker may have been ended in a git command.
        self._git("-c", "core.safecrlf=false", "add", "--all", "--sparse", "--ignore-errors", accept=(0, 1))

        options = (
            "--no-renames",
            "--untracked-files=all",
            "--ignored=matching",
            "--ignore-submodules=untracked",
        )
        status = self._listed("status", "--porcelain", *options)
        left_out = [each[3:] for each in status if each[1] not in " !"]
        ignored = self._add_named([each[3:].rstrip("/") for each in status if each[1] == "!"])
        changed = self._unstage_provided(base)

        submodules = [
            each.partition("\t")[2]
            for each in self._listed("ls-files", "--stage")
            if each.startswith(_SUBMODULE)
        ]
        for name in submodules:
            inner = Path(self.folder, name)
            if (inner / ".git").is_dir() and name in changed and ".gitmodules" not in changed:
                self._git("update-index", "--force-remove", "--", name)  # It would stay a mere id.
                left_out.append(name)
            elif any(inner.glob("*")) and not (inner / ".git").exists():
                left_out.append(name)
        left_out = [name for name in dict.fromkeys(left_out) if not self._is_provided(name.rstrip("/"))]
        self._staged = _Staged(changed, left_out, ignored, submodules)
        return self._staged

    def _add_named(self, ignored_entries: list[str]) -> list[str]:
        """Add the ignored files that the task names, and return the other ones.

        A task names a file by its path, by a glob without `**`, or by a path that leads into the ignored
        folder that holds it. To own `src` is not to ask for the `src/dist` that a build leaves there.
        """
        owned = {os.path.normpath(each).replace(os.sep, "/"): each for each in self._files}
        globs = {name: paths.parse(self.folder, each).pattern for name, each in owned.items()}
        named, others = [], []
        for entry in ignored_entries:
            naming = [glob for name, glob in globs.items() if _is_within(name, {entry}) or "**" not in glob]
            # A file whose very path is given counts even in a folder that looks like a cache.
            exact = {
                name
                for name in owned
                if _is_within(name, {entry}) and os.path.isfile(f"{self.folder}/{name}")
                if not self._is_provided(name)
            }
            for name in exact.union(kept_files.files_in(self.folder, entry, skip=self._is_provided)):
                pattern = paths.entry_pattern(f"{self.folder}/{name}") if naming else ""
                if any(patterns.overlap(each, pattern) for each in naming):
                    named.append(name)
                else:
                    others.append(name)
        if named:
            adding = ("-c", "core.safecrlf=false", "update-index", "--add", "-z", "--stdin")
            self._git(*adding, stdin=_null_separated(named))
        return others

    def _unstage_provided(self, base: str) -> list[str]:
        """Take what Tenfour provided out of the index, whoever added it. Return what is changed."""
        fields = self._listed("diff-index", "--cached", "--raw", "--no-renames", base, "--")
        changed, undone = [], []
        for summary, name in zip(fields[::2], fields[1::2], strict=True):
            old_mode, _, old_id, *_ = summary.removeprefix(":").split()
            if self._is_provided(name):
                undone.append(f"{old_mode} {old_id}\t{name}")
            else:
                changed.append(name)
        if undone:
            self._git("update-index", "-z", "--index-info", stdin=_null_separated(undone))
        return changed

    def salvage(self, kept: Path) -> bool:
        """Save a worktree that is about to be removed, and return whether it has changes that were committed.

        A repository inside it becomes plain files. Its history, and all else that cannot be committed, is
        moved to `kept`.
        """
        base = self.base()
        dissolved: set[str] = set()
        while True:
            staged = self._stage(base)
            inner = {f"{name.rstrip('/')}/.git" for name in staged.left_out} - dissolved
            if not (inner := {name for name in inner if self._is_inner_repository(name)}):
                break
            for name in inner:
                kept_files.keep(self.folder, name, kept)
            dissolved |= inner
        if staged.changed:
            self._commit(base)

        submodules = [name for name in staged.submodules if self._has_unpushed_work(name)]
        sources = [name for name in staged.ignored if kept_files.is_source(Path(self.folder, name))]
        for name in [*staged.left_out, *submodules, *sources]:
            if os.path.lexists(f"{self.folder}/{name}"):
                kept_files.keep(self.folder, name.rstrip("/"), kept)
        if submodules and os.path.isdir(f"{self.folder}/.git/modules"):
            kept_files.keep(self.folder, ".git/modules", kept)
        self._keep_edited_copies(kept)
        self._keep_stashes(kept)
        return bool(staged.changed)

    def _keep_edited_copies(self, kept: Path) -> None:
        """Keep each provided file, such as `.env`, that the worker wrote and that differs from the user's.

        Among installed packages and binary files, only one whose path the task gives counts.
        """
        named = {os.path.normpath(each).replace(os.sep, "/") for each in self._files}
        names = {name for name in named if _is_within(name, self._provided)}
        for entry in self._provided:
            names.update(kept_files.files_in(self.folder, entry, skip=kept_files.is_package_folder))
        copies = [
            name
            for name in sorted(names)
            if os.path.isfile(file := Path(self.folder, name))
            if environments.is_changed_since_prepared(self.folder, name)
            if file.resolve().is_relative_to(os.path.realpath(self.folder))
            if name in named or kept_files.is_source(file)
        ]
        _, edited, new = filecmp.cmpfiles(self.folder, self.branch.root, copies, shallow=False)
        for name in [*edited, *new]:
            kept_files.keep(self.folder, name, kept / kept_files.EDITED_COPIES)

    def _is_inner_repository(self, git_folder: str) -> bool:
        path = Path(self.folder, git_folder)
        return path.is_dir() and not path.parent.is_symlink()

    def _has_unpushed_work(self, submodule: str) -> bool:
        if not os.path.exists(f"{self.folder}/{submodule}/.git"):
            return False
        asked = (["status", "--porcelain"], ["rev-list", "-1", "HEAD", "--not", "--remotes"])
        return any(self._git("-C", submodule, *each, accept=(0, 128)) for each in asked)

    def _keep_stashes(self, kept: Path) -> None:
        """Write each stash that the worker left as a patch."""
        if not os.path.isfile(f"{self.folder}/.git/logs/refs/stash"):
            return
        for stash in self._git("stash", "list", "--format=%H").split():
            options = ("--patch", "--binary", "--include-untracked", "--no-color", "--no-ext-diff")
            patch = git_cli.run(self.folder, "stash", "show", *options, stash, slow=True)
            kept.mkdir(parents=True, exist_ok=True)
            (kept / kept_files.STASH_PATCH.format(stash[:8])).write_bytes(patch)

    def restore(self, tree: str, *, base: str | None = None) -> None:
        """Make the worktree hold exactly that tree, on top of `base` or else of its present base."""
        self._base = base or self.base()
        shared_clones.detach_head(self.folder, self._base)
        self._ignore_provided()
        # The tree may have other rules, and what was ignored until now would then be cleaned away.
        shared_clones.ignore(self.folder, self._staged.ignored)
        self.branch.check_out(self.folder, tree)
        # The second --force removes inner repositories too.
        self._git("clean", "--force", "--force", "-d", "--quiet")

    def unresolved(self, commit: str) -> list[str]:
        """List the files to which the commit adds conflict markers."""
        markers = "-G^(<<<<<<<|>>>>>>>) [0-9a-f]{40}"
        return self._listed("diff", "--name-only", markers, f"{commit}^", commit, "--")
