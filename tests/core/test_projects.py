import shutil
import subprocess

import pytest

from tenfour.core.agents import identity
from tenfour.core.mail import channels, messages
from tenfour.core.projects import project_lookup
from tenfour.git import shared_clones
from tenfour.store.database import Store
from tests.rig.repositories import clone, commit, create, git, worktree


@pytest.fixture
def store(tmp_path, closing):
    opened = Store(tmp_path / "store")
    closing.callback(opened.close)
    return opened


@pytest.fixture
def project(store):
    return lambda folder: project_lookup.of_folder(store, str(folder))


def test_a_repository_with_its_folders_worktrees_and_clones_is_one_project(shop, tmp_path, project):
    task = tmp_path / "task"
    source = shared_clones.describe_source(str(shop))
    shared_clones.create(str(task), source, commit=git(shop, "rev-parse", "HEAD"), refs={})
    related = [worktree(shop, tmp_path / "fix"), shop, shop / "src", clone(shop, tmp_path / "copy"), task]
    assert {(project(each).id, project(each).name) for each in related} == {(project(shop).id, "shop")}


def test_other_repositories_and_plain_folders_are_other_projects(shop, tmp_path, project):
    folders = [shop, create(tmp_path / "shop", {"a": "b"}), tmp_path]
    assert len({project(each).id for each in folders}) == 3
    assert [project(each).name for each in folders[:2]] == ["shop", "shop-2"]
    assert [project(each).is_repository for each in folders] == [True, True, False]


def test_a_known_project_is_found_with_no_process(shop, tmp_path, project, monkeypatch):
    known, other = project(shop), worktree(shop, tmp_path / "fix")
    monkeypatch.setattr(subprocess, "Popen", None)
    assert project(other) == project(shop / "src") == known


def test_a_project_lasts_from_a_plain_folder_to_a_moved_repository(tmp_path, project):
    (folder := tmp_path / "new").mkdir()
    first = project(folder).id
    git(folder, "init")
    assert project(folder).id == first
    commit(folder, {"a": "b"})
    assert project(clone(folder, tmp_path / "copy")).id == first
    assert project(folder.rename(tmp_path / "moved")).id == first


def test_a_project_outlasts_a_rewrite_of_its_first_commit(shop, tmp_path, project):
    first = project(shop)
    git(shop, "commit", "--amend", "--message", "Begin")
    assert project(worktree(shop, tmp_path / "fix")) == first


def test_another_repository_at_the_same_path_is_another_project(tmp_path, project):
    first = project(create(tmp_path / "app", {"a": "b"}))
    for path in (tmp_path / "app").rglob("*"):
        path.chmod(0o700)  # Windows would not delete git's read-only objects.
    shutil.rmtree(tmp_path / "app")
    assert project(create(tmp_path / "app", {"c": "d"})).id != first.id


def test_a_clone_into_a_known_empty_folder_joins_its_project(shop, tmp_path, project):
    (folder := tmp_path / "copy").mkdir()
    assert project(folder).id != project(shop).id
    assert project(clone(shop, folder)).id == project(shop).id


def test_pruning_forgets_an_unused_project_whose_folder_is_gone(shop, tmp_path, store, project):
    (folder := tmp_path / "scratch").mkdir()
    project(folder), project(shop)
    folder.rmdir()
    with store.write() as tx:
        project_lookup.prune(tx)
        assert [each.name for each in project_lookup.list_all(tx)] == ["shop"]


def test_pruning_forgets_a_deleted_clone_which_finds_its_project_if_it_returns(
    shop, tmp_path, store, project
):
    known, copy = project(shop), clone(shop, tmp_path / "copy")
    project(copy)
    copy.rename(tmp_path / "away")
    with store.write() as tx:
        project_lookup.prune(tx)
        assert tx.value("SELECT count(*) FROM project_folders") == 1
    assert project((tmp_path / "away").rename(copy)) == known


def test_the_channel_of_a_project_that_is_gone_is_pruned_unless_it_has_posts(tmp_path, store, project):
    for name in ("empty", "posted", "present"):
        (tmp_path / name).mkdir()
        made = project(tmp_path / name)
        with store.write() as tx:
            channel = channels.of_project(tx, made)
            if name == "posted":
                messages.store(tx, "message", sender_id=identity.user(tx), to=channel, body="kept")
        if name != "present":
            (tmp_path / name).rmdir()
    with store.write() as tx:
        channels.prune(tx)
        project_lookup.prune(tx)
        assert {each.name for each in project_lookup.list_all(tx)} == {"posted", "present"}
