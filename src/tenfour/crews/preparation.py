"""Makes a new worktree usable, with no network, and without a way to change the user's own packages.

It gets copies of the checkout's installed packages and local settings, and of whatever `copy` and
`.worktreeinclude` name. Its programs get variables that lead to its own code. Then `setup` runs.

The packages are Python virtual environments, `node_modules` at any depth, and an ignored `vendor`, `.bundle`,
`.yarn`, `.pnp.*` or `bower_components`. A Python that is no virtual environment, such as conda's, gets a
layer on top of it for `pip` to install into. Build output is not copied, since it was built from other code.
"""

import os
import re
import shlex
import subprocess
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from tenfour.config import environment
from tenfour.core.projects import trust
from tenfour.crews import checks
from tenfour.crews.branches import kept_files
from tenfour.crews.packages import environments, project_packages, python_environments
from tenfour.crews.packages.dependency_copies import Copier
from tenfour.crews.packages.environments import EnvironmentFailed, WorktreeManifest
from tenfour.crews.packages.import_redirect import is_within, relocate
from tenfour.crews.packages.python_environments import PythonEnvironments
from tenfour.flows.steps.step_context import CommandContext, StepContext
from tenfour.git import checkout, git_cli

INCLUDE_FILE = ".worktreeinclude"

_ALWAYS_COPIED = ("node_modules", ".env", ".env.local", ".env.test*", ".env.development*", "*.egg-info")
_COPIED_IF_IGNORED = (
    "vendor",
    ".bundle",
    "bower_components",
    ".yarn",
    ".pnp.*",
    # What an editable install builds among the sources.
    "_version.py",
    "version.py",
    "__version__.py",
    "*.so",
    "*.pyd",
)
_SEARCH_PATHS = ("NODE_PATH", "MYPYPATH", "PERL5LIB", "RUBYLIB", "UV_PROJECT_ENVIRONMENT")


def prepare(context: StepContext, folder: str) -> None:
    """Make one of a run's worktrees ready. If that cannot be done, raise `EnvironmentFailed`."""
    project = trust.project_settings(context.hub.store, context.folder)
    flows = [each.document.value for each in context.record.flow.family().values()]
    patterns = [*project.copy, *(pattern for flow in flows for pattern in flow.get("copy", ()))]
    root = checkout.root(str(context.folder))
    prepare_from(context, folder, root=root, patterns=patterns, commands=setup_commands(context))


def prepare_from(
    context: CommandContext,
    folder: str,
    *,
    root: str,
    patterns: list[str],
    commands: list[str],
    siblings: Iterable[str] = (),
) -> None:
    """Make any worktree ready, with copies from the checkout at `root` and then the setup commands.

    `siblings` are other checkouts of the project, to whose code this process's environment may lead.
    """
    try:
        worktree = PreparedWorktree(root, folder, patterns, siblings)
        for command in commands:
            _set_up(context, worktree, command)
    except (OSError, ValueError, subprocess.TimeoutExpired) as error:
        raise EnvironmentFailed(
            f"The project's installed packages could not be copied into a worktree: {error}\n"
            "Fix that in your checkout, and try again."
        ) from None


def setup_commands(context: StepContext) -> list[str]:
    """Return the project's `setup`, and those of the run's flows."""
    project = trust.project_settings(context.hub.store, context.folder)
    planned = (each.document.value.get("setup") for each in context.record.flow.family().values())
    return list(dict.fromkeys(filter(None, [project.setup, *planned])))


def _set_up(context: CommandContext, worktree: "PreparedWorktree", command: str) -> None:
    folder = worktree.folder
    untracked, modified = set(_untracked(folder)), set(_modified(folder))
    try:
        outcome = checks.execute(context, command, folder=folder, also=environment.NETWORK_VARIABLES)
    finally:
        worktree.adopt(name for name in _untracked(folder) if name not in untracked)
        for name in set(_modified(folder)) - modified:  # Such as a lock file, which is no worker's change.
            git_cli.run(folder, "checkout-index", "--force", "--", name)
    if not outcome.has_passed:
        ending = "did not finish" if outcome.code is None else f"failed with status {outcome.code}"
        raise EnvironmentFailed(
            f"The setup command `{command}` {ending} in a new worktree. Fix it, and try again.\n"
            f"{outcome.output}".strip()
        )


