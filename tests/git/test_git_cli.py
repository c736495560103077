import os

import pytest

from tenfour.errors import TenfourError
from tenfour.git.git_cli import FileStatus, head, repository_id, uncommitted
from tests.rig.needs import need_linux
from tests.rig.repositories import clone, commit, contents, create, git, worktree, write


@pytest.fixture
def root(tmp_path):
    return create(tmp_path / "main", {"a": "a", "b": "b", "c": "c", "d": "d", ".gitignore": "*.log"})


def test_worktrees_and_clones_share_an_id_that_others_lack(root, tmp_path):
    related = [root, worktree(root, tmp_path / "tree"), clone(root, tmp_path / "clone")]
    commit(related[2], {"a": "newer"})
    assert len({repository_id(str(path)) for path in related}) == 1
    assert repository_id(str(create(tmp_path / "other", {"x": "x"}))) != repository_id(str(root))


def test_merging_in_another_history_keeps_the_id(root, tmp_path):
    before = repository_id(str(root))
    git(root, "pull", "--no-rebase", "--allow-unrelated-histories", create(tmp_path / "other", {"x": "x"}))
    assert repository_id(str(root)) == before


def test_shallow_clones_of_one_origin_share_an_id(root, tmp_path):
    commit(root, {"a": "2"})
    early = clone(root, tmp_path / "early", "--depth=1")
    commit(root, {"a": "3"})
    assert repository_id(str(early)) == repository_id(str(clone(root, tmp_path / "late", "--depth=1")))


def test_a_repository_with_no_commit_can_be_asked_everything(root, tmp_path):
    empty = str(create(tmp_path / "empty"))
    assert repository_id(empty) != repository_id(str(create(tmp_path / "also-empty")))
    assert (head(empty), uncommitted(empty)) == (None, {})


def test_uncommitted_tells_staged_from_unstaged_from_untracked(root):
    git(root, "mv", "b", "moved")
    git(root, "rm", "--cached", "d")
    (root / "c").unlink()
    write(root, {"a": "edited", "new/deep/file": "", "ignored.log": ""})
    assert uncommitted(str(root)) == {
        "a": FileStatus(untracked=False, staged=False),
        "b": FileStatus(untracked=False, staged=True),
        "moved": FileStatus(untracked=False, staged=True),
        "c": FileStatus(untracked=False, staged=False),
        "d": FileStatus(untracked=True, staged=True),
        "new/deep/file": FileStatus(untracked=True, staged=False),
    }


def test_odd_file_names_come_back_as_they_are(root):
    need_linux("file names of any bytes")
    names = {" lead", "new\nline", 'quo"te', "a -> b", "é", "-n", os.fsdecode(b"\xff")}
    write(root, dict.fromkeys(names, ""))
    assert set(uncommitted(str(root))) == names


def test_asking_changes_nothing_and_runs_no_monitor(root, tmp_path):
    git(root, "config", "core.fsmonitor", f"touch {tmp_path}/ran; false")
    os.utime(root / "a", (1, 1))  # a plain `git status` would now refresh the index
    before = contents(tmp_path)
    repository_id(str(root))
    uncommitted(str(root))
    assert contents(tmp_path) == before


def test_the_variables_of_a_calling_hook_are_ignored(root, tmp_path, monkeypatch):
    other = create(tmp_path / "other", {"x": "x"})
    monkeypatch.setenv("GIT_DIR", str(other / ".git"))
    monkeypatch.setenv("GIT_INDEX_FILE", str(other / ".git/index"))
    assert uncommitted(str(root)) == {}


@pytest.mark.parametrize("ask", [repository_id, head, uncommitted])
@pytest.mark.parametrize("name", ["home", "missing", "nul\0"])
def test_a_folder_that_is_no_checkout_is_a_clear_error(root, tmp_path, ask, name):
    with pytest.raises(TenfourError, match=r"git status|checkout"):
        ask(str(tmp_path / name))
