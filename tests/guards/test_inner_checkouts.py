"""A finished call's work is copied wherever it lies: in an inner checkout, or where git could not see it."""

import subprocess

import pytest

from tenfour.guards import guard
from tenfour.guards.effects import FileWrite
from tenfour.guards.observing import authors, observer, recent_writes
from tests.rig import repositories
from tests.rig.repositories import git

from .test_large_checkouts import begin, overwrite_and_recover, run


@pytest.fixture(params=["clone", "submodule"])
def inner_file(request, shop):
    (shop / "vendor").mkdir()
    repositories.create(shop / "vendor/lib", {"lib.py": "one\n"})
    if request.param == "submodule":
        git(shop, "submodule", "add", "./vendor/lib", "vendor/lib")
        git(shop, "commit", "-m", "Add the library")
    return shop / "vendor/lib/lib.py"


def test_a_scripts_work_in_an_inner_checkout_is_copied_before_a_peers_command(inner_file, agents, callers):
    run(callers[0], "echo work > vendor/lib/lib.py")
    begin(callers[1])
    assert overwrite_and_recover(agents, callers, inner_file) == "work\n"


def test_a_scripts_work_in_an_inner_checkout_is_copied_during_a_peers_command(inner_file, agents, callers):
    begin(callers[1])
    run(callers[0], "true")
    run(callers[0], "echo work > vendor/lib/lib.py")
    assert overwrite_and_recover(agents, callers, inner_file) == "work\n"


def test_an_edit_in_an_inner_checkout_is_copied_during_a_peers_command(inner_file, agents, callers):
    begin(callers[1])
    assert not guard.before(callers[0], "edit", [FileWrite(str(inner_file))], is_shell=False)
    inner_file.write_bytes(b"work\n")
    guard.after(callers[0], "edit")
    assert overwrite_and_recover(agents, callers, inner_file) == "work\n"


@pytest.mark.slow
def test_work_in_an_inner_checkout_is_kept_after_its_author_has_exited(
    inner_file, agents, callers, shop, backend
):
    assert not backend.attempt("terminal", lambda: inner_file.write_bytes(b"work\n"), command="./run")
    root = observer.scope_of(str(shop))
    authors.record_script_edits(callers[0].hub, root, recent_writes.RecentWrites(root))
    backend.plugin.kill()
    begin(callers[1])
    assert overwrite_and_recover(agents, callers, inner_file) == "work\n"


def test_work_is_copied_in_a_folder_whose_ignore_file_was_deleted(agents, callers, shop):
    begin(callers[1])
    run(callers[0], "echo out/ > .gitignore; mkdir out")
    run(callers[0], "rm .gitignore; echo work > out/new.py")
    assert overwrite_and_recover(agents, callers, shop / "out/new.py") == "work\n"


def test_a_search_that_git_fails_is_reported_and_made_again(agents, callers, shop):
    run(callers[0], "echo work > src/db.py; mv .git/index .git/aside; echo damaged > .git/index")
    run(callers[1], "true")
    assert "`git status` fails there" in agents[1].read()[0].body
    (shop / ".git/aside").replace(shop / ".git/index")
    begin(callers[1])
    assert overwrite_and_recover(agents, callers, shop / "src/db.py") == "work\n"


def test_work_is_copied_in_a_checkout_that_was_cloned_again(agents, callers, shop, monkeypatch):
    begin(callers[1])
    run(callers[0], "true")
    monkeypatch.chdir(shop.parent)
    shop.rename("old")
    subprocess.run(["git", "clone", "-q", "old", "shop"], check=True)
    monkeypatch.chdir(shop)
    run(callers[0], "true")
    run(callers[0], "echo work > src/db.py")
    assert overwrite_and_recover(agents, callers, shop / "src/db.py") == "work\n"


@pytest.mark.parametrize("damaged", ["index", "HEAD"])
def test_work_is_copied_in_an_inner_clone_where_git_fails(agents, callers, shop, damaged):
    inner = repositories.create(shop / "lib", {"lib.py": "one\n"})
    (inner / ".git" / damaged).write_text("damaged")
    begin(callers[1])
    run(callers[0], "echo work > lib/lib.py")
    assert overwrite_and_recover(agents, callers, inner / "lib.py") == "work\n"


def test_work_is_copied_in_a_submodule_that_git_is_set_to_pass_over(inner_file, agents, callers, shop):
    git(shop, "config", "submodule.vendor/lib.ignore", "all")
    run(callers[0], "echo work > vendor/lib/lib.py")
    begin(callers[1])
    assert overwrite_and_recover(agents, callers, inner_file) == "work\n"