class PreparedWorktree:
    """A worktree with its copies of what the checkout at `root` has untracked. Creating one makes them."""

    def __init__(self, root: str, folder: str, patterns: list[str], siblings: Iterable[str] = ()) -> None:
        self.folder = folder
        environments.remove(folder)
        os.mkdir(environments.beside(folder), 0o700)
        copier = self._copier = Copier(root, folder)
        for sibling in siblings:
            copier.places[os.path.realpath(sibling)] = copier.folder
        untracked = _untracked(root)
        ignored = _untracked(root, "--ignored", "--exclude-standard") if untracked else []
        wanted = [*_usual(root, untracked, ignored, folder), *_named(root, patterns, ignored)]
        names = [name for name in _outermost(wanted) if self._can_copy(name)]
        for name in names:
            copier.add(os.path.join(root, name), os.path.normpath(os.path.join(copier.folder, name)))
        for name in [*ignored, *_inner_repositories(root, untracked)]:
            if os.path.isdir(os.path.join(root, name)) and not any(Path(folder, name).glob("*")):
                copier.leave(os.path.normpath(os.path.join(copier.root, name)))
        self._python = PythonEnvironments(copier, names)
        self._manifest = WorktreeManifest(names, copier.originals)
        self._manifest.save(folder)  # First, so that a half-made copy is not taken for work after a crash.
        copier.copy()
        self._python.finish()
        self._link_workspaces()
        self.adopt([])

    def _link_workspaces(self) -> None:
        """Link the workspaces that the user has not installed, such as one that a task has added."""
        links = project_packages.missing_workspace_links(self.folder)
        if links and "node_modules" not in self._manifest.paths:
            is_tracked = os.path.lexists(os.path.join(self.folder, "node_modules"))
            self._manifest.paths += [each.path for each in links] if is_tracked else ["node_modules"]
            self._manifest.save(self.folder)
        for link in links:
            link.make(self.folder)

    def _can_copy(self, name: str) -> bool:
        copier = self._copier
        source, target = os.path.realpath(os.path.join(copier.root, name)), os.path.join(copier.folder, name)
        return (
            (os.path.isdir(source) or os.path.isfile(source))
            and not is_within(copier.folder, source)
            and not is_within(copier.root, source)
            and not os.path.lexists(target)
            and is_within(os.path.realpath(target), copier.folder)  # A committed symlink may lead anywhere.
        )

    def adopt(self, names: Iterable[str]) -> None:
        """Note new paths as no part of the work, and work out the variables for what the worktree holds."""
        for name in names:
            self._manifest.paths += self._files_of(name)
        variables = {name: os.pathsep.join(self._search_path(name)) for name in _SEARCH_PATHS}
        self._manifest.variables = self._python.variables(
            self._search_path("PATH") or os.get_exec_path(), self._search_path("PYTHONPATH")
        ) | {name: value for name, value in variables.items() if value}
        self._manifest.variables |= _hook_login_shells(self._copier.beside, self._manifest.variables)
        self._manifest.save(self.folder)

    def _files_of(self, name: str) -> Iterator[str]:
        """List a new folder's files one by one, so that a worker can still add its own to that folder.

        Installed packages, a cache and a repository each count as a whole.
        """
        path = Path(self.folder, name)
        if (
            path.is_symlink()
            or not path.is_dir()
            or _is_always_copied(self.folder, name)
            or kept_files.is_marked_as_generated(path)
            or (path / ".git").exists()
        ):
            yield name
        else:
            for child in os.listdir(path):
                yield from self._files_of(f"{name}/{child}")

    def _search_path(self, variable: str) -> list[str]:
        entries = filter(None, environment.inherited().get(variable, "").split(os.pathsep))
        return [relocate(entry, self._copier.places) for entry in entries]


