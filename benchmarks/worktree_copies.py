"""Making a worktree ready when the checkout has 30,000 ignored files, beside `cp -a` of those files."""

import os
import shutil
import subprocess
from contextlib import ExitStack
from statistics import median

from benchmarks.floors import timed
from benchmarks.table import ms, ratio
from tenfour.crews.branches.worktrees import RunBranch, starting_commit
from tenfour.crews.preparation import PreparedWorktree

PACKAGES, FOLDERS, FILES = 1_000, 3, 10
ROUNDS, TIMES_CP = 3, 2


def git(root, *arguments):
    identity = ["-c", "user.name=Timer", "-c", "user.email=timer@example.com"]
    subprocess.run(["git", "-C", root, *identity, *arguments], check=True, capture_output=True)


def project(root):
    (root / "node_modules/.bin").mkdir(parents=True)
    (root / ".gitignore").write_text("node_modules/\n")
    for package in range(PACKAGES):
        for part in range(FOLDERS):
            (folder := root / f"node_modules/p{package}/d{part}").mkdir(parents=True)
            for file in range(FILES):
                (folder / f"f{file}.js").write_bytes(b"x" * 4_000)
        if package % 20 == 0:
            (root / f"node_modules/.bin/p{package}").symlink_to(f"../p{package}/d0/f0.js")
    git(root, "init")
    git(root, "add", "--all")
    git(root, "commit", "--message", "Start")


def time_cp(root, copy):
    os.sync()  # So that neither pays for writing out the other's files.
    taken = timed(subprocess.check_call, ["cp", "-a", root / "node_modules", copy])
    shutil.rmtree(copy)  # At once, so that its files are never written out.
    return taken


def time_worktree(root, home):
    """Make a task's worktree with the calls that `crews/tasks.py` makes."""

    def make():
        branch = RunBranch(home, "timed", head)
        worktree = stack.enter_context(branch.worktree("task", None, files=["index.js"]))
        PreparedWorktree(str(root), worktree.folder, [])

    head = {"folder": str(root), "base": starting_commit(root)}
    with ExitStack() as stack:
        os.sync()
        taken = timed(make)
        assert (
            sum(len(files) for _, _, files in os.walk(home / "worktrees/timed/task/node_modules")) >= 30_000
        )
    return taken


def beside_cp(folder):
    root, home = folder / "project", folder / "home"
    project(root)
    home.mkdir()
    bare, ready = [], []
    for _ in range(ROUNDS):
        bare.append(time_cp(root, folder / "copy"))
        ready.append(time_worktree(root, home))
    yield ms("A ready worktree, with 30,000 ignored files", "a task's clone and copies", median(ready))
    yield ms("A copy of those files", "cp -a", median(bare))
    yield ratio("worktree to the copy", median(ready) / median(bare), at_most=TIMES_CP)
