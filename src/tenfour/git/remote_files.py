"""Reads the files of one commit of another repository.

Nothing is checked out, so no hook, filter, link or submodule of the repository has any effect.
"""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tenfour.errors import Invalid, TenfourError
from tenfour.git import git_cli

# Others, such as `ext::`, run a command that the URL names.
_PROTOCOLS = "https:http:ssh:git:file"
_CONNECTION_VARIABLES = ("GIT_SSH", "GIT_SSL_", "GIT_ASKPASS", "GIT_PROXY_", "GIT_TERMINAL_PROMPT")
# An @ before the path belongs to a user's name, and one after a slash to a folder's.
_LOCATION = re.compile(r"(?P<url>(?:\w+://[^/]*|[^/:]+:)?+.*?)(?:(?<!/)@(?P<ref>.*))?", re.DOTALL)
_CREDENTIALS = re.compile(r"(?<=://)[^/\s]*:[^/\s]*@|(?<=http://)[^/\s]*@|(?<=https://)[^/\s]*@")
_COMMIT_ID = re.compile(r"[0-9a-fA-F]{7,64}")


@dataclass(frozen=True)
class RemoteCommit:
    url: str
    """It holds no password or token."""
    id: str
    sizes: dict[str, int]
    """The size of each regular file, by its path."""
    git_dir: str

    def read(self, path: str) -> bytes:
        return git_cli.run(self.git_dir, "--git-dir=.", "cat-file", "blob", f"{self.id}:{path}")


def split_location(location: str, folder: Path) -> tuple[str, str | None]:
    """Split `URL[@REF]`. A path is taken from `folder`, and made absolute."""
    found = _LOCATION.fullmatch(location)
    if not found or not found["url"] or found["ref"] == "" or not location.isprintable():
        raise Invalid("That names no repository. Give its URL or its path, and then @REF if you want one.")
    for url, ref in ((location, None), location.rpartition("@")[::2], (found["url"], found["ref"])):
        if url and os.path.exists(path := folder / os.path.expanduser(url)):
            return os.path.realpath(path), ref or None
    return found["url"], found["ref"]


@contextmanager
def fetch(url: str, ref: str | None) -> Iterator[RemoteCommit]:
    """Fetch a branch, a tag or a commit into a temporary folder. With no ref, it is the default branch."""
    if ref and _COMMIT_ID.fullmatch(ref):  # A server need not offer a commit by its id.
        options, revision = [], ref
    else:
        options, revision = ["--depth=1", f"--branch={ref}"] if ref else ["--depth=1"], "HEAD"
    variables = {name: value for name, value in os.environ.items() if name.startswith(_CONNECTION_VARIABLES)}
    variables["GIT_ALLOW_PROTOCOL"] = _PROTOCOLS
    shown = _CREDENTIALS.sub("", url)
    with tempfile.TemporaryDirectory(prefix="tenfour-") as folder:
        clone = ["clone", "--quiet", "--bare", "--no-local", "--template=", *options, "--", url, "."]
        try:
            git_cli.run(folder, *clone, variables=variables, slow=True)
        except TenfourError as error:
            said = re.search(r"\((.*)\)", str(error), re.DOTALL)
            reason = _CREDENTIALS.sub("", said[1] if said else str(error))
            raise TenfourError(
                f"git could not fetch {shown} ({reason}). Check the URL and the ref."
            ) from None
        lookup = ["rev-parse", "--quiet", "--verify", f"{revision}^{{commit}}"]
        if not (commit := git_cli.run_for_line(folder, "--git-dir=.", *lookup, accept=(0, 1))):
            raise Invalid(f"{shown} has no commit {revision}. Name a branch, a tag or a commit after an @.")
        yield RemoteCommit(url=shown, id=commit, sizes=_regular_files(folder, commit), git_dir=folder)


def _regular_files(git_dir: str, commit: str) -> dict[str, int]:
    sizes = {}
    for entry in git_cli.run_for_list(git_dir, "--git-dir=.", "ls-tree", "-r", "-l", "-z", commit):
        details, _, path = entry.partition("\t")
        mode, _, _, size = details.split()
        if mode.startswith("100"):
            sizes[path] = int(size)
    return sizes