def _hook_login_shells(beside: str, variables: dict[str, str]) -> dict[str, str]:
    """Return variables that have a login shell activate the worktree's environment after its profile.

    Some hosts run each command in such a shell, and a profile may reset PATH, or activate the user's own.
    """
    added = [each for each in variables["PATH"].split(os.pathsep) if each not in os.get_exec_path()]
    if not added or os.name == "nt":  # The profile of Git Bash keeps PATH.
        return {}
    lines = [f'export PATH={shlex.quote(":".join(added))}:"$PATH"']
    for name in sorted(variables.keys() & {"VIRTUAL_ENV", "PYTHONPATH"}):
        lines.append(f"export {name}={shlex.quote(variables[name])}")
    activate, hooks = "\n".join(lines), Path(beside, "shell")
    own_bash = shlex.quote(os.environ.get("BASH_ENV") or os.devnull)
    scripts = {"bash": f"[ -f {own_bash} ] && . {own_bash}\nif shopt -q login_shell; then\n{activate}\nfi\n"}
    own_zsh = shlex.quote(os.environ.get("ZDOTDIR") or os.path.expanduser("~"))
    for name in (".zshenv", ".zprofile", ".zshrc", ".zlogin"):
        scripts[name] = (
            f"_own_zdotdir=${{_own_zdotdir:-{own_zsh}}}\nZDOTDIR=$_own_zdotdir\n"
            f"[ -f $ZDOTDIR/{name} ] && . $ZDOTDIR/{name}\n"
            f"_own_zdotdir=$ZDOTDIR\nZDOTDIR={shlex.quote(str(hooks))}\n"
        )
    for name in (".zshrc", ".zlogin"):
        scripts[name] += f"{activate}\n"
    hooks.mkdir(exist_ok=True)
    for name, script in scripts.items():
        (hooks / name).write_bytes(os.fsencode(script))
    return {"BASH_ENV": str(hooks / "bash"), "ZDOTDIR": str(hooks)}


def _untracked(folder: str, *options: str) -> list[str]:
    """List the untracked paths. A folder with no tracked file in it is one entry."""
    listed = git_cli.run_for_list(folder, "ls-files", "-z", "--others", "--directory", *options)
    return [name.removesuffix("/") for name in listed]


def _modified(folder: str) -> list[str]:
    return git_cli.run_for_list(folder, "ls-files", "-z", "--modified")


def _matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(PurePosixPath(name).name, pattern) for pattern in patterns)


def _is_always_copied(root: str, name: str) -> bool:
    return _matches(name, _ALWAYS_COPIED) or python_environments.is_virtual(os.path.join(root, name))


def _usual(root: str, untracked: list[str], ignored: list[str], folder: str) -> list[str]:
    """Return the installed packages and local settings, in the folders that the worktree has too."""
    found = [name for name in untracked if _is_always_copied(root, name)]
    for name in ignored:
        parts = PurePosixPath(name)
        # A module that was compiled from Python would hide the worker's changes to its source.
        source = Path(root, parts.parent, parts.name.partition(".")[0] + ".py")
        hides_source = parts.suffix in (".so", ".pyd") and source.exists()
        is_dependency = _matches(name, _COPIED_IF_IGNORED) or not {"vendor", ".yarn"}.isdisjoint(parts.parts)
        if is_dependency and not hides_source:
            found.append(name)
    found = [name for name in found if Path(folder, name).parent.is_dir()]
    for name in (each for each in untracked if _matches(each, ["build"])):  # Setuptools's strict editables.
        found += [f"{name}/{each.name}" for each in Path(root, name).glob("__editable__.*")]
    return found


def _named(root: str, patterns: list[str], ignored: list[str]) -> list[str]:
    """Return the untracked paths that `copy` matches, and the ignored ones that the include file does."""
    found = []
    if patterns:
        options = (f"--exclude={re.sub(r'^[.]/', '/', pattern)}" for pattern in patterns)
        found += _untracked(root, "--ignored", *options)
    if os.path.isfile(os.path.join(root, INCLUDE_FILE)):
        included = _untracked(root, "--ignored", f"--exclude-from={INCLUDE_FILE}")
        found += [*_inside(included, ignored), *_inside(ignored, included)]
    return found


def _inside(names: list[str], folders: list[str]) -> list[str]:
    known = set(folders)
    return [name for name in names if name in known or _has_parent_among(name, known)]


def _has_parent_among(name: str, names: set[str]) -> bool:
    return any(str(parent) in names for parent in PurePosixPath(name).parents)


def _outermost(names: list[str]) -> list[str]:
    known = set(names)
    return sorted(name for name in known if not _has_parent_among(name, known))


def _inner_repositories(root: str, untracked: list[str]) -> list[str]:
    """Return the checkout's submodules, and the untracked repositories in it."""
    candidates = list(untracked)
    if (listing := Path(root, ".gitmodules")).is_file():
        candidates += re.findall(r"(?m)^\s*path\s*=\s*(.*\S)", listing.read_text("utf-8", errors="replace"))
    return [name for name in candidates if checkout.is_git(os.path.join(root, name))]
