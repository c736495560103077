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
        ("add :/", "all", ["."]),
        ("add a $X", "all", ["a"]),
        ("checkout -- $X", "nothing", []),
        ("checkout -b new HEAD", "nothing", []),
        ("switch -c new", "nothing", []),
        ("reset --soft HEAD~", "nothing", []),
        ("commit --amend --only", "nothing", []),
        ("clean -fX", "ignored", ["."]),
        ("commit -nam message", "tracked", []),
        ("commit -m \"$(cat <<'EOF'\nit's done\nEOF\n)\" -a", "tracked", []),
        ("commit -m message a", "tracked", ["a"]),
        ("commit -m -a -uall", "staged", []),
        ("commit --amend --no-edit", "staged", []),
    ],
)
def test_a_git_effect_says_what_it_would_take(command, takes, paths, tmp_path):
    (tmp_path / "src").mkdir()
    (effect,) = effects(f"git {command}", str(tmp_path), "/")
    assert (effect.folder, effect.command, effect.takes) == (
        str(tmp_path),
        f"git {command.split()[0]}",
        takes,
    )
    assert [os.path.relpath(path, tmp_path) for path in effect.paths] == paths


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
        "stash apply stash@{1}",
        "reset",
        "reset -- a",
        "pull --rebase",
        "-C $X stash",
        "add -N .",
        "clean -nd",
        "restore --staged .",
        "add",
        "add -n .",
        "commit --dry-run -a",
    ],
)
def test_other_git_commands_have_no_effect(command):
    assert effects(f"git {command}", "/repo", "/") == []


def test_a_git_effect_is_placed_where_git_runs():
    assert effects("cd a && git -c x=y --no-pager -C b -C ../c stash push f", "/repo", "/") == [
        GitEffect("/repo/a/c", "git stash", ("/repo/a/c/f",), "git stash push -- YOUR_FILES", "tracked")
    ]


def test_removing_a_worktree_affects_that_worktree():
    (effect,) = effects("git worktree remove --force ../tree", "/projects/repo", "/")
    assert (effect.folder, effect.paths, effect.takes) == ("/projects/tree", (), "all")


def test_a_branch_switch_offers_a_worktree():
    offers = {effect.instead for effect in effects("git checkout x; git switch x", "/repo", "/")}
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
        ("add . ':!src'", ["src2/staged.md", "new.py"]),
        ("add ':(exclude)*.py'", ["src2/staged.md"]),
        ("clean -f -e new.py", []),
        ("commit", ["src2/staged.md"]),
    ],
)
def test_a_git_effect_endangers_only_the_changes_that_it_reaches(command, endangered):
    (effect,) = effects(f"git {command}", "/[repo]", "/")
    assert [
        name for name, change in CHANGES.items() if effect.endangers(f"/[repo]/{name}", change)
    ] == endangered
