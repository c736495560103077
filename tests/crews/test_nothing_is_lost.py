"""Whatever a worker writes is committed, or is kept where the report says."""

import os
import subprocess
from pathlib import Path

import pytest

from tenfour.git import git_cli
from tests.rig import repositories
from tests.rig.needs import need_program
from tests.rig.repositories import commit, git
from tests.rig.waiting import eventually

from .helpers import on_branch, task, worktrees

pytestmark = pytest.mark.slow


def committed(run_id):
    return git(".", "diff", "--name-only", "HEAD", f"tenfour/{run_id}").split()


def kept(person):
    folder = Path(person.crew_status().tasks[0].kept_files)
    return {each.relative_to(folder).as_posix(): each for each in folder.rglob("*") if each.is_file()}


@pytest.mark.parametrize("files", ["src/lib/cart.js", "src/lib/", "src/*/cart.js"])
def test_an_ignored_file_that_the_task_names_is_committed(flow, workers, shop, person, files):
    commit(shop, {".gitignore": "lib/\n"})
    workers.will("a", "mkdir -p src/lib/__pycache__; echo 1 | tee src/lib/cart.js src/lib/__pycache__/x.pyc")
    result = person.run(flow(task("a", files)))
    assert (committed(result.id), person.crew_status().tasks[0].kept_files) == (["src/lib/cart.js"], None)


def test_other_ignored_source_is_kept_and_the_report_says_where(run, flow, workers, shop, person):
    commit(shop, {".gitignore": "lib/\nnode_modules/\n*.o\n"})
    litter = "printf '\\0' > src/x.o; touch node_modules/y.js"
    workers.will("a", f"mkdir src/lib node_modules; {litter}; echo 1 | tee src/lib/util.js src/cart.js")
    told = run("run", flow(task("a", "src"))).stderr
    crew = person.crew_status()
    assert committed(crew.id) == ["src/cart.js"]
    assert {name: file.read_text() for name, file in kept(person).items()} == {"src/lib/util.js": "1\n"}
    assert crew.tasks[0].kept_files in told
    assert crew.tasks[0].kept_files in run("crew", "status").stdout


def test_a_cache_that_ignores_itself_is_not_kept(flow, workers, shop, person):
    cache = "mkdir -p .tool/v; echo '*' | tee .tool/.gitignore .tool/CACHEDIR.TAG .tool/v/ids"
    workers.will("a", f"{cache}; touch a")
    result = person.run(flow(task("a", "a")))
    assert (committed(result.id), person.crew_status().tasks[0].kept_files) == (["a"], None)


def test_an_edit_to_a_copied_file_that_the_task_names_is_kept_and_never_committed(
    flow, workers, shop, person
):
    commit(shop, {".gitignore": ".env*\n"})
    for name in (".env", ".env.test"):
        (shop / name).write_text("KEY=secret\n")
    workers.will("a", "echo NEW=1 >> .env.test; exit 1", "touch a; echo done")
    blocked = person.run(flow(task("a", "a .env .env.test", attempts=1)), fail_on="never")
    person.run(resume=blocked.id)
    assert committed(blocked.id) == ["a"]
    assert {name: file.read_text() for name, file in kept(person).items()} == {
        "tenfour-edited/.env.test": "KEY=secret\nNEW=1\n"
    }


def test_an_edit_to_any_copied_file_is_kept_but_not_one_to_installed_packages(flow, workers, shop, person):
    commit(shop, {".gitignore": ".env*\nlocal/\nnode_modules/\n"})
    given = (".env", ".env.test", "local/a.ini", "local/b.ini", "node_modules/x/index.js")
    repositories.write(shop, dict.fromkeys(given, "old\n"))
    edited = ".env local/a.ini local/c.ini made.ini"
    workers.will("a", f"touch .env.test; echo new | tee -a a {edited} node_modules/x/index.js")
    result = person.run(flow(task("a", "a"), copy=["local/"], setup="echo old | tee made.ini same.ini"))
    assert committed(result.id) == ["a"]
    assert sorted(kept(person)) == [f"tenfour-edited/{name}" for name in edited.split()]
    assert kept(person)["tenfour-edited/.env"].read_text() == "old\nnew\n"


