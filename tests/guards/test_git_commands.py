import os

import pytest

from tenfour.git.git_cli import FileStatus
from tenfour.guards.effects import GitEffect
from tenfour.guards.parsers.bash import effects


@pytest.mark.parametrize(
    ("command", "takes", "paths"),
    [
        ("stash", "tracked", []),
        ('stash -m "$WHY" -u', "all", []),
        ("stash save my work", "tracked", []),
        ("stash push -m list src", "tracked", ["src"]),
        ("stash -- list", "tracked", ["list"]),
        ("stash --staged", "staged", []),
        ("reset --hard $BASE", "tracked", []),
        ("reset --keep HEAD~", "tracked", []),
        ("clean -fdx -e keep", "untracked", ["."]),
        ("clean -f src", "untracked", ["src"]),
        ("checkout .", "tracked", ["."]),
        ("checkout src", "tracked", ["src"]),
        ("checkout '*.py'", "tracked", ["*.py"]),
        ("checkout main gone", "tracked", ["gone"]),
        ("checkout HEAD -- a b", "tracked", ["a", "b"]),
        ("checkout -f", "tracked", []),
        ("checkout main", "all", []),
        ("checkout -", "all", []),
        ("checkout -b new src", "all", []),
        ("switch $BRANCH", "all", []),
        ("switch -c new main", "all", []),
        ("restore -s HEAD~ a", "tracked", ["a"]),
        ("restore -SW .", "tracked", ["."]),
        ("add -A", "all", []),
        ("add -u", "tracked", []),
        ("add . ':!a'", "all", ["."]),
        ("add :/", "all", []),
        ("add a $X", "all", []),
        ("checkout -- $X", "tracked", []),
        ("commit -nam message", "tracked", []),
        ("commit -m \"$(cat <<'EOF'\nit's done\nEOF\n)\" -a", "tracked", []),
        ("commit -m message a", "tracked", ["a"]),
        ("commit -m -a -uall", "staged", []),
        ("commit --amend --no-edit", "staged", []),
    ],
)
def test_a_sweep_says_what_it_would_take(command, takes, paths, tmp_path):
    (tmp_path / "src").mkdir()
    (sweep,) = effects(f"git {command}", str(tmp_path), "/")
    assert (sweep.folder, sweep.command, sweep.takes) == (str(tmp_path), f"git {command.split()[0]}", takes)
    assert [os.path.relpath(path, tmp_path) for path in sweep.paths] == paths


@pytest.mark.parametrize(
    "command",
    [
        "",
        "status",
        "diff stash",
        "log -- .",
        "stash --help",
        "worktree list",
        "worktree add x",
        "stash list",
        "stash show -p",
        "stash pop",
        "stash apply stash@{1}",
        "reset",
        "reset --soft HEAD~",
        "clean -nd",
        "restore --staged .",
        "add",
        "add -n .",
        "checkout",
        "checkout -b new",
        "checkout -b new HEAD",
        "switch -c new",
        "commit --dry-run -a",
        "commit --amend --only",
    ],
)
def test_other_git_commands_sweep_nothing(command):
    assert effects(f"git {command}", "/repo", "/") == []


def test_a_sweep_is_placed_where_git_runs():
    assert effects("cd a && git -c x=y --no-pager -C b -C ../c stash push f", "/repo", "/") == [
        GitEffect("/repo/a/c", "git stash", ("/repo/a/c/f",), "git stash push -- YOUR_FILES", "tracked")
    ]


def test_removing_a_worktree_sweeps_that_worktree():
    (sweep,) = effects("git worktree remove --force ../tree", "/projects/repo", "/")
    assert (sweep.folder, sweep.paths, sweep.takes) == ("/projects/tree", (), "all")


def test_a_branch_switch_offers_a_worktree():
    offers = {sweep.instead for sweep in effects("git checkout x; git switch x", "/repo", "/")}
    assert offers == {"git worktree add FOLDER BRANCH"}


CHANGES = {
    "src/edited.py": FileStatus(untracked=False, staged=False),
    "src2/staged.md": FileStatus(untracked=False, staged=True),
    "new.py": FileStatus(untracked=True, staged=False),
}


@pytest.mark.parametrize(
    ("command", "endangered"),
    [
        ("add -A", list(CHANGES)),
        ("add src", ["src/edited.py"]),
        ("add '*.py'", ["src/edited.py", "new.py"]),
        ("stash", ["src/edited.py", "src2/staged.md"]),
        ("clean -f", ["new.py"]),
        ("commit", ["src2/staged.md"]),
    ],
)
def test_a_sweep_endangers_only_the_changes_that_it_reaches(command, endangered):
    (sweep,) = effects(f"git {command}", "/[repo]", "/")
    assert [
        name for name, change in CHANGES.items() if sweep.endangers(f"/[repo]/{name}", change)
    ] == endangered
