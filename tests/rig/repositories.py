"""Real git repositories for tests."""

import subprocess


def git(root, *arguments):
    command = ["git", "-C", root, "-c", "user.name=Owner", "-c", "user.email=owner@example.com", *arguments]
    return subprocess.run(command, check=True, capture_output=True, encoding="utf-8").stdout.strip()


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text, "utf-8")


def commit(root, files, subject="Change files"):
    write(root, files)
    git(root, "add", "--all")
    git(root, "commit", "--message", subject)


def create(root, files=None, *options):
    root.mkdir()
    git(root, "init", "--initial-branch=main", *options)
    if files:
        commit(root, files)
    return root


def worktree(root, target):
    git(root, "worktree", "add", target)
    return target


def clone(root, target, *options):
    git(root, "clone", *options, root.as_uri(), target)
    return target


def contents(folder):
    """Every byte beneath a folder, `.git` included."""
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}
