"""Reads a project's manifests: the dependencies that a task adds, and the npm workspaces to link.

A fresh checkout has copies of the packages that the user has installed. A new workspace needs only a link,
which is made here. A new dependency needs the network, and so a `setup` command.
"""

import json
import os
import re
import shlex
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from tenfour.crews.packages import dependency_copies
from tenfour.crews.packages.import_redirect import is_within
from tenfour.git import git_cli

MANIFESTS = ("package.json", "pyproject.toml", "requirements*.txt")
_NODE_SECTIONS = ("dependencies", "devDependencies", "optionalDependencies", "peerDependencies")
_INSTALL_BY_LOCK_FILE = {
    "package.json": {
        "pnpm-lock.yaml": "pnpm install",
        "yarn.lock": "yarn install",
        "bun.lock": "bun install",
    },
    "pyproject.toml": {"uv.lock": "uv sync", "poetry.lock": "poetry install"},
}
_USUAL_INSTALL = {"package.json": "npm install", "pyproject.toml": "pip install -e ."}
_UNLIKE_NAMES = {"bs4": "beautifulsoup4", "pil": "pillow", "sklearn": "scikit-learn", "tsc": "typescript"}
"""Well-known modules and programs whose names are no part of their packages'."""
_PACKAGE_NAME = re.compile(r"(?:@\w[\w.-]*/)?\w[\w.-]*")


class Dependency(NamedTuple):
    """A package that a manifest asks for."""

    name: str
    manifest: str
    """The manifest's path from the top of the repository."""

    def provides(self, missing: str) -> bool:
        """Say whether a module or a program is this package's, as `yaml` is PyYAML's."""
        if self.manifest.endswith(".json"):
            return _UNLIKE_NAMES.get(missing, missing) == self.name
        wanted = _UNLIKE_NAMES.get(missing.lower(), missing.lower()).replace("_", "-")
        name = self.name.lower().replace("_", "-")
        return bool(re.search(rf"(?:^|[.-])(?:py)?{re.escape(wanted)}(?:$|[.-])", name))

    def install_command(self, root: str) -> str:
        """Return the command that most likely installs it, going by the project's lock file."""
        kind = PurePosixPath(self.manifest).name
        if kind not in _USUAL_INSTALL:
            return f"pip install -r {self.manifest}"
        locked = (
            command for lock, command in _INSTALL_BY_LOCK_FILE[kind].items() if Path(root, lock).exists()
        )
        return next(locked, _USUAL_INSTALL[kind])


def added_dependencies(root: str, old: str, new: str) -> list[Dependency]:
    """List the packages that a manifest asks for in the new commit, and not in the old."""
    found = []
    for path in git_cli.changed_files(root, old, new):
        if any(fnmatchcase(PurePosixPath(path).name, each) for each in MANIFESTS):
            added = _declared(root, new, path) - _declared(root, old, path)
            found += [Dependency(name, path) for name in sorted(added)]
    return found


def _declared(root: str, commit: str, path: str) -> set[str]:
    content = git_cli.run(root, "cat-file", "blob", f"{commit}:{path}", accept=(0, 128))
    text = content.decode("utf-8-sig", errors="replace")
    with suppress(ValueError, TypeError, AttributeError):  # A broken manifest asks for nothing.
        if path.endswith(".json"):
            manifest = json.loads(text)
            listed = [name for section in _NODE_SECTIONS for name in manifest.get(section, ())]
        elif path.endswith(".toml"):
            listed = list(_python_requirements(tomllib.loads(text)))
        else:
            listed = [line.strip() for line in text.splitlines()]
        return {found[0] for each in listed if isinstance(each, str) and (found := _PACKAGE_NAME.match(each))}
    return set()


def _python_requirements(pyproject: dict[str, Any]) -> Iterator[Any]:
    project, poetry = pyproject.get("project", {}), pyproject.get("tool", {}).get("poetry", {})
    for table in (project, poetry, *poetry.get("group", {}).values()):
        yield from table.get("dependencies", ())
    for groups in (project.get("optional-dependencies", {}), pyproject.get("dependency-groups", {})):
        for group in groups.values():
            yield from group


class WorkspaceLink(NamedTuple):
    """A link that `npm install` would make in a checkout. Both paths are from its top."""

    path: str
    target: str

    def make(self, folder: str) -> None:
        link, target = Path(folder, self.path), Path(folder, self.target)
        link.parent.mkdir(parents=True, exist_ok=True)
        if target.is_dir():
            dependency_copies.make_link(str(target), str(link), is_folder=True)
            return
        # A program gets a launcher. To make the file executable, as npm does, would change the work.
        first_line = target.read_bytes().partition(b"\n")[0].decode("utf-8-sig", errors="replace")
        interpreter = first_line.removeprefix("#!").split() if first_line.startswith("#!") else []
        link.write_bytes(os.fsencode(f'#!/bin/sh\nexec {shlex.join([*interpreter, str(target)])} "$@"\n'))
        link.chmod(0o755)


def missing_workspace_links(folder: str) -> list[WorkspaceLink]:
    """List the links that a checkout lacks to its npm or Yarn workspaces, and to their programs."""
    links = {}
    for workspace in _workspaces(folder):
        manifest = _package_json(Path(folder, workspace))
        name = str(manifest.get("name") or PurePosixPath(workspace).name)
        if not _PACKAGE_NAME.fullmatch(name) or os.path.lexists(f"{folder}/node_modules/{name}"):
            continue
        links[f"node_modules/{name}"] = workspace
        programs = manifest.get("bin", {})
        if not isinstance(programs, dict):
            programs = {name.rpartition("/")[2]: programs}
        for program, file in programs.items():
            if _PACKAGE_NAME.fullmatch(program) and os.path.isfile(f"{folder}/{workspace}/{file}"):
                links[f"node_modules/.bin/{program}"] = f"{workspace}/{file}"
    top = os.path.realpath(folder)
    return [
        WorkspaceLink(path, target)
        for path, target in links.items()
        if not os.path.lexists(f"{folder}/{path}")
        if all(is_within(os.path.realpath(f"{folder}/{each}"), top) for each in (path, target))
    ]


def _workspaces(folder: str) -> list[str]:
    patterns = _package_json(Path(folder)).get("workspaces")
    if isinstance(patterns, dict):
        patterns = patterns.get("packages")
    found: set[Path] = set()
    for pattern in map(str, patterns if isinstance(patterns, list) else ()):
        with suppress(ValueError, NotImplementedError, OSError):  # It is no usable, relative glob.
            files = Path(folder).glob(f"{pattern.removeprefix('!')}/package.json")
            matched = {each.parent.relative_to(folder) for each in files}
            found = found - matched if pattern.startswith("!") else found | matched
    return sorted(each.as_posix() for each in found if "node_modules" not in each.parts)


def _package_json(folder: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError):
        if isinstance(manifest := json.loads((folder / "package.json").read_bytes()), dict):
            return manifest
    return {}
