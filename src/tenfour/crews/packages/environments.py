"""What a prepared worktree was given: the paths that are no part of its work, and its programs' variables.

`preparation` writes this down in a folder beside the worktree. So it is still known after a crash, and no
command in the worktree, such as `git clean`, takes it for a file of the project.
"""

import json
import os
from dataclasses import asdict, dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from tenfour.crews.packages.import_redirect import is_within
from tenfour.errors import TenfourError
from tenfour.system import filesystem

SUFFIX = ".environment"
_MANIFEST = "manifest.json"


class EnvironmentFailed(TenfourError):
    """A worktree could not be made ready. It is no fault of a worker, and says nothing of the work."""

    code = "environment"


@dataclass
class WorktreeManifest:
    """What one worktree was given."""

    paths: list[str] = field(default_factory=list)
    """The files and folders that were put in it, from its top."""
    originals: list[str] = field(default_factory=list)
    """The full paths of the user's files and folders that were copied."""
    variables: dict[str, str] = field(default_factory=dict)

    def save(self, folder: str) -> None:
        filesystem.write_atomically(Path(beside(folder), _MANIFEST), json.dumps(asdict(self)).encode())

    @classmethod
    def load(cls, folder: str) -> "WorktreeManifest":
        """Return a worktree's manifest, which is empty if it was not prepared."""
        try:
            return cls(**json.loads(Path(beside(folder), _MANIFEST).read_bytes()))
        except FileNotFoundError:
            return cls()


def beside(folder: str) -> str:
    """Return the folder that holds what a worktree is given from outside the checkout."""
    return os.path.normpath(folder) + SUFFIX


def variables(folder: str) -> dict[str, str]:
    """Return the variables with which a program in this folder runs the folder's own code."""
    return WorktreeManifest.load(folder).variables


def provided(folder: str) -> list[str]:
    """Return the paths that Tenfour or `setup` put in the worktree. They are never committed."""
    return WorktreeManifest.load(folder).paths


def is_changed_since_prepared(folder: str, name: str) -> bool:
    """Tell whether a file was written after the manifest, which is the last thing that preparing writes."""
    file = os.lstat(os.path.join(folder, name))
    return max(file.st_mtime_ns, file.st_ctime_ns) > Path(beside(folder), _MANIFEST).stat().st_mtime_ns


def is_link_to_provided(folder: str, name: str) -> bool:
    """Tell whether a path is a symlink into something that the worktree was given, or into its original."""
    link = os.path.join(folder, name)
    if not os.path.islink(link):
        return False
    manifest = WorktreeManifest.load(folder)
    top = os.path.realpath(folder)
    places = [_entry_path(each) for each in (beside(folder), *manifest.originals)]
    places += [os.path.normpath(os.path.join(top, each)) for each in manifest.paths]
    # The first counts too, since what it names may lead on elsewhere, as an environment's `python` does.
    first = os.path.join(os.path.dirname(link), os.readlink(link))
    targets = (_entry_path(first), os.path.realpath(link))
    return any(is_within(target, place) for target in targets for place in places)


def _entry_path(path: str) -> str:
    """Return the path with the symlinks followed in all but its last part."""
    parent, name = os.path.split(os.path.normpath(path))
    return os.path.join(os.path.realpath(parent), name)


def remove(folder: str) -> None:
    """Delete what is kept beside a worktree."""
    if os.path.isdir(kept := beside(folder)):
        # A temporary folder is deleted even if parts of it are read-only.
        with TemporaryDirectory(SUFFIX, dir=os.path.dirname(kept), ignore_cleanup_errors=True) as trash:
            os.rename(kept, os.path.join(trash, "removed"))
