"""Runs the git program. It runs none of the repository's hooks, and the named queries change nothing.

`root` is always the top folder of a checkout.
"""

import os
import re
import subprocess
import threading
from collections.abc import Container, Mapping
from contextlib import suppress
from typing import IO, Any, Literal

from tenfour.errors import Invalid, TenfourError
from tenfour.structs import Struct
from tenfour.system import programs

TIMEOUT_SECONDS = 60
OLDEST = (2, 38)  # the first with `merge-tree --write-tree`

# Any other GIT_ variable may come from a hook that called us, and point at its repository or index.
# The prefix covers settings such as `safe.directory`, in files or in variables. Ours override them.
_INHERITED = ("GIT_CONFIG_", "GIT_EXEC_PATH")
_IDENTITY_VARIABLES = ("GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL")
_FALLBACK_IDENTITY = ("-c", "user.name=Tenfour", "-c", "user.email=tenfour@localhost")
_SETTINGS = (
    "-c",
    f"core.hooksPath={os.devnull}",
    "-c",
    "core.fsmonitor=",
    "-c",
    "protocol.allow=never",  # a partial clone would fetch what it lacks
)

IgnoredMode = Literal["no", "matching", "traditional"]
"""Git's words for which ignored paths to list: none, those that a pattern matches, or every file."""


class FileStatus(Struct):
    untracked: bool
    staged: bool
    ignored: bool = False


def repository_id(root: str) -> str:
    """Return an id that the worktrees and clones of one repository share: its first commit, if known.

    Shallow clones lack that, and go by their origin. With neither, only worktrees are known to be related.
    """
    if run_for_line(root, "rev-parse", "--is-shallow-repository") == "true":
        if origin := run_for_line(root, "config", "remote.origin.url", accept=(0, 1)):
            return f"origin:{_digest(origin.rstrip('/').removesuffix('.git'))}"
    elif tip := head(root):
        # First parents only, so that merging in another project's history changes nothing.
        return run_for_line(
            root, "--no-replace-objects", "rev-list", "--first-parent", "--max-parents=0", tip, "--"
        )
    source = run_for_line(root, "config", "tenfour.sourceGitDir", accept=(0, 1))  # See `shared_clones`.
    common = os.path.join(root, source or run_for_line(root, "rev-parse", "--git-common-dir"))
    return f"folder:{_digest(os.path.realpath(common))}"


def require_version(root: str) -> None:
    version = run_for_line(root, "version")
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST:
        needed = ".".join(map(str, OLDEST))
        raise TenfourError(f"Merging needs git {needed} or later, not {version}. Upgrade git.")


def head(root: str) -> str | None:
    """Return the full id of the commit that is checked out, or None before the first."""
    return run_for_line(root, "rev-parse", "--quiet", "--verify", "HEAD", accept=(0, 1)) or None


def branch(root: str) -> str:
    """Return the branch that is checked out, or else the start of the commit's id."""
    name = run_for_line(root, "symbolic-ref", "--quiet", "HEAD", accept=(0, 1))
    return name.removeprefix("refs/heads/") or (head(root) or "")[:8]


def refs(root: str, *prefixes: str, field: str = "objectname") -> dict[str, str]:
    """Map each ref under these prefixes to a field of `for-each-ref`, unless that is empty."""
    listed = run_for_line(root, "for-each-ref", f"--format=%(refname) %({field})", *prefixes)
    return {name: value for name, _, value in (line.partition(" ") for line in listed.split("\n")) if value}


def reflog(root: str) -> list[tuple[str, str, str]]:
    """Return the commit, the committer and the message of each entry in HEAD's reflog, oldest first."""
    options = ("-z", "--walk-reflogs", "--no-show-signature", "--format=%H%n%gn%n%gs")
    entries = run(root, "log", *options, "HEAD", "--").decode(errors="replace").split("\0")[:-1]
    fields = (entry.split("\n", 2) for entry in reversed(entries))
    return [(commit, committer, message) for commit, committer, message in fields]


def uncommitted(
    root: str, *within: str, ignored: IgnoredMode = "no", all_submodules: bool = False
) -> dict[str, FileStatus]:
    """Return the paths, relative to `root`, that differ from HEAD. A rename counts as two paths.

    `all_submodules` includes those that git's settings say to pass over.
    """
    options = ["--porcelain", "-z", "--no-renames", "--untracked-files=all", f"--ignored={ignored}"]
    if all_submodules:
        options.append("--ignore-submodules=none")
    changes: dict[str, FileStatus] = {}
    for entry in run_for_list(root, "--literal-pathspecs", "status", *options, "--", *within):
        in_index, path = entry[0], entry[3:].removesuffix("/")
        # After `git rm --cached`, a path is listed as a staged deletion and again as untracked.
        changes[path] = FileStatus(
            untracked=in_index in "?!",
            staged=in_index not in " ?!" or path in changes,
            ignored=in_index == "!",
        )
    return changes


def overlooked(root: str, *, skip_worktree: bool) -> dict[str, str]:
    """Map the files that are marked `assume-unchanged` and, if asked, `skip-worktree`, to their blobs."""
    tags = b"hsS" if skip_worktree else b"h"
    listed = b"\0" + run(root, "ls-files", "-v", "--stage", "-z")
    entries = re.findall(rb"\0[%b] \d+ (\w+) \d\t([^\0]+)" % tags, listed)
    return {os.fsdecode(name): blob.decode() for blob, name in entries}