def test_new_source_among_many_files_that_setup_made_is_committed(flow, workers, shop, person):
    workers.will("a", "echo mine | tee made/deep/mine.py")
    setup = "mkdir -p made/deep; cd made/deep; touch $(seq 300)"
    assert committed(person.run(flow(task("a", "made"), setup=setup)).id) == ["made/deep/mine.py"]


def test_kept_files_outlast_their_run_and_are_deleted_only_after_a_warning(
    flow, workers, shop, person, connect, advance
):
    commit(shop, {".gitignore": "lib/\n"})
    workers.will("a", "mkdir lib; echo 1 | tee a lib/x")
    person.run(flow(task("a", "a")))
    file = kept(person)["lib/x"]

    def after(days):
        advance(days * 86_400)
        return [each.body for each in connect().read() if "will be deleted" in each.body], file.exists()

    assert after(29) == ([], True)
    [warning], is_there = after(2)
    assert (str(file.parents[2]) in warning, is_there) == (True, True)
    assert after(29) == ([], True)
    assert after(2) == ([], False)
    assert not file.parents[2].exists()


def test_a_task_that_goes_on_has_its_kept_files_again(flow, workers, shop, person):
    commit(shop, {".gitignore": "lib/\n"})
    workers.will("a", "mkdir lib; echo half > lib/x; exit 1", "mv lib/x a; echo done")
    blocked = person.run(flow(task("a", "a", attempts=1)), fail_on="never")
    assert list(kept(person)) == ["lib/x"]
    person.run(resume=blocked.id)
    assert (on_branch(blocked.id, "a"), person.crew_status().tasks[0].kept_files) == ("half", None)


def test_what_git_cannot_hold_is_kept_when_the_attempts_run_out(flow, workers, shop, person):
    git(".", "update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},module")
    git(".", "commit", "-m", "Add a submodule")
    inner = "git init -q lib; echo 2 > lib/x; git -C lib add x; git -C lib commit -qm History"
    workers.will("a", f"echo stashed > README.md; git stash -q; echo 1 > module/x; {inner}; echo done")
    person.run(flow(task("a", "lib module", attempts=1)), fail_on="never")
    [blocked], files = person.crew_status().tasks, kept(person)
    assert (git(".", "show", f"{blocked.kept}:lib/x"), files["module/x"].read_text()) == ("2", "1\n")
    assert git(f"{blocked.kept_files}/lib", "log", "--format=%s") == "History"
    [patch] = (file for name, file in files.items() if name.endswith(".patch"))
    assert "+stashed" in patch.read_text()


def test_the_files_of_a_worker_that_removed_its_git_folder_are_kept(flow, workers, shop, person):
    workers.will("a", "echo 1 > a; rm -rf .git; echo done")
    assert "Retry the task" in person.run(flow(task("a", "a")), fail_on="never").reason
    assert kept(person)["a"].read_text() == "1\n"


def test_files_outside_a_sparse_cone_are_committed_and_checked(flow, workers, shop, person):
    commit(shop, {"other/big": "1"})
    git(".", "sparse-checkout", "set", "src")
    workers.will(
        "a", "test ! -e other && mkdir new && echo 1 > new/x && echo three >> docs/guide.md && echo ok"
    )
    result = person.run(flow(task("a", "new/x docs/guide.md", check="test -e new/x")))
    assert committed(result.id) == ["docs/guide.md", "new/x"]
    assert on_branch(result.id, "docs/guide.md") == "one\ntwo\nthree"


