"""A lasting worktree for one agent, on a branch of its own, and prepared as a crew's is.

It is an ordinary linked worktree, so `git worktree list` shows it and `git worktree remove` removes it.
Tenfour never does, since it may hold work.
"""

import os
from contextlib import closing
from pathlib import Path

import tomlkit

from tenfour.config import host_facts
from tenfour.core.caller import Caller
from tenfour.core.projects import project_lookup, trust
from tenfour.crews.branches import worktrees
from tenfour.crews.packages import environments
from tenfour.errors import Conflict, Invalid
from tenfour.git import checkout, fast_forward, git_cli, shared_clones
from tenfour.system import PRIVATE_FOLDER, FileLock
from tenfour.teams import landing_checks
from tenfour.teams.landing_targets import TARGET_KEY

LOCK_SECONDS = 3_600.0
_READY = "ready"


def ensure(caller: Caller, name: str, folder: str) -> str:
    """Return the agent's worktree of the repository in that folder. An existing one is kept as it is."""
    store, root = caller.hub.store, checkout.root(os.path.realpath(folder))
    if not checkout.is_git(root) or not git_cli.head(root):
        raise Invalid(f"A worktree needs a git repository with a commit, and {folder} is in none.")
    if checkout.source_root(root):
        raise Invalid("This is a crew's worktree, which is removed with its task. Leave out --worktree.")
    commit = worktrees.starting_commit(Path(root))
    project = trust.project_settings(store, Path(folder))
    setup_files = [f"/{file}" for host in host_facts.of_all() for file in host.project_setup_files]
    project = project._replace(copy=[*project.copy, *setup_files])
    place = store.home / "worktrees"
    for part in ("agents", project_lookup.of_folder(store, root).name, name):
        place.mkdir(PRIVATE_FOLDER, exist_ok=True)
        place /= part
    own = os.path.realpath(place)
    with closing(FileLock(fast_forward.state_folder(root) / "adding", LOCK_SECONDS)) as lock, lock:
        if not checkout.is_git(own):
            _add(root, own, branch=f"tenfour/{name}", commit=commit)
        elif checkout.common_folder(own) != checkout.common_folder(root):
            raise Conflict(f"{name} has a worktree of another clone in {own}. Choose another name.")
        if not Path(environments.beside(own), _READY).exists():
            caller.callbacks.tell(f"Preparing the worktree {own}")
            with landing_checks.commands_for(caller) as context:
                landing_checks.prepare(context, own, project, root=root, caller_root=root)
            _ignore_provided(own)
            Path(environments.beside(own), _READY).touch()
    return own


def variables_for(host: str, folder: str) -> dict[str, str]:
    """Return the variables with which a host is started, so that its commands run the worktree's code.

    A host whose windows share an environment would pass them on to its other sessions. It gets them through a
    settings file in the worktree instead, unless the project has committed that file.
    """
    manifest = environments.WorktreeManifest.load(folder)
    if not (table_path := host_facts.of(host).shell_variables_table):
        return manifest.variables
    name, *keys = table_path
    file = Path(folder, name)
    if file.resolve() == file and not git_cli.run(folder, "ls-files", "--", name):
        table = document = tomlkit.parse(file.read_text("utf-8-sig") if file.exists() else "")
        for key in keys:
            table = table.setdefault(key, tomlkit.table())
        # The host adds its own programs to PATH. Login shells get the worktree's from the other variables.
        table.update({key: value for key, value in manifest.variables.items() if key != "PATH"})
        file.parent.mkdir(exist_ok=True)
        file.write_text(tomlkit.dumps(document), "utf-8")
        manifest.paths = list(dict.fromkeys([*manifest.paths, name]))
        manifest.save(folder)
        _ignore_provided(folder)
    return {}


def _add(root: str, folder: str, *, branch: str, commit: str) -> None:
    """Add the worktree. A branch that is left from an earlier one is taken up again."""
    environments.remove(folder)
    git_cli.run(root, "worktree", "remove", folder, accept=(0, 128))  # Git may list one that was deleted.
    if not fast_forward.tip(root, branch):
        git_cli.run(root, "branch", branch, commit)
        parent = git_cli.branch(root)
        inherited = git_cli.run_for_line(root, "config", TARGET_KEY.format(parent), accept=(0, 1))
        if fast_forward.tip(root, parent):
            git_cli.run(root, "config", TARGET_KEY.format(branch), inherited or parent)
    git_cli.run(root, "worktree", "add", "--quiet", folder, branch, slow=True)


def _ignore_provided(folder: str) -> None:
    """Keep `git add --all` from taking what the worktree was given, such as a `.env` that is not ignored.

    Worktrees share `info/exclude`, so this one gets a file of its own, through a conditional include.
    """
    provided = environments.provided(folder)
    if not provided or not git_cli.uncommitted(folder):
        return
    git_folder = Path(git_cli.run_for_line(folder, "rev-parse", "--absolute-git-dir"))
    usual = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "git/ignore")
    option = ("config", "--type=path", f"--default={usual}", "core.excludesFile")
    users = Path(folder, git_cli.run_for_line(folder, *option))
    patterns = "".join(f"\n{shared_clones.literal_pattern(each)}" for each in provided)
    excludes, settings = git_folder / "tenfour-exclude", git_folder / "tenfour-config"
    excludes.write_bytes((users.read_bytes() if users.is_file() else b"") + os.fsencode(f"{patterns}\n"))
    git_cli.run(folder, "config", "--file", str(settings), "core.excludesFile", str(excludes))
    inside = f"worktrees/{git_folder.name}"
    git_cli.run(folder, "config", f"includeIf.gitdir:./{inside}.path", f"{inside}/{settings.name}")
