import os

import pytest

from tenfour.errors import TenfourError
from tenfour.git.trial_merge import merge_conflicts
from tests.rig.repositories import clone, commit, contents, create, git, worktree, write
from tests.rig.sealed import IS_WINDOWS

LINES = "".join(f"line {number}\n" for number in range(20))
ODD = "new file" if IS_WINDOWS else "new\nfile"


@pytest.fixture
def ours(tmp_path):
    return create(tmp_path / f"our{os.pathsep} é", {"a": LINES, "b": "b\n", ".gitignore": "*.log"})


@pytest.fixture(params=[worktree, clone])
def theirs(request, ours, tmp_path):
    return request.param(ours, tmp_path / "theirs")


def conflicts(a, b):
    """Also holds every trial merge to changing nothing."""
    before = contents(a.parent)
    [found] = merge_conflicts([str(a), str(b)]).values()
    assert contents(a.parent) == before
    return found


def test_edits_to_different_lines_merge(ours, theirs):
    write(ours, {"a": "first\n" + LINES})
    write(theirs, {"a": LINES + "last\n"})
    assert conflicts(ours, theirs) == []


def test_committed_staged_unstaged_and_untracked_work_all_count(ours, theirs):
    commit(theirs, {"a": "theirs\n"})
    write(ours, {"a": "ours\n"})
    git(ours, "rm", "b")
    write(theirs, {"b": "edited\n"})
    for root in ours, theirs:
        write(root, {ODD: root.name, "same": "same", "ignored.log": root.name})
    assert conflicts(ours, theirs) == conflicts(theirs, ours) == ["a", "b", ODD]


def test_an_edit_follows_a_rename(ours, theirs):
    (ours / "a").rename(ours / "moved")
    write(theirs, {"a": LINES + "last\n"})
    assert conflicts(ours, theirs) == []


def test_a_file_in_the_way_of_a_folder_is_named_plainly(ours, theirs):
    write(ours, {"x": "file"})
    write(theirs, {"x/y": "folder"})
    assert conflicts(ours, theirs) == ["x"]


def test_merge_attributes_are_honoured(ours, theirs):
    write(ours, {".gitattributes": "b merge=union", "b": "ours\n"})
    write(theirs, {"b": "theirs\n"})
    assert conflicts(ours, theirs) == []


def test_no_hook_runs_and_a_split_index_is_left_alone(ours, theirs, tmp_path):
    git(ours, "config", "core.splitIndex", "true")
    git(ours, "update-index", "--split-index")
    write(ours, {".git/hooks/post-index-change": f"#!/bin/sh\ntouch {tmp_path}/ran", "b": "ours", "c": ""})
    (ours / ".git/hooks/post-index-change").chmod(0o755)
    write(theirs, {"b": "theirs"})
    assert conflicts(ours, theirs) == ["b"]


def test_an_empty_nested_repository_is_passed_over(ours, theirs):
    create(ours / "a-nested")
    write(ours, {"b": "ours"})
    write(theirs, {"b": "theirs"})
    assert conflicts(ours, theirs) == ["b"]


@pytest.mark.parametrize("object_format", ["sha1", "sha256"])
def test_repositories_with_no_commit_are_compared(ours, tmp_path, object_format):
    a, b = (create(tmp_path / name, None, f"--object-format={object_format}") for name in "ab")
    write(a, {"x": "a", "y": "a"})
    write(b, {"x": "b"})
    assert conflicts(a, b) == ["x"]


def test_shallow_clones_need_a_commit_in_common(ours, tmp_path):
    commit(ours, {"b": "2"})
    one, two = (clone(ours, tmp_path / name, "--depth=1") for name in ("one", "two"))
    write(one, {"a": "one"})
    commit(two, {"a": "two"})
    assert conflicts(one, two) == ["a"]
    commit(ours, {"b": "3"})
    with pytest.raises(TenfourError, match="--unshallow"):
        conflicts(one, clone(ours, tmp_path / "later", "--depth=1"))


def test_a_missing_or_old_git_is_a_clear_error(ours, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    with pytest.raises(TenfourError, match="Install it"):
        conflicts(ours, ours)
    old = "bin/git.cmd" if IS_WINDOWS else "bin/git"
    write(tmp_path, {old: ("@" if IS_WINDOWS else "#!/bin/sh\n") + "echo git version 2.37.1"})
    (tmp_path / old).chmod(0o755)
    with pytest.raises(TenfourError, match=r"needs git 2\.38"):
        conflicts(ours, ours)