def test_a_git_crypt_repository_is_read_in_the_clear_and_committed_encrypted(flow, workers, shop, person):
    subprocess.run([need_program("git-crypt"), "init"], check=True, capture_output=True)
    commit(shop, {".gitattributes": "*.key filter=git-crypt diff=git-crypt\n", "a.key": "old\n"})
    workers.will("a", "echo new >> a.key; cat a.key")
    result = person.run(flow(task("a", "a.key", check="grep -x new a.key")))
    assert result.output == "old\nnew"
    assert git_cli.run(str(shop), "cat-file", "blob", f"tenfour/{result.id}:a.key").startswith(b"\0GITCRYPT")
    git(".", "merge", f"tenfour/{result.id}")
    assert (shop / "a.key").read_text() == "old\nnew\n"


def test_a_checkout_may_take_longer_than_other_git_commands(flow, workers, shop, person, monkeypatch):
    commit(shop, {".gitattributes": "README.md filter=slow\n"})
    git(".", "config", "filter.slow.smudge", "sleep 0.2; cat")
    run_git = git_cli.run

    def hurry_checkouts(folder, *arguments, **options):
        """Only a checkout gets the short limit, which any other command could miss on a busy machine."""
        with monkeypatch.context() as patch:
            if "read-tree" in arguments:
                patch.setattr(git_cli, "TIMEOUT_SECONDS", 0.01)
                hurried.append(folder)
            return run_git(folder, *arguments, **options)

    hurried = []
    monkeypatch.setattr(git_cli, "run", hurry_checkouts)
    workers.will("a", "touch a; echo done")
    assert committed(person.run(flow(task("a", "a"))).id) == ["a"]
    assert hurried


def test_a_stop_ends_a_checkout_and_no_half_of_one_is_taken_for_work(run, flow, workers, shop, user, person):
    commit(shop, {".gitattributes": "README.md filter=slow\n"})
    waits = "touch ~/begun; until test -e ~/go; do sleep 0.05; done; cat"
    git(".", "config", "filter.slow.smudge", waits)
    run.start("run", flow(task("a", "a")))
    try:
        eventually((user / "begun").exists)
        [stopped] = person.crew_stop().tasks
    finally:
        (user / "go").touch()
    assert (stopped.kept, stopped.kept_files, worktrees()) == (None, None, [])


def test_the_work_in_a_linked_worktree_that_an_earlier_version_left_is_resumed(
    flow, workers, shop, home, person
):
    workers.will("a", "exit 1", "echo whole >> a; echo done")
    blocked = person.run(flow(task("a", "a", attempts=1)), fail_on="never")
    left = home / "worktrees" / blocked.id / person.crew_status().tasks[0].agent
    git(".", "worktree", "add", "--detach", left)
    (left / "a").write_text("half\n")
    person.run(resume=blocked.id)
    assert (on_branch(blocked.id, "a"), worktrees()) == ("half\nwhole", [])


@pytest.mark.parametrize("kind", ["shallow", "partial", "linked", "submodule", "sha256"])
def test_a_task_is_committed_in_each_kind_of_checkout(flow, workers, shop, user, connect, monkeypatch, kind):
    commit(shop, {"README.md": "later"})
    git(".", "config", "uploadpack.allowFilter", "true")
    place = user / "other"
    if kind == "shallow":
        repositories.clone(shop, place, "--depth=1")
    elif kind == "partial":
        repositories.clone(shop, place, "--filter=blob:none", "--sparse")
    elif kind == "linked":
        repositories.worktree(shop, place)
    elif kind == "sha256":
        repositories.create(place, {"README.md": "later"}, "--object-format=sha256")
    else:
        source = repositories.create(place, {"README.md": "later"})
        git(".", "-c", "protocol.file.allow=always", "submodule", "add", source, "inner")
        place = shop / "inner"
    monkeypatch.chdir(place)
    workers.will(
        "a", "git log > /dev/null && cp README.md a && git add a && git commit -qm mine && echo done"
    )
    assert on_branch(connect().run(flow(task("a", "a"))).id, "a") == "later"
    assert not os.path.exists("a")
    git(".", "fsck")
