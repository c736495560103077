"""A project's commands, and whether the user trusts them.

A project's settings file arrives with any clone, so its commands run only once the user has approved that
exact content. An approval holds in all the worktrees of a repository, but not in another clone.
"""

import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from tenfour.config import settings
from tenfour.core.records import Trust
from tenfour.errors import NotFound, Refused
from tenfour.git import checkout, git_cli
from tenfour.store.database import Store, Transaction
from tenfour.system import filesystem


class ProjectSettings(NamedTuple):
    """The table `[project]`. A command that is not set is an empty string."""

    setup: str
    check: str
    copy: list[str]


def project_settings(
    store: Store,
    folder: Path,
    *,
    copied_from: list[Path] | None = None,
    variables: Mapping[str, str] = os.environ,
) -> ProjectSettings:
    """Return the settings of the project in this folder. Refuse commands that the user has not trusted.

    If the folder only holds a copy of the file, `copied_from` has the checkouts whose approval counts for it.
    """
    chosen = settings.Settings(store.home, folder, variables)
    file = settings.project_file(store.home, folder)
    if file and (commands := _commands(file)):
        originals = [each / settings.PROJECT_FILE for each in copied_from] if copied_from else [file]
        keys = [(_name(each), _digest(file, commands)) for each in originals]
        with store.read() as tx:
            query = "SELECT 1 FROM trusted_settings WHERE file = ? AND digest = ?"
            is_trusted = any(tx.value(query, *key) for key in keys)
        if not is_trusted or _has_changed(chosen, file, commands):
            raise Refused(
                f"{originals[0]} has commands, and is new or has changed since you trusted it. "
                f"Read it, and then run `tenfour trust` in {originals[0].parent.parent}."
            )
    return ProjectSettings(chosen["project.setup"], chosen["project.check"], chosen["project.copy"])


def approve(store: Store, folder: Path) -> Trust:
    """Trust the project's settings file as it is, and return its commands."""
    file = _require_file(store, folder)
    commands = _commands(file)
    key = (_name(file), _digest(file, commands))
    with store.write() as tx:
        tx.run("INSERT OR IGNORE INTO trusted_settings VALUES (?, ?)", *key)
    return Trust(file=str(file), commands=commands, trusted=True)


def withdraw(store: Store, folder: Path) -> Trust:
    """Forget every content of the project's settings file that was trusted, even if the file is gone."""
    file = settings.project_file(store.home, folder)
    file = file or Path(checkout.root(str(folder)), settings.PROJECT_FILE)
    name = _name(file)
    with store.write() as tx:
        tx.run("DELETE FROM trusted_settings WHERE file = ?", name)
    return Trust(file=str(_in_main_checkout(file)), commands={}, trusted=False)


def _in_main_checkout(file: Path) -> Path:
    """Return the repository's own copy of a worktree's file. A bare repository has none."""
    folder = os.path.realpath(file.parent.parent)
    root = checkout.root(folder)
    if not checkout.is_git(root):
        return file
    main, git_folder = os.path.split(checkout.common_folder(checkout.source_root(root) or root))
    if git_folder != ".git" or main == root:
        return file
    return Path(main, os.path.relpath(folder, root), settings.PROJECT_FILE)


def withdraw_all(tx: Transaction) -> bool:
    """Forget every approval, and return whether there was one."""
    return bool(tx.run("DELETE FROM trusted_settings"))


def _require_file(store: Store, folder: Path) -> Path:
    if file := settings.project_file(store.home, folder):
        return file
    raise NotFound(
        f"This project has no {settings.PROJECT_FILE}, so there is nothing to trust. "
        "To give it commands, write `setup` or `check` there, under [project]."
    )


def _commands(file: Path) -> dict[str, str]:
    given = settings.read_file(file)
    found = {name: settings.parse_text(given.get(f"project.{name}", "")) for name in ("setup", "check")}
    return {name: command for name, command in found.items() if command}


def _has_changed(chosen: settings.Settings, file: Path, commands: dict[str, str]) -> bool:
    """Tell whether the file was rewritten between the reading of the settings and that of its commands."""
    choices = {name: chosen.choices[f"project.{name}"] for name in ("setup", "check")}
    return any(each.source == str(file) and each.value != commands.get(n, "") for n, each in choices.items())


def _digest(file: Path, commands: dict[str, str]) -> str:
    lines = filesystem.read_text(file, settings.FILE_BYTES).splitlines()
    return hashlib.sha256(json.dumps([commands, lines]).encode()).hexdigest()


def _name(file: Path) -> str:
    """Return a name for the file that is the same in each worktree of its repository."""
    folder = os.path.realpath(file.parent.parent)
    root = checkout.root(folder)
    if not checkout.is_git(root):
        return json.dumps([folder])
    source = checkout.source_root(root) or root  # Tenfour's own clones count as worktrees.
    common = os.path.join(source, git_cli.run_for_line(source, "rev-parse", "--git-common-dir"))
    return json.dumps([os.path.realpath(common), os.path.relpath(folder, root)])