def blob_ids(root: str, files: list[str]) -> list[str]:
    """Return the id that each file would get if it were added."""
    return run_for_line(root, "hash-object", "--stdin-paths", stdin=os.fsencode("\n".join(files))).split()


def is_ignored(root: str, path: str) -> bool:
    return bool(run(root, "check-ignore", "--", path, accept=(0, 1)))


def matching_ignore_rules(root: str, files: list[str]) -> list[str]:
    """Return the files that an ignore rule matches, tracked or not. That spares reading the index."""
    names = os.fsencode("\0".join(files))
    return run_for_list(root, "check-ignore", "--no-index", "-z", "--stdin", stdin=names, accept=(0, 1))


def changed_files(root: str, old: str, new: str) -> list[str]:
    return run_for_list(root, "diff", "-z", "--name-only", "--no-renames", "--end-of-options", old, new, "--")


def staged(root: str) -> list[str]:
    """Return the files that a commit would hold. In a hook, git may name a temporary index for them."""
    index = {"GIT_INDEX_FILE": os.path.abspath(name)} if (name := os.environ.get("GIT_INDEX_FILE")) else {}
    return run_for_list(root, "diff", "-z", "--cached", "--name-only", "--no-renames", variables=index)


def merge_tree(root: str, ours: str, theirs: str, *options: str) -> tuple[str, list[str]]:
    """Return the tree that a merge would give, with conflict markers, and the files that conflict."""
    quietly = ("-z", "--write-tree", "--name-only", "--no-messages")
    tree, *conflicts = run_for_list(root, "merge-tree", *quietly, *options, ours, theirs, accept=(0, 1))
    return tree, conflicts


def hooks_folder(root: str) -> str:
    # The last value is the one with which `run` switches hooks off.
    configured = run_for_line(root, "config", "--type=path", "--get-all", "core.hooksPath").split("\n")[-2:-1]
    return os.path.join(root, *(configured or [run_for_line(root, "rev-parse", "--git-common-dir"), "hooks"]))


def run_as_user(folder: str, *arguments: str, **options: Any) -> str:
    """Run a command that commits, with the user's identity. Tenfour's stands in only if git knows of none."""
    variables = {name: os.environ[name] for name in _IDENTITY_VARIABLES if name in os.environ}
    try:
        return run_for_line(folder, *arguments, variables=variables, **options)
    except TenfourError:
        return run_for_line(folder, *_FALLBACK_IDENTITY, *arguments, **options)


def run_for_line(folder: str, *arguments: str, **options: Any) -> str:
    """Run a command that prints one line, and return that line."""
    return os.fsdecode(run(folder, *arguments, **options)).removesuffix("\n")


def run_for_list(folder: str, *arguments: str, **options: Any) -> list[str]:
    """Run a command that is given `-z`, and return the entries that it prints."""
    return [each for each in os.fsdecode(run(folder, *arguments, **options)).split("\0") if each]


def run(
    folder: str,
    *arguments: str,
    accept: Container[int] = (0,),
    variables: Mapping[str, str] | None = None,
    stdin: bytes | IO[bytes] = b"",
    stdout: IO[bytes] | None = None,
    slow: bool = False,
    stopped: threading.Event | None = None,
) -> bytes:
    """Run git and return its output. An exit status that is not in `accept` is an error.

    `slow` is for a command whose time grows with the files, such as a checkout. It lifts the time limit.
    So does `stopped`, for a command with no input or with a file as its input, which is ended as soon as
    that is set. Output that goes to the file `stdout` is not returned.
    """
    inherited = {k: v for k, v in os.environ.items() if k.startswith(_INHERITED) or not k.startswith("GIT_")}
    source: int | IO[bytes]
    if isinstance(stdin, bytes):
        data, source = stdin, subprocess.PIPE if stdin else subprocess.DEVNULL
    else:
        data, source = b"", stdin
    try:
        process = subprocess.Popen(
            programs.runnable(["git", "-C", folder, *_SETTINGS, *arguments]),
            env={**inherited, "GIT_OPTIONAL_LOCKS": "0", **(variables or {})},
            stdin=source,
            stdout=stdout or subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
    except OSError as error:
        raise TenfourError(f"Could not run git ({error.strerror}). Install it and put it on PATH.") from None
    except ValueError:
        raise Invalid(f"{folder!r} cannot name a folder. Pass the path of a checkout.") from None
    with process:
        try:
            if stopped:
                output, errors = _wait_unless_stopped(process, stopped)
            else:
                output, errors = process.communicate(data, None if slow else TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            raise TenfourError(
                f"git took over {TIMEOUT_SECONDS} seconds in {folder}. See whether `git status` works there."
            ) from None
        finally:
            process.kill()
    if process.returncode not in accept:
        reason = errors.decode(errors="replace").strip()
        raise TenfourError(f"git failed in {folder} ({reason}). See whether `git status` works there.")
    return output or b""


def _wait_unless_stopped(process: subprocess.Popen[bytes], stopped: threading.Event) -> tuple[bytes, bytes]:
    while not stopped.is_set():
        with suppress(subprocess.TimeoutExpired):
            return process.communicate(timeout=0.2)
    raise TenfourError("It was stopped.")


def _digest(text: str) -> str:
    """Hash the text, since a remote's address may hold a password."""
    import hashlib  # It loads OpenSSL, which takes 4 MB.

    return hashlib.sha256(os.fsencode(text)).hexdigest()[:40]
