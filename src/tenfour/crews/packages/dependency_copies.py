"""Copies installed packages and other untracked files for a worktree, so that no path leads back to them.

They are real copies, since a write through a hard link or a symlink would change the user's own. Where the
file system can share blocks between copies, they cost next to nothing.
"""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from tenfour.crews.packages import environments
from tenfour.crews.packages.import_redirect import is_within, relocate

SCRIPT_BYTES = 1 << 20
_PACKAGE_FOLDERS = {"node_modules", "site-packages", "vendor"}


class Copier:
    """Makes the copies for one worktree, and knows the counterpart of each of the user's paths."""

    def __init__(self, root: str, folder: str) -> None:
        self.root, self.folder = os.path.realpath(root), os.path.realpath(folder)
        self.beside = os.path.realpath(environments.beside(folder))
        self.places = {self.root: self.folder, self.folder: self.folder, self.beside: self.beside}
        """Each of the user's folders, and its counterpart. One that has none stands for itself."""
        self.originals: list[str] = []
        self._spellings = {os.path.normpath(root): self.folder}
        self._pending: list[tuple[str, str]] = []

    def leave(self, path: str) -> None:
        """Note a part of the checkout that has no counterpart in the worktree."""
        self.places.setdefault(path, path)

    def add(self, source: str, target: str) -> None:
        """Note something to copy. If it is a symlink, what it leads to is copied."""
        real = os.path.realpath(source)
        self.places[real] = self._spellings[os.path.normpath(source)] = target
        self.originals += [source, real]
        self._pending.append((real, target))

    def copy(self) -> None:
        """Copy all that was added, and then whatever packages its symlinks lead to."""
        while self._pending:
            source, target = self._pending.pop()
            os.makedirs(os.path.dirname(target), exist_ok=True)
            _copy_tree(source, target)
            if os.path.isdir(source):
                self._detach(source, target)

    def _detach(self, source: str, target: str) -> None:
        """Point the symlinks in a copied folder, and the launchers that pnpm writes, at counterparts."""
        for entry in _links_and_launchers(source):
            copied = target + entry.path[len(source) :]
            if _is_link(entry):
                folders = Path(entry.path).parent.relative_to(os.path.dirname(source)).parts
                self._relink(entry.path, copied, is_package=not _PACKAGE_FOLDERS.isdisjoint(folders))
            else:
                self.rewrite(Path(copied))

    def _relink(self, link: str, copied: str, *, is_package: bool) -> None:
        real = os.path.realpath(link)
        if is_package and relocate(real, self.places) == real and _can_copy(real, self.root):
            # A package in a shared store finds its own dependencies beside it.
            whole = next((str(each) for each in Path(real).parents if each.name == "node_modules"), real)
            self.add(whole, os.path.join(self.beside, "linked", str(len(self.places)), Path(whole).name))
        wanted = relocate(real, self.places)
        if os.path.realpath(copied) != wanted:
            Path(copied).unlink(missing_ok=True)
            make_link(wanted, copied, is_folder=os.path.isdir(real))

    def rewrite(self, file: Path) -> None:
        """Replace the user's paths in a copied text file with their counterparts."""
        if file.is_symlink() or not file.is_file() or file.stat().st_size > SCRIPT_BYTES:
            return
        content = file.read_bytes()
        places = {os.fsencode(old): os.fsencode(new) for old, new in (self._spellings | self.places).items()}
        if found := sorted((old for old in places if old in content), key=len, reverse=True):
            pattern = rb"(?<![\w.-])(?:%b)(?![\w.-])" % b"|".join(map(re.escape, found))
            if b"\0" not in content:
                replace_content(file, re.sub(pattern, lambda match: places[match[0]], content))


def replace_content(file: Path, content: bytes) -> None:
    """Write a new file with the old one's mode, which works even if that is read-only."""
    mode = file.stat().st_mode
    file.unlink()
    file.write_bytes(content)
    file.chmod(mode)


def _can_copy(path: str, root: str) -> bool:
    return (os.path.isdir(path) or os.path.isfile(path)) and not is_within(root, path)


def _links_and_launchers(top: str) -> Iterator[os.DirEntry[str]]:
    folders = [top]
    while folders:
        folder = folders.pop()
        has_launchers = os.path.basename(folder) == ".bin"
        with os.scandir(folder) as entries:
            for entry in entries:
                if has_launchers or _is_link(entry):
                    yield entry
                elif entry.is_dir():
                    folders.append(entry.path)


if sys.platform == "win32":
    import _winapi

    def _is_link(entry: os.DirEntry[str] | Path) -> bool:
        """Count a junction too, which is what npm links a workspace with."""
        return bool(os.lstat(entry).st_reparse_tag & 0x20000000)  # The bit of a name surrogate.

    def make_link(target: str, link: str, *, is_folder: bool) -> None:
        if is_folder:
            os.makedirs(target, exist_ok=True)
            _winapi.CreateJunction(target, link)
        else:
            os.symlink(target, link)

    def _copy_tree(source: str, target: str) -> None:
        def links(folder: str, names: list[str]) -> list[str]:
            return [name for name in names if _is_link(Path(folder, name))]

        if os.path.isdir(source):
            shutil.copytree(source, target, ignore=links)
        else:
            shutil.copy2(source, target)

else:
    _COPY_OPTIONS = ["-cRPp"] if sys.platform == "darwin" else ["-a"]

    def _is_link(entry: os.DirEntry[str]) -> bool:
        return entry.is_symlink()

    def make_link(target: str, link: str, *, is_folder: bool) -> None:
        os.symlink(target, link)

    def _copy_tree(source: str, target: str) -> None:
        """Run `cp`, which is several times as fast as `shutil`, and shares blocks where it can."""
        done = subprocess.run(["cp", *_COPY_OPTIONS, source, target], capture_output=True)
        if done.returncode:
            raise shutil.Error(done.stderr.decode(errors="replace").strip().partition("\n")[0])
