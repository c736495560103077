"""Making a worktree ready when the checkout has 30,000 ignored files, beside `cp -a` of those files."""

import os
import shutil
import subprocess
from statistics import median

from benchmarks.floors import timed
from benchmarks.table import ms, ratio
from tenfour.crews import environments
from tenfour.crews.preparation import PreparedWorktree

PACKAGES, FOLDERS, FILES = 1_000, 3, 10
ROUNDS, TIMES_CP = 5, 2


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


def beside_cp(folder):
    root, copy, worktree = folder / "project", folder / "copy", folder / "worktree"
    project(root)

    def bare():
        subprocess.run(["cp", "-a", root / "node_modules", copy], check=True)

    def ready():
        git(root, "worktree", "add", "--force", "--detach", worktree)
        PreparedWorktree(str(root), str(worktree), [])

    times = {bare: [], ready: []}
    for _ in range(ROUNDS):
        for action, taken in times.items():
            os.sync()  # So that neither pays for writing out the other's files.
            taken.append(timed(action))
        assert sum(len(files) for _, _, files in os.walk(worktree / "node_modules")) >= 30_000
        environments.remove(str(worktree))
        for each in (copy, worktree):
            shutil.rmtree(each)
    yield ms(
        "A ready worktree, with 30,000 ignored files", "git worktree add, then Tenfour", median(times[ready])
    )
    yield ms("A copy of those files", "cp -a", median(times[bare]))
    yield ratio("worktree to the copy", median(times[ready]) / median(times[bare]), at_most=TIMES_CP)
